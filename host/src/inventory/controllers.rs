//! NVMe controllers on the PCI bus, and the disks that they serve.

use std::fs;

use davit_api::PciAddress;
use davit_api::inventory::Controller;

use super::{disks, iommu, numa_node_in};
use crate::spdk_lock::is_drive_locked;
use crate::sysfs::{addresses, driver_of, kernel_view, pci_folder};
use crate::sysroot::{HostError, Sysroot};

const NVME_CLASS: &str = "0x0108";

pub(super) fn read(sys: &Sysroot) -> Result<Vec<Controller>, HostError> {
    let mut controllers = Vec::new();
    for address in addresses(sys)? {
        controllers.extend(controller(sys, address)?);
    }
    controllers.sort_by_key(|controller| controller.address);
    Ok(controllers)
}

pub(crate) fn controller(
    sys: &Sysroot,
    address: PciAddress,
) -> Result<Option<Controller>, HostError> {
    let folder = pci_folder(address);
    let class = sys.text(&format!("{folder}/class"))?;
    if !class.is_some_and(|class| class.starts_with(NVME_CLASS)) {
        return Ok(None);
    }
    let view = kernel_view(sys, address)?;
    let mut namespaces = Vec::new();
    for disk in &view.disks {
        namespaces.extend(disks::namespace(sys, disk)?);
    }
    namespaces.sort_by_key(|namespace| namespace.nsid);
    Ok(Some(Controller {
        address,
        numa_node: numa_node_in(sys, &folder)?,
        driver: driver_of(sys, address)?,
        iommu_group: iommu::group(sys, address)?,
        behind_vmd: is_behind_vmd(sys, &folder)?,
        locked: sys.ask(&format!("lock of {address}"), || {
            Ok(is_drive_locked(&sys.root, address))
        })?,
        bound_for: None,
        serial: view.serial,
        model: view.model,
        namespaces,
    }))
}

fn is_behind_vmd(sys: &Sysroot, folder: &str) -> Result<bool, HostError> {
    let path = fs::read_link(sys.root.join(folder)).unwrap_or_default();
    for ancestor in path.iter().filter_map(|part| part.to_str()?.parse().ok()) {
        if driver_of(sys, ancestor)?.as_deref() == Some("vmd") {
            return Ok(true);
        }
    }
    Ok(false)
}
