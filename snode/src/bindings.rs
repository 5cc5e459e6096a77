//! Moving the share's drives between the kernel's driver and SPDK's.

use davit_agent::plan::node::SNODE_OWNER;
use davit_api::host_plan::PlannedDrive;
use davit_host::nvme::{Binding, BindingStore, NvmeError, UnusedController};
use tokio::task::block_in_place;

use crate::root;

pub fn bind(drive: &PlannedDrive) -> Result<(), NvmeError> {
    block_in_place(|| {
        let register = BindingStore(root());
        if let Some(binding) = list()?.iter().find(|it| it.serial == drive.serial) {
            if binding.driver == drive.driver && binding.is_in_force(root())? {
                return Ok(());
            }
            register.release(binding)?;
        }
        let vacant = UnusedController::check(root(), drive.address, &drive.serial)?;
        let binding = Binding::record(vacant, SNODE_OWNER, drive.driver)?;
        register.insert(&binding)?;
        binding.apply(root())
    })
}

/// Returns how many drives the kernel got back. A drive that a process has open is refused.
pub fn release(chosen: impl Fn(&Binding) -> bool) -> Result<usize, NvmeError> {
    block_in_place(|| {
        let mut bindings = list()?;
        bindings.retain(chosen);
        for binding in &bindings {
            BindingStore(root()).release(binding)?;
        }
        Ok(bindings.len())
    })
}

pub fn list() -> Result<Vec<Binding>, NvmeError> {
    let mut bindings = BindingStore(root()).all()?;
    bindings.retain(|binding| binding.node == SNODE_OWNER);
    bindings.sort_by_key(|binding| binding.address);
    Ok(bindings)
}
