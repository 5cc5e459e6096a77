//! Reads a host, and claims and formats its drives.

mod capture;
pub mod doctor;
pub mod drive;
pub mod inventory;
pub mod nvme;
pub mod plan;
pub mod spdk_lock;
mod sysroot;

pub use capture::capture;
pub use sysroot::HostError;
