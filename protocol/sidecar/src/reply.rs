//! What a sidecar reports.

use davit_types::chunks::ChunkState;
use davit_types::membership::SnapshotId;
use davit_types::mirror::{Clients, Mirror, Scrub};
use davit_types::{Authentication, Damage, IoStats};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{CommandError, DesiredVolume, Launch};

pub type Reply = Result<Response, CommandError>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Response {
    Hello(Hello),
    Status(Status),
    Volume(Volume),
    Snapshot(Snapshot),
    Traffic(Vec<Traffic>),
    Secret([u8; 32]),
    #[serde(rename = "taken")]
    MirrorSnapshot(SnapshotId),
    Scrub(Scrub),
    Clients(Clients),
    #[serde(rename = "survey")]
    Diff(Vec<ChunkState>),
    /// A chunk before which, from the given one on, a diff would have no change.
    Skipped(u64),
    /// Its bytes follow.
    Chunk,
    /// The id is new each time the volume is loaded, which may have lost what was not flushed.
    Changed {
        load: Uuid,
    },
    /// Only PCIe drives report through the sidecar; the others give `None`.
    Health(Option<SmartLog>),
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    pub protocol: u32,
    /// Absent in version 1.
    pub peer_protocol: Option<u32>,
    /// The format that it gives a drive which it opens. Absent if that is 1.
    pub drive_format: Option<u32>,
    pub version: String,
    pub launch: Launch,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Changes when a drive or volume comes, goes or changes state; not when space is used.
    pub generation: u64,
    pub serving: bool,
    pub drives: Vec<Drive>,
    /// The volumes of the online drives.
    pub volumes: Vec<Volume>,
    /// The snapshots of the online drives; after `StatusOf`, those of the named volumes.
    #[serde(default)]
    pub snapshots: Vec<Snapshot>,
    #[serde(default)]
    pub evacuation: Option<Evacuation>,
    /// Bytes of [`Launch::memory`] that are in use.
    #[serde(default)]
    pub memory_used: u64,
    #[serde(default)]
    pub clients: ClientCount,
}

/// The node's NVMe controllers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientCount {
    pub connected: u32,
    pub limit: u32,
    /// For the limit, since the sidecar started.
    pub refused: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evacuation {
    pub drive: Uuid,
    /// Bytes. The total is as at the start, and clients may add to what is copied.
    pub copied: u64,
    pub total: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub uuid: Uuid,
    pub name: String,
    /// The volume that it was taken of, which may be gone.
    pub volume: Uuid,
    pub volume_name: String,
    pub drive: Uuid,
    pub size: u64,
    /// Bytes that it holds and that no older snapshot does.
    pub used: u64,
    /// Bytes that deleting it would free.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reclaimable: Option<u64>,
    #[serde(default, skip_serializing_if = "Damage::is_none")]
    pub damage: Damage,
    /// Seconds since 1970.
    pub created: u64,
    pub wrapped_key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drive {
    pub id: Uuid,
    pub state: DriveState,
    /// As in its label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Uuid>,
    /// Of a drive that is online, and may have been enlarged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// When its store was made or last found sound, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scrubbed: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DriveState {
    /// Bytes for volumes, in all and still free. Both are 0 on a drive with only a journal.
    Online { capacity: u64, free: u64 },
    /// The sidecar has let go of it. `OpenDrives` tries again.
    Failed { reason: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    #[serde(flatten)]
    pub desired: DesiredVolume,
    pub nqn: String,
    pub serial: String,
    pub nsid: u32,
    pub block_size: u32,
    /// Bytes that it takes on its drive.
    pub used: u64,
    #[serde(default, skip_serializing_if = "Damage::is_none")]
    pub damage: Damage,
    /// Seconds since 1970.
    pub created: u64,
    /// It awaits `Unlock`, or the key to its DH-HMAC-CHAP secrets. Its clients wait.
    #[serde(default)]
    pub locked: bool,
    #[serde(default)]
    pub authentication: Authentication,
    /// The fingerprint of its DH-HMAC-CHAP secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dhchap_id: Option<String>,
    #[serde(default)]
    pub secrets_state: SecretsState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror: Option<Box<Mirror>>,
    /// For a new leg's introduction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<std::num::NonZeroU64>,
}

/// Of a volume's DH-HMAC-CHAP secrets and its mirror's together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SecretsState {
    /// Each is wrapped, by a key that the sidecar has.
    #[default]
    #[serde(rename = "sound")]
    Wrapped,
    Unreadable,
    /// One is stored as it is.
    Plain,
}

/// What a volume's clients have done since it was loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    pub volume: Uuid,
    pub reads: IoStats,
    pub writes: IoStats,
    /// Flushes, trims and writes of zeros.
    pub others: IoStats,
}

/// The 512 bytes of NVMe's SMART / Health Information log page.
pub type SmartLog = Vec<u8>;
