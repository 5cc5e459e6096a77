//! The folders that an application expects in its volume, and who owns them.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use davit_api::Volume;

use crate::{Error, Result, at, tool};

/// It applies to the top folder and to `folders`, never to what is in them.
#[derive(Default, PartialEq, Eq)]
pub struct Layout {
    /// A name or a number, like `group`.
    pub owner: Option<String>,
    pub group: Option<String>,
    pub mode: Option<Mode>,
    pub folders: Vec<Subfolder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(u32);

/// A path that stays inside the volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subfolder(PathBuf);

impl Layout {
    pub fn check(&self, volume: &Volume) -> Result<()> {
        if volume.access_mode.is_read_only() && *self != Self::default() {
            return Err(Error::ReadOnly);
        }
        Ok(())
    }

    pub fn apply(&self, top: &Path) -> Result<()> {
        let top = top.canonicalize().map_err(at(top))?;
        self.own(&top)?;
        for Subfolder(folder) in &self.folders {
            let mut path = top.clone();
            for name in folder {
                path.push(name);
                make_folder(&path)?;
                self.own(&path)?;
            }
        }
        Ok(())
    }

    fn own(&self, folder: &Path) -> Result<()> {
        for (program, who) in [("chown", &self.owner), ("chgrp", &self.group)] {
            if let Some(who) = who {
                tool::run(
                    Command::new(program)
                        .args(["-h", "--", who.trim()])
                        .arg(folder),
                )?;
            }
        }
        let set = |Mode(mode)| fs::set_permissions(folder, Permissions::from_mode(mode));
        self.mode.map_or(Ok(()), set).map_err(at(folder))
    }
}

/// A link in the volume could lead to the host's own files.
fn make_folder(path: &Path) -> Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => Ok(()),
        Ok(_) => Err(Error::NotAFolder(path.to_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => fs::create_dir(path).map_err(at(path)),
        Err(error) => Err(at(path)(error)),
    }
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mode = u32::from_str_radix(text.trim(), 8)
            .ok()
            .filter(|mode| *mode <= 0o7777);
        mode.map(Self).ok_or("give octal digits, like 0750")
    }
}

impl FromStr for Subfolder {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = Path::new(text)
            .components()
            .filter(|part| *part != Component::CurDir);
        let name = |part| matches!(part, Component::Normal(_)).then_some(part);
        let path: Option<PathBuf> = parts.map(name).collect();
        path.map(Self)
            .ok_or("give a path inside the volume, without `..` or a leading `/`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subfolder_stays_inside() {
        assert_eq!("./a//b/".parse(), Ok(Subfolder("a/b".into())));
        for text in ["/etc", "a/../..", ".."] {
            assert!(text.parse::<Subfolder>().is_err(), "{text}");
        }
    }
}
