//! Reaching a node's drives wherever they are now, and moving them between the kernel and us.
//!
//! The agent reads and writes a PCIe drive only while the kernel has it. Everything here blocks.

use std::path::{Path, PathBuf};

use davit_api::Problem;
use davit_api::host_plan::{DriveAction, Driver, PlannedDrive};
use davit_format::Label;
use davit_host::drive::{self, DriveError, Found, Kind, Origin, probe};
use davit_host::nvme::{self, Binding, Expendable, NvmeError, Register, Vacant};
use davit_sidecar_protocol::DriveLocation;

use super::record::{Config, DriveRecord, Place};
use super::state::Absence;
use crate::plan::{Formatting, Medium, drive_reason};
use crate::step;

fn root() -> &'static Path {
    Path::new("/")
}

impl Place {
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
        let binding = self.serial().map(|serial| Register(root()).of(serial));
        Ok(binding.transpose()?.flatten())
    }

    fn problem(&self, error: &DriveError) -> Problem {
        let reason = drive_reason(self, error);
        reason.code.because(reason.detail)
    }
}

/// Checks all that can be checked of every PCIe drive before it writes to any.
pub(super) fn format(config: &Config, formattings: Vec<Formatting>) -> Result<(), Problem> {
    if !formattings.is_empty() {
        for drive in &config.host.drives {
            nvme::load_driver(root(), drive.driver)?;
        }
    }
    for Formatting { medium, label, .. } in &formattings {
        if let Medium::Pcie(drive) = medium {
            let expendable = Expendable::check(root(), label.node, drive)?;
            if drive.format_4k {
                expendable.check_4k()?;
            }
        }
    }
    for Formatting {
        place,
        medium,
        label,
    } in formattings
    {
        let formatted = match medium {
            Medium::Path(blank) => blank.format(&label),
            Medium::Pcie(drive) => {
                make_blank(&drive, &label)?;
                format_if_blank(&place, &label)
            }
        };
        formatted.map_err(|error| place.problem(&error))?;
        step::done("label");
    }
    Ok(())
}

/// A drive may refuse the new block size, so that is tried while its data is still whole.
fn make_blank(drive: &PlannedDrive, label: &Label) -> Result<(), NvmeError> {
    let expendable = || Expendable::check(root(), label.node, drive);
    if drive.format_4k {
        expendable()?.format_4k()?;
    }
    if drive.action == DriveAction::Erase {
        expendable()?.erase()?;
        step::done("erase");
    }
    Ok(())
}

fn format_if_blank(place: &Place, label: &Label) -> Result<(), DriveError> {
    let (path, kind) = place.in_kernel()?;
    match drive::survey(&path, kind, None)? {
        Found::Blank(blank) => blank.format(label),
        Found::Ours(_) | Found::Used(_) => Err(DriveError::Replaced),
    }
}

/// Completes a format that was cut short after the label. A drive is bound only after that.
pub(super) fn finish(drive: &DriveRecord) -> Result<(), Problem> {
    if drive.place.binding()?.is_some() {
        return Ok(());
    }
    let finished = drive
        .place
        .in_kernel()
        .and_then(|(path, kind)| drive::finish(&path, kind, drive.id));
    finished.map_err(|error| drive.place.problem(&error))
}

pub(super) fn unformat(drive: &DriveRecord, origin: Origin) -> Result<(), DriveError> {
    let (path, kind) = answering(drive)?;
    drive::unformat(&path, kind, drive.id, origin)
}

pub(super) fn wipe(drive: &DriveRecord) -> Result<(), DriveError> {
    let (path, kind) = answering(drive)?;
    drive::wipe(&path, kind, drive.id)
}

/// A write cannot be left behind, so none is begun on a drive that hangs.
fn answering(drive: &DriveRecord) -> Result<(PathBuf, Kind), DriveError> {
    let (path, kind) = drive.place.in_kernel()?;
    probe(&path, move |path| Ok(drive::read_label(path, kind).is_ok()))?;
    Ok((path, kind))
}

/// Makes the drive ready for the sidecar, if it is there and still ours.
pub(super) fn offer(
    node: &str,
    config: &Config,
    drive: &DriveRecord,
) -> Result<DriveLocation, Absence> {
    let absence = |error| match error {
        DriveError::Missing => Absence::Missing,
        error => Absence::Unusable(drive_reason(&drive.place, &error).detail),
    };
    let (serial, nsid) = match &drive.place {
        Place::Pcie { serial, nsid } => (serial, *nsid),
        Place::Path { kind, path } => {
            drive::verify(path, *kind, drive.id).map_err(absence)?;
            return Ok(DriveLocation::Kernel(path.clone()));
        }
    };
    let driver = config
        .pcie(drive)
        .map_or(Driver::Kernel, |planned| planned.driver);
    if let Some(binding) = drive.place.binding()? {
        if binding.driver == driver && binding.is_in_force(root())? {
            if !binding.vouches_for(nsid, drive.id) {
                return Err(absence(DriveError::Replaced));
            }
            return Ok(DriveLocation::Pcie {
                address: binding.address,
                nsid,
            });
        }
        // It was cut short, or the drive has been pulled since. Either way we start afresh.
        Register(root()).release(&binding)?;
    }
    let nvme::Location { address, device } = nvme::find(root(), serial, nsid).map_err(absence)?;
    drive::verify(&device, Kind::BlockDevice, drive.id).map_err(absence)?;
    if driver == Driver::Kernel {
        return Ok(DriveLocation::Kernel(device));
    }
    let vacant = Vacant::check(root(), address, serial)?;
    vacant.check_format(nsid)?;
    let binding = Binding::record(vacant, node, driver)?;
    // The record holds the label of every namespace, for those that are offered after this one.
    if !binding.vouches_for(nsid, drive.id) {
        return Err(absence(DriveError::Replaced));
    }
    Register(root()).enter(&binding).map_err(NvmeError::from)?;
    step::done("record-binding");
    binding.apply(root())?;
    step::done("bind");
    Ok(DriveLocation::Pcie { address, nsid })
}

/// Gives the kernel those of `drives` whose controllers `remaining` has no use for.
pub(super) fn give_back(
    drives: &[DriveRecord],
    remaining: &[DriveRecord],
) -> Result<(), NvmeError> {
    for drive in drives {
        let needed = remaining
            .iter()
            .any(|other| other.place.serial() == drive.place.serial());
        if let Some(binding) = drive.place.binding()?.filter(|_| !needed) {
            Register(root()).release(&binding)?;
            step::done("unbind");
        }
    }
    Ok(())
}

impl From<NvmeError> for Absence {
    fn from(error: NvmeError) -> Self {
        Self::Unusable(error.to_string())
    }
}
