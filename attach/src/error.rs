//! Why a volume cannot be attached, mounted or detached.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use davit_api::{Authentication, VolumeStatus, wire_name};
use uuid::Uuid;

pub type Result<T, E = Error> = std::result::Result<T, E>;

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
    InvalidNqn(String),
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

/// Another host that may have the volume mounted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OtherHost {
    #[error(
        "{0} is attached to the volume and may have it mounted, and a second mount would ruin the file system; detach it there first, or if it has just crashed, try again"
    )]
    Connected(String),
    #[error("{0} has lost its connection, and may still have the volume mounted")]
    Reconnecting(String),
    #[error(
        "another host with this one's NQN {0} is attached to the volume and may have it mounted; detach it there first"
    )]
    SameNqn(String),
    #[error(
        "the volume also admits {0}, which may have it mounted, and a second mount would ruin the file system; stop allowing that host first"
    )]
    Admitted(String),
}

pub fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Io(path.to_owned(), error)
}
