//! The mounts, swap areas and stacked devices that use a disk.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use davit_api::inventory::DriveUser;
use rustix::fs::{major, minor};

use crate::sysroot::{HostError, Sysroot};

/// The users that the kernel names. Only an exclusive open finds the rest, and that would disturb them.
pub(crate) fn users(sys: &Sysroot, disk: &str) -> Result<Vec<DriveUser>, HostError> {
    sys.ask(&format!("users of {disk}"), || find_users(sys, disk))
}

fn find_users(sys: &Sysroot, disk: &str) -> Result<Vec<DriveUser>, HostError> {
    // A container's own table omits the host's mounts. Those of process 1 may be closed to us.
    let mut mounts = sys.private_text("proc/self/mountinfo")?.unwrap_or_default();
    if let Ok(Some(table)) = sys.private_text("proc/1/mountinfo") {
        mounts = format!("{mounts}\n{table}");
    }
    let swaps = sys.private_text("proc/swaps")?.unwrap_or_default();
    let loops = loop_devices(sys)?;

    let folder = format!("sys/class/block/{disk}");
    let partitions = sys
        .list(&folder)?
        .into_iter()
        .filter(|entry| entry.starts_with(disk));
    let mut users = Vec::new();
    for device in [disk.to_owned()].into_iter().chain(partitions) {
        let folder = format!("sys/class/block/{device}");
        let number = sys.text(&format!("{folder}/dev"))?.unwrap_or_default();
        let node = format!("/dev/{device}");
        let mount = |line| mount_point(line, &number, &node);
        if let Some(path) = mounts.lines().find_map(mount) {
            users.push(DriveUser::Mount {
                device: device.clone(),
                path,
            });
        }
        let is_swap = |line: &str| line.split_whitespace().next() == Some(&node);
        if swaps.lines().any(is_swap) {
            users.push(DriveUser::Swap {
                device: device.clone(),
            });
        }
        let mut holders = Vec::new();
        for holder in sys.list(&format!("{folder}/holders"))? {
            let name = sys.text(&format!("sys/class/block/{holder}/dm/name"))?;
            holders.push(name.unwrap_or(holder));
        }
        let is_over = |it: &&LoopDevice| it.number.as_ref() == Some(&number) || it.backing == node;
        holders.extend(loops.iter().filter(is_over).map(|it| it.name.clone()));
        users.extend(holders.into_iter().map(|holder| DriveUser::Holder {
            device: device.clone(),
            holder,
        }));
    }
    Ok(users)
}

/// It neither claims what backs it nor shows among its holders.
struct LoopDevice {
    name: String,
    backing: String,
    /// The device number of `backing`, which may be a second node of a disk.
    number: Option<String>,
}

fn loop_devices(sys: &Sysroot) -> Result<Vec<LoopDevice>, HostError> {
    let mut loops = Vec::new();
    let names = sys.list("sys/class/block")?.into_iter();
    for name in names.filter(|name| name.starts_with("loop")) {
        let file = format!("sys/class/block/{name}/loop/backing_file");
        let Some(backing) = sys.private_text(&file)? else {
            continue;
        };
        let metadata = sys.root.join(backing.trim_start_matches('/')).metadata();
        let device = metadata.ok().filter(|it| it.file_type().is_block_device());
        loops.push(LoopDevice {
            name,
            backing,
            number: device.map(|it| format!("{}:{}", major(it.rdev()), minor(it.rdev()))),
        });
    }
    Ok(loops)
}

/// btrfs shows a made-up device number, so the source counts too.
fn mount_point(line: &str, number: &str, node: &str) -> Option<String> {
    let (mount_fields, source_fields) = line.split_once(" - ")?;
    let fields: Vec<_> = mount_fields.split(' ').collect();
    let matches = *fields.get(2)? == number || source_fields.split(' ').nth(1)? == node;
    fields
        .get(4)
        .filter(|_| matches)
        .map(|path| path.replace("\\040", " "))
}
