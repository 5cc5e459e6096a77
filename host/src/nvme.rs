//! Changes to PCIe NVMe drives: erasing, formatting and moving them between drivers.
//!
//! A plan may be old by the time it is applied. So whatever is destructive here needs a proof,
//! which looks at the drive again and then keeps others off it.

mod admin;
mod binding;
mod binding_store;
mod erase;
mod find;
mod unused;

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{io, thread};

use davit_api::host_plan::{Driver, SkipCause};
use davit_api::{Code, PciAddress, Problem};

use crate::HostError;
pub use admin::health;
pub use binding::{Binding, load_driver, read_inventory};
pub use binding_store::BindingStore;
pub use erase::ErasableNamespace;
pub use find::{Location, find};
pub use unused::UnusedController;

#[derive(Debug, thiserror::Error)]
pub enum NvmeError {
    #[error("the drive at {address} is no longer {serial}")]
    Replaced { address: PciAddress, serial: String },
    #[error("the drive at {address} cannot be used: {cause}")]
    Unusable {
        address: PciAddress,
        cause: SkipCause,
    },
    #[error("the binding of {0} was recorded before the host restarted; plan again")]
    EarlierBoot(PciAddress),
    #[error("the module {module} could not be loaded: {cause}")]
    Module { module: &'static str, cause: String },
    #[error("{driver} did not take the drive at {address}; the kernel's log may say why")]
    NotBound { address: PciAddress, driver: Driver },
    #[error("the IOMMU group of {0} is not viable: the kernel drives another of its devices")]
    GroupNotViable(PciAddress),
    #[error("a process still uses the drive at {0}; stop it first")]
    StillOpen(PciAddress),
    #[error(
        "drive {serial} at {address} did not show its disks in time; the kernel's log may say why"
    )]
    DisksLate { address: PciAddress, serial: String },
    #[error("{cause}; giving the drive back failed too: {rollback}")]
    RollbackFailed {
        cause: Box<NvmeError>,
        rollback: Box<NvmeError>,
    },
    #[error("the drive at {0} has no plain format with 4 KiB blocks; unset forceFormat4K")]
    No4kFormat(PciAddress),
    #[error("formatting one namespace of {0} would erase its others; unset forceFormat4K")]
    FormatErasesOthers(PciAddress),
    #[error("{}: {command} failed: {source}", device.display())]
    Command {
        device: PathBuf,
        command: &'static str,
        source: io::Error,
    },
    #[error(transparent)]
    Host(#[from] HostError),
}

impl NvmeError {
    pub fn code(&self) -> Code {
        match self {
            Self::Unusable { cause, .. } => cause.code(),
            Self::StillOpen(_) => Code::DriveInUse,
            _ => Code::DriveUnusable,
        }
    }
}

impl From<NvmeError> for Problem {
    fn from(error: NvmeError) -> Self {
        error.code().because(error)
    }
}

/// Whether `condition` came true in time. sysfs offers nothing to sleep on.
fn wait_until(
    timeout: Duration,
    mut condition: impl FnMut() -> Result<bool, NvmeError>,
) -> Result<bool, NvmeError> {
    let deadline = Instant::now() + timeout;
    while !condition()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(true)
}
