//! Which driver each drive gets, and how it addresses memory.

use davit_api::DmaAddressing;
use davit_api::host_plan::{DriveAction, Driver};
use davit_api::inventory::{Controller, Passthrough};

use super::{Blocker, DriverConflict, Inputs, PlanBuilder};

/// An IOMMU must be this wide to map every virtual address.
const VIRTUAL_ADDRESS_BITS: u32 = 48;

fn addressing(host: Passthrough, controller: &Controller, driver: Driver) -> Option<DmaAddressing> {
    let wide = host
        .iommu_address_bits
        .is_none_or(|bits| bits >= VIRTUAL_ADDRESS_BITS);
    match driver {
        Driver::Kernel => None,
        Driver::VfioPci if wide && controller.iommu_group.is_some() => Some(DmaAddressing::Virtual),
        Driver::VfioPci | Driver::UioPciGeneric => Some(DmaAddressing::Physical),
    }
}

pub(crate) fn conflict(
    host: Passthrough,
    controller: &Controller,
    driver: Driver,
    hugepages: bool,
) -> Option<DriverConflict> {
    let physical = addressing(host, controller, driver) == Some(DmaAddressing::Physical);
    match (driver, &controller.iommu_group) {
        (Driver::Kernel, _) => None,
        _ if controller.behind_vmd => Some(DriverConflict::BehindVmd),
        (Driver::VfioPci, None) if !host.vfio_no_iommu_mode => Some(DriverConflict::NoIommu),
        (Driver::VfioPci, _) if !host.vfio_pci => Some(DriverConflict::NotInstalled),
        (Driver::VfioPci, Some(group)) if let Some(member) = group.conflicts.first() => {
            Some(DriverConflict::SharedGroup(member.clone()))
        }
        (Driver::UioPciGeneric, Some(group)) if group.translating => {
            Some(DriverConflict::TranslatingIommu)
        }
        (Driver::UioPciGeneric, _) if !host.uio_pci_generic => Some(DriverConflict::NotInstalled),
        _ => (physical && !hugepages).then_some(DriverConflict::NeedsHugepages),
    }
}

pub(super) fn choose(inputs: Inputs, hugepages: bool, builder: &mut PlanBuilder) {
    let host = inputs.host.passthrough;
    // A missing drive must be able to return without a restart.
    let missing = &builder.plan.missing;
    if missing.iter().any(|drive| drive.driver != Driver::Kernel) {
        builder.plan.dma = inputs.own().and_then(|own| own.dma);
    }
    let mut drives = std::mem::take(&mut builder.plan.drives);
    for drive in &mut drives {
        let Some(controller) = inputs.host.controller(drive.address) else {
            continue;
        };
        let address = drive.address;
        // A drive is not moved to a better driver under a node that is using it.
        let in_service = controller.bound_for.is_some()
            || (drive.action, drive.driver) == (DriveAction::Keep, Driver::Kernel);
        drive.driver = match inputs.spec.driver.or(in_service.then_some(drive.driver)) {
            Some(driver) => {
                if let Some(conflict) = conflict(host, controller, driver, hugepages) {
                    builder.block(Blocker::DriverUnusable {
                        address,
                        driver,
                        conflict,
                    });
                }
                driver
            }
            None => best(host, controller, hugepages, builder),
        };
        let dma = addressing(host, controller, drive.driver);
        builder.explain(match (drive.driver, &controller.iommu_group) {
            (Driver::Kernel, _) => format!("{address} stays with the kernel, which does its I/O."),
            (Driver::VfioPci, Some(_)) => {
                format!("{address} uses vfio-pci, and the IOMMU confines its DMA.")
            }
            (driver, _) => {
                format!("{address} uses {driver} with physical addresses; its DMA is unprotected.")
            }
        });
        // One process has one way of addressing, and physical addresses suit every driver.
        if dma.is_some() && builder.plan.dma != Some(DmaAddressing::Physical) {
            builder.plan.dma = dma;
        }
    }
    builder.plan.drives = drives;
}

fn best(
    host: Passthrough,
    controller: &Controller,
    hugepages: bool,
    builder: &mut PlanBuilder,
) -> Driver {
    // vfio without an IOMMU taints the kernel, so only a spec that forces vfio-pci gets it.
    let host = Passthrough {
        vfio_no_iommu_mode: false,
        ..host
    };
    for driver in [Driver::VfioPci, Driver::UioPciGeneric] {
        match conflict(host, controller, driver, hugepages) {
            None => return driver,
            Some(conflict) => builder.explain(format!(
                "{} cannot use {driver}: {conflict}.",
                controller.address
            )),
        }
    }
    Driver::Kernel
}
