//! A file's pages as memory, which outlives the process.

use std::fs::File;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use nix::fcntl::posix_fallocate;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use crate::reactor::BlockingThread;
use crate::reactor::uring::errno;
use crate::{Errno, Result};

pub struct SharedMemory(NonNull<[AtomicU64]>);

// SAFETY: the memory is only ever seen as atomics.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// A file that does not exist yet is made, of zeros.
    pub async fn open(path: PathBuf, words: usize) -> Result<Self> {
        let thread = BlockingThread::start("map")?;
        thread.run(move || Self::map(&path, words)).await
    }

    fn map(path: &Path, words: usize) -> Result<Self> {
        let length = NonZeroUsize::new(words.saturating_mul(8)).ok_or(Errno::EINVAL)?;
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let file = (options.custom_flags(libc::O_NOFOLLOW).open(path)).map_err(errno)?;
        // A store to a page for which the file system has no room would end the process.
        let bytes = length.get().try_into().map_err(|_| Errno::EINVAL)?;
        posix_fallocate(&file, 0, bytes)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so no other mapping is replaced.
        let start = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, &file, 0) }?;
        Ok(Self(NonNull::slice_from_raw_parts(start.cast(), words)))
    }
}

impl Deref for SharedMemory {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the pages are aligned and mapped until drop, and any bits make an atomic.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it is left.
        let _cannot_fail = unsafe { munmap(self.0.cast(), 8 * self.0.len()) };
    }
}
