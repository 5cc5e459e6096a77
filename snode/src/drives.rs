//! Binding and erasing the share's drives, after the same checks as a node's.

use davit_agent::plan::inventory;
use davit_api::PciAddress;
use davit_api::host_plan::{DriveAction, PlannedDrive};
use davit_api::inventory::DriveContent;
use davit_host::nvme::ErasableNamespace;
use tokio::task::block_in_place;

use crate::error::{Result, SnodeError, cannot};
use crate::record::{Record, Tuning};
use crate::{Snode, bindings, root};

impl Snode {
    pub(crate) async fn bind_to_spdk(&self, address: PciAddress) -> Result<()> {
        let _changing = self.changing.lock().await;
        let (_, drive) = self.claim_drive(address).await?;
        Ok(bindings::bind(&drive)?)
    }

    pub(crate) async fn bind_to_kernel(&self, address: PciAddress) -> Result<()> {
        let _changing = self.changing.lock().await;
        // A bound drive can always be released, even if the plan no longer has it.
        if bindings::release(|binding| binding.address == address)? == 0 {
            let record = self.plan_share(&self.planner.lock().await, Tuning::default())?;
            record.drive(address)?;
        }
        Ok(())
    }

    /// A drive may refuse the new block size, so that is tried while its data is still intact.
    pub(crate) async fn format_4k(&self, address: PciAddress) -> Result<()> {
        let _changing = self.changing.lock().await;
        let (record, drive) = self.claim_for_erasing(address).await?;
        let erasable = || ErasableNamespace::check(root(), record.id, &drive);
        Ok(block_in_place(|| {
            erasable()?.format_4k()?;
            erasable()?.erase()
        })?)
    }

    /// The protocol has no call that ends a node. Erasing its last drive releases the share.
    pub(crate) async fn erase(&self, address: PciAddress) -> Result<()> {
        let _changing = self.changing.lock().await;
        let (record, drive) = self.claim_for_erasing(address).await?;
        block_in_place(|| ErasableNamespace::check(root(), record.id, &drive)?.erase())?;
        let host = inventory().map_err(cannot("read this host"))?;
        let is_blank = |drive: &PlannedDrive| {
            let controller = host.controller(drive.address);
            let mut namespaces = controller.iter().flat_map(|it| &it.namespaces);
            namespaces.all(|namespace| namespace.content == DriveContent::Blank)
        };
        if self.running().is_none() && record.plan.drives.iter().all(is_blank) {
            self.release().await?;
        }
        Ok(())
    }

    async fn claim_drive(&self, address: PciAddress) -> Result<(Record, PlannedDrive)> {
        let find = |record: &Record| record.drive(address).cloned();
        self.claim(Tuning::default(), find).await
    }

    async fn claim_for_erasing(&self, address: PciAddress) -> Result<(Record, PlannedDrive)> {
        self.claim_drive(address).await?;
        bindings::release(|binding| binding.address == address)?;
        // Only with the kernel does a drive show what it is and what it holds.
        let (record, mut drive) = self.claim_drive(address).await?;
        let namespaces = record.plan.held().filter(|it| it.serial == drive.serial);
        if namespaces.count() > 1 {
            return Err(SnodeError::SeveralNamespaces(address));
        }
        drive.action = DriveAction::Erase;
        Ok((record, drive))
    }
}
