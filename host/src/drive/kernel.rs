//! What sysfs has against using a block device, given by its kernel name. No device is opened.

use std::path::Path;

use davit_api::inventory::DriveUser;

use super::DriveError;
use crate::sysfs;
use crate::sysroot::{HostError, Sysroot};

/// Fails if the kernel names a user of the device, of a partition of it, or of its whole disk.
pub fn ensure_no_user(root: &Path, name: &str) -> Result<(), DriveError> {
    let sys = Sysroot::open(root)?;
    let disk = disk_of(&sys, name);
    let overlaps = |user: &DriveUser| {
        let (DriveUser::Mount { device, .. }
        | DriveUser::Swap { device }
        | DriveUser::Holder { device, .. }
        | DriveUser::Exclusive { device }
        | DriveUser::Process { device, .. }) = user;
        disk == name || device == name || *device == disk
    };
    let user = sysfs::users(&sys, &disk)?.into_iter().find(overlaps);
    user.map_or(Ok(()), |user| Err(DriveError::InUse(user.to_string())))
}

/// Fails if the device cannot be written as a drive is.
pub fn ensure_writable(root: &Path, name: &str) -> Result<(), DriveError> {
    let sys = Sysroot::open(root)?;
    let zoned = format!("sys/class/block/{}/queue/zoned", disk_of(&sys, name));
    if sys.text(&format!("sys/class/block/{name}/ro"))?.as_deref() == Some("1") {
        Err(DriveError::ReadOnly)
    } else if sys.text(&zoned)?.as_deref() == Some("host-managed") {
        Err(DriveError::Zoned)
    } else {
        Ok(())
    }
}

/// Fails if the device is, or is built on, an NVMe disk that is not attached by PCIe.
pub fn ensure_local(root: &Path, name: &str) -> Result<(), DriveError> {
    let sys = Sysroot::open(root)?;
    let (mut pending, mut seen) = (vec![name.to_owned()], Vec::new());
    while let Some(name) = pending.pop() {
        let disk = disk_of(&sys, &name);
        if seen.contains(&disk) {
            continue;
        }
        if disk.starts_with("nvme") && !is_pcie(&sys, &disk)? {
            return Err(DriveError::Fabric(disk));
        }
        pending.extend(sys.list(&format!("sys/class/block/{disk}/slaves"))?);
        let backing = sys.private_text(&format!("sys/class/block/{disk}/loop/backing_file"))?;
        pending.extend(backing.and_then(|path| Some(path.strip_prefix("/dev/")?.to_owned())));
        seen.push(disk);
    }
    Ok(())
}

/// The disk around a partition, or else the device itself.
fn disk_of(sys: &Sysroot, name: &str) -> String {
    let around = || {
        let folder = sys.root.join("sys/class/block").join(name);
        let folder = folder.canonicalize().ok()?;
        let disk = folder.parent()?.file_name()?.to_str()?;
        folder.join("partition").exists().then(|| disk.to_owned())
    };
    around().unwrap_or_else(|| name.to_owned())
}

fn is_pcie(sys: &Sysroot, disk: &str) -> Result<bool, HostError> {
    if let Some(transport) = sys.text(&format!("sys/class/block/{disk}/device/transport"))? {
        return Ok(transport == "pcie");
    }
    // Under native multipath `device` is the subsystem, which has no transport.
    for address in sysfs::addresses(sys)? {
        if sysfs::kernel_view(sys, address)?.disks.contains(disk) {
            return Ok(true);
        }
    }
    Ok(false)
}
