//! This reactor's I/O queue on each NVMe drive.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::time::Duration;

use super::{pending, timer};
use crate::{Errno, Result, check, sys};

/// A queue pair and the namespace that it is used for.
#[derive(Clone, Copy)]
pub struct Queue {
    pub namespace: NonNull<sys::spdk_nvme_ns>,
    pub pair: NonNull<sys::spdk_nvme_qpair>,
}

// SAFETY: a queue pair may move between threads while only one uses it, and it is used only
// through the list of the one reactor that it was given to.
unsafe impl Send for Queue {}

thread_local! {
    /// By drive number, which is never reused.
    static QUEUES: RefCell<Vec<(u64, Queue)>> = const { RefCell::new(Vec::new()) };
}

/// # Safety
///
/// The queue is given to one reactor only, and its controller stays attached until [`remove`].
pub unsafe fn add(drive: u64, queue: Queue) {
    QUEUES.with_borrow_mut(|queues| queues.push((drive, queue)));
}

/// Frees the drive's queue, which fails what is still in it.
pub fn remove(drive: u64) {
    QUEUES.with_borrow_mut(|queues| {
        for (_, queue) in queues.extract_if(.., |(number, _)| *number == drive) {
            // SAFETY: the pair was listed, so it is live and this reactor's. Now it is unlisted.
            unsafe { sys::spdk_nvme_ctrlr_free_io_qpair(queue.pair.as_ptr()) };
        }
    });
}

pub fn poll() {
    QUEUES.with_borrow(|queues| {
        for (_, queue) in queues {
            // SAFETY: a listed pair is live and this reactor's, and callbacks only wake tasks. The
            // disk's own check finds a failed controller.
            unsafe { sys::spdk_nvme_qpair_process_completions(queue.pair.as_ptr(), 0) };
        }
    });
}

type Namespace = *mut sys::spdk_nvme_ns;
type Pair = *mut sys::spdk_nvme_qpair;

/// Runs one command. `submit` passes the namespace, the live queue pair, the callback and its
/// context to the driver.
pub async fn run(
    drive: u64,
    submit: impl Fn(Namespace, Pair, sys::spdk_nvme_cmd_cb, *mut c_void) -> c_int,
) -> Result<()> {
    loop {
        let start = |number| {
            let entry = QUEUES.with_borrow(|all| all.iter().find(|it| it.0 == drive).copied());
            let (_, Queue { namespace, pair }) = entry.ok_or(Errno::ENODEV)?;
            let (namespace, context) =
                (namespace.as_ptr(), std::ptr::without_provenance_mut(number));
            check(submit(namespace, pair.as_ptr(), Some(completed), context))
        };
        // The driver has a time limit of its own.
        match pending::run(start, |_| None).await {
            // All of the queue's requests are in use.
            Err(Errno::ENOMEM) => timer::sleep(Duration::from_micros(50)).await,
            result => return result.map(drop),
        }
    }
}

unsafe extern "C" fn completed(context: *mut c_void, entry: *const sys::spdk_nvme_cpl) {
    // SAFETY: the driver passes a completion entry that is valid during the call.
    pending::complete(context.addr(), outcome(unsafe { &*entry }).map(|()| 0));
}

/// Bits 17 to 27 of an entry's last dword hold the status code and its type.
pub fn outcome(entry: &sys::spdk_nvme_cpl) -> Result<()> {
    match entry._bindgen_opaque_blob[3] >> 17 & 0x7ff {
        sys::SPDK_NVME_SC_SUCCESS => Ok(()),
        sys::SPDK_NVME_SC_INVALID_OPCODE | sys::SPDK_NVME_SC_INVALID_FIELD => {
            Err(Errno::EOPNOTSUPP)
        }
        sys::SPDK_NVME_SC_CAPACITY_EXCEEDED => Err(Errno::ENOSPC),
        _ => Err(Errno::EIO),
    }
}
