//! Proof that a controller is the expected one and that nobody uses it.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use davit_api::PciAddress;
use davit_api::host_plan::SkipCause;
use davit_api::inventory::{Controller, DriveUser, Inventory};

use super::NvmeError;
use super::admin::Disk;
use crate::drive::{DriveError, lock_disk, overlapping, persistent_opener};
use crate::plan::unavailable;
use crate::sysroot::{Sysroot, at};
use crate::{inventory, sysfs};

/// While it lives, the controller's disks are locked and open exclusively, so nothing can mount them.
#[derive(Debug)]
pub struct UnusedController {
    pub(super) root: PathBuf,
    pub(super) controller: Controller,
    /// One for each of the controller's namespaces.
    pub(super) disks: Vec<Disk>,
}

impl UnusedController {
    pub fn check(root: &Path, address: PciAddress, serial: &str) -> Result<Self, NvmeError> {
        let sys = Sysroot::open(root)?;
        let replaced = || NvmeError::Replaced {
            address,
            serial: serial.to_owned(),
        };
        let controller = inventory::controller(&sys, address)?.ok_or_else(replaced)?;
        let unusable = |cause| NvmeError::Unusable { address, cause };
        if let Some(cause) = unavailable(&Inventory::default(), &controller) {
            return Err(unusable(cause));
        }
        let names: Vec<_> = controller
            .namespaces
            .iter()
            .filter_map(|namespace| namespace.device.as_ref())
            .collect();
        let mut disks = Vec::new();
        for &name in &names {
            let path = sys.root.join("dev").join(name);
            let parts = overlapping(&path.metadata().map_err(at(&path))?);
            if let Some(user) = persistent_opener(&sys.root, &parts) {
                return Err(unusable(SkipCause::InUse { user }));
            }
            let in_use = || {
                let device = name.clone();
                let user = DriveUser::Exclusive { device };
                unusable(SkipCause::InUse { user })
            };
            let opened = File::options()
                .read(true)
                .write(true)
                .custom_flags(libc::O_EXCL)
                .open(&path);
            let file = match opened {
                Err(error) if error.raw_os_error() == Some(libc::EBUSY) => return Err(in_use()),
                opened => opened.map_err(at(&path))?,
            };
            lock_disk(&file).map_err(|error| match error {
                DriveError::Io(error) => at(&path)(error).into(),
                _ => in_use(),
            })?;
            disks.push(Disk { file, path });
        }
        // Only now that the disks are held can their names not pass to another drive.
        let now = sysfs::kernel_view(&sys, address)?;
        let same_disks =
            now.disks.len() == names.len() && names.iter().all(|name| now.disks.contains(*name));
        if now.serial.as_deref() != Some(serial) || now.serial != controller.serial || !same_disks {
            return Err(replaced());
        }
        Ok(Self {
            root: sys.root,
            controller,
            disks,
        })
    }

    /// Fails if SPDK could not serve the namespace.
    pub fn check_format(&self, nsid: u32) -> Result<(), NvmeError> {
        let mut namespaces = self.controller.namespaces.iter();
        let unusable = namespaces.find(|it| it.nsid == nsid && !it.has_usable_format());
        unusable.map_or(Ok(()), |namespace| {
            Err(NvmeError::Unusable {
                address: self.controller.address,
                cause: SkipCause::format_of(namespace),
            })
        })
    }
}
