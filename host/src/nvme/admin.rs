//! Admin commands to a drive that the kernel has.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use davit_api::health::{DriveHealth, SMART_LOG_SIZE};

use super::NvmeError;
use crate::ioctl::{self, Admin, Page};
use crate::sysroot::at;

/// An open namespace.
#[derive(Debug)]
pub(super) struct Disk {
    pub path: PathBuf,
    pub file: File,
}

/// The health of the drive behind a device such as `/dev/nvme0n1`.
pub fn health(device: &Path) -> Result<DriveHealth, NvmeError> {
    let disk = Disk {
        path: device.to_owned(),
        file: File::open(device).map_err(at(device))?,
    };
    let page = disk.send("Get Log Page", Admin::SmartLog)?;
    DriveHealth::parse(&page[..SMART_LOG_SIZE])
        .map_err(io::Error::other)
        .map_err(disk.failed("Get Log Page"))
}

impl Disk {
    pub fn send(&self, name: &'static str, command: Admin) -> Result<Page, NvmeError> {
        ioctl::admin(&self.file, command).map_err(self.failed(name))
    }

    pub fn failed(&self, command: &'static str) -> impl FnOnce(io::Error) -> NvmeError {
        let device = self.path.clone();
        move |source| NvmeError::Command {
            device,
            command,
            source,
        }
    }
}

/// The fastest LBA format of a namespace with 4096 bytes of data and no metadata.
pub(super) fn plain_4k_format(namespace: &Page) -> Option<u8> {
    let last = namespace[25].min(63);
    let formats = (0..=last).zip(namespace[128..].chunks(4));
    let plain = formats.filter(|(_, format)| matches!(format, [0, 0, 12, _]));
    plain
        .min_by_key(|(_, format)| format[3] & 3)
        .map(|(index, _)| index)
}

pub(super) fn can_format(controller: &Page) -> bool {
    const OACS: usize = 256;
    controller[OACS] & 2 != 0
}

pub(super) fn formats_all_namespaces(controller: &Page) -> bool {
    const FNA: usize = 524;
    controller[FNA] & 1 != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_with_metadata_or_past_the_count_is_never_chosen() {
        let mut page = [0; 4096];
        page[128..140].copy_from_slice(&[0, 0, 9, 0, 8, 0, 12, 0, 0, 0, 12, 1]);
        page[25] = 1;
        assert_eq!(plain_4k_format(&page), None);
        page[25] = 2;
        assert_eq!(plain_4k_format(&page), Some(2));
    }
}
