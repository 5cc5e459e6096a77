//! One io_uring per reactor, shared by all files and block devices. Entries reach the kernel in
//! small batches, and the last of them at the end of the turn.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use io_uring::{IoUring, squeue};
use slab::Slab;

use super::gather::{Destination, Gather};
use super::pending;
use crate::{Errno, Result};

const ENTRIES: u32 = 1024;
/// Each batch costs a system call, and on a virtual disk an exit to the hypervisor.
const BATCH: usize = 16;
/// While the drive is busy with more writes than are waiting, those wait this long for neighbours.
const MAX_GATHER_TIME: Duration = Duration::from_micros(100);
/// Each request to a file that hangs may block one of the kernel's threads, and the other drives
/// must still get theirs. The kernel starts them only as they are needed.
const MAX_THREADS: u32 = 8192;

/// Marks the number of a gather, as opposed to that of a pending request.
const GATHER: u64 = 1 << 63;

struct Ring {
    kernel: IoUring,
    /// It takes further writes until it is queued.
    open: Option<Gather>,
    gathers: Slab<Gather>,
    /// The requests that the kernel has yet to get.
    unsent: usize,
    has_unsent_read: bool,
    /// The writes that are in `gathers`.
    gathered: usize,
    /// When a turn first ended without sending what is unsent.
    held_since: Option<Instant>,
}

thread_local! {
    static RING: RefCell<Option<Ring>> = const { RefCell::new(None) };
}

pub fn errno(error: std::io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

impl Ring {
    fn new() -> Result<Self> {
        let kernel = IoUring::new(ENTRIES).map_err(errno)?;
        // A kernel before 5.15 refuses, and keeps its limit of four threads for each CPU.
        let _refused = (kernel.submitter()).register_iowq_max_workers(&mut [MAX_THREADS, 0]);
        Ok(Self {
            kernel,
            open: None,
            gathers: Slab::new(),
            unsent: 0,
            has_unsent_read: false,
            gathered: 0,
            held_since: None,
        })
    }

    /// # Safety
    ///
    /// The entry's memory stays valid until it has completed.
    unsafe fn queue(&mut self, entry: &squeue::Entry) -> Result<()> {
        if self.kernel.submission().is_full() {
            let _taken = self.kernel.submit();
        }
        // SAFETY: as the caller promises.
        unsafe { self.kernel.submission().push(entry) }.map_err(|_| Errno::EAGAIN)
    }

    fn close_gather(&mut self) {
        let Some(gather) = self.open.take() else {
            return;
        };
        let entry = gather
            .entry()
            .user_data(GATHER | self.gathers.vacant_key() as u64);
        // SAFETY: the slab keeps the vectors, and each write's caller its memory.
        match unsafe { self.queue(&entry) } {
            Ok(()) => {
                self.gathered += gather.len();
                self.gathers.insert(gather);
            }
            Err(errno) => complete(&gather, Err(errno)),
        }
    }

    /// What the kernel does not take stays queued for the next turn.
    fn send(&mut self) {
        self.close_gather();
        (self.unsent, self.has_unsent_read, self.held_since) = (0, false, None);
        let queue = self.kernel.submission();
        let must_enter = !queue.is_empty() || queue.cq_overflow();
        drop(queue);
        if must_enter {
            let _taken = self.kernel.submit();
        }
    }

    /// Reads never wait.
    fn waits_for_neighbours(&mut self) -> bool {
        let is_behind =
            self.open.is_some() && !self.has_unsent_read && 2 * self.unsent < self.writes();
        is_behind && self.held_since.get_or_insert_with(Instant::now).elapsed() < MAX_GATHER_TIME
    }

    fn writes(&self) -> usize {
        self.gathered + self.open.as_ref().map_or(0, Gather::len)
    }
}

fn complete(gather: &Gather, result: Result<usize>) {
    (gather.share(result)).for_each(|(number, result)| pending::complete(number, result));
}

fn add(request: impl FnOnce(&mut Ring) -> Result<()>) -> Result<()> {
    RING.with_borrow_mut(|ring| {
        let ring = match ring {
            Some(ring) => ring,
            None => ring.insert(Ring::new()?),
        };
        request(ring)?;
        ring.unsent += 1;
        if ring.unsent >= BATCH {
            ring.send();
        }
        Ok(())
    })
}

/// Returns the number of bytes read. `give_up` is as for [`pending::run`].
///
/// # Safety
///
/// The entry's memory stays valid until this future completes, and for ever if it is dropped.
/// `give_up` returns nothing but the owner of that memory.
pub async unsafe fn read(
    entry: squeue::Entry,
    give_up: impl FnMut(u32) -> Option<Vec<u8>>,
) -> Result<usize> {
    let queue = |number, ring: &mut Ring| {
        ring.has_unsent_read = true;
        // SAFETY: the caller keeps the memory valid.
        unsafe { ring.queue(&entry.user_data(number as u64)) }
    };
    pending::run(|number| add(|ring| queue(number, ring)), give_up).await
}

/// Returns the number of bytes written.
///
/// # Safety
///
/// As for [`read`].
pub async unsafe fn write(
    bytes: *mut [u8],
    to: Destination,
    give_up: impl FnMut(u32) -> Option<Vec<u8>>,
) -> Result<usize> {
    let gather = |number, ring: &mut Ring| {
        if !(ring.open.as_ref()).is_some_and(|it| it.is_continued_by(to, bytes.len())) {
            ring.close_gather();
        }
        (ring.open.get_or_insert_with(|| Gather::new(to))).push(number, bytes);
        Ok(())
    };
    pending::run(|number| add(|ring| gather(number, ring)), give_up).await
}

pub fn poll() {
    RING.with_borrow_mut(|ring| {
        let Some(ring) = ring else { return };
        if !ring.waits_for_neighbours() {
            ring.send();
        }
        for entry in ring.kernel.completion() {
            let moved =
                usize::try_from(entry.result()).map_err(|_| Errno::from_raw(-entry.result()));
            let number = usize::try_from(entry.user_data() & !GATHER).unwrap_or(usize::MAX);
            if entry.user_data() & GATHER == 0 {
                pending::complete(number, moved);
            } else if let Some(gather) = ring.gathers.try_remove(number) {
                ring.gathered -= gather.len();
                complete(&gather, moved);
            }
        }
    });
}
