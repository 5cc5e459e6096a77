//! Files and block devices.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{Seek, SeekFrom};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use io_uring::{opcode, squeue::Flags, types::Fd};
use nix::fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise};
use nix::sys::statfs::{FUSE_SUPER_MAGIC, TMPFS_MAGIC, fstatfs, statfs};
use nix::sys::statvfs::fstatvfs;
use nix::sys::uio::{pread, pwrite};
use tokio::sync::SetOnce;

use super::bounce::BounceBuffer;
use super::{Direction, FileSystemSpace, HANG_SECONDS};
use crate::reactor::gather::Destination;
use crate::reactor::uring::{self, errno};
use crate::reactor::{BlockingThread, since_boot, sleep, yield_now};
use crate::{Errno, Result, lock};

const SECOND: Duration = Duration::from_secs(1);

pub struct KernelDisk {
    file: Arc<File>,
    kind: Kind,
    metadata: Metadata,
    file_system_type: i64,
    /// Whether the disk's driver ends a request that hangs. Only then may the kernel have a
    /// caller's memory.
    has_timeout: bool,
    has_volatile_cache: bool,
    flusher: BlockingThread,
    /// Apart from `flusher`, so that deleting a large volume delays no client's flush.
    discarder: BlockingThread,
    file_system_space: Mutex<Option<FileSystemSpace>>,
    /// Set once the disk hangs or is closed, to the error that all I/O then ends with.
    error: SetOnce<Errno>,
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
        let flusher = BlockingThread::start("sync")?;
        let discarder = BlockingThread::start("erase")?;
        let open = move || {
            let (file, kind, size) = open_exclusively(&path)?;
            let metadata = file.metadata().map_err(errno)?;
            let disk = Self {
                kind,
                file_system_type: fstatfs(&file)?.filesystem_type().0,
                // sysfs has this only for a disk whose driver handles time-outs, such as NVMe or SCSI.
                has_timeout: queue_attribute(&metadata, "io_timeout").is_some(),
                has_volatile_cache: kind != Kind::BlockDevice
                    || queue_attribute(&metadata, "write_cache")
                        .is_none_or(|it| it.trim() != "write through"),
                file_system_space: Mutex::new(file_system_space(&file, kind)?),
                metadata,
                file: Arc::new(file),
                flusher,
                discarder,
                error: SetOnce::new(),
            };
            Ok((disk, size))
        };
        on_new_thread("open", HANG_SECONDS, open).await
    }

    pub fn identity(&self) -> (&Metadata, i64) {
        (&self.metadata, self.file_system_type)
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
        if self.has_timeout || self.kind == Kind::Memory {
            // SAFETY: the caller's promise is the same, and nothing is given up.
            return unsafe { self.transfer_in_place(direction, bytes, offset, || None) }.await;
        }
        // SAFETY: the caller keeps the bytes valid and unshared.
        let bytes = unsafe { &mut *bytes };
        let mut copy = ManuallyDrop::new(BounceBuffer::new(bytes.len()));
        if direction == Direction::Write {
            copy.bytes().copy_from_slice(bytes);
        }
        let place = std::ptr::from_mut(copy.bytes());
        // SAFETY: the copy is dropped only below, and what is taken from it owns `place`.
        let transfer =
            unsafe { self.transfer_in_place(direction, place, offset, || Some(copy.take())) };
        let result = transfer.await;
        let mut copy = ManuallyDrop::into_inner(copy);
        if direction == Direction::Read && result.is_ok() {
            bytes.copy_from_slice(copy.bytes());
        }
        result
    }

    /// # Safety
    ///
    /// As for [`Self::transfer`]. `give_up` returns nothing but the owner of `bytes`.
    async unsafe fn transfer_in_place(
        &self,
        direction: Direction,
        bytes: *mut [u8],
        offset: u64,
        mut give_up: impl FnMut() -> Option<Vec<u8>>,
    ) -> Result<()> {
        let mut done = 0;
        // Only the retry of a short write tells its cause, such as a full file system.
        while done < bytes.len() {
            self.require_open()?;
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
                let fd = self.file.as_raw_fd();
                // io_uring would wait for a FUSE server on this thread.
                let flags = match self.file_system_type == FUSE_SUPER_MAGIC.0 {
                    true => Flags::ASYNC,
                    false => Flags::empty(),
                };
                let give_up = |age| self.check_age(age).err().and_then(|_| give_up());
                match direction {
                    Direction::Read => {
                        let length = u32::try_from(rest.len()).map_err(|_| Errno::EINVAL)?;
                        let read = opcode::Read::new(Fd(fd), rest.as_mut_ptr(), length);
                        let entry = read.offset(offset).build().flags(flags);
                        // SAFETY: the caller's promise is the same.
                        unsafe { uring::read(entry, give_up) }.await
                    }
                    Direction::Write => {
                        let to = Destination { fd, offset, flags };
                        // SAFETY: as above.
                        unsafe { uring::write(rest, to, give_up) }.await
                    }
                }
            };
            done += Some(moved?).filter(|moved| *moved > 0).ok_or(Errno::EIO)?;
        }
        Ok(())
    }

    pub async fn flush(&self) -> Result<()> {
        self.call(&self.flusher, |file| file.sync_data().map_err(errno))
            .await
    }

    pub fn has_volatile_cache(&self) -> bool {
        self.has_volatile_cache
    }

    pub async fn reserve(&self, offset: u64, length: u64) -> Result<()> {
        let kind = self.kind;
        if kind == Kind::BlockDevice {
            return Ok(());
        }
        let reserve = move |file: &File| {
            let mode = FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let reserved = fallocate(file, mode, offset.cast_signed(), length.cast_signed());
            Ok((reserved, file_system_space(file, kind)?))
        };
        let (reserved, space) = self.call(&self.discarder, reserve).await?;
        self.cache_space(space);
        match reserved {
            Err(Errno::EOPNOTSUPP) => Ok(()),
            result => result,
        }
    }

    /// To a block device, punching a hole would be a command to write zeros.
    pub async fn discard(&self, offset: u64, length: u64, deadline: Duration) -> Result<()> {
        const BLKDISCARD: libc::Ioctl = 0x1277;
        let kind = self.kind;
        let discard = move |file: &File| match kind {
            Kind::BlockDevice => {
                let range = [offset, length];
                // SAFETY: the kernel only reads the two numbers, during the call.
                Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), BLKDISCARD, range.as_ptr()) })
                    .map(drop)
            }
            Kind::File | Kind::Memory => {
                let mode =
                    FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
                fallocate(file, mode, offset.cast_signed(), length.cast_signed())
            }
        };
        self.run_before(deadline, discard).await
    }

    async fn run_before(
        &self,
        deadline: Duration,
        call: impl FnOnce(&File) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let in_time = move |file: &File| match since_boot() < deadline {
            true => call(file),
            false => Err(Errno::EAGAIN),
        };
        self.call(&self.discarder, in_time).await
    }

    /// A deleted file would take writes and lose them all at the next start. A block device that
    /// was pulled has no size. Returns the size, which may have grown.
    pub async fn check(&self, size: u64) -> Result<u64> {
        let kind = self.kind;
        let check = move |file: &File| {
            drop_cached_pages(file);
            let deleted = kind != Kind::BlockDevice && file.metadata().map_err(errno)?.nlink() == 0;
            match size_of_drive(file)? {
                now if deleted || now < size => Err(Errno::ENODEV),
                now => Ok((now, file_system_space(file, kind)?)),
            }
        };
        let mut check = pin!(self.call(&self.discarder, check));
        loop {
            self.check_age(self.flusher.age().max(self.discarder.age()))?;
            tokio::select! {
                biased;
                checked = &mut check => {
                    let (size, space) = checked?;
                    self.cache_space(space);
                    return Ok(size);
                }
                () = sleep(SECOND) => {}
            }
        }
    }

    pub fn file_system_space(&self) -> Option<FileSystemSpace> {
        *lock(&self.file_system_space)
    }

    fn cache_space(&self, space: Option<FileSystemSpace>) {
        *lock(&self.file_system_space) = space;
    }

    /// Others may still hold this disk, so its descriptor is not freed but pointed at something
    /// that refuses all I/O. The lock and the exclusive claim go with the last request in the
    /// kernel, so nobody can open the drive while an old write may still land.
    pub async fn close(&self) -> Result<()> {
        let _earlier = self.error.set(Errno::EBADF);
        let hangs = self.error.get() == Some(&Errno::ETIMEDOUT);
        let file = Arc::clone(&self.file);
        let close = move || {
            let unusable = File::options()
                .read(true)
                .custom_flags(libc::O_PATH)
                .open("/")
                .map_err(errno)?;
            // SAFETY: both descriptors are open, and `file` goes on owning its number.
            Errno::result(unsafe {
                libc::dup3(unusable.as_raw_fd(), file.as_raw_fd(), libc::O_CLOEXEC)
            })
        };
        let seconds = if hangs { 1 } else { HANG_SECONDS };
        on_new_thread("close", seconds, close).await.map(drop)
    }

    async fn call<T: Send + 'static>(
        &self,
        thread: &BlockingThread,
        call: impl FnOnce(&File) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = Arc::clone(&self.file);
        tokio::select! {
            biased;
            errno = self.error.wait() => Err(*errno),
            result = thread.run(move || call(&file)) => result,
        }
    }

    /// Fails the disk if a request has waited too long. Returns the disk's error, if it has one.
    fn check_age(&self, age: u32) -> Result<()> {
        if age > HANG_SECONDS {
            let _earlier = self.error.set(Errno::ETIMEDOUT);
        }
        self.require_open()
    }

    fn require_open(&self) -> Result<()> {
        self.error.get().map_or(Ok(()), |errno| Err(*errno))
    }
}

