//! A disk, with the rules that hold for every kind: flushes are shared, zeroing always works, and
//! a failure is final.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use davit_api::sidecar::DriveLocation;
use davit_spdk::disk::{Direction, Disk};
use davit_spdk::{Buffer, DmaBuffer, Errno, Result, reactor};
use tokio::sync::{Mutex, SetOnce};
use uuid::Uuid;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const ZEROES_PER_WRITE: u64 = 128 << 10;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Failure {
    #[error("it is gone or does not answer ({0})")]
    Gone(Errno),
    #[error("a flush failed ({0})")]
    Flush(Errno),
    #[error("its metadata could not be written ({0})")]
    Metadata(Errno),
    #[error("volume {0} cannot be loaded ({1})")]
    Volume(Uuid, Errno),
    #[error("it was closed")]
    Closed,
}

pub struct Medium {
    disk: Disk,
    flushes_begun: AtomicU64,
    /// The number of the last flush that succeeded.
    flushed: Mutex<u64>,
    failure: SetOnce<Failure>,
}

impl Medium {
    pub async fn open(location: &DriveLocation) -> Result<Self> {
        let disk = match location {
            DriveLocation::Kernel(path) => Disk::open(path).await?,
            DriveLocation::Pcie { address, nsid } => {
                Disk::attach(&address.to_string(), *nsid).await?
            }
        };
        Ok(Self {
            disk,
            flushes_begun: 0.into(),
            flushed: Mutex::new(0),
            failure: SetOnce::new(),
        })
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    /// One bad block fails one request. The drive fails only if its first block is unreadable too.
    pub async fn transfer<B: Buffer>(
        &self,
        direction: Direction,
        buffer: B,
        offset: u64,
    ) -> (Result<()>, B) {
        let (result, buffer) = self.disk.transfer(direction, buffer, offset).await;
        if result.is_err_and(|errno| errno != Errno::ENOSPC) {
            Box::pin(self.probe()).await;
        }
        (result, buffer)
    }

    async fn probe(&self) {
        if let Ok(buffer) = DmaBuffer::new(4096)
            && let (Err(errno), _) = self.disk.transfer(Direction::Read, buffer, 0).await
        {
            self.fail(Failure::Gone(errno));
        }
    }

    pub async fn read(&self, offset: u64, length: u64) -> Result<DmaBuffer> {
        let buffer = buffer(length).await?;
        let (result, buffer) = self.transfer(Direction::Read, buffer, offset).await;
        result.map(|()| buffer)
    }

    pub async fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut buffer = buffer(bytes.len() as u64).await?;
        buffer.copy_from_slice(bytes);
        self.transfer(Direction::Write, buffer, offset).await.0
    }

    pub async fn write_durably(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write(offset, bytes).await?;
        self.flush().await
    }

    /// Those who wait together share the next flush. A failed one is final, since the kernel
    /// reports lost writes only once and a second flush would succeed without them.
    pub async fn flush(&self) -> Result<()> {
        let needed = self.flushes_begun.load(Ordering::SeqCst) + 1;
        let mut flushed = self.flushed.lock().await;
        if self.has_failed() {
            return Err(Errno::EIO);
        }
        if *flushed >= needed {
            return Ok(());
        }
        let number = self.flushes_begun.fetch_add(1, Ordering::SeqCst) + 1;
        self.disk
            .flush()
            .await
            .inspect_err(|errno| self.fail(Failure::Flush(*errno)))?;
        *flushed = number;
        Ok(())
    }

    pub async fn write_zeroes(&self, offset: u64, length: u64) -> Result<()> {
        match self.disk.write_zeroes(offset, length).await {
            Err(Errno::EOPNOTSUPP) => Box::pin(self.send_zeroes(offset, offset + length)).await,
            result => result,
        }
    }

    async fn send_zeroes(&self, mut offset: u64, end: u64) -> Result<()> {
        while offset < end {
            let length = ZEROES_PER_WRITE.min(end - offset);
            let zeroes = buffer(length).await?;
            self.transfer(Direction::Write, zeroes, offset).await.0?;
            offset += length;
        }
        Ok(())
    }

    /// Only a hint, so a drive may refuse it.
    pub async fn discard(&self, offset: u64, length: u64) {
        let _refused = self.disk.discard(offset, length).await;
    }

    /// The first cause is the one that is kept.
    pub fn fail(&self, failure: Failure) {
        let _earlier = self.failure.set(failure);
    }

    pub fn has_failed(&self) -> bool {
        self.failure.initialized()
    }

    pub fn cause(&self) -> Option<Failure> {
        self.failure.get().copied()
    }

    /// Watches the disk until it fails or is closed.
    pub async fn failure(&self) -> Failure {
        loop {
            tokio::select! {
                failure = self.failure.wait() => return *failure,
                () = reactor::sleep(CHECK_INTERVAL) => {
                    if let Err(errno) = self.disk.check().await {
                        self.fail(Failure::Gone(errno));
                    }
                }
            }
        }
    }

    pub async fn close(&self) {
        self.fail(Failure::Closed);
        if let Err(errno) = self.disk.close().await {
            tracing::warn!("cannot let go of a drive: {errno}");
        }
    }
}

/// Clients draw on the same memory. A moment without it must not fail a drive's metadata.
async fn buffer(length: u64) -> Result<DmaBuffer> {
    let length = usize::try_from(length).map_err(|_| Errno::ENOMEM)?;
    for _ in 0..1000 {
        match DmaBuffer::new(length) {
            Err(Errno::ENOMEM) => reactor::sleep(Duration::from_millis(10)).await,
            result => return result,
        }
    }
    Err(Errno::ENOMEM)
}
