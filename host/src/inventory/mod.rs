//! Reads a host into an [`Inventory`].

mod controllers;
mod cpus;
mod disks;
pub mod glance;
mod iommu;
mod memory;
mod network;

use std::path::Path;

use davit_api::inventory::Inventory;
use uuid::Uuid;

use crate::nvme::Binding;
use crate::sysroot::{HostError, Sysroot};
pub(crate) use controllers::{addresses, controller, pci_folder, sighting};
pub(crate) use disks::users;

/// Reads the host below `root`. A drive that left the kernel shows no identity, so that comes
/// from `bindings`: those of all the host's nodes.
pub fn read(root: &Path, bindings: &[Binding]) -> Result<Inventory, HostError> {
    let mut inventory = read_from(&Sysroot::open(root)?)?;
    for binding in bindings {
        binding.recall(&mut inventory);
    }
    Ok(inventory)
}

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

pub(crate) fn boot_id(sys: &Sysroot) -> Result<Option<Uuid>, HostError> {
    sys.value("proc/sys/kernel/random/boot_id")
}

/// The kernel writes -1 where it does not know.
fn numa_node_in(sys: &Sysroot, device: &str) -> Result<Option<u32>, HostError> {
    Ok(sys
        .value::<i64>(&format!("{device}/numa_node"))?
        .and_then(|id| id.try_into().ok()))
}
