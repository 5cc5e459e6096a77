//! Formatting in separate steps, for a caller that records its progress between them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use crate::{Device, FileSystem, Result, at, tool};

/// `sb_inprogress`, which `mkfs.xfs` clears last. `mkfs.ext4` writes its signature last instead.
const XFS_UNFINISHED_AT: u64 = 126;

/// What a device was read to hold. A failed read is an error, and never one of these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceContent {
    Blank,
    FileSystem(FileSystem),
    /// Bytes with no signature, or a file system whose making was cut short.
    Unrecognised,
    Other(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FormatOptions {
    /// The percentage of an ext4 that only root may use.
    pub reserved_blocks: Option<f32>,
    /// The stripe unit of an xfs in bytes, and the units in a stripe.
    pub stripe: Option<(u64, u32)>,
}

impl Device {
    pub fn inspect(&self) -> Result<DeviceContent> {
        let Some(found) = self.signature()? else {
            return Ok(if self.is_blank()? {
                DeviceContent::Blank
            } else {
                DeviceContent::Unrecognised
            });
        };
        Ok(match found.parse() {
            Ok(FileSystem::Xfs) if self.byte_at(XFS_UNFINISHED_AT)? != 0 => {
                DeviceContent::Unrecognised
            }
            Ok(file_system) => DeviceContent::FileSystem(file_system),
            Err(_) => DeviceContent::Other(found),
        })
    }

    /// Overwrites whatever the device holds.
    pub fn format(&self, file_system: FileSystem, options: FormatOptions) -> Result<()> {
        let mut mkfs = Command::new(format!("mkfs.{}", file_system.name()));
        match file_system {
            FileSystem::Ext4 => {
                mkfs.args(["-q", "-F"]);
                mkfs.args(
                    options
                        .reserved_blocks
                        .map(|percent| format!("-m{percent}")),
                )
            }
            FileSystem::Xfs => {
                mkfs.args(["-q", "-f"]);
                mkfs.args(
                    options
                        .stripe
                        .map(|(unit, width)| format!("-dsu={unit},sw={width}")),
                )
            }
        };
        tool::run(mkfs.arg(self.path()))
    }

    fn byte_at(&self, offset: u64) -> Result<u8> {
        let mut byte = [0];
        let read = File::open(self.path()).and_then(|file| file.read_exact_at(&mut byte, offset));
        read.map(|()| byte[0]).map_err(at(self.path()))
    }
}
