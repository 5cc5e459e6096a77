//! Reads a host, and claims and formats its drives.
//!
//! Each module imports only those above it:
//!
//! - `sysroot`, `sysfs`, `ioctl`, [`spdk_lock`]: access to a host, live or captured.
//! - [`drive`]: whose a file or block device is, and every write to one.
//! - [`inventory`]: the host's cores, memory, NVMe drives and interfaces.
//! - [`plan`]: what a node takes from an inventory. It does no I/O.
//! - [`nvme`]: erases and binds PCIe drives as planned. [`nvme::read_inventory`] is the usual way to
//!   read a host, since only the bindings describe a drive that has left the kernel.
//! - [`doctor`] explains what hampers a node, and [`capture()`] saves a host for tests and support.

mod capture;
pub mod doctor;
pub mod drive;
pub mod inventory;
mod ioctl;
pub mod nvme;
pub mod plan;
pub mod spdk_lock;
mod sysfs;
mod sysroot;

pub use capture::capture;
pub use sysroot::HostError;
