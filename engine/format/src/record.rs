//! What a drive says of each of its volumes and snapshots.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::mirror::Mirror;
use crate::secret::Secret;
use crate::slots::{Slotted, is_default};

pub const RECORD_SLOT_SIZE: usize = 16 << 10;

/// The block size of new volumes. Every drive can serve it, so a volume can move to any drive.
pub const BLOCK_SIZE: u32 = 4096;

/// Unknown fields are refused, so a release never serves a volume whose cipher, limits or parent
/// it would ignore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(clippy::large_enum_variant, reason = "most records are volumes")]
pub enum Record {
    Volume(VolumeRecord),
    Snapshot(SnapshotRecord),
    /// Hidden from users. The image is deleted as soon as at most one other depends on it. Work
    /// that makes an image in several steps starts with this record, so a crash undoes the work.
    Deleting {
        uuid: Uuid,
    },
    /// A complete copy from another drive. It counts if that drive has the matching `Departed`.
    Arriving {
        from: Uuid,
        record: Box<Record>,
    },
    /// The image has moved. This record stays until the other drive is seen to know that.
    Departed {
        uuid: Uuid,
        to: Uuid,
    },
    /// An unused entry of format 1's table.
    Free,
}

impl Record {
    pub fn uuid(&self) -> Option<Uuid> {
        match self.content() {
            Self::Volume(VolumeRecord { uuid, .. })
            | Self::Snapshot(SnapshotRecord { uuid, .. })
            | Self::Deleting { uuid }
            | Self::Departed { uuid, .. } => Some(*uuid),
            Self::Arriving { .. } | Self::Free => None,
        }
    }

    /// The record that an arriving image will have, and otherwise this one.
    pub fn content(&self) -> &Self {
        match self {
            Self::Arriving { record, .. } => record,
            other => other,
        }
    }
}

impl Slotted for Record {
    const MAGIC: [u8; 8] = *b"DAVITREC";
    const SLOT_SIZE: usize = RECORD_SLOT_SIZE;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VolumeRecord {
    /// Also the namespace's UUID and NGUID.
    pub uuid: Uuid,
    pub name: String,
    pub nqn: String,
    pub serial: String,
    pub nsid: u32,
    pub size: u64,
    pub block_size: u32,
    /// Seconds since 1970.
    pub created: u64,
    pub stripe: Stripe,
    pub epoch: u64,
    /// The node that serves clients.
    pub head: Uuid,
    pub legs: Vec<Leg>,
    pub allowed_hosts: Vec<String>,
    /// In format 1, which of the volume's blobs counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generation: u64,
    /// The snapshot that it was cloned from, which may be gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Option<Uuid>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub encryption: Option<Encryption>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub access: Access,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pool: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub formatted: bool,
    /// Set once the volume has had, or is about to get, a second leg.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mirror: Option<Mirror>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replica: Replica,
}

impl VolumeRecord {
    /// Whether `node` has its only leg.
    pub fn is_alone_on(&self, node: Uuid) -> bool {
        self.mirror.is_none() || self.legs.iter().map(|leg| leg.node).eq([node])
    }

    pub fn clone_access(&self) -> CloneAccess {
        CloneAccess {
            allowed_hosts: self.allowed_hosts.clone(),
            access: self.access.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SnapshotRecord {
    pub uuid: Uuid,
    pub name: String,
    pub volume: Uuid,
    pub volume_name: String,
    pub size: u64,
    pub block_size: u32,
    pub created: u64,
    pub encryption: Option<Encryption>,
    /// On a mirror, the epoch in which the snapshot was taken.
    #[serde(default, skip_serializing_if = "is_default")]
    pub epoch: Option<u64>,
    /// Set once the snapshot's volume is deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clone_access: CloneAccess,
}

/// Who could use a volume, which is what a clone of its snapshots starts with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CloneAccess {
    pub allowed_hosts: Vec<String>,
    pub access: Access,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Encryption {
    pub cipher: Cipher,
    pub wrapped_key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cipher {
    /// Each block is one data unit, whose tweak is its number in the volume, little-endian. The
    /// key's first half encrypts data and its second the tweak. A stored block of zeros is zeros.
    #[serde(rename = "aes-256-xts")]
    Aes256Xts,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Access {
    pub read_only: bool,
    pub one_host: bool,
    /// DH-HMAC-CHAP secrets, by which hosts prove themselves and by which the volume does.
    pub host_secret: Option<Secret<String>>,
    pub controller_secret: Option<Secret<String>>,
}

/// What sets a volume apart from its copy in another cluster, which has the same UUID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Replica {
    /// The volume's paths are inaccessible.
    pub standby: bool,
    /// The volume's NVMe controller ids come from the spare range.
    pub spare_ids: bool,
    /// How often the two copies have swapped roles.
    #[serde(default, skip_serializing_if = "is_default")]
    pub term: u32,
}

/// Per second. 0 means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    pub requests: u64,
    pub bytes: u64,
    pub read_bytes: u64,
    pub write_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stripe {
    pub data: u8,
    pub parity: u8,
}

impl Stripe {
    pub const SINGLE: Self = Self { data: 1, parity: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leg {
    pub node: Uuid,
    pub state: LegState,
    /// The leg keeps its slot while other legs come and go.
    #[serde(rename = "seat", default, skip_serializing_if = "is_default")]
    pub slot: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LegState {
    InSync,
    Syncing,
    Out,
}
