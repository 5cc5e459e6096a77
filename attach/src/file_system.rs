//! Making, mounting and growing the file system of a volume.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use davit_api::Volume;
use serde_json::Value;

use crate::{Device, Error, at, tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    Ext4,
    Xfs,
}

impl FileSystem {
    fn name(self) -> &'static str {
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
    ) -> Result<FileSystem, Error> {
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

    pub fn mount(
        &self,
        volume: &Volume,
        file_system: FileSystem,
        folder: &Path,
    ) -> Result<(), Error> {
        let folder = fs::create_dir_all(folder)
            .and_then(|()| folder.canonicalize())
            .map_err(at(folder))?;
        let read_only = volume.access_mode.is_read_only();
        if !mounts("--source", self.path())?.contains(&folder) {
            if !mounts("--mountpoint", &folder)?.is_empty() {
                return Err(Error::Occupied(folder));
            }
            let mut mount = Command::new("mount");
            mount.args([
                "-t",
                file_system.name(),
                "-o",
                if read_only { "ro,norecovery" } else { "rw" },
            ]);
            // Has systemd unmount it while the network is still up.
            mount.args(["-o", "_netdev"]);
            if file_system == FileSystem::Xfs {
                // A clone has the UUID of its origin.
                mount.args(["-o", "nouuid"]);
            }
            tool::run(mount.arg(self.path()).arg(&folder))?;
        }
        match file_system {
            _ if read_only => Ok(()),
            FileSystem::Ext4 => tool::run(Command::new("resize2fs").arg(self.path())),
            FileSystem::Xfs => tool::run(Command::new("xfs_growfs").arg(&folder)),
        }
    }

    pub(crate) fn unmount(&self) -> Result<(), Error> {
        if mounts("--source", self.path())?.is_empty() {
            return Ok(());
        }
        tool::run(Command::new("umount").arg("--all-targets").arg(self.path()))
    }

    fn signature(&self) -> Result<Option<String>, Error> {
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
        Ok(tool::ask(blkid.arg(self.path()), Some(2))?.filter(|found| !found.is_empty()))
    }
}

/// The folders of the mounts that match.
fn mounts(by: &str, path: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut findmnt = Command::new("findmnt");
    findmnt
        .args(["--json", "--list", "--output", "TARGET", by])
        .arg(path);
    let Some(json) = tool::ask(&mut findmnt, Some(1))? else {
        return Ok(Vec::new());
    };
    let found: Value = serde_json::from_str(&json)
        .map_err(|error| Error::Tool("findmnt".to_owned(), error.to_string()))?;
    let each = found["filesystems"].as_array().into_iter().flatten();
    Ok(each
        .filter_map(|mount| mount["target"].as_str())
        .map(PathBuf::from)
        .collect())
}