/// Leaves the thread behind if it takes longer than `seconds`.
async fn on_new_thread<T: Send + 'static>(
    name: &str,
    seconds: u32,
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let blocking = BlockingThread::start(name)?;
    let mut call = pin!(blocking.run(call));
    for _ in 0..seconds {
        tokio::select! {
            biased;
            result = &mut call => return result,
            () = sleep(SECOND) => {}
        }
    }
    Err(Errno::ETIMEDOUT)
}

/// Of a block device, or of the one under a file.
fn queue_attribute(drive: &Metadata, name: &str) -> Option<String> {
    let number = match drive.file_type().is_block_device() {
        true => drive.rdev(),
        false => drive.dev(),
    };
    let folder = format!(
        "/sys/dev/block/{}:{}",
        libc::major(number),
        libc::minor(number)
    );
    // A partition's queue is that of the disk around it.
    let read = |queue| fs::read_to_string(Path::new(&folder).join(queue).join(name)).ok();
    ["queue", "../queue"].into_iter().find_map(read)
}

fn file_system_space(file: &File, kind: Kind) -> Result<Option<FileSystemSpace>> {
    if kind == Kind::BlockDevice {
        return Ok(None);
    }
    let (system, metadata) = (fstatvfs(file)?, file.metadata().map_err(errno)?);
    // A file system without a limit has no blocks at all.
    Ok((system.blocks() > 0).then(|| FileSystemSpace {
        file_system: metadata.dev(),
        available: system
            .blocks_available()
            .saturating_mul(system.fragment_size()),
        allocated: metadata.blocks().saturating_mul(512),
    }))
}

fn open_exclusively(path: &Path) -> Result<(File, Kind, u64)> {
    let (kind, flags) = match fs::metadata(path).map_err(errno)?.file_type() {
        found if found.is_block_device() => (Kind::BlockDevice, libc::O_DIRECT | libc::O_EXCL),
        found if !found.is_file() => return Err(Errno::ENOTBLK),
        _ if statfs(path)?.filesystem_type() == TMPFS_MAGIC => (Kind::Memory, 0),
        _ => (Kind::File, libc::O_DIRECT),
    };
    let mut attempts_left = 400;
    // udev and the agent hold a drive briefly to probe it, and the kernel lets go for a killed
    // sidecar only once its last I/O has ended.
    let file = loop {
        match open_and_lock(path, flags) {
            Err(Errno::EBUSY) if attempts_left > 0 => attempts_left -= 1,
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
