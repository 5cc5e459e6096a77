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

thread_local! {
    static RING: RefCell<Option<IoUring>> = const { RefCell::new(None) };
}

pub fn errno(error: std::io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

/// Returns the number of bytes moved.
///
/// # Safety
///
/// The entry's memory stays valid until this future completes, and for ever if it is dropped.
pub async unsafe fn run(entry: squeue::Entry) -> Result<usize> {
    pending::run(|number| {
        RING.with_borrow_mut(|ring| {
            let ring = match ring {
                Some(ring) => ring,
                None => ring.insert(IoUring::new(ENTRIES).map_err(errno)?),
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
    })
    .await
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
