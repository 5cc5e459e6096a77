//! The processes that have a drive open, exclusively or not.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use davit_api::inventory::DriveUser;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, makedev, statx};

use super::identity::Identity;

/// udev locks a block device while it probes it, which it does after every writer. And the kernel
/// holds a killed sidecar's drives until their last I/O has ended, which can be after the process has.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// A process that goes on holding any of `parts` open. One that only passes, as udev does, is
/// waited for. Without root, those of other users cannot be seen.
pub(crate) fn persistent_opener(root: &Path, parts: &[Identity]) -> Option<DriveUser> {
    let mut last = None;
    retry_briefly(|| {
        last = opener(root, parts);
        last.is_none().then_some(())
    });
    last
}

/// Repeats `attempt` until it gives something, for as long as a passing user may stay.
pub(super) fn retry_briefly<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    loop {
        match attempt() {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            outcome => return outcome,
        }
    }
}

fn opener(root: &Path, parts: &[Identity]) -> Option<DriveUser> {
    let mut processes = fs::read_dir(root.join("proc")).ok()?.flatten();
    processes.find_map(|process| {
        let pid = process.file_name().to_str()?.parse().ok();
        let pid = pid.filter(|pid| *pid != std::process::id())?;
        let is_used = |part: &Identity| parts.contains(part) && !serves(root, pid, part);
        let descriptors = fs::read_dir(process.path().join("fd")).ok()?.flatten();
        let path = (descriptors.map(|descriptor| descriptor.path()))
            .filter(|link| identity(link).is_some_and(|it| is_used(&it)))
            .find_map(|link| fs::read_link(link).ok())?;
        let name = fs::read_to_string(process.path().join("comm")).ok()?;
        Some(DriveUser::Process {
            device: path.display().to_string(),
            pid,
            name: name.trim_end().escape_debug().to_string(),
        })
    })
}

/// The server of a network block device keeps it open, and is no user of it.
fn serves(root: &Path, process: u32, part: &Identity) -> bool {
    part.sysfs_folder()
        .is_some_and(|folder| is_nbd_server(root, &folder, process))
}

/// `device` is its folder in sysfs.
pub(super) fn is_nbd_server(root: &Path, device: &Path, process: u32) -> bool {
    let threads = root.join(format!("proc/{process}/task"));
    fs::read_to_string(device.join("pid")).is_ok_and(|id| threads.join(id.trim()).exists())
}

fn identity(link: &Path) -> Option<Identity> {
    // Another file's server may hang, so it is not asked.
    let wanted = StatxFlags::TYPE | StatxFlags::INO;
    let found = statx(CWD, link, AtFlags::STATX_DONT_SYNC, wanted).ok()?;
    Some(match FileType::from_raw_mode(found.stx_mode.into()) {
        FileType::BlockDevice => {
            Identity::BlockDevice(makedev(found.stx_rdev_major, found.stx_rdev_minor))
        }
        _ => Identity::File {
            filesystem: makedev(found.stx_dev_major, found.stx_dev_minor),
            inode: found.stx_ino,
        },
    })
}
