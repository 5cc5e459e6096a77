//! Raw I/O to a drive, from any reactor. Offsets and lengths are bytes, in multiples of 4096.

mod bounce;
mod kernel;
mod nvme;
mod nvme_controller;

use std::fs::Metadata;
use std::path::Path;
use std::time::Duration;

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
    size: u64,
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
        Ok(Self { driver, size })
    }

    /// Attaches a namespace of the NVMe controller at a PCI address.
    pub async fn attach(address: &str, nsid: u32) -> Result<Self> {
        let (disk, size) = NvmeDisk::attach(address, nsid).await?;
        let driver = Driver::Nvme(disk);
        Ok(Self { driver, size })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// What a file or block device was when it was opened, and the `f_type` of its file system.
    pub fn identity(&self) -> Option<(&Metadata, i64)> {
        match &self.driver {
            Driver::Kernel(disk) => Some(disk.identity()),
            Driver::Nvme(_) => None,
        }
    }

    /// Reads or writes the whole buffer, and gives it back. After `EAGAIN` or `EINTR` it may be
    /// tried again.
    pub async fn transfer<B: Buffer>(
        &self,
        direction: Direction,
        mut buffer: B,
        offset: u64,
    ) -> (Result<()>, B) {
        let bytes = std::ptr::from_mut(buffer.bytes());
        let transfer = async {
            self.check_range(offset, bytes.len() as u64)?;
            match &self.driver {
                // SAFETY: `holding` keeps the buffer, and so its bytes, until the transfer ends.
                Driver::Kernel(disk) => unsafe { disk.transfer(direction, bytes, offset) }.await,
                // SAFETY: as above, and a `Buffer` is DMA memory.
                Driver::Nvme(disk) => unsafe { disk.transfer(direction, bytes, offset) }.await,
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

    /// Zeroes a range without sending data. `EOPNOTSUPP` means that the drive cannot, and
    /// `EAGAIN` that it could not begin before `deadline`, which counts from the host's boot.
    pub async fn write_zeroes(&self, offset: u64, length: u64, deadline: Duration) -> Result<()> {
        self.check_range(offset, length)?;
        match &self.driver {
            Driver::Kernel(disk) => disk.write_zeroes(offset, length, deadline).await,
            Driver::Nvme(disk) => disk.write_zeroes(offset, length).await,
        }
    }

    /// Tells the drive that a range is unused. Afterwards it may read as anything. `deadline` is
    /// as for [`Self::write_zeroes`].
    pub async fn discard(&self, offset: u64, length: u64, deadline: Duration) -> Result<()> {
        self.check_range(offset, length)?;
        match &self.driver {
            Driver::Kernel(disk) => disk.discard(offset, length, deadline).await,
            Driver::Nvme(disk) => disk.discard(offset, length).await,
        }
    }

    /// Fails if the drive has gone away or stopped answering. Call it once a second.
    pub async fn check(&self) -> Result<()> {
        match &self.driver {
            Driver::Kernel(disk) => disk.check(self.size).await,
            Driver::Nvme(disk) => disk.check().await,
        }
    }

    /// For a file, asks its file system again, and returns the bytes that are left for filling its
    /// holes.
    pub async fn refresh_file_system_space(&self) -> Result<Option<u64>> {
        match &self.driver {
            Driver::Kernel(disk) => disk.refresh_file_system_space().await,
            Driver::Nvme(_) => Ok(None),
        }
    }

    /// For a file, as of the last [`Self::check`] or [`Self::refresh_file_system_space`]. Never
    /// waits.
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
            .is_some_and(|end| end <= self.size);
        (inside && (offset | length).is_multiple_of(4096))
            .then_some(())
            .ok_or(Errno::EINVAL)
    }
}
