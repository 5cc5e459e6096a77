//! One io_uring per reactor, shared by all files and block devices. Entries reach the kernel in
//! small batches, and the last of them at the end of the turn.

use std::cell::RefCell;

use io_uring::{IoUring, squeue};

use super::pending;
use crate::{Errno, Result};

const ENTRIES: u32 = 1024;
/// A batch saves system calls, but the drive needs work while it fills. So it is full at this
/// fraction of all that is in flight, and an idle drive gets its first entry at once.
const BATCH_DIVISOR: usize = 4;
/// Each request to a file that hangs may block one of the kernel's threads, and the other drives
/// must still get theirs. The kernel starts them only as they are needed.
const MAX_THREADS: u32 = 8192;

thread_local! {
    static RING: RefCell<Option<IoUring>> = const { RefCell::new(None) };
}

pub fn errno(error: std::io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

fn new_ring() -> Result<IoUring> {
    let ring = IoUring::new(ENTRIES).map_err(errno)?;
    // A kernel before 5.15 refuses, and keeps its limit of four threads for each CPU.
    let _refused = (ring.submitter()).register_iowq_max_workers(&mut [MAX_THREADS, 0]);
    Ok(ring)
}

/// Returns the number of bytes moved. `give_up` is as for [`pending::run`].
///
/// # Safety
///
/// The entry's memory stays valid until this future completes, and for ever if it is dropped.
/// `give_up` returns nothing but the owner of that memory.
pub async unsafe fn run(
    entry: squeue::Entry,
    give_up: impl FnMut(u32) -> Option<Vec<u8>>,
) -> Result<usize> {
    let submit = |number| {
        RING.with_borrow_mut(|ring| {
            let ring = match ring {
                Some(ring) => ring,
                None => ring.insert(new_ring()?),
            };
            // SAFETY: the caller keeps the memory valid.
            let pushed = unsafe { ring.submission().push(&entry.user_data(number as u64)) };
            let queued = ring.submission().len();
            if queued * BATCH_DIVISOR >= pending::count() || ring.submission().is_full() {
                // What the kernel does not take stays queued.
                let _taken = ring.submit();
            }
            pushed.map_err(|_| Errno::EAGAIN)
        })
    };
    pending::run(submit, give_up).await
}

pub fn poll() {
    RING.with_borrow_mut(|ring| {
        let Some(ring) = ring else { return };
        let queue = ring.submission();
        let must_enter = !queue.is_empty() || queue.cq_overflow();
        drop(queue);
        if must_enter {
            // What the kernel does not take stays queued for the next turn.
            let _ = ring.submit();
        }
        for entry in ring.completion() {
            let moved =
                usize::try_from(entry.result()).map_err(|_| Errno::from_raw(-entry.result()));
            pending::complete(
                usize::try_from(entry.user_data()).unwrap_or(usize::MAX),
                moved,
            );
        }
    });
}
