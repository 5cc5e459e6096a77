//! The two blocks by which hosts that share a drive keep each other off it.
//!
//! A host that takes the drive writes the owner block, once. While it serves, it keeps rewriting
//! the heartbeat block, and then reads the owner block to see that it still has the drive.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::layout::{LABEL_OFFSET, LABEL_SLOT_SIZE};
use crate::slots::{FormatError, Slotted};

/// The `f_type` of the file systems that only one kernel has mounted at a time.
const LOCAL_FILE_SYSTEMS: [i64; 8] = [
    0xef53,      // ext4
    0x5846_5342, // XFS
    0x9123_683e, // btrfs
    0x2fc1_2fc1, // ZFS
    0xf2f5_2010, // F2FS
    0xca45_1a4e, // bcachefs
    0x794c_7630, // overlayfs
    0x0102_1994, // tmpfs
];

/// The content of either block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Lease {
    /// Only for messages.
    pub host: String,
    pub lock: HostLock,
    /// Makes each write differ from every other.
    pub nonce: Uuid,
    /// The holder has closed the drive.
    pub released: bool,
}

/// The lock that a process holds on its own host. Whoever gets the same lock knows that its last
/// holder has ended, and need not wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum HostLock {
    /// The lock of a file on a file system that no other host has mounted.
    LocalFile,
    File {
        boot: Uuid,
        device: u64,
        inode: u64,
    },
    BlockDevice {
        boot: Uuid,
        device: u64,
    },
    Pcie {
        boot: Uuid,
        address: String,
        nsid: u32,
    },
}

impl Slotted for Lease {
    const MAGIC: [u8; 8] = *b"DAVITLSE";
    const SLOT_SIZE: usize = 4096;
}

impl Lease {
    pub const OWNER_OFFSET: u64 = LABEL_OFFSET + 2 * LABEL_SLOT_SIZE as u64;
    pub const HEARTBEAT_OFFSET: u64 = Self::OWNER_OFFSET + Self::SLOT_SIZE as u64;
    pub const END: u64 = Self::HEARTBEAT_OFFSET + Self::SLOT_SIZE as u64;

    /// How long after the start of a heartbeat its writer may begin I/O. One is due each second.
    pub const TERM: Duration = Duration::from_secs(3);
    /// The part beyond the term is for I/O that was under way.
    pub const TAKEOVER_WAIT: Duration = Duration::from_secs(8);

    pub fn block(&self) -> Result<Vec<u8>, FormatError> {
        Ok(self.encode(0)?.bytes)
    }

    /// Whether a process that holds `lock` may take the lease at once. Otherwise the heartbeat must
    /// first stand still for [`Self::TAKEOVER_WAIT`].
    pub fn is_free(owner: &[u8], heartbeat: &[u8], lock: &HostLock) -> Result<bool, FormatError> {
        Ok(match (Self::decode(owner), Self::decode(heartbeat)) {
            (Err(newer @ FormatError::Newer { .. }), _)
            | (_, Err(newer @ FormatError::Newer { .. })) => {
                return Err(newer);
            }
            (_, Ok(None)) => true,
            (Ok(owner), Ok(Some(heartbeat))) => {
                let last = heartbeat.value;
                // A host that has lost the drive writes one more heartbeat before it finds out.
                let is_owners = owner.is_none_or(|owner| owner.value.lock == last.lock);
                is_owners && (last.released || last.lock == *lock)
            }
            _ => false,
        })
    }

    /// Who wrote a block, as words for a message.
    pub fn writer(block: &[u8]) -> String {
        match Self::decode(block) {
            Ok(Some(lease)) => format!("host {}", lease.value.host.escape_debug()),
            _ => "another host".to_owned(),
        }
    }
}

impl HostLock {
    /// The lock of an open file or block device, in the host's boot `boot`.
    pub fn of(boot: Uuid, metadata: &Metadata, file_system_type: i64) -> Self {
        if metadata.file_type().is_block_device() {
            let device = metadata.rdev();
            Self::BlockDevice { boot, device }
        } else if LOCAL_FILE_SYSTEMS.contains(&file_system_type) {
            Self::LocalFile
        } else {
            let (device, inode) = (metadata.dev(), metadata.ino());
            Self::File {
                boot,
                device,
                inode,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lock(boot: u128, device: u64) -> HostLock {
        let boot = Uuid::from_u128(boot);
        HostLock::BlockDevice { boot, device }
    }

    fn lease(lock: HostLock, released: bool) -> Lease {
        Lease {
            host: "h1".into(),
            lock,
            nonce: Uuid::from_u128(2),
            released,
        }
    }

    #[test]
    fn only_a_lease_that_is_absent_released_or_under_our_lock_is_free() {
        let block = |boot, device, released| lease(lock(boot, device), released).block().unwrap();
        let (ours, other_boot, other_path) =
            (block(1, 1, false), block(2, 1, false), block(1, 2, false));
        let (released, unused) = (block(2, 1, true), vec![0xaa; 4096]);
        let mut damaged = ours.clone();
        damaged[40] ^= 1;
        for (index, (owner, heartbeat, is_free)) in [
            (&unused, &unused, true),
            (&other_boot, &unused, true),
            (&ours, &ours, true),
            (&unused, &ours, true),
            (&other_boot, &released, true),
            (&other_boot, &other_boot, false),
            (&other_path, &other_path, false),
            (&other_boot, &ours, false),
            (&other_path, &released, false),
            (&ours, &damaged, false),
            (&damaged, &ours, false),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(
                Lease::is_free(owner, heartbeat, &lock(1, 1)),
                Ok(is_free),
                "{index}"
            );
        }
    }

    /// A fixture never changes. It holds a lease of each kind, each in 512 bytes.
    #[test]
    fn version_1_is_read_and_written() {
        let boot = Uuid::from_u128(1);
        let (device, inode, address, nsid) = (7, 12, "0000:81:00.0".into(), 1);
        let locks = [
            HostLock::LocalFile,
            HostLock::File {
                boot,
                device,
                inode,
            },
            HostLock::BlockDevice { boot, device },
            HostLock::Pcie {
                boot,
                address,
                nsid,
            },
        ];
        let fixture: &[u8; 2048] = include_bytes!("../tests/fixtures/v1-leases.bin");
        for (lock, stored) in locks.into_iter().zip(fixture.chunks(512)) {
            let lease = lease(lock, false);
            assert_eq!(&lease.block().unwrap()[..512], stored);
            assert_eq!(Lease::decode(stored).unwrap().unwrap().value, lease);
        }
    }
}
