//! Binding and erasing the share's drives, each behind the same proof as a node's.

use davit_agent::plan::inventory;
use davit_agent::plan::node::SNODE_OWNER;
use davit_api::host_plan::{DriveAction, HostPlan, PlannedDrive};
use davit_api::inventory::DriveContent;
use davit_api::{Code, PciAddress, Problem};
use davit_host::nvme::{Binding, Expendable, NvmeError, Register, Vacant};
use tokio::task::block_in_place;

use crate::record::{Record, Tuning};
use crate::{Snode, root};

impl Snode {
    pub(crate) async fn bind_to_spdk(&self, address: PciAddress) -> Result<(), Problem> {
        let _turn = self.turn.lock().await;
        let (_, drive) = self.claim_drive(address).await?;
        Ok(bind(&drive)?)
    }

    pub(crate) async fn bind_to_kernel(&self, address: PciAddress) -> Result<(), Problem> {
        let _turn = self.turn.lock().await;
        // What we took can always be given back, whatever has become of the plan.
        if give_back(|binding| binding.address == address)? == 0 {
            let record = self.propose(&self.planner.lock().await, Tuning::default())?;
            listed(&record.plan, address)?;
        }
        Ok(())
    }

    /// A drive may refuse the new block size, so that is tried while its data is still whole.
    pub(crate) async fn format_4k(&self, address: PciAddress) -> Result<(), Problem> {
        let _turn = self.turn.lock().await;
        let (record, drive) = self.claim_for_erasing(address).await?;
        let expendable = || Expendable::check(root(), record.id, &drive);
        Ok(block_in_place(|| {
            expendable()?.format_4k()?;
            expendable()?.erase()
        })?)
    }

    /// The protocol has no call that ends a node. Its last drive being erased is the sign.
    pub(crate) async fn erase(&self, address: PciAddress) -> Result<(), Problem> {
        let _turn = self.turn.lock().await;
        let (record, drive) = self.claim_for_erasing(address).await?;
        block_in_place(|| Expendable::check(root(), record.id, &drive)?.erase())?;
        let host = inventory().map_err(crate::cannot("read this host"))?;
        let is_blank = |drive: &PlannedDrive| {
            let controller = host.controller(drive.address);
            let mut namespaces = controller.iter().flat_map(|one| &one.namespaces);
            namespaces.all(|namespace| namespace.content == DriveContent::Blank)
        };
        if self.running().is_none() && record.plan.drives.iter().all(is_blank) {
            self.retire().await?;
        }
        Ok(())
    }

    async fn claim_drive(&self, address: PciAddress) -> Result<(Record, PlannedDrive), Problem> {
        let find = |record: &Record| listed(&record.plan, address).cloned();
        self.claim(Tuning::default(), find).await
    }

    async fn claim_for_erasing(
        &self,
        address: PciAddress,
    ) -> Result<(Record, PlannedDrive), Problem> {
        self.claim_drive(address).await?;
        give_back(|binding| binding.address == address)?;
        // Only with the kernel does a drive show what it is and what it holds.
        let (record, mut drive) = self.claim_drive(address).await?;
        let namespaces = record.plan.held().filter(|one| one.serial == drive.serial);
        if namespaces.count() > 1 {
            return Err(Code::DriveUnusable.because(format!(
                "the drive at {address} has several namespaces, and the call does not say which"
            )));
        }
        drive.action = DriveAction::Erase;
        Ok((record, drive))
    }
}

pub(crate) fn listed(plan: &HostPlan, address: PciAddress) -> Result<&PlannedDrive, Problem> {
    let is_it = |drive: &&PlannedDrive| drive.address == address;
    let refusal = || match plan.missing.iter().find(is_it) {
        Some(drive) => {
            let mut reasons = plan.reasons.iter();
            let reason = reasons.find(|reason| reason.contains(&drive.serial));
            let reason = reason.map_or("", String::as_str);
            Code::DriveUnusable.because(format!("the drive at {address} cannot be had. {reason}"))
        }
        None => Code::Forbidden.because(format!(
            "`snode.node` in the agent's config lists no drive at {address}"
        )),
    };
    plan.drives.iter().find(is_it).ok_or_else(refusal)
}

pub(crate) fn bind(drive: &PlannedDrive) -> Result<(), NvmeError> {
    block_in_place(|| {
        let register = Register(root());
        if let Some(binding) = bindings()?.iter().find(|one| one.serial == drive.serial) {
            if binding.driver == drive.driver && binding.is_in_force(root())? {
                return Ok(());
            }
            register.release(binding)?;
        }
        let vacant = Vacant::check(root(), drive.address, &drive.serial)?;
        let binding = Binding::record(vacant, SNODE_OWNER, drive.driver)?;
        register.enter(&binding)?;
        binding.apply(root())
    })
}

/// Returns how many drives the kernel got back. One that a process has open is refused.
pub(crate) fn give_back(chosen: impl Fn(&Binding) -> bool) -> Result<usize, NvmeError> {
    block_in_place(|| {
        let mut bindings = bindings()?;
        bindings.retain(chosen);
        for binding in &bindings {
            Register(root()).release(binding)?;
        }
        Ok(bindings.len())
    })
}

pub(crate) fn bindings() -> Result<Vec<Binding>, NvmeError> {
    let mut bindings = Register(root()).all()?;
    bindings.retain(|binding| binding.node == SNODE_OWNER);
    bindings.sort_by_key(|binding| binding.address);
    Ok(bindings)
}
