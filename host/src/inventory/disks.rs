//! A namespace's disk: who uses it, and what is on it.

use std::path::Path;

use davit_api::inventory::{DriveContent, Namespace};

use crate::drive::{self, DriveError, Kind};
use crate::ioctl;
use crate::sysfs::users;
use crate::sysroot::{HostError, Sysroot};

/// `None` if the disk has just gone.
pub(super) fn namespace(sys: &Sysroot, disk: &str) -> Result<Option<Namespace>, HostError> {
    let file = |name| format!("sys/class/block/{disk}/{name}");
    let (Some(nsid), Some(wwid), Some(sectors), Some(block_size)) = (
        sys.value(&file("nsid"))?,
        sys.text(&file("wwid"))?,
        sys.value::<u64>(&file("size"))?,
        sys.value(&file("queue/logical_block_size"))?,
    ) else {
        return Ok(None);
    };
    let path = sys.root.join("dev").join(disk);
    let users = users(sys, disk)?;
    Ok(Some(Namespace {
        nsid,
        device: Some(disk.to_owned()),
        wwid,
        size: sectors.saturating_mul(512),
        block_size,
        metadata_size: metadata_size(sys, disk, nsid)?,
        read_only: sys.text(&file("ro"))?.as_deref() == Some("1"),
        users,
        content: sys.ask(&format!("content of {disk}"), || Ok(content(sys, &path)))?,
    }))
}

/// Older kernels do not show it in sysfs. A drive that cannot be asked cannot be read either, and
/// so is never taken.
fn metadata_size(sys: &Sysroot, disk: &str, nsid: u32) -> Result<u32, HostError> {
    if let Some(size) = sys.value(&format!("sys/class/block/{disk}/metadata_bytes"))? {
        return Ok(size);
    }
    let ask = || ioctl::metadata_size(&sys.root.join("dev").join(disk), nsid);
    sys.ask(&format!("metadata of {disk}"), || Ok(ask().unwrap_or(0)))
}

fn content(sys: &Sysroot, path: &Path) -> DriveContent {
    // In a sysroot a file may stand in for the disk.
    let kind = if !sys.is_live() && path.is_file() {
        Kind::File
    } else {
        Kind::BlockDevice
    };
    let read = || {
        Ok(match drive::read_label(path, kind)? {
            None if drive::is_blank(path, kind)? => DriveContent::Blank,
            None => DriveContent::Unrecognised,
            Some(label) => DriveContent::Davit {
                node: label.node,
                drive: label.drive,
                data: label.layout.data.is_some(),
                journal: label.layout.journal.is_some(),
                node_name: label.node_name,
            },
        })
    };
    match read() {
        Ok(content) => content,
        Err(DriveError::Foreign(signature)) => DriveContent::Foreign { signature },
        Err(error) => DriveContent::Unknown {
            cause: format!("{} {error}", path.display()),
        },
    }
}
