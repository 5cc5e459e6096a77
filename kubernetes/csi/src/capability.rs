//! How a volume may be used, and at which size.

use davit_attach::FileSystem;
use tonic::{Result, Status};

use crate::wire::access::Mode;
use crate::wire::volume_capability::AccessType;
use crate::wire::{CapacityRange, VolumeCapability};

const GIB: u64 = 1 << 30;

/// A capability that is safe to serve.
#[derive(Debug, PartialEq)]
pub struct Usage {
    pub mode: Mode,
    /// `None` for a raw device.
    pub mounting: Option<Mounting>,
}

#[derive(Debug, PartialEq)]
pub struct Mounting {
    pub file_system: Option<FileSystem>,
    pub options: Vec<String>,
}

impl Usage {
    pub fn of(capability: Option<&VolumeCapability>) -> Result<Self> {
        let incomplete =
            || Status::invalid_argument("a capability with an access type and mode is required");
        let capability = capability.ok_or_else(incomplete)?;
        let mode = capability.access_mode.map(|access| access.mode());
        let mode = mode
            .filter(|mode| *mode != Mode::Unknown)
            .ok_or_else(incomplete)?;
        let AccessType::Mount(mount) = capability.access_type.as_ref().ok_or_else(incomplete)?
        else {
            return Ok(Self {
                mode,
                mounting: None,
            });
        };
        if matches!(
            mode,
            Mode::MultiNodeMultiWriter | Mode::MultiNodeSingleWriter
        ) {
            return Err(Status::invalid_argument(
                "a file system that several workers use while one writes is destroyed; ask for ReadWriteOnce, or volumeMode Block",
            ));
        }
        let named = Some(&mount.fs_type).filter(|name| !name.is_empty());
        let file_system = named.map(|name| name.parse()).transpose();
        let file_system = file_system.map_err(|advice| {
            Status::invalid_argument(format!("cannot serve {:?}; {advice}", mount.fs_type))
        })?;
        let options = mount.mount_flags.clone();
        Ok(Self {
            mode,
            mounting: Some(Mounting {
                file_system,
                options,
            }),
        })
    }

    pub fn is_read_only(&self) -> bool {
        matches!(
            self.mode,
            Mode::SingleNodeReaderOnly | Mode::MultiNodeReaderOnly
        )
    }

    pub fn is_shared(&self) -> bool {
        matches!(
            self.mode,
            Mode::MultiNodeReaderOnly | Mode::MultiNodeSingleWriter | Mode::MultiNodeMultiWriter
        )
    }
}

/// The fewest whole GiB that are in the range and hold `least` bytes.
pub fn size_in(range: Option<CapacityRange>, least: u64) -> Result<u64> {
    let range = range.unwrap_or_default();
    let (Ok(required), Ok(limit)) = (
        u64::try_from(range.required_bytes),
        u64::try_from(range.limit_bytes),
    ) else {
        return Err(Status::invalid_argument("a capacity cannot be negative"));
    };
    let size = required.max(least).max(1).next_multiple_of(GIB);
    if limit > 0 && size > limit {
        return Err(Status::out_of_range(format!(
            "volumes come in whole GiB, and {size} bytes are more than the limit of {limit}"
        )));
    }
    Ok(size)
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;
    use crate::wire::{Access, Empty, Mount};

    #[test]
    fn sizes_are_whole_gibibytes() {
        let size = |required_bytes, limit_bytes, least| {
            let range = CapacityRange {
                required_bytes,
                limit_bytes,
            };
            size_in(Some(range), least).map_err(|it| it.code())
        };
        assert_eq!(size(0, 0, 0), Ok(GIB));
        assert_eq!(size(1 << 30, 1 << 30, 0), Ok(GIB));
        assert_eq!(size((1 << 30) + 1, 0, 0), Ok(2 * GIB));
        assert_eq!(size(0, 0, 3 * GIB), Ok(3 * GIB));
        assert_eq!(size(i64::MAX, 0, 0), Ok(1 << 63));
        assert_eq!(size(1, 1000, 0), Err(Code::OutOfRange));
        assert_eq!(size(-1, 0, 0), Err(Code::InvalidArgument));
    }

    #[test]
    fn only_a_raw_device_may_be_written_while_it_is_shared() {
        let is_served = |access_type, mode: Mode| {
            let access_mode = Some(Access { mode: mode.into() });
            Usage::of(Some(&VolumeCapability {
                access_type: Some(access_type),
                access_mode,
            }))
            .is_ok()
        };
        let mount = |name: &str| {
            AccessType::Mount(Mount {
                fs_type: name.to_owned(),
                ..Mount::default()
            })
        };
        assert!(is_served(
            AccessType::Block(Empty {}),
            Mode::MultiNodeMultiWriter
        ));
        assert!(is_served(mount("XFS"), Mode::MultiNodeReaderOnly));
        assert!(!is_served(mount(""), Mode::MultiNodeMultiWriter));
        assert!(!is_served(mount(""), Mode::MultiNodeSingleWriter));
        assert!(!is_served(mount("btrfs"), Mode::SingleNodeWriter));
        assert!(!is_served(mount(""), Mode::Unknown));
    }
}
