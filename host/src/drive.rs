//! Files and kernel block devices as drives.
//!
//! [`survey`] decides whose a drive is, and assumes someone else's until shown otherwise. Only it
//! can make a [`Blank`], which formatting needs. Every other write needs our label with the
//! expected id, read through the descriptor that is then written to.

mod content;
mod device;
mod identity;
pub mod kernel;
pub mod nbd;
mod write;

use std::io;
use std::path::{Path, PathBuf};

use davit_format::{FormatError, Label};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use content::Content;
use device::Device;
pub(crate) use device::lock_disk;
pub use identity::{Identity, identities};
pub use write::{finish, unformat, wipe};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    File,
    BlockDevice,
}

/// What was at a path before it was formatted, and so what undoing that must restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Nothing,
    EmptyFile,
    UnusedSpace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub size: u64,
    pub sector_size: u32,
}

#[derive(Debug)]
pub enum Found {
    Blank(Blank),
    Ours(Labelled),
}

/// Proof that a drive held no one's data and was in no one's use when it was surveyed.
#[derive(Clone, Debug)]
pub struct Blank {
    path: PathBuf,
    kind: Kind,
    identities: Vec<Identity>,
    origin: Origin,
    geometry: Geometry,
}

impl Blank {
    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn geometry(&self) -> Geometry {
        self.geometry
    }
}

#[derive(Debug)]
pub struct Labelled {
    pub label: Label,
    pub geometry: Geometry,
}

/// Each message continues a sentence that starts with the drive's path.
#[derive(Debug, thiserror::Error)]
pub enum DriveError {
    #[error("does not exist")]
    Missing,
    #[error("is in a folder that does not exist; make the folder first")]
    NoFolder,
    #[error("would be a new file in /dev; name devices under `blockDevices`")]
    FileInDev,
    #[error("is {found}, not {wanted}")]
    WrongType {
        found: &'static str,
        wanted: &'static str,
    },
    #[error("is not a Davit drive yet, so it needs a `size`")]
    SizeNeeded,
    #[error("holds {0}; choose another drive, or erase this one yourself if that is not needed")]
    Foreign(String),
    #[error(
        "is a file of {0} bytes with unknown content; choose a new path, or give exactly that \
         `size` to have it overwritten"
    )]
    UnknownFile(u64),
    #[error("is in use: {0}; free it or choose another drive")]
    InUse(String),
    #[error(
        "is on {0}, an NVMe disk that is not attached by PCIe and may be a Davit volume; choose a \
         local drive"
    )]
    Fabric(String),
    #[error("is a Davit drive whose label cannot be used, and is left as it is: {0}")]
    Label(#[from] FormatError),
    #[error("is no longer the drive that was there")]
    Replaced,
    #[error("is smaller than its label says; restore it to its full size")]
    Truncated,
    #[error("cannot be checked for signatures: {0}")]
    Probe(#[from] libblkid_rs::BlkidErr),
    #[error("cannot be partitioned: {0}")]
    Partition(#[from] gptman::Error),
    #[error("cannot be looked for: {0}")]
    Host(#[from] crate::HostError),
    #[error("has the serial of another drive, so it cannot be told which is ours")]
    Ambiguous,
    #[error("cannot be used: {0}")]
    Io(#[from] io::Error),
}

/// Finds out what is at `path`, and changes nothing. `size` is the wished size of a file.
pub fn survey(path: &Path, kind: Kind, size: Option<u64>) -> Result<Found, DriveError> {
    let identities = identities(path);
    let blank = |origin, geometry| {
        Found::Blank(Blank {
            path: path.to_owned(),
            kind,
            identities,
            origin,
            geometry,
        })
    };
    let wished = || size.map(Geometry::of_file).ok_or(DriveError::SizeNeeded);
    let device = match Device::inspect(path, kind) {
        Err(DriveError::Missing) if kind == Kind::File => {
            check_new_file(path)?;
            return Ok(blank(Origin::Nothing, wished()?));
        }
        device => device?,
    };
    let geometry = device.geometry;
    match Content::of(&device) {
        Ok(Content::Ours { label, .. }) => Ok(Found::Ours(Labelled { label, geometry })),
        content => {
            // Who uses a drive says more than what is on it.
            ensure_unused(path, kind)?;
            content?;
            match (kind, geometry.size) {
                (Kind::File, 0) => Ok(blank(Origin::EmptyFile, wished()?)),
                (Kind::File, length) if size != Some(length) => {
                    Err(DriveError::UnknownFile(length))
                }
                _ => Ok(blank(Origin::UnusedSpace, geometry)),
            }
        }
    }
}

/// Fails if a process or the kernel holds the drive. It holds the drive itself for a moment.
pub fn ensure_unused(path: &Path, kind: Kind) -> Result<(), DriveError> {
    Device::hold(path, kind, OFlags::RDONLY).map(drop)
}

/// Only reads, and takes no lock. `None` is a drive with nothing that can be recognised.
pub fn read_label(path: &Path, kind: Kind) -> Result<Option<Label>, DriveError> {
    Ok(match Content::of(&Device::inspect(path, kind)?)? {
        Content::Ours { label, .. } => Some(label),
        Content::Unrecognised => None,
    })
}

/// Whether the first and the last MiB are zeros. Only reads, and takes no lock.
pub fn is_zeroed(path: &Path, kind: Kind) -> Result<bool, DriveError> {
    content::has_zeroed_ends(&Device::inspect(path, kind)?)
}

/// Fails unless the drive `id` is at `path`.
pub fn verify(path: &Path, kind: Kind, id: Uuid) -> Result<(), DriveError> {
    match read_label(path, kind)? {
        Some(label) if label.drive == id => Ok(()),
        _ => Err(DriveError::Replaced),
    }
}

fn check_new_file(path: &Path) -> Result<(), DriveError> {
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
    let folder = folder.ok_or(DriveError::NoFolder)?;
    if path.is_symlink() {
        return Err(DriveError::WrongType {
            found: "a link to nothing",
            wanted: "a file",
        });
    }
    if folder.starts_with("/dev") && !folder.starts_with("/dev/shm") {
        return Err(DriveError::FileInDev);
    }
    Ok(())
}

impl Geometry {
    fn of_file(size: u64) -> Self {
        Self {
            size,
            sector_size: 512,
        }
    }
}
