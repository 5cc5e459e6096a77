//! PCIe NVMe drives, through SPDK's userspace driver.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::Direction;
use super::nvme_controller::Controller;
use crate::reactor::nvme_queue;
use crate::reactor::{self, BlockingThread};
use crate::{Errno, Result, c_string, lock, sys};

const DISCARD_PER_COMMAND: u64 = 1 << 30;

pub struct NvmeDisk {
    number: u64,
    nsid: u32,
    sector_size: u64,
    flags: u32,
    /// `None` once closed. Only `admin` uses it, since admin commands block.
    controller: Arc<Mutex<Option<Controller>>>,
    admin: BlockingThread,
}

impl NvmeDisk {
    pub async fn attach(address: &str, nsid: u32) -> Result<(Self, u64)> {
        static ATTACHED: AtomicU64 = AtomicU64::new(0);
        reactor::require_main()?;
        let address = c_string(format!("trtype:PCIe traddr:{address}"))?;
        let admin = BlockingThread::start("nvme-admin")?;
        let (controller, namespace, queues) = admin
            .run(move || {
                let controller = Controller::connect(&address)?;
                let (namespace, queues) = controller.open(nsid, reactor::all().len())?;
                Ok((controller, namespace, queues))
            })
            .await?;
        let number = ATTACHED.fetch_add(1, Ordering::Relaxed);
        let controller = Arc::new(Mutex::new(Some(controller)));
        // Only `close` may detach the controller, once the reactors have given up their queues.
        std::mem::forget(Arc::clone(&controller));
        for (reactor, queue) in reactor::all().iter().zip(queues) {
            // SAFETY: each queue goes to one reactor, and `close` removes it before it detaches.
            let add = async move || unsafe { nvme_queue::add(number, queue) };
            reactor.run(add).await?;
        }
        let disk = Self {
            number,
            nsid,
            sector_size: namespace.sector_size,
            flags: namespace.flags,
            controller,
            admin,
        };
        Ok((disk, namespace.size))
    }

    /// # Safety
    ///
    /// `bytes` are DMA memory, and stay valid and unshared until this future completes, and for
    /// ever if it is dropped.
    pub async unsafe fn transfer(
        &self,
        direction: Direction,
        bytes: *mut [u8],
        offset: u64,
    ) -> Result<()> {
        let (first, count) = self.sectors(offset, bytes.len() as u64)?;
        let command = match direction {
            Direction::Read => sys::spdk_nvme_ns_cmd_read,
            Direction::Write => sys::spdk_nvme_ns_cmd_write,
        };
        // SAFETY: the queue is live, and the caller keeps `count` sectors of memory valid.
        nvme_queue::run(self.number, |ns, pair, done, context| unsafe {
            command(ns, pair, bytes.cast(), first, count, done, context, 0)
        })
        .await
    }

    pub fn has_volatile_cache(&self) -> bool {
        // The driver sets this flag only for such a drive.
        self.flags & sys::SPDK_NVME_NS_FLUSH_SUPPORTED != 0
    }

    pub async fn flush(&self) -> Result<()> {
        if !self.has_volatile_cache() {
            return Ok(());
        }
        // SAFETY: the queue is live, and the command uses no memory.
        nvme_queue::run(self.number, |ns, pair, done, context| unsafe {
            sys::spdk_nvme_ns_cmd_flush(ns, pair, done, context)
        })
        .await
    }

    pub async fn discard(&self, offset: u64, length: u64) -> Result<()> {
        const DEALLOCATE: u32 = 1 << 2;
        self.require(sys::SPDK_NVME_NS_DEALLOCATE_SUPPORTED)?;
        for (offset, length) in pieces(offset, length, DISCARD_PER_COMMAND) {
            let (starting_lba, length) = self.sectors(offset, length)?;
            let range = sys::spdk_nvme_dsm_range {
                starting_lba,
                length,
                ..Default::default()
            };
            // SAFETY: the queue is live, and the driver copies the one range.
            nvme_queue::run(self.number, |ns, pair, done, context| unsafe {
                let submit = sys::spdk_nvme_ns_cmd_dataset_management;
                submit(ns, pair, DEALLOCATE, &raw const range, 1, done, context)
            })
            .await?;
        }
        Ok(())
    }

    /// Returns the size, which may have grown.
    pub async fn check(&self, size: u64) -> Result<u64> {
        let nsid = self.nsid;
        let now = self.run_admin(move |it| it.check().and_then(|()| it.size_of(nsid)));
        Some(now.await?)
            .filter(|now| *now >= size)
            .ok_or(Errno::ENODEV)
    }

    pub async fn smart_log(&self) -> Result<Vec<u8>> {
        self.run_admin(Controller::smart_log).await
    }

    pub async fn close(&self) -> Result<()> {
        // A drive that is gone must be known as such, or freeing its queues would wait for it.
        let _gone = self.run_admin(Controller::check).await;
        let number = self.number;
        for reactor in reactor::all() {
            reactor
                .run(async move || nvme_queue::remove(number))
                .await?;
        }
        let controller = Arc::clone(&self.controller);
        let detach = move || {
            lock(&controller).take();
            Ok(())
        };
        self.admin.run(detach).await
    }

    async fn run_admin<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Controller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let controller = Arc::clone(&self.controller);
        let job = move || job(lock(&controller).as_ref().ok_or(Errno::ENODEV)?);
        self.admin.run(job).await
    }

    fn require(&self, flag: u32) -> Result<()> {
        (self.flags & flag != 0)
            .then_some(())
            .ok_or(Errno::EOPNOTSUPP)
    }

    fn sectors(&self, offset: u64, length: u64) -> Result<(u64, u32)> {
        let count = u32::try_from(length / self.sector_size).map_err(|_| Errno::EINVAL)?;
        Ok((offset / self.sector_size, count))
    }
}

fn pieces(offset: u64, length: u64, largest: u64) -> impl Iterator<Item = (u64, u64)> {
    let starts = (0..length.div_ceil(largest)).map(move |index| index * largest);
    starts.map(move |start| (offset + start, largest.min(length - start)))
}
