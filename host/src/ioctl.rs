//! One-call wrappers of the ioctls for NVMe, disks and vfio.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// What an admin command may transfer: one page, which is the size of an Identify answer.
pub(crate) type Page = [u8; 4096];

/// The commands that we send. None transfers more than a [`Page`].
#[derive(Clone, Copy)]
pub(crate) enum Admin {
    IdentifyController,
    IdentifyNamespace { nsid: u32 },
    SmartLog,
    Format { nsid: u32, lba_format: u8 },
}

mod raw {
    /// `struct nvme_passthru_cmd` of `linux/nvme_ioctl.h`.
    #[repr(C)]
    #[derive(Default)]
    pub struct Passthru {
        pub opcode: u8,
        pub flags: u8,
        pub reserved: u16,
        pub nsid: u32,
        pub cdw2_3: [u32; 2],
        pub metadata: u64,
        pub address: u64,
        pub metadata_len: u32,
        pub data_len: u32,
        pub cdw10: u32,
        pub cdw11_15: [u32; 5],
        pub timeout_ms: u32,
        pub result: u32,
    }
    const _: () = assert!(size_of::<Passthru>() == 72);

    nix::ioctl_readwrite!(admin, b'N', 0x41, Passthru);
    nix::ioctl_none!(reread_partitions, 0x12, 95);
    nix::ioctl_readwrite_bad!(
        vfio_group_status,
        nix::request_code_none!(b';', 103),
        [u32; 2]
    );
}

const FORMAT_TIMEOUT_MS: u32 = 600_000;

pub(crate) fn admin(device: &File, command: Admin) -> io::Result<Page> {
    let (opcode, nsid, cdw10, data_len, timeout_ms) = match command {
        Admin::IdentifyController => (0x06, 0, 1, 4096, 0),
        Admin::IdentifyNamespace { nsid } => (0x06, nsid, 0, 4096, 0),
        // Log page 2, and its length in dwords less one.
        Admin::SmartLog => (0x02, u32::MAX, 2 | 127 << 16, 512, 0),
        Admin::Format { nsid, lba_format } => {
            let index = u32::from(lba_format);
            let cdw10 = index & 0xf | (index >> 4 & 3) << 12;
            (0x80, nsid, cdw10, 0, FORMAT_TIMEOUT_MS)
        }
    };
    let mut page = [0; 4096];
    let address = if data_len == 0 {
        0
    } else {
        page.as_mut_ptr().expose_provenance() as u64
    };
    let mut raw = raw::Passthru {
        opcode,
        nsid,
        address,
        data_len,
        cdw10,
        timeout_ms,
        ..Default::default()
    };
    // SAFETY: the kernel writes at most `data_len` bytes to `page`, which is that large, and the
    // call returns only when the command has ended.
    match unsafe { raw::admin(device.as_raw_fd(), &raw mut raw) }? {
        0 => Ok(page),
        status => Err(io::Error::other(format!(
            "the drive answered with NVMe status {status:#x}"
        ))),
    }
}

pub(crate) fn reread_partitions(disk: &File) -> io::Result<()> {
    // SAFETY: BLKRRPART takes no argument, so the kernel touches none of our memory.
    unsafe { raw::reread_partitions(disk.as_raw_fd()) }?;
    Ok(())
}

pub(crate) fn is_viable(vfio_group: &File) -> io::Result<bool> {
    // `struct vfio_group_status`: its own size, then flags.
    let mut status = [8, 0];
    // SAFETY: the kernel writes no more than the size that the first word states.
    unsafe { raw::vfio_group_status(vfio_group.as_raw_fd(), &raw mut status) }?;
    Ok(status[1] & 1 != 0)
}

/// The bytes of metadata that each block of a namespace has, such as protection information.
pub(crate) fn metadata_size(device: &Path, nsid: u32) -> io::Result<u32> {
    let namespace = admin(&File::open(device)?, Admin::IdentifyNamespace { nsid })?;
    Ok(metadata_in_use(&namespace))
}

fn metadata_in_use(namespace: &Page) -> u32 {
    const FLBAS: usize = 26;
    let index = usize::from(namespace[FLBAS] & 0xf | (namespace[FLBAS] & 0x60) >> 1);
    let format = &namespace[128 + 4 * index..];
    u16::from_le_bytes([format[0], format[1]]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_metadata_is_that_of_the_format_in_use() {
        let mut page = [0; 4096];
        (page[128 + 4], page[128 + 4 * 17]) = (8, 64);
        for (flbas, expected) in [(0, 0), (1, 8), (0x11, 8), (0x21, 64)] {
            page[26] = flbas;
            assert_eq!(metadata_in_use(&page), expected);
        }
    }
}
