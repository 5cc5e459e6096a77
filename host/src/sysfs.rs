//! Facts from sysfs and procfs that drives, the inventory and bindings all need. No disk is opened.

mod users;

use std::collections::BTreeSet;

use davit_api::PciAddress;
use uuid::Uuid;

use crate::sysroot::{HostError, Sysroot};
pub(crate) use users::users;

const DEVICES: &str = "sys/bus/pci/devices";

pub(crate) fn boot_id(sys: &Sysroot) -> Result<Option<Uuid>, HostError> {
    sys.value("proc/sys/kernel/random/boot_id")
}

pub(crate) fn pci_folder(address: PciAddress) -> String {
    format!("{DEVICES}/{address}")
}

pub(crate) fn driver_of(sys: &Sysroot, address: PciAddress) -> Result<Option<String>, HostError> {
    sys.link_name(&format!("{}/driver", pci_folder(address)))
}

/// What the kernel's driver shows of a controller. Getting it opens no disk.
#[derive(Default)]
pub(crate) struct KernelView {
    pub serial: Option<String>,
    pub model: Option<String>,
    pub disks: BTreeSet<String>,
}

pub(crate) fn addresses(sys: &Sysroot) -> Result<Vec<PciAddress>, HostError> {
    let names = sys.list(DEVICES)?;
    names.iter().map(|name| sys.parse(DEVICES, name)).collect()
}

pub(crate) fn kernel_view(sys: &Sysroot, address: PciAddress) -> Result<KernelView, HostError> {
    let parent = format!("{}/nvme", pci_folder(address));
    let Some(name) = sys.list(&parent)?.pop() else {
        return Ok(KernelView::default());
    };
    let folder = format!("{parent}/{name}");
    let mut disks = BTreeSet::new();
    for entry in sys.list(&folder)? {
        if let Some(disk) = visible_disk(&entry) {
            sys.visit(format!("{folder}/{entry}"));
            disks.insert(disk);
        }
    }
    let text = |file| sys.text(&format!("{folder}/{file}"));
    Ok(KernelView {
        serial: text("serial")?.filter(|text| !text.is_empty()),
        model: text("model")?.filter(|text| !text.is_empty()),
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
