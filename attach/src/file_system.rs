//! Making, mounting and growing the file system of a volume.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;
use std::str::FromStr;

use davit_api::Volume;

use crate::{Device, Error, Result, at, tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    Ext4,
    Xfs,
}

impl FileSystem {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        }
    }
}

impl FromStr for FileSystem {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_named = |it: &Self| it.name().eq_ignore_ascii_case(text.trim());
        [Self::Ext4, Self::Xfs]
            .into_iter()
            .find(is_named)
            .ok_or("choose ext4 or xfs")
    }
}

impl Device {
    /// Finds the file system, or makes `wanted` on a volume that is recorded as new and is blank.
    pub fn ensure_file_system(
        &self,
        volume: &Volume,
        wanted: Option<FileSystem>,
    ) -> Result<FileSystem> {
        if let Some(found) = self.signature()? {
            let usable = found
                .parse()
                .ok()
                .filter(|it| wanted.is_none_or(|wanted| wanted == *it));
            return usable.ok_or(Error::OtherContent(found));
        }
        if volume.formatted || !self.is_blank()? {
            return Err(Error::NotNew);
        }
        let wanted = wanted.ok_or(Error::Unformatted)?;
        if volume.access_mode.is_read_only() {
            return Err(Error::ReadOnly);
        }
        tool::run(
            Command::new(format!("mkfs.{}", wanted.name()))
                .arg("-q")
                .arg(self.path()),
        )?;
        Ok(wanted)
    }

    pub fn mount(&self, volume: &Volume, file_system: FileSystem, folder: &Path) -> Result<()> {
        match volume.access_mode.is_read_only() {
            true => self.mount_read_only(file_system, folder, &[], false),
            false => self.mount_read_write(file_system, folder, &[]),
        }
    }

    /// Mounts the file system for writing unless it is there, and grows it to the device's size.
    pub fn mount_read_write(
        &self,
        file_system: FileSystem,
        folder: &Path,
        options: &[String],
    ) -> Result<()> {
        fs::create_dir_all(folder).map_err(at(folder))?;
        if self.mount_at(folder)?.is_none() {
            // A read-only mount may have come before.
            self.set_read_only(false)?;
            self.run_mount(file_system, folder, "rw", options)?;
        }
        if file_system == FileSystem::Xfs && self.mount_at(folder)?.is_some_and(|it| !it.read_only)
        {
            dirty_log(folder).map_err(at(folder))?;
        }
        self.grow_file_system()
    }

    pub(crate) fn run_mount(
        &self,
        file_system: FileSystem,
        folder: &Path,
        access: &str,
        options: &[String],
    ) -> Result<()> {
        let mut mount = Command::new("mount");
        mount.args(["-t", file_system.name(), "-o", access]);
        // Has systemd unmount it while the network is still up.
        mount.args(["-o", "_netdev"]);
        if file_system == FileSystem::Xfs {
            // A clone has the UUID of its origin.
            mount.args(["-o", "nouuid"]);
        }
        for option in options.iter().filter(|it| !it.trim().is_empty()) {
            mount.args(["-o", option.trim()]);
        }
        tool::run(mount.arg("--").arg(self.path()).arg(folder))
    }

    /// Does nothing unless a file system of the device is mounted for writing.
    pub fn grow_file_system(&self) -> Result<()> {
        let mut writable = self.mounts()?.into_iter().filter(|mount| !mount.read_only);
        match writable.find_map(|mount| Some((mount.file_system?, mount.target))) {
            None => Ok(()),
            Some((FileSystem::Ext4, _)) => tool::run(Command::new("resize2fs").arg(self.path())),
            Some((FileSystem::Xfs, folder)) => tool::run(Command::new("xfs_growfs").arg(folder)),
        }
    }

    pub(crate) fn signature(&self) -> Result<Option<String>> {
        let mut blkid = Command::new("blkid");
        blkid.args([
            "--probe",
            "--output",
            "value",
            "--match-tag",
            "TYPE",
            "--match-tag",
            "PTTYPE",
        ]);
        Ok(tool::read_output(blkid.arg(self.path()), Some(2))?.filter(|found| !found.is_empty()))
    }
}

/// Unlike ext4, an xfs looks unmounted until its first change, and another host would mount it for reading.
fn dirty_log(folder: &Path) -> io::Result<()> {
    let top = File::open(folder)?;
    top.set_permissions(top.metadata()?.permissions())?;
    top.sync_all()
}
