//! The client's side of a volume: connect, find, format, mount. Every step is safe to repeat.

#![forbid(unsafe_code)]

mod detach;
mod device;
mod fabric;
mod file_system;
mod formatting;
mod kernel;
mod layout;
mod link;
mod mounts;
mod other_hosts;
mod paths;
mod reading;
mod records;
mod secrets;
mod tool;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use davit_api::{Authentication, Volume, VolumeStatus, wire_name};
use uuid::Uuid;

pub use detach::{detach, with_outage_limit};
pub use device::Device;
pub use fabric::{Credentials, Export, is_reachable};
pub use file_system::FileSystem;
pub use formatting::{Survey, Tuning};
pub use kernel::can_authenticate;
pub use layout::{Layout, Mode, Subfolder};
pub use link::Link;
pub use mounts::{Mount, unmount};
pub use other_hosts::{ClientList, OtherHost, await_sole_use};
pub use paths::{Drift, disconnect, follow};
pub use records::attached_as;
pub use secrets::renew;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the volume is {}; attach it once it is online", wire_name(.0))]
    NotOnline(VolumeStatus),
    #[error("the volume's authentication is `{}`; give just the secrets that this takes", wire_name(.0))]
    Secrets(Authentication),
    #[error("the volume does not admit {0}; allow that host, or attach as another")]
    NotAllowed(String),
    #[error(
        "the kernel cannot take {0:?} as an NQN, since it holds a comma or a control character"
    )]
    UnfitNqn(String),
    #[error("cannot connect to {0}: {1}; `dmesg` says more")]
    Connect(SocketAddr, io::Error),
    #[error("the volume has several paths, which needs the kernel's `nvme_core.multipath=Y`")]
    NoMultipath,
    #[error(
        "the volume is connected, but no path serves a device with its UUID; `dmesg` says more"
    )]
    NoDevice,
    #[error("the volume is new and has no file system; say which to make")]
    Unformatted,
    #[error("the volume has been used and shows no file system, so it is left as it is")]
    NotNew,
    #[error("the volume holds {0}, so it is left as it is")]
    OtherContent(String),
    #[error("the volume's access mode allows no changes")]
    ReadOnly,
    #[error(
        "the file system was not unmounted, so a read-only mount would miss what is in its journal; mount it once on one host that may write, which replays the journal"
    )]
    Unreplayed,
    #[error(transparent)]
    OtherHost(#[from] OtherHost),
    #[error("{0}, and it cannot be fenced: {1}")]
    NotFenced(OtherHost, String),
    #[error(
        "this agent's node does not serve the volume, so it cannot tell who has it mounted; use the agent of the node that does"
    )]
    NotServing,
    #[error("this host has the volume attached as {0}; detach it first")]
    OtherIdentity(String),
    #[error(
        "without `nvme_core.multipath=Y` a connection cannot gain or lose a secret; detach the volume, and attach it again"
    )]
    OtherAuthentication,
    #[error(
        "the volume is detached, but it had stopped answering, so writes that were not synced may be lost"
    )]
    WritesLost,
    #[error("the volume had stopped answering, so its I/O was failed, but it is still held: {0}")]
    FailedAndHeld(Box<Self>),
    #[error("the agent does not answer, and no volume was attached here as {0}; give its UUID")]
    UnknownName(String),
    #[error("several volumes are attached here as {0}; give one of the UUIDs {1:?}")]
    AmbiguousName(String, Vec<Uuid>),
    #[error("the device that is mounted at {0} is gone; detach its volume first")]
    LostDevice(PathBuf),
    #[error("something else is mounted at {0}")]
    Occupied(PathBuf),
    #[error("the volume is not mounted at {0}")]
    NotMounted(PathBuf),
    #[error("{0} is in the volume and is not a folder")]
    NotAFolder(PathBuf),
    #[error("{0} is still in use; stop what holds it")]
    InUse(PathBuf),
    #[error("{0} failed: {1}")]
    Tool(String, String),
    #[error("{0}: {1}")]
    Io(PathBuf, io::Error),
}

/// Connects each path that answers and is not connected, and waits for the volume's device.
pub fn connect(volume: &Volume, credentials: &Credentials) -> Result<Device, Error> {
    if volume.status != VolumeStatus::Online {
        return Err(Error::NotOnline(volume.status));
    }
    connect_to(&volume.into(), credentials)
}

pub fn connect_to(export: &Export, credentials: &Credentials) -> Result<Device, Error> {
    if let Some(wanted) = &credentials.host_nqn {
        let mut hosts = Link::to(export.uuid).map(|link| link.host());
        if let Some(other) = hosts.find(|host| host != wanted.as_str()) {
            return Err(Error::OtherIdentity(other));
        }
    }
    renew(export, credentials)?;
    paths::connect(export, credentials)?;
    Device::await_volume(export.uuid, export.size)
}

/// Disconnects the volume unless it is mounted or otherwise held.
pub fn release(volume: Uuid) -> Result<(), Error> {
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
    Link::to(volume).next().is_some()
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Io(path.to_owned(), error)
}

/// A file of sysfs. Devices come and go, so one that cannot be read is just absent.
fn attribute(folder: &Path, name: &str) -> Option<String> {
    Some(
        std::fs::read_to_string(folder.join(name))
            .ok()?
            .trim()
            .to_owned(),
    )
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}
