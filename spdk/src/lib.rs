//! Safe, owning wrappers around the parts of SPDK that the sidecar uses.
//!
//! - [`app`] starts SPDK, with one [`reactor`] for each core. A reactor runs futures, and polls its
//!   sockets and drive queues.
//! - [`nvmf`] is the NVMe/TCP target, and [`bdev`] hands its requests to Rust code.
//! - [`disk`] does raw I/O to a drive, and [`SharedMemory`] outlives the process.
//! - [`DmaBuffer`] and [`PooledBuffer`] are memory for I/O, and [`Xts`] encrypts it.
//!
//! Handles that belong to one reactor are not `Send`. An operation in flight owns whatever SPDK or
//! the kernel may still use, so dropping its future leaks that memory and never frees it. Teardown
//! that has to wait is an `async` method that takes `self`; a handle that is only dropped leaks too.

#![allow(unsafe_code)]

pub mod app;
pub mod bdev;
mod buffer;
mod buffer_pool;
mod callback;
pub mod disk;
mod numa;
pub mod nvmf;
pub mod reactor;
mod shared_memory;
mod xts;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use buffer::{Buffer, DmaBuffer, memory_used};
pub use buffer_pool::PooledBuffer;
pub use nix::errno::Errno;
pub use shared_memory::SharedMemory;
pub use xts::Xts;

use davit_spdk_sys as sys;

pub type Result<T, E = Errno> = std::result::Result<T, E>;

/// Ends the process. An ordinary exit would run DPDK's destructors under the running reactors.
pub fn exit(code: i32) -> ! {
    // SAFETY: it runs nothing more in this process.
    unsafe { libc::_exit(code) }
}

/// Locks a mutex. A panic ends the process, so poisoning tells nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// SPDK returns a negative errno on failure.
fn check(status: std::ffi::c_int) -> Result<()> {
    match status {
        0.. => Ok(()),
        _ => Err(Errno::from_raw(status.saturating_neg())),
    }
}

/// The options as `fill`, one of SPDK's initialisers or getters of options, leaves them.
fn filled_options<T: Default>(fill: unsafe extern "C" fn(*mut T, usize)) -> T {
    let mut options = T::default();
    // SAFETY: such a function only writes the structure, and the size is that of the structure.
    unsafe { fill(&raw mut options, size_of::<T>()) };
    options
}

fn c_string(text: impl Into<Vec<u8>>) -> Result<std::ffi::CString> {
    std::ffi::CString::new(text).map_err(|_| Errno::EINVAL)
}
