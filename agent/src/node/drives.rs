//! Reaching a node's drives wherever they are now, and moving them between the kernel and us.
//!
//! The agent reads and writes a PCIe drive only while the kernel has it. Everything here blocks.

use std::path::{Path, PathBuf};

use davit_api::host_plan::{DriveAction, Driver, PlannedDrive};
use davit_format::Label;
use davit_host::drive::{self, DriveError, Found, Kind, Origin, probe};
use davit_host::nvme::{
    self, Binding, BindingStore, ErasableNamespace, NvmeError, UnusedController,
};
use davit_sidecar_protocol::DriveLocation;

use super::state::Unavailable;
use super::{NodeError, Result};
use crate::plan::node::{FormatStep, FormatTarget};
use crate::state::record::{DriveRecord, Locator, NodeConfig};
use crate::step;

fn root() -> &'static Path {
    Path::new("/")
}

impl Locator {
    /// Where the kernel shows the drive.
    pub(super) fn in_kernel(&self) -> Result<(PathBuf, Kind), DriveError> {
        match self {
            Self::Path { kind, path } => Ok((path.clone(), *kind)),
            Self::Pcie { serial, nsid } => {
                Ok((nvme::find(root(), serial, *nsid)?.device, Kind::BlockDevice))
            }
        }
    }

    fn binding(&self) -> Result<Option<Binding>, NvmeError> {
        let binding = self.serial().map(|serial| BindingStore(root()).of(serial));
        Ok(binding.transpose()?.flatten())
    }
}

/// Checks all that can be checked of every PCIe drive before it writes to any.
pub(super) fn format(config: &NodeConfig, formats: Vec<FormatStep>) -> Result<()> {
    if !formats.is_empty() {
        for drive in &config.host.drives {
            nvme::load_driver(root(), drive.driver)?;
        }
    }
    for FormatStep { target, label, .. } in &formats {
        if let FormatTarget::Pcie(drive) = target {
            let erasable = ErasableNamespace::check(root(), label.node, drive)?;
            if drive.format_4k {
                erasable.check_4k()?;
            }
        }
    }
    for step in formats {
        let (locator, label) = (step.locator, step.label);
        let formatted = match step.target {
            FormatTarget::Path(blank) => blank.format(&label),
            FormatTarget::Pcie(drive) => {
                make_blank(&drive, &label)?;
                format_if_blank(&locator, &label)
            }
        };
        formatted.map_err(|error| NodeError::Drive(locator, error))?;
        step::done("label");
    }
    Ok(())
}

/// A drive may refuse the new block size, so that is tried while its data is still intact.
fn make_blank(drive: &PlannedDrive, label: &Label) -> Result<(), NvmeError> {
    let erasable = || ErasableNamespace::check(root(), label.node, drive);
    if drive.format_4k {
        erasable()?.format_4k()?;
    }
    if drive.action == DriveAction::Erase {
        erasable()?.erase()?;
        step::done("erase");
    }
    Ok(())
}

fn format_if_blank(locator: &Locator, label: &Label) -> Result<(), DriveError> {
    let (path, kind) = locator.in_kernel()?;
    match drive::classify(&path, kind, None)? {
        Found::Blank(blank) => blank.format(label),
        Found::Ours(_) | Found::Used(_) => Err(DriveError::Replaced),
    }
}

/// Completes a format that was cut short after the label. A drive is bound only after that.
pub(super) fn finish(drive: &DriveRecord) -> Result<()> {
    if drive.locator.binding()?.is_some() {
        return Ok(());
    }
    let found = drive.locator.in_kernel();
    let finished = found.and_then(|(path, kind)| drive::finish(&path, kind, drive.id));
    finished.map_err(|error| NodeError::Drive(drive.locator.clone(), error))
}

pub(super) fn unformat(drive: &DriveRecord, origin: Origin) -> Result<(), DriveError> {
    let (path, kind) = responsive_path(drive)?;
    drive::unformat(&path, kind, drive.id, origin)
}

pub(super) fn wipe(drive: &DriveRecord) -> Result<(), DriveError> {
    let (path, kind) = responsive_path(drive)?;
    drive::wipe(&path, kind, drive.id)
}

/// A write cannot be abandoned, so none is begun on a drive that hangs.
fn responsive_path(drive: &DriveRecord) -> Result<(PathBuf, Kind), DriveError> {
    let (path, kind) = drive.locator.in_kernel()?;
    probe(&path, move |path| Ok(drive::read_label(path, kind).is_ok()))?;
    Ok((path, kind))
}

/// Makes the drive ready for the sidecar, if it is there and still ours.
pub(super) fn prepare(
    node: &str,
    config: &NodeConfig,
    drive: &DriveRecord,
) -> Result<DriveLocation, Unavailable> {
    let unavailable = |error| match error {
        DriveError::Missing => Unavailable::Missing,
        error => Unavailable::Unusable(format!("{} {error}", drive.locator)),
    };
    let (serial, nsid) = match &drive.locator {
        Locator::Pcie { serial, nsid } => (serial, *nsid),
        Locator::Path { kind, path } => {
            drive::verify(path, *kind, drive.id).map_err(unavailable)?;
            return Ok(DriveLocation::Kernel(path.clone()));
        }
    };
    let driver = config.driver(drive);
    if let Some(binding) = drive.locator.binding()? {
        if binding.driver == driver && binding.is_in_force(root())? {
            if !binding.had_label(nsid, drive.id) {
                return Err(unavailable(DriveError::Replaced));
            }
            return Ok(DriveLocation::Pcie {
                address: binding.address,
                nsid,
            });
        }
        // It was cut short, or the drive has been pulled since. Either way we start afresh.
        BindingStore(root()).release(&binding)?;
    }
    let nvme::Location { address, device } =
        nvme::find(root(), serial, nsid).map_err(unavailable)?;
    drive::verify(&device, Kind::BlockDevice, drive.id).map_err(unavailable)?;
    if driver == Driver::Kernel {
        return Ok(DriveLocation::Kernel(device));
    }
    let vacant = UnusedController::check(root(), address, serial)?;
    vacant.check_format(nsid)?;
    let binding = Binding::record(vacant, node, driver)?;
    // The record holds the label of every namespace, for those that are prepared after this one.
    if !binding.had_label(nsid, drive.id) {
        return Err(unavailable(DriveError::Replaced));
    }
    BindingStore(root())
        .insert(&binding)
        .map_err(NvmeError::from)?;
    step::done("record-binding");
    binding.apply(root())?;
    step::done("bind");
    Ok(DriveLocation::Pcie { address, nsid })
}

/// Gives the kernel those of `drives` whose controllers `remaining` has no use for.
pub(super) fn release_to_kernel(
    drives: &[DriveRecord],
    remaining: &[DriveRecord],
) -> Result<(), NvmeError> {
    for drive in drives {
        let serial = drive.locator.serial();
        let needed = remaining.iter().any(|it| it.locator.serial() == serial);
        if let Some(binding) = drive.locator.binding()?.filter(|_| !needed) {
            BindingStore(root()).release(&binding)?;
            step::done("unbind");
        }
    }
    Ok(())
}

impl From<NvmeError> for Unavailable {
    fn from(error: NvmeError) -> Self {
        Self::Unusable(error.to_string())
    }
}
