//! The locks by which SPDK processes keep out of each other's cores and drives.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use davit_api::{CpuSet, PciAddress};
use nix::fcntl::{FcntlArg, fcntl};

const FOLDER: &str = "var/tmp";

/// SPDK names these by lcore, which is the CPU unless the process maps them with `--lcores`.
pub fn locked_cpus(root: &Path, among: &CpuSet) -> CpuSet {
    among.filter(|cpu| is_held(&root.join(format!("{FOLDER}/spdk_cpu_lock_{cpu:03}"))))
}

pub fn is_drive_locked(root: &Path, address: PciAddress) -> bool {
    is_held(&root.join(format!("{FOLDER}/spdk_pci_lock_{address}")))
}

/// The files outlive their processes, so only the lock counts.
#[expect(clippy::cast_possible_truncation, reason = "lock types are 0 to 2")]
fn is_held(path: &Path) -> bool {
    let unlocked = libc::F_UNLCK as libc::c_short;
    let mut lock = libc::flock {
        l_type: libc::F_WRLCK as libc::c_short,
        l_whence: 0,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    // Anyone can put a link or a FIFO into this folder.
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path);
    file.is_ok_and(|file| fcntl(&file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok())
        && lock.l_type != unlocked
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    #[test]
    fn a_file_without_its_lock_does_not_count() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join(FOLDER);
        fs::create_dir_all(&folder).unwrap();
        let [held, _left] = ["001", "002"]
            .map(|id| File::create(folder.join(format!("spdk_cpu_lock_{id}"))).unwrap());
        let lock = libc::flock {
            l_type: libc::F_WRLCK.try_into().unwrap(),
            l_whence: 0,
            l_start: 0,
            l_len: 0,
            l_pid: 0,
        };
        fcntl(&held, FcntlArg::F_SETLK(&lock)).unwrap();
        assert_eq!(
            locked_cpus(root.path(), &"1-3".parse().unwrap()).to_string(),
            "1"
        );
    }
}
