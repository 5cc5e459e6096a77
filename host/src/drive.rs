//! Files and kernel block devices as drives.
//!
//! [`classify`] decides whose a drive is, and assumes someone else's until shown otherwise. Only it
//! can make a [`Blank`], which formatting needs, or a [`Used`], which consent turns into one. Every
//! other write needs our label with the expected id, read through the descriptor that is then
//! written to.

pub(crate) mod blank;
mod check;
mod content;
mod device;
mod identity;
pub mod kernel;
mod lease;
pub mod nbd;
mod openers;
mod probe;
mod write;

use std::io;
use std::path::{Path, PathBuf};

use davit_format::{BLOCK_SIZE, FormatError, Label, Lease};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use check::{CheckError, CheckReport, check};
use content::Content;
use device::Device;
pub(crate) use device::lock_disk;
pub(crate) use identity::overlapping;
pub use identity::{Identity, identities};
pub(crate) use lease::ensure_not_served;
pub(crate) use openers::persistent_opener;
pub use probe::probe;
pub use write::{Partition, finish, unformat, wipe};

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
    Used(Used),
    Ours(Labelled),
}

/// Proof that a drive was in no one's use when it was classified, and was blank or given up.
#[derive(Clone, Debug)]
pub struct Blank {
    path: PathBuf,
    kind: Kind,
    identities: Vec<Identity>,
    origin: Origin,
    /// As it is to be. A file may get another size.
    geometry: Geometry,
    found: Geometry,
    /// What it held, if that was given up.
    to_erase: Option<Data>,
}

/// A drive in no one's use that holds something, and that is neither a Davit drive nor part of one.
#[derive(Debug)]
pub struct Used {
    drive: Blank,
    data: Data,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Data {
    Recognised(String),
    Unrecognised,
}

impl Used {
    /// Only for a drive that the user has named for erasing.
    pub fn consent_to_erase(&self) -> Blank {
        Blank {
            to_erase: Some(self.data.clone()),
            ..self.drive.clone()
        }
    }

    /// Why it cannot be taken otherwise.
    pub fn refusal(&self) -> DriveError {
        DriveError::NoConsent(match &self.data {
            Data::Recognised(what) => what.clone(),
            Data::Unrecognised => format!(
                "unrecognised data, which may be encrypted, in its {} bytes",
                self.drive.found.size
            ),
        })
    }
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
        "holds {0}; choose another drive, or to destroy that, list its path in `eraseDevices` \
         (--erase-device)"
    )]
    NoConsent(String),
    #[error("is a partition of a Davit drive; name the whole drive, or choose another")]
    PartOfDrive,
    #[error("has blocks of {0} bytes, and Davit needs at most 4096; format it anew")]
    BlockSize(u32),
    #[error("is read-only")]
    ReadOnly,
    #[error("is zoned, and cannot be written at random")]
    Zoned,
    #[error("does not answer")]
    Unresponsive,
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

/// Finds out what is at `path`, and changes nothing. `size` is the desired size of a file.
pub fn classify(path: &Path, kind: Kind, size: Option<u64>) -> Result<Found, DriveError> {
    let identities = identities(path);
    let blank = |origin, found, geometry| Blank {
        path: path.to_owned(),
        kind,
        identities,
        origin,
        geometry,
        found,
        to_erase: None,
    };
    let desired = || size.map(Geometry::of_file).ok_or(DriveError::SizeNeeded);
    let device = match Device::inspect(path, kind) {
        Err(DriveError::Missing) if kind == Kind::File => {
            check_new_file(path)?;
            let found = Geometry::of_file(0);
            return Ok(Found::Blank(blank(Origin::Nothing, found, desired()?)));
        }
        device => device?,
    };
    let geometry = device.geometry;
    if geometry.sector_size > BLOCK_SIZE {
        return Err(DriveError::BlockSize(geometry.sector_size));
    }
    let content = Content::of(&device);
    if let Ok(Content::Ours { label, .. }) = content {
        return Ok(Found::Ours(Labelled { label, geometry }));
    }
    // Who uses a drive says more than what is on it.
    ensure_unused(path, kind)?;
    let data = data_on(&device, content)?;
    let drive = match (kind, geometry.size) {
        (Kind::File, length) if length == 0 || size.is_some_and(|size| size != length) => {
            blank(Origin::EmptyFile, geometry, desired()?)
        }
        _ => blank(Origin::UnusedSpace, geometry, geometry),
    };
    Ok(match data {
        None => Found::Blank(drive),
        Some(data) => Found::Used(Used { drive, data }),
    })
}

/// `None` if the drive is blank. One that is ours is an error.
fn data_on(
    device: &Device,
    content: Result<Content, DriveError>,
) -> Result<Option<Data>, DriveError> {
    match content {
        Ok(Content::Ours { .. }) => Err(DriveError::Replaced),
        Ok(Content::Unrecognised) if blank::is_blank(&device.file, device.geometry.size)? => {
            Ok(None)
        }
        Ok(Content::Unrecognised) => Ok(Some(Data::Unrecognised)),
        Err(DriveError::Foreign(what)) => Ok(Some(Data::Recognised(what))),
        Err(error) => Err(error),
    }
}

/// Fails if a process, the kernel or another host is seen to use the drive. It holds the drive
/// itself meanwhile. Whoever goes on to write makes sure that a silent host has ended.
pub fn ensure_unused(path: &Path, kind: Kind) -> Result<(), DriveError> {
    let device = Device::hold(path, kind, OFlags::RDONLY)?;
    ensure_not_served(&device.file, Lease::TERM)
}

/// Only reads, and takes no lock. `None` is a drive with nothing that can be recognised.
pub fn read_label(path: &Path, kind: Kind) -> Result<Option<Label>, DriveError> {
    Ok(match Content::of(&Device::inspect(path, kind)?)? {
        Content::Ours { label, .. } => Some(label),
        Content::Unrecognised => None,
    })
}

/// Only reads, and takes no lock.
pub(crate) fn is_blank(path: &Path, kind: Kind) -> Result<bool, DriveError> {
    let device = Device::inspect(path, kind)?;
    Ok(blank::is_blank(&device.file, device.geometry.size)?)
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
