//! NVMe controllers on the PCI bus, and the disks that they serve.

use std::collections::BTreeSet;
use std::fs;

use davit_api::PciAddress;
use davit_api::inventory::Controller;

use super::{disks, iommu, numa_node_in};
use crate::spdk_lock::is_drive_locked;
use crate::sysroot::{HostError, Sysroot};

const DEVICES: &str = "sys/bus/pci/devices";
const NVME_CLASS: &str = "0x0108";

pub(crate) fn pci_folder(address: PciAddress) -> String {
    format!("{DEVICES}/{address}")
}

/// What the kernel's driver shows of a controller. Getting it opens no disk.
#[derive(Default)]
pub(crate) struct Sighting {
    pub serial: Option<String>,
    pub model: Option<String>,
    pub disks: BTreeSet<String>,
}

pub(crate) fn addresses(sys: &Sysroot) -> Result<Vec<PciAddress>, HostError> {
    let names = sys.list(DEVICES)?;
    names.iter().map(|name| sys.parse(DEVICES, name)).collect()
}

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
    if !sys
        .text(&format!("{folder}/class"))?
        .is_some_and(|class| class.starts_with(NVME_CLASS))
    {
        return Ok(None);
    }
    let Sighting {
        serial,
        model,
        disks,
    } = sighting(sys, address)?;
    let mut namespaces = Vec::new();
    for disk in &disks {
        namespaces.extend(disks::namespace(sys, disk)?);
    }
    namespaces.sort_by_key(|namespace| namespace.nsid);
    Ok(Some(Controller {
        address,
        numa_node: numa_node_in(sys, &folder)?,
        driver: sys.link_name(&format!("{folder}/driver"))?,
        iommu_group: iommu::group(sys, address)?,
        behind_vmd: is_behind_vmd(sys, &folder)?,
        locked: sys.ask(&format!("lock of {address}"), || {
            Ok(is_drive_locked(&sys.root, address))
        })?,
        bound_for: None,
        serial,
        model,
        namespaces,
    }))
}

pub(crate) fn sighting(sys: &Sysroot, address: PciAddress) -> Result<Sighting, HostError> {
    let parent = format!("{}/nvme", pci_folder(address));
    let Some(name) = sys.list(&parent)?.pop() else {
        return Ok(Sighting::default());
    };
    let folder = format!("{parent}/{name}");
    let mut disks = BTreeSet::new();
    for entry in sys.list(&folder)? {
        if let Some(disk) = visible_disk(&entry) {
            sys.visit(format!("{folder}/{entry}"));
            disks.insert(disk);
        }
    }
    let text = |file| {
        Ok::<_, HostError>(
            sys.text(&format!("{folder}/{file}"))?
                .filter(|text| !text.is_empty()),
        )
    };
    Ok(Sighting {
        serial: text("serial")?,
        model: text("model")?,
        disks,
    })
}

/// Under native multipath a controller holds a hidden `nvmeXcYnZ`, a path to the disk `nvmeXnZ`.
fn visible_disk(entry: &str) -> Option<String> {
    let (owner, namespace) = entry.strip_prefix("nvme")?.split_once('n')?;
    let subsystem: u32 = owner.split('c').next()?.parse().ok()?;
    Some(format!(
        "nvme{subsystem}n{}",
        namespace.parse::<u32>().ok()?
    ))
}

fn is_behind_vmd(sys: &Sysroot, folder: &str) -> Result<bool, HostError> {
    let path = fs::read_link(sys.root.join(folder)).unwrap_or_default();
    for ancestor in path.iter().filter_map(|part| part.to_str()?.parse().ok()) {
        if sys
            .link_name(&format!("{}/driver", pci_folder(ancestor)))?
            .as_deref()
            == Some("vmd")
        {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_path_leads_to_its_subsystems_disk() {
        assert_eq!(visible_disk("nvme3c7n2").as_deref(), Some("nvme3n2"));
        assert_eq!(visible_disk("nvme10n1").as_deref(), Some("nvme10n1"));
        assert_eq!(visible_disk("ng0n1"), None);
    }
}
