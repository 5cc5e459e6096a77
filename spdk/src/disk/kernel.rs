//! Files and block devices.

use std::fs::{self, File, TryLockError};
use std::io::{Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use io_uring::{opcode, types::Fd};
use nix::fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::sys::statvfs::fstatvfs;
use nix::sys::uio::{pread, pwrite};

use super::Direction;
use super::uring::{self, errno};
use crate::reactor::{Helper, yield_now};
use crate::{Errno, Result};

pub struct KernelDisk {
    file: Arc<File>,
    kind: Kind,
    syncer: Helper,
    /// Apart from `syncer`, so that deleting a large volume delays no client's flush.
    eraser: Helper,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    BlockDevice,
    File,
    /// A file on tmpfs. Its I/O is a copy that never waits, yet io_uring would give it to a thread.
    Memory,
}

impl KernelDisk {
    pub async fn open(path: PathBuf) -> Result<(Self, u64)> {
        let syncer = Helper::start("sync")?;
        let (file, kind, size) = syncer.run(move || open_exclusively(&path)).await?;
        Ok((
            Self {
                file: Arc::new(file),
                kind,
                syncer,
                eraser: Helper::start("erase")?,
            },
            size,
        ))
    }

    /// # Safety
    ///
    /// `bytes` stay valid and unshared until this future completes, and for ever if it is dropped.
    pub async unsafe fn transfer(
        &self,
        direction: Direction,
        bytes: *mut [u8],
        offset: u64,
    ) -> Result<()> {
        let mut done = 0;
        // Only the retry of a short write tells its cause, such as a full file system.
        while done < bytes.len() {
            // SAFETY: the caller keeps the bytes valid and unshared.
            let rest = &mut unsafe { &mut *bytes }[done..];
            let offset = offset + done as u64;
            let moved = if self.kind == Kind::Memory {
                // SPDK answers late what is completed while it is still being submitted.
                yield_now().await;
                match direction {
                    Direction::Read => pread(&self.file, rest, offset.cast_signed()),
                    Direction::Write => pwrite(&self.file, rest, offset.cast_signed()),
                }
            } else {
                let fd = Fd(self.file.as_raw_fd());
                let length = u32::try_from(rest.len()).map_err(|_| Errno::EINVAL)?;
                let entry = match direction {
                    Direction::Read => opcode::Read::new(fd, rest.as_mut_ptr(), length)
                        .offset(offset)
                        .build(),
                    Direction::Write => opcode::Write::new(fd, rest.as_ptr(), length)
                        .offset(offset)
                        .build(),
                };
                // SAFETY: the caller's promise is the same.
                unsafe { uring::run(entry) }.await
            };
            done += Some(moved?).filter(|moved| *moved > 0).ok_or(Errno::EIO)?;
        }
        Ok(())
    }

    pub async fn flush(&self) -> Result<()> {
        let file = Arc::clone(&self.file);
        self.syncer
            .run(move || file.sync_data().map_err(errno))
            .await
    }

    pub async fn write_zeroes(&self, offset: u64, length: u64) -> Result<()> {
        match self.kind {
            Kind::BlockDevice => {
                self.erase(FallocateFlags::FALLOC_FL_ZERO_RANGE, offset, length)
                    .await
            }
            Kind::File | Kind::Memory => self.discard(offset, length).await,
        }
    }

    pub async fn discard(&self, offset: u64, length: u64) -> Result<()> {
        self.erase(FallocateFlags::FALLOC_FL_PUNCH_HOLE, offset, length)
            .await
    }

    async fn erase(&self, mode: FallocateFlags, offset: u64, length: u64) -> Result<()> {
        let file = Arc::clone(&self.file);
        let mode = mode | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        self.eraser
            .run(move || fallocate(&file, mode, offset.cast_signed(), length.cast_signed()))
            .await
    }

    /// A deleted file would take writes and lose them all at the next start. A block device that
    /// was pulled has no size.
    pub async fn check(&self, size: u64) -> Result<()> {
        let (file, kind) = (Arc::clone(&self.file), self.kind);
        let check = move || {
            drop_cached_pages(&file);
            let deleted = kind != Kind::BlockDevice && file.metadata().map_err(errno)?.nlink() == 0;
            if deleted || size_of_drive(&file)? < size {
                Err(Errno::ENODEV)
            } else {
                Ok(())
            }
        };
        self.eraser.run(check).await
    }

    pub async fn room_on_host(&self) -> Result<Option<u64>> {
        if self.kind == Kind::BlockDevice {
            return Ok(None);
        }
        let file = Arc::clone(&self.file);
        let system = self.eraser.run(move || fstatvfs(&file)).await?;
        // A file system without a limit has no blocks at all.
        Ok((system.blocks() > 0).then(|| system.blocks_available() * system.fragment_size()))
    }

    /// Others may still hold this disk, so its descriptor is not freed but pointed at something
    /// that refuses all I/O. That drops the lock and the exclusive claim.
    pub async fn close(&self) -> Result<()> {
        let file = Arc::clone(&self.file);
        let close = move || {
            let dead_end = File::options()
                .read(true)
                .custom_flags(libc::O_PATH)
                .open("/")
                .map_err(errno)?;
            // SAFETY: both descriptors are open, and `file` goes on owning its number.
            Errno::result(unsafe {
                libc::dup3(dead_end.as_raw_fd(), file.as_raw_fd(), libc::O_CLOEXEC)
            })
        };
        self.syncer.run(close).await.map(drop)
    }
}

fn open_exclusively(path: &Path) -> Result<(File, Kind, u64)> {
    let (kind, flags) = match fs::metadata(path).map_err(errno)?.file_type() {
        found if found.is_block_device() => (Kind::BlockDevice, libc::O_DIRECT | libc::O_EXCL),
        found if !found.is_file() => return Err(Errno::ENOTBLK),
        _ if statfs(path)?.filesystem_type() == TMPFS_MAGIC => (Kind::Memory, 0),
        _ => (Kind::File, libc::O_DIRECT),
    };
    let mut patience = 400;
    // udev and the agent hold a drive briefly to probe it, and the kernel lets go for a killed
    // sidecar only once its last I/O has ended.
    let file = loop {
        match open_and_lock(path, flags) {
            Err(Errno::EBUSY) if patience > 0 => patience -= 1,
            result => break result?,
        }
        thread::sleep(Duration::from_millis(5));
    };
    drop_cached_pages(&file);
    let size = size_of_drive(&file)?;
    Ok((file, kind, size))
}

/// Whoever probes a drive leaves pages in its cache. While there is one, the kernel ends each direct
/// write on a worker thread, which costs a fifth of the speed.
fn drop_cached_pages(file: &File) {
    let _only_a_hint = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
}

fn open_and_lock(path: &Path, flags: i32) -> Result<File> {
    let file = File::options()
        .read(true)
        .write(true)
        .custom_flags(flags)
        .open(path)
        .map_err(errno)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Errno::EBUSY),
        Err(TryLockError::Error(error)) => Err(errno(error)),
    }
}

fn size_of_drive(mut file: &File) -> Result<u64> {
    file.seek(SeekFrom::End(0)).map_err(errno)
}
