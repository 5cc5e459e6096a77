//! Moving a controller to a userspace driver and back.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use davit_api::PciAddress;
use davit_api::host_plan::Driver;
use davit_api::inventory::{DriveContent, Inventory, Namespace};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{NvmeError, UnusedController, wait_until};
use crate::spdk_lock::is_drive_locked;
use crate::sysfs::{boot_id, driver_of, kernel_view, pci_folder};
use crate::sysroot::{Sysroot, at};
use crate::{HostError, inventory, ioctl};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// The kernel gives a controller a minute to answer an admin command.
const RETURN_TIMEOUT: Duration = Duration::from_secs(70);

/// What a controller was before it left the kernel's `nvme` driver, the only one that we take
/// drives from. Store it before [`Self::apply`], and keep it until [`Self::restore`] has returned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    version: Version,
    /// An address means nothing after a restart, which also gives every drive back to the kernel.
    boot_id: Option<Uuid>,
    pub node: String,
    pub address: PciAddress,
    pub serial: String,
    pub driver: Driver,
    model: Option<String>,
    original_override: Option<String>,
    namespaces: Vec<RecordedNamespace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Version {
    #[serde(rename = "1")]
    One,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RecordedNamespace {
    nsid: u32,
    wwid: String,
    size: u64,
    block_size: u32,
    /// The drive that its label named. No label can be read once the controller is bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    drive: Option<Uuid>,
}

impl Binding {
    /// Changes nothing.
    pub fn record(unused: UnusedController, node: &str, driver: Driver) -> Result<Self, NvmeError> {
        let sys = Sysroot::open(&unused.root)?;
        let controller = unused.controller;
        let recorded = |it: Namespace| RecordedNamespace {
            nsid: it.nsid,
            wwid: it.wwid,
            size: it.size,
            block_size: it.block_size,
            drive: match it.content {
                DriveContent::Davit { drive, .. } => Some(drive),
                _ => None,
            },
        };
        Ok(Self {
            version: Version::One,
            boot_id: boot_id(&sys)?,
            node: node.to_owned(),
            address: controller.address,
            serial: controller.serial.unwrap_or_default(),
            driver,
            model: controller.model,
            original_override: driver_override(&sys, controller.address)?,
            namespaces: controller.namespaces.into_iter().map(recorded).collect(),
        })
    }

    /// Whether the namespace bore the label of `drive` when the controller left the kernel.
    pub fn had_label(&self, nsid: u32, drive: Uuid) -> bool {
        // An older agent recorded no labels, and its drives must stay in service.
        let unlabelled = self.namespaces.iter().all(|it| it.drive.is_none());
        let mut namespaces = self.namespaces.iter();
        namespaces.any(|it| it.nsid == nsid && (unlabelled || it.drive == Some(drive)))
    }

    /// False before it is applied, and again once the drive is pulled or the host restarts.
    pub fn is_in_force(&self, root: &Path) -> Result<bool, NvmeError> {
        let sys = Sysroot::open(root)?;
        Ok(boot_id(&sys)? == self.boot_id
            && driver_of(&sys, self.address)?.as_deref() == Some(self.driver.module()))
    }

    /// Binds the driver, from wherever an earlier try stopped. On failure the kernel has the drive.
    pub fn apply(&self, root: &Path) -> Result<(), NvmeError> {
        let sys = Sysroot::open(root)?;
        if boot_id(&sys)? != self.boot_id {
            return Err(NvmeError::EarlierBoot(self.address));
        }
        let current = driver_of(&sys, self.address)?;
        if current.as_deref() == Some(self.driver.module()) {
            return Ok(());
        }
        // An override loads nothing, so this comes before the drive is unbound.
        load_driver(root, self.driver)?;
        let unused = current
            .map(|_| UnusedController::check(root, self.address, &self.serial))
            .transpose()?;
        self.bind(&sys, unused)
            .map_err(|cause| match self.restore(root) {
                Ok(()) => cause,
                Err(rollback) => NvmeError::RollbackFailed {
                    cause: cause.into(),
                    rollback: rollback.into(),
                },
            })
    }

    /// Gives the drive back to the kernel and waits for its disks. A drive that was pulled, or
    /// a host that has restarted, needs nothing.
    pub fn restore(&self, root: &Path) -> Result<(), NvmeError> {
        let sys = Sysroot::open(root)?;
        if boot_id(&sys)? != self.boot_id || !sys.exists(&pci_folder(self.address)) {
            return Ok(());
        }
        match driver_of(&sys, self.address)? {
            Some(driver) if driver == Driver::Kernel.module() => {}
            Some(driver) if driver == self.driver.module() => {
                self.ensure_closed(&sys)?;
                self.write(&sys, "driver/unbind", &self.address.to_string())?;
            }
            // Someone else has taken it since.
            Some(_) => return Ok(()),
            None => {}
        }
        if driver_override(&sys, self.address)?.as_deref() == Some(self.driver.module()) {
            let original = self.original_override.as_deref().unwrap_or("\n");
            self.write(&sys, "driver_override", original)?;
        }
        self.probe(&sys, Driver::Kernel)?;
        let returned = wait_until(RETURN_TIMEOUT, || {
            let seen = kernel_view(&sys, self.address)?;
            let ready = seen
                .disks
                .iter()
                .filter(|disk| File::open(sys.root.join("dev").join(disk)).is_ok());
            // Another serial means that the drive was swapped, and ours is gone.
            Ok(seen.serial.is_some_and(|serial| {
                serial != self.serial || ready.count() >= self.namespaces.len()
            }))
        })?;
        returned.then_some(()).ok_or_else(|| NvmeError::DisksLate {
            address: self.address,
            serial: self.serial.clone(),
        })
    }

    /// Fills in what sysfs no longer shows.
    fn fill_in(&self, host: &mut Inventory) {
        let current = self.boot_id == host.boot_id;
        let ours = host.controllers.iter_mut().find(|controller| {
            controller.address == self.address
                && controller
                    .driver
                    .as_ref()
                    .is_none_or(|name| name == self.driver.module())
        });
        let Some(controller) = ours.filter(|_| current) else {
            return;
        };
        controller.bound_for = Some(self.node.clone());
        controller.serial = Some(self.serial.clone());
        controller.model.clone_from(&self.model);
        let namespaces = self.namespaces.iter().map(|recorded| Namespace {
            nsid: recorded.nsid,
            device: None,
            wwid: recorded.wwid.clone(),
            size: recorded.size,
            block_size: recorded.block_size,
            metadata_size: 0,
            read_only: false,
            users: Vec::new(),
            content: DriveContent::Unknown {
                cause: format!("node {} has the drive", self.node),
            },
        });
        controller.namespaces = namespaces.collect();
    }

    /// `unused` is absent when the controller has no driver to leave.
    fn bind(&self, sys: &Sysroot, unused: Option<UnusedController>) -> Result<(), NvmeError> {
        // Unlike `new_id`, an override takes only this drive, not all of its model.
        self.write(sys, "driver_override", self.driver.module())?;
        if let Some(unused) = unused {
            self.write(sys, "driver/unbind", &unused.controller.address.to_string())?;
        }
        self.probe(sys, self.driver)?;
        // A group that a process has open is viable.
        if let Some(Ok(group)) = self.open_vfio_group(sys)?
            && !ioctl::is_viable(&group).map_err(at(Path::new("/dev/vfio")))?
        {
            return Err(NvmeError::GroupNotViable(self.address));
        }
        Ok(())
    }

    /// Writing to `drivers_probe` succeeds even if nothing binds.
    fn probe(&self, sys: &Sysroot, driver: Driver) -> Result<(), NvmeError> {
        let address = self.address;
        let is_bound = wait_until(PROBE_TIMEOUT, || {
            if driver_of(sys, self.address)?.is_none() {
                let path = sys.root.join("sys/bus/pci/drivers_probe");
                fs::write(&path, address.to_string()).map_err(at(&path))?;
            }
            Ok(driver_of(sys, self.address)?.as_deref() == Some(driver.module()))
        })?;
        is_bound
            .then_some(())
            .ok_or(NvmeError::NotBound { address, driver })
    }

    /// Unbinding vfio-pci would block until its user ends, and unbinding uio would not stop its DMA.
    fn ensure_closed(&self, sys: &Sysroot) -> Result<(), NvmeError> {
        let busy = matches!(self.open_vfio_group(sys)?, Some(Err(error)) if error.raw_os_error() == Some(libc::EBUSY));
        if busy || is_drive_locked(&sys.root, self.address) {
            return Err(NvmeError::StillOpen(self.address));
        }
        Ok(())
    }

    fn open_vfio_group(&self, sys: &Sysroot) -> Result<Option<std::io::Result<File>>, NvmeError> {
        let group = sys.link_name(&format!("{}/iommu_group", pci_folder(self.address)))?;
        Ok(group
            .filter(|_| self.driver == Driver::VfioPci)
            .map(|id| File::open(sys.root.join("dev/vfio").join(id))))
    }

    fn write(&self, sys: &Sysroot, file: &str, text: &str) -> Result<(), NvmeError> {
        let path = sys.root.join(pci_folder(self.address)).join(file);
        Ok(fs::write(&path, text).map_err(at(&path))?)
    }
}

/// Reads the host below `root`. A drive that left the kernel shows no identity, so that comes
/// from `bindings`: those of all the host's nodes.
pub fn read_inventory(root: &Path, bindings: &[Binding]) -> Result<Inventory, HostError> {
    let mut inventory = inventory::read_from(&Sysroot::open(root)?)?;
    for binding in bindings {
        binding.fill_in(&mut inventory);
    }
    Ok(inventory)
}

fn driver_override(sys: &Sysroot, address: PciAddress) -> Result<Option<String>, NvmeError> {
    let text = sys.text(&format!("{}/driver_override", pci_folder(address)))?;
    Ok(text.filter(|text| !text.is_empty() && text != "(null)"))
}

/// Loads what binding `driver` will need, so that a failure comes before any drive is written.
pub fn load_driver(root: &Path, driver: Driver) -> Result<(), NvmeError> {
    if driver == Driver::Kernel {
        return Ok(());
    }
    let sys = Sysroot::open(root)?;
    let mut needed = vec![(driver.module(), format!("sys/bus/pci/drivers/{driver}"))];
    if driver == Driver::VfioPci {
        needed.push(("vfio_iommu_type1", "sys/module/vfio_iommu_type1".to_owned()));
    }
    for (module, _) in needed.into_iter().filter(|(_, sign)| !sys.exists(sign)) {
        let failed = |cause: String| NvmeError::Module { module, cause };
        if !sys.is_live() {
            return Err(failed("a sysroot has no kernel".to_owned()));
        }
        let output = Command::new("modprobe")
            .arg(module)
            .output()
            .map_err(|error| failed(format!("modprobe: {error}")))?;
        if !output.status.success() {
            return Err(failed(
                String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            ));
        }
    }
    Ok(())
}
