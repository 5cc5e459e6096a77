//! The client's side of a volume: connect, find, format, mount. Every step is safe to repeat.
//!
//! `davit attach` and the CSI driver share it. The kernel holds nearly all the state.
//!
//! - Connections: an [`NvmeController`] is the kernel's connection over one path. `fabric` makes
//!   controllers, `paths` keeps them equal to the volume's paths, and `secrets` renews their secrets.
//! - Content: a [`Device`] is the volume's block device. `formatting`, `file_system`, `read_only`
//!   and `mounts` add its methods, and `layout` makes folders in it.
//! - Safety: `other_hosts` prevents a second mount, and `detach` bounds the wait for a dead volume.

#![forbid(unsafe_code)]

mod controller;
mod detach;
mod device;
mod error;
mod export;
mod fabric;
mod file_system;
mod formatting;
mod layout;
mod mounts;
mod other_hosts;
mod paths;
mod read_only;
mod records;
mod secrets;
mod sysfs;
mod tool;

use davit_api::{Volume, VolumeStatus};
use uuid::Uuid;

pub use controller::NvmeController;
pub use detach::{detach, with_outage_limit};
pub use device::Device;
pub use error::{Error, OtherHost};
use error::{Result, at};
pub use export::{Credentials, Export};
pub use fabric::{can_authenticate, is_reachable};
pub use file_system::FileSystem;
pub use formatting::{DeviceContent, FormatOptions};
pub use layout::{Layout, Mode, Subfolder};
pub use mounts::{Mount, unmount};
pub use other_hosts::await_sole_use;
pub use paths::{Drift, disconnect, sync_paths};
pub use records::attached_as;
pub use secrets::renew_secrets;
use sysfs::{attribute, entries};

/// Connects each path that answers and is not connected, and waits for the volume's device.
pub fn connect(volume: &Volume, credentials: &Credentials) -> Result<Device> {
    if volume.status != VolumeStatus::Online {
        return Err(Error::NotOnline(volume.status));
    }
    connect_to(&volume.into(), credentials)
}

pub fn connect_to(export: &Export, credentials: &Credentials) -> Result<Device> {
    if let Some(wanted) = &credentials.host_nqn {
        let mut hosts = NvmeController::to(export.uuid).map(|ctrl| ctrl.host());
        if let Some(other) = hosts.find(|host| host != wanted.as_str()) {
            return Err(Error::OtherIdentity(other));
        }
    }
    renew_secrets(export, credentials)?;
    paths::connect(export, credentials)?;
    Device::await_volume(export.uuid, export.size)
}

/// Disconnects the volume unless it is mounted or otherwise held.
pub fn release(volume: Uuid) -> Result<()> {
    if let Some(device) = Device::find(volume) {
        if !device.mounts()?.is_empty() {
            return Err(Error::InUse(device.path().to_owned()));
        }
        device.require_unused()?;
    }
    disconnect(volume)?;
    records::forget(volume)
}

/// Whether this host is connected to the volume, or is trying to reconnect.
pub fn is_attached(volume: Uuid) -> bool {
    NvmeController::to(volume).next().is_some()
}
