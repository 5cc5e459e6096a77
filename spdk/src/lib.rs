//! Safe, owning wrappers around the parts of SPDK that the sidecar uses.
//!
//! [`app::run`] starts one [`reactor`] per core, and each runs futures. Handles that belong to one
//! reactor are not `Send`. Whatever SPDK or the kernel may still use is owned by the operation in
//! flight, so dropping its future leaks it and never frees it. Teardown that has to wait is an
//! `async` method that takes `self`; a handle that is merely dropped leaks too.

#![allow(unsafe_code)]

pub mod app;
pub mod bdev;
pub mod blob;
mod buffer;
mod callback;
pub mod disk;
mod numa;
pub mod nvmf;
pub mod reactor;
mod scratch;
mod xts;

pub use buffer::{Buffer, DmaBuffer, memory_used};
pub use nix::errno::Errno;
pub use scratch::Scratch;
pub use xts::Xts;

use davit_spdk_sys as sys;

pub type Result<T, E = Errno> = std::result::Result<T, E>;

/// Ends the process. An ordinary exit would run DPDK's destructors under the running reactors.
pub fn exit(code: i32) -> ! {
    // SAFETY: it runs nothing more in this process.
    unsafe { libc::_exit(code) }
}

/// SPDK returns a negative errno on failure.
fn check(status: std::ffi::c_int) -> Result<()> {
    match status {
        0.. => Ok(()),
        _ => Err(Errno::from_raw(status.saturating_neg())),
    }
}

fn c_string(text: impl Into<Vec<u8>>) -> Result<std::ffi::CString> {
    std::ffi::CString::new(text).map_err(|_| Errno::EINVAL)
}
