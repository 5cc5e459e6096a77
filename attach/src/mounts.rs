//! What is mounted where. It comes from the kernel's table, since a failed file system has no `stat`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::{Device, Error, FileSystem, Result, at, tool};

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub target: PathBuf,
    pub read_only: bool,
    pub file_system: Option<FileSystem>,
    /// It shows a device's file, and not a file system.
    pub is_device: bool,
    /// Such as `nosuid`.
    flags: Vec<String>,
    pub(crate) number: String,
    root: PathBuf,
}

impl Mount {
    /// The uppermost one there.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        let path = resolve(path);
        Ok(table()?.into_iter().rfind(|mount| mount.target == path))
    }

    pub fn is_at(&self, path: &Path) -> bool {
        self.target == resolve(path)
    }

    /// The kernel has removed its device, whose number it gives to no other while the mount lasts.
    pub(crate) fn has_lost_device(&self) -> bool {
        !self.number.starts_with("0:") && !Path::new("/sys/dev/block").join(&self.number).exists()
    }

    pub fn shows(&self, device: &Device) -> bool {
        if self.is_device {
            self.root.strip_prefix("/").ok() == device.path().strip_prefix("/dev").ok()
        } else {
            self.number == device.number
        }
    }
}

impl Device {
    pub fn mounts(&self) -> Result<Vec<Mount>> {
        Ok(table()?.into_iter().filter(|it| it.shows(self)).collect())
    }

    pub fn is_mounted_for_writing(&self) -> Result<bool> {
        Ok((self.mounts()?.iter()).any(|mount| !mount.is_device && !mount.read_only))
    }

    /// Fails if something else is mounted there.
    pub fn mount_at(&self, path: &Path) -> Result<Option<Mount>> {
        match Mount::at(path)? {
            Some(other) if other.has_lost_device() => Err(Error::LostDevice(other.target)),
            Some(other) if !other.shows(self) => Err(Error::Occupied(other.target)),
            mount => Ok(mount),
        }
    }

    /// Shows the file system that is mounted at `folder` at `target` too.
    pub fn bind_folder(&self, folder: &Path, target: &Path, read_only: bool) -> Result<()> {
        // Else what is written to `target` would land on the host's own disk.
        let source = self.mount_at(folder)?;
        let source = source.ok_or_else(|| Error::NotMounted(folder.to_owned()))?;
        fs::create_dir_all(target).map_err(at(target))?;
        self.bind(folder, target, read_only || source.read_only, &source.flags)
    }

    /// Shows the device itself at `target`.
    pub fn bind_file(&self, target: &Path, read_only: bool) -> Result<()> {
        if !target.exists() {
            File::create_new(target).map_err(at(target))?;
        }
        self.bind(self.path(), target, read_only, &[])
    }

    fn bind(&self, source: &Path, target: &Path, read_only: bool, flags: &[String]) -> Result<()> {
        let options = match self.mount_at(target)? {
            None if read_only => "bind,ro",
            None => "bind",
            Some(mount) if mount.read_only == read_only => return Ok(()),
            // Binding and making read-only are two steps, and only the first may have been done.
            Some(_) if read_only => "remount,bind,ro",
            Some(mount) => return Err(Error::Occupied(mount.target)),
        };
        let mut mount = Command::new("mount");
        // The second step drops the flags that it is not given.
        mount.args(flags.iter().flat_map(|flag| ["-o", flag]));
        mount.args(["-o", "_netdev", "-o", options, "--"]);
        tool::run(mount.args([source, target]))
    }
}

/// Unmounts whatever is at `path`.
pub fn unmount(path: &Path) -> Result<()> {
    while let Some(mount) = Mount::at(path)? {
        run_umount(&mount.target)?;
    }
    Ok(())
}

/// Unmounts those that are chosen, the newest first, and none that lies over them.
pub fn unmount_each(is_chosen: impl Fn(&Mount) -> bool) -> Result<()> {
    loop {
        let table = table()?;
        let Some(last) = table.iter().rposition(&is_chosen) else {
            return Ok(());
        };
        let target = &table[last].target;
        if table[last + 1..].iter().any(|it| it.target == *target) {
            return Err(Error::Occupied(target.clone()));
        }
        run_umount(target)?;
    }
}

fn run_umount(target: &Path) -> Result<()> {
    let mut umount = Command::new("umount");
    tool::run(umount.args(["--no-canonicalize", "--"]).arg(target))
}

fn resolve(path: &Path) -> PathBuf {
    let by_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let resolved = path.canonicalize().ok().or_else(by_parent);
    resolved.unwrap_or_else(|| path.to_owned())
}

fn table() -> Result<Vec<Mount>> {
    let mut findmnt = Command::new("findmnt");
    findmnt.args(["--json", "--list", "--output"]);
    findmnt.arg("TARGET,MAJ:MIN,FSTYPE,FSROOT,VFS-OPTIONS");
    parse(&tool::read_output(&mut findmnt, None)?.unwrap_or_default())
}

fn parse(json: &str) -> Result<Vec<Mount>> {
    let found: Value = serde_json::from_str(json)
        .map_err(|error| Error::Tool("findmnt".to_owned(), error.to_string()))?;
    let each = found["filesystems"].as_array().into_iter().flatten();
    let mounts = each.map(|mount| {
        let text = |column| mount[column].as_str().unwrap_or_default();
        Mount {
            target: text("target").into(),
            read_only: text("vfs-options").split(',').any(|option| option == "ro"),
            file_system: text("fstype").parse().ok(),
            is_device: text("fstype") == "devtmpfs",
            flags: (text("vfs-options").split(','))
                .filter(|option| option.starts_with("no"))
                .map(str::to_owned)
                .collect(),
            number: text("maj:min").trim().to_owned(),
            root: text("fsroot").into(),
        }
    });
    Ok(mounts.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_found_by_any_spelling_of_its_path() {
        let mount = Mount::at("/proc/sys/../".as_ref()).unwrap().unwrap();
        assert_eq!(
            (mount.target.to_str(), mount.is_device),
            (Some("/proc"), false)
        );
        assert!(mount.number.contains(':'));
        assert_eq!(Mount::at("/proc/nothing here".as_ref()).unwrap(), None);
    }
}
