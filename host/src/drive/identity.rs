//! Telling when two paths lead to the same bytes.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{major, makedev, minor};

/// Valid only until the host's next boot, so never stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    File {
        filesystem: u64,
        inode: u64,
    },
    BlockDevice(u64),
    /// A file that is yet to be made.
    Entry {
        folder: Box<Identity>,
        name: OsString,
    },
}

impl Identity {
    pub(super) fn of(metadata: &Metadata) -> Self {
        if metadata.file_type().is_block_device() {
            Self::BlockDevice(metadata.rdev())
        } else {
            Self::File {
                filesystem: metadata.dev(),
                inode: metadata.ino(),
            }
        }
    }

    /// Where the kernel describes a block device.
    pub(super) fn sysfs_folder(&self) -> Option<PathBuf> {
        let Self::BlockDevice(number) = *self else {
            return None;
        };
        Some(format!("/sys/dev/block/{}:{}", major(number), minor(number)).into())
    }
}

/// The thing at `path`, then whatever backs it. Paths that share an identity are one drive.
pub fn identities(path: &Path) -> Vec<Identity> {
    let Ok(metadata) = fs::metadata(path) else {
        return entry(path).into_iter().collect();
    };
    let mut all = vec![Identity::of(&metadata)];
    if let Some(backing) = sysfs_folder(&metadata).and_then(|folder| backing_file(&folder)) {
        all.extend(identities(&backing));
    }
    all
}

/// All that shares bytes with a drive: itself and what backs it, and of a block device its
/// partitions or the disk around it.
pub(crate) fn overlapping(drive: &Metadata) -> Vec<Identity> {
    let mut all = vec![Identity::of(drive)];
    let Some(folder) = sysfs_folder(drive) else {
        return all;
    };
    let is_partition = |folder: &PathBuf| folder.join("partition").exists();
    let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
    let partitions = entries.map(|entry| entry.path()).filter(is_partition);
    let around = is_partition(&folder).then(|| folder.join(".."));
    let backing = backing_file(around.as_ref().unwrap_or(&folder));
    all.extend(
        partitions
            .chain(around)
            .filter_map(|folder| block_device(&folder)),
    );
    all.extend(backing.iter().flat_map(|backing| identities(backing)));
    all
}

fn block_device(sysfs_folder: &Path) -> Option<Identity> {
    let number = fs::read_to_string(sysfs_folder.join("dev")).ok()?;
    let (major, minor) = number.trim().split_once(':')?;
    Some(Identity::BlockDevice(makedev(
        major.parse().ok()?,
        minor.parse().ok()?,
    )))
}

fn entry(path: &Path) -> Option<Identity> {
    Some(Identity::Entry {
        folder: Box::new(Identity::of(&fs::metadata(path.parent()?).ok()?)),
        name: path.file_name()?.to_owned(),
    })
}

pub(super) fn sysfs_folder(metadata: &Metadata) -> Option<PathBuf> {
    Identity::of(metadata).sysfs_folder()
}

/// The file behind a loop device.
pub(super) fn backing_file(sysfs_folder: &Path) -> Option<PathBuf> {
    let line = fs::read(sysfs_folder.join("loop/backing_file")).ok()?;
    Some(OsStr::from_bytes(line.strip_suffix(b"\n")?).into())
}

/// The name of a loop device that is attached to this file.
pub(super) fn loop_device_over(file: &Metadata) -> Option<OsString> {
    let is_over_file = |device: &fs::DirEntry| {
        let backing = backing_file(&device.path()).and_then(|path| fs::metadata(path).ok());
        backing.is_some_and(|backing| Identity::of(&backing) == Identity::of(file))
    };
    let device = fs::read_dir("/sys/block")
        .ok()?
        .flatten()
        .find(is_over_file)?;
    Some(device.file_name())
}
