//! Raw I/O to a drive, from any reactor. Offsets and lengths are bytes, in multiples of 4096.

mod bounce;
mod kernel;
mod nvme;
mod nvme_controller;

use std::fs::Metadata;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use kernel::KernelDisk;
use nvme::NvmeDisk;

use crate::callback::holding;
use crate::{Buffer, Errno, Result};

/// A drive that leaves a request unanswered for this long hangs. Linux's clients wait 30 seconds.
const HANG_SECONDS: u32 = 20;

/// A file's use of its file system, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileSystemSpace {
    /// Tells file systems apart.
    pub file_system: u64,
    /// What the file system has left.
    pub available: u64,
    /// What the file system has allocated to the file.
    pub allocated: u64,
}

pub struct Disk {
    driver: Driver,
    size: AtomicU64,
}

/// Some bytes of a buffer, and where they lie on the drive.
pub struct Part {
    pub bytes: Range<usize>,
    pub offset: u64,
}

#[expect(clippy::large_enum_variant, reason = "there is one for each drive")]
enum Driver {
    Kernel(KernelDisk),
    Nvme(NvmeDisk),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

impl Disk {
    /// Opens a file or block device for this process alone.
    pub async fn open(path: &Path) -> Result<Self> {
        let (disk, size) = KernelDisk::open(path.to_owned()).await?;
        let driver = Driver::Kernel(disk);
        Ok(Self {
            driver,
            size: size.into(),
        })
    }

    /// Attaches a namespace of the NVMe controller at a PCI address.
    pub async fn attach(address: &str, nsid: u32) -> Result<Self> {
        let (disk, size) = NvmeDisk::attach(address, nsid).await?;
        let driver = Driver::Nvme(disk);
        Ok(Self {
            driver,
            size: size.into(),
        })
    }

    /// As of the last [`Self::check`].
    pub fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    /// Whether a power cut may lose a completed write that no flush has followed.
    pub fn has_volatile_cache(&self) -> bool {
        match &self.driver {
            Driver::Kernel(disk) => disk.has_volatile_cache(),
            Driver::Nvme(disk) => disk.has_volatile_cache(),
        }
    }

    /// What a file or block device was when it was opened, and the `f_type` of its file system.
    pub fn identity(&self) -> Option<(&Metadata, i64)> {
        match &self.driver {
            Driver::Kernel(disk) => Some(disk.identity()),
            Driver::Nvme(_) => None,
        }
    }

    /// Reads or writes parts of the buffer, which must be in rising order, and gives it back once all
    /// have ended. After `EAGAIN` or `EINTR` it may be tried again.
    pub async fn transfer<B: Buffer>(
        &self,
        direction: Direction,
        mut buffer: B,
        parts: &[Part],
    ) -> (Result<()>, B) {
        let all = std::ptr::from_mut(buffer.bytes());
        let one = async |part: &Part| {
            let inside = part.bytes.start <= part.bytes.end && part.bytes.end <= all.len();
            inside.then_some(()).ok_or(Errno::EINVAL)?;
            self.check_range(part.offset, part.bytes.len() as u64)?;
            let start = all.cast::<u8>().wrapping_add(part.bytes.start);
            let bytes = std::ptr::slice_from_raw_parts_mut(start, part.bytes.len());
            match &self.driver {
                // SAFETY: `holding` keeps the buffer until all transfers end, and no two overlap.
                Driver::Kernel(it) => unsafe { it.transfer(direction, bytes, part.offset) }.await,
                // SAFETY: as above, and a `Buffer` is DMA memory.
                Driver::Nvme(it) => unsafe { it.transfer(direction, bytes, part.offset) }.await,
            }
        };
        let transfer = async {
            match parts {
                [part] => one(part).await,
                _ if !parts.is_sorted_by(|a, b| a.bytes.end <= b.bytes.start) => Err(Errno::EINVAL),
                _ => {
                    let errors = join_all(parts.iter().map(one)).await.into_iter();
                    // A transfer that has timed out may still land, which matters most.
                    let worst = errors
                        .filter_map(Result::err)
                        .max_by_key(|it| *it == Errno::ETIMEDOUT);
                    worst.map_or(Ok(()), Err)
                }
            }
        };
        holding(buffer, transfer).await
    }

    /// Makes every completed write durable.
    pub async fn flush(&self) -> Result<()> {
        match &self.driver {
            Driver::Kernel(disk) => disk.flush().await,
            Driver::Nvme(disk) => disk.flush().await,
        }
    }

    /// Makes a sparse file take its room for a range, where its file system can. No data changes.
    pub async fn reserve(&self, offset: u64, length: u64) -> Result<()> {
        self.check_range(offset, length)?;
        match &self.driver {
            Driver::Kernel(disk) => disk.reserve(offset, length).await,
            Driver::Nvme(_) => Ok(()),
        }
    }

    /// Tells the drive that a range is unused. Afterwards it may read as anything. `EAGAIN` means
    /// that it could not begin before `deadline`, which counts from the host's boot.
    pub async fn discard(&self, offset: u64, length: u64, deadline: Duration) -> Result<()> {
        self.check_range(offset, length)?;
        match &self.driver {
            Driver::Kernel(disk) => disk.discard(offset, length, deadline).await,
            Driver::Nvme(disk) => disk.discard(offset, length).await,
        }
    }

    /// Fails if the drive has gone away or stopped answering. Call it once a second.
    pub async fn check(&self) -> Result<()> {
        let size = match &self.driver {
            Driver::Kernel(disk) => disk.check(self.size()).await?,
            Driver::Nvme(disk) => disk.check(self.size()).await?,
        };
        self.size.store(size, Relaxed);
        Ok(())
    }

    /// For a file, as of the last [`Self::check`] or [`Self::reserve`]. Never waits.
    pub fn file_system_space(&self) -> Option<FileSystemSpace> {
        match &self.driver {
            Driver::Kernel(disk) => disk.file_system_space(),
            Driver::Nvme(_) => None,
        }
    }

    /// NVMe's SMART log page, for a drive that the kernel cannot ask.
    pub async fn smart_log(&self) -> Result<Option<Vec<u8>>> {
        match &self.driver {
            Driver::Kernel(_) => Ok(None),
            Driver::Nvme(disk) => disk.smart_log().await.map(Some),
        }
    }

    /// Closes the drive. All later I/O fails, and so does I/O that waits for a drive that hangs.
    pub async fn close(&self) -> Result<()> {
        match &self.driver {
            Driver::Kernel(disk) => disk.close().await,
            Driver::Nvme(disk) => disk.close().await,
        }
    }

    fn check_range(&self, offset: u64, length: u64) -> Result<()> {
        let inside = offset
            .checked_add(length)
            .is_some_and(|end| end <= self.size());
        (inside && (offset | length).is_multiple_of(4096))
            .then_some(())
            .ok_or(Errno::EINVAL)
    }
}
