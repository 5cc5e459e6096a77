//! Reads a host into an [`Inventory`].

mod controllers;
mod cpus;
mod disks;
mod iommu;
mod memory;
mod network;
pub mod summary;

use davit_api::inventory::Inventory;

use crate::sysfs::boot_id;
use crate::sysroot::{HostError, Sysroot};
pub(crate) use controllers::controller;

pub(crate) fn read_from(sys: &Sysroot) -> Result<Inventory, HostError> {
    let cpus = cpus::read(sys)?;
    let kernel = sys.text("proc/sys/kernel/osrelease")?.unwrap_or_default();
    Ok(Inventory {
        hostname: sys.text("proc/sys/kernel/hostname")?.unwrap_or_default(),
        boot_id: boot_id(sys)?,
        numa_nodes: memory::numa_nodes(sys, &cpus.online)?,
        hugepage_mounts: memory::mounts(sys)?,
        hugepage_limits: memory::limits(sys)?,
        passthrough: iommu::passthrough(sys, &kernel)?,
        controllers: controllers::read(sys)?,
        interfaces: network::read(sys)?,
        kernel,
        cpus,
    })
}

/// The kernel writes -1 where it does not know.
fn numa_node_in(sys: &Sysroot, device: &str) -> Result<Option<u32>, HostError> {
    Ok(sys
        .value::<i64>(&format!("{device}/numa_node"))?
        .and_then(|id| id.try_into().ok()))
}
