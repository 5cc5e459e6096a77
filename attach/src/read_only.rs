//! Using a volume that other hosts may read at the same time.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::errno::Errno;
use nix::mount::{MsFlags, mount};

use crate::{Device, Error, FileSystem, Result, at, tool, unmount};

impl Device {
    /// A read-only mount of the device's file would not keep a program from writing to it.
    pub fn set_read_only(&self, read_only: bool) -> Result<()> {
        let switch = if read_only { "--setro" } else { "--setrw" };
        tool::run(Command::new("blockdev").arg(switch).arg(self.path()))
    }

    /// Mounts for reading, with all that was flushed. A copy of a mounted file system has part of
    /// that in its journal. Replaying it is a write, so it is done only if this host `is_alone`;
    /// otherwise the kernel refuses the mount.
    pub fn mount_read_only(
        &self,
        file_system: FileSystem,
        folder: &Path,
        options: &[String],
        is_alone: bool,
    ) -> Result<()> {
        fs::create_dir_all(folder).map_err(at(folder))?;
        if self.mount_at(folder)?.is_some() {
            return self.set_read_only(true);
        }
        if is_alone {
            self.set_read_only(false)?;
            self.run_mount(file_system, folder, "ro", options)?;
            unmount(folder)?;
        }
        self.set_read_only(true)?;
        match self.run_mount(file_system, folder, "ro", options) {
            Err(_) if self.needs_replay(file_system, folder)? => Err(Error::Unreplayed),
            outcome => outcome,
        }
    }

    /// `mount` ends with the same code whatever the cause, so this asks the kernel.
    fn needs_replay(&self, file_system: FileSystem, folder: &Path) -> Result<bool> {
        let options = (file_system == FileSystem::Xfs).then_some("nouuid");
        let (device, kind) = (Some(self.path()), Some(file_system.name()));
        match mount(device, folder, kind, MsFlags::MS_RDONLY, options) {
            Ok(()) => unmount(folder).map(|()| false),
            Err(errno) => Ok(errno == Errno::EROFS),
        }
    }
}
