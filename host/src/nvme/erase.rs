//! Making a drive blank, with 4 KiB blocks if requested.

use std::path::Path;
use std::time::Duration;

use davit_api::host_plan::{DriveAction, PlannedDrive, SkipCause};
use davit_api::inventory::DriveContent;
use davit_format::Lease;
use uuid::Uuid;

use super::admin::{can_format, formats_all_namespaces, plain_4k_format};
use super::{NvmeError, UnusedController, wait_until};
use crate::drive::{blank, ensure_not_served};
use crate::ioctl::{self, Admin};
use crate::sysroot::Sysroot;

const RESCAN_TIMEOUT: Duration = Duration::from_secs(30);

/// Proof that an unused namespace is blank, or that its data was given up by serial.
#[derive(Debug)]
pub struct ErasableNamespace {
    unused: UnusedController,
    index: usize,
}

impl ErasableNamespace {
    /// A drive that carries the label of `node` never passes, so repeating a step is safe.
    pub fn check(root: &Path, node: Uuid, drive: &PlannedDrive) -> Result<Self, NvmeError> {
        let (address, serial) = (drive.address, drive.serial.clone());
        let unused = UnusedController::check(root, address, &serial)?;
        let mut namespaces = unused.controller.namespaces.iter().enumerate();
        let Some((index, namespace)) =
            namespaces.find(|(_, namespace)| namespace.nsid == drive.nsid)
        else {
            return Err(NvmeError::Replaced { address, serial });
        };
        let to_erase = drive.action == DriveAction::Erase;
        let cause = match namespace.content.clone() {
            DriveContent::Blank => None,
            DriveContent::Unrecognised if to_erase => None,
            DriveContent::Unrecognised => Some(SkipCause::Unrecognised),
            DriveContent::Foreign { .. } if to_erase => None,
            DriveContent::Davit { node: owner, .. } if to_erase && owner != node => None,
            DriveContent::Foreign { signature } => Some(SkipCause::HoldsData {
                data: signature,
                serial,
            }),
            DriveContent::Davit { node_name, .. } => Some(SkipCause::HoldsData {
                data: format!("the volumes of node {node_name}"),
                serial,
            }),
            DriveContent::Unknown { cause } => Some(SkipCause::Unreadable { cause }),
        };
        // A drive with two ports may be another host's.
        let cause = cause.or_else(|| {
            let error = ensure_not_served(&unused.disks[index].file, Lease::TAKEOVER_WAIT).err()?;
            let cause = error.to_string();
            Some(SkipCause::Leased { cause })
        });
        cause.map_or(Ok(Self { unused, index }), |cause| {
            Err(NvmeError::Unusable { address, cause })
        })
    }

    /// Leaves it blank, with no signature or partition. Most of the old data is not overwritten.
    pub fn erase(&self) -> Result<(), NvmeError> {
        let disk = &self.unused.disks[self.index];
        let size = self.unused.controller.namespaces[self.index].size;
        blank::erase_signatures(&disk.file, size)
            .and_then(|()| blank::make_blank(&disk.file, size, 0..0))
            .map_err(disk.failed("zeroing"))?;
        ioctl::reread_partitions(&disk.file).map_err(disk.failed("dropping the old partitions"))
    }

    /// Fails if [`Self::format_4k`] would refuse. It changes nothing.
    pub fn check_4k(&self) -> Result<(), NvmeError> {
        self.format_command().map(drop)
    }

    /// `None` if the blocks have 4 KiB and no metadata already.
    fn format_command(&self) -> Result<Option<Admin>, NvmeError> {
        let UnusedController {
            controller, disks, ..
        } = &self.unused;
        let (disk, namespace) = (&disks[self.index], &controller.namespaces[self.index]);
        if namespace.has_plain_4k_blocks() {
            return Ok(None);
        }
        let nsid = namespace.nsid;
        let abilities = disk.send("Identify", Admin::IdentifyController)?;
        let formats = disk.send("Identify", Admin::IdentifyNamespace { nsid })?;
        let Some(lba_format) = plain_4k_format(&formats).filter(|_| can_format(&abilities)) else {
            return Err(NvmeError::No4kFormat(controller.address));
        };
        if disks.len() > 1 && formats_all_namespaces(&abilities) {
            return Err(NvmeError::FormatErasesOthers(controller.address));
        }
        Ok(Some(Admin::Format { nsid, lba_format }))
    }

    /// Formats the namespace with 4 KiB blocks, or changes nothing if the drive cannot.
    pub fn format_4k(self) -> Result<(), NvmeError> {
        let Some(command) = self.format_command()? else {
            return Ok(());
        };
        let UnusedController {
            root,
            controller,
            disks,
        } = self.unused;
        let (disk, namespace) = (&disks[self.index], &controller.namespaces[self.index]);
        disk.send("Format NVM", command)?;
        drop(disks);

        let sys = Sysroot::open(&root)?;
        let file = format!(
            "sys/class/block/{}/queue/logical_block_size",
            namespace.device.as_deref().unwrap_or_default()
        );
        if wait_until(RESCAN_TIMEOUT, || Ok(sys.value(&file)? == Some(4096)))? {
            return Ok(());
        }
        Err(NvmeError::DisksLate {
            address: controller.address,
            serial: controller.serial.unwrap_or_default(),
        })
    }
}
