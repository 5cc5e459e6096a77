//! A node's own copies of the sidecar program. Installing a release thus changes no node.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, iter};

use atomic_write_file::AtomicWriteFile;
use davit_api::SidecarVersion;
use ring::digest::{SHA256, digest};
use rustix::fs::{MemfdFlags, StatVfsMountFlags, memfd_create, statvfs};
use tokio::task::block_in_place;

use super::{Result, SidecarError};
use crate::state::record::Programs;

const NAME: &str = "davit-sidecar";
const FOLDER: &str = "programs";
const BUILD_BYTES: usize = 6;

/// Removes the copies that are neither current nor previous.
pub fn prune(node_folder: &Path, programs: &Programs) -> io::Result<()> {
    for entry in fs::read_dir(node_folder.join(FOLDER))? {
        let entry = entry?;
        let mut kept = iter::chain(&programs.current, &programs.previous);
        if !kept.any(|program| entry.file_name() == *program.build) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

pub fn path(node_folder: &Path, program: &SidecarVersion) -> PathBuf {
    node_folder.join(FOLDER).join(&program.build).join(NAME)
}

/// The node's copy of `program` or, if that is damaged, the installed program if it is the same.
pub fn verified_path(node_folder: &Path, program: &SidecarVersion) -> Result<PathBuf> {
    let copy = path(node_folder, program);
    let is_intact = |path: &_| fs::read(path).is_ok_and(|it| identify(&it).build == program.build);
    let mut paths = iter::once(copy.clone()).chain(installed());
    block_in_place(|| paths.find(is_intact)).ok_or(SidecarError::DamagedProgram(copy))
}

/// Gives `spawn` a path to the program that works even if its file system is mounted `noexec`.
pub fn with_executable<T>(
    path: &Path,
    spawn: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    if !statvfs(path)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return spawn(path);
    }
    let mut copy = File::from(memfd_create(NAME, MemfdFlags::CLOEXEC)?);
    io::copy(&mut File::open(path)?, &mut copy)?;
    spawn(format!("/proc/self/fd/{}", copy.as_raw_fd()).as_ref())
}

pub fn installed() -> io::Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(NAME))
}

pub fn identify(program: &[u8]) -> SidecarVersion {
    let hash = digest(&SHA256, program);
    SidecarVersion {
        build: hex::encode(&hash.as_ref()[..BUILD_BYTES]),
        version: None,
        peer_protocol: None,
        drive_format: None,
    }
}

/// Copies the program that lies beside the agent, durably.
pub fn copy_installed(node_folder: &Path) -> Result<SidecarVersion> {
    let installed = installed()?;
    let keep = || {
        let bytes = fs::read(&installed)?;
        let program = identify(&bytes);
        let copy = path(node_folder, &program);
        fs::create_dir_all(copy.with_file_name(""))?;
        let mut file = AtomicWriteFile::open(&copy)?;
        file.write_all(&bytes)?;
        file.set_permissions(Permissions::from_mode(0o700))?;
        file.commit()?;
        File::open(node_folder.join(FOLDER))?.sync_all()?;
        Ok(program)
    };
    block_in_place(keep).map_err(|cause| SidecarError::Spawn {
        program: installed.display().to_string(),
        cause,
    })
}
