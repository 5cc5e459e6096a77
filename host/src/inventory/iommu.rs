//! IOMMUs, and the drivers that hand a device to a process.

use davit_api::PciAddress;
use davit_api::inventory::{GroupMember, IommuGroup, Passthrough};

use crate::sysfs::pci_folder;
use crate::sysroot::{HostError, Sysroot};

/// Drivers that do no DMA of their own, and so leave a group usable.
const HARMLESS_DRIVERS: [&str; 3] = ["vfio-pci", "pci-stub", "pcieport"];

pub(super) fn passthrough(sys: &Sysroot, kernel: &str) -> Result<Passthrough, HostError> {
    let mut widths = Vec::new();
    for unit in sys.list("sys/devices/virtual/iommu")? {
        let path = format!("sys/devices/virtual/iommu/{unit}/intel-iommu/cap");
        if let Some(text) = sys.text(&path)? {
            let cap = u64::from_str_radix(&text, 16).map_err(|_| HostError::Unexpected {
                path: path.into(),
                text,
            })?;
            widths.push(((cap >> 16) & 0x3f) as u32 + 1);
        }
    }
    let has = |driver: &str| {
        sys.ask(&format!("has driver {driver}"), || {
            let installed = sys
                .private_text(&format!("lib/modules/{kernel}/modules.dep"))?
                .unwrap_or_default();
            Ok(sys.exists(&format!("sys/bus/pci/drivers/{driver}"))
                || installed.contains(&format!("/{driver}.ko")))
        })
    };
    let no_iommu_mode = sys.text("sys/module/vfio/parameters/enable_unsafe_noiommu_mode")?;
    Ok(Passthrough {
        vfio_pci: has("vfio-pci")?,
        uio_pci_generic: has("uio_pci_generic")?,
        vfio_no_iommu_mode: no_iommu_mode.as_deref() == Some("Y"),
        iommu_address_bits: widths.into_iter().min(),
    })
}

pub(super) fn group(sys: &Sysroot, address: PciAddress) -> Result<Option<IommuGroup>, HostError> {
    let folder = format!("{}/iommu_group", pci_folder(address));
    let Some(id) = sys.link_name(&folder)? else {
        return Ok(None);
    };
    // vfio makes up such a group where there is no IOMMU.
    if sys.text(&format!("{folder}/name"))?.as_deref() == Some("vfio-noiommu") {
        return Ok(None);
    }
    let mut conflicts = Vec::new();
    let devices = sys.list(&format!("{folder}/devices"))?;
    for device in devices.into_iter().filter(|it| *it != address.to_string()) {
        let driver = sys.link_name(&format!("{folder}/devices/{device}/driver"))?;
        let driver = driver.filter(|driver| !HARMLESS_DRIVERS.contains(&driver.as_str()));
        conflicts.extend(driver.map(|driver| GroupMember { device, driver }));
    }
    Ok(Some(IommuGroup {
        id: sys.parse(&folder, &id)?,
        translating: sys.text(&format!("{folder}/type"))?.as_deref() != Some("identity"),
        conflicts,
    }))
}
