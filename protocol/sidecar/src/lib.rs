//! How the agent starts a sidecar and gives it orders.
//!
//! The agent runs `davit-sidecar` in the node's folder, which holds a [`Launch`] in
//! [`LAUNCH_FILE`]. The sidecar listens on [`COMMAND_SOCKET`] there. A connection carries one
//! [`Command`] and one [`Reply`], each a line of JSON, which a chunk's bytes may follow. Every order
//! is safe to repeat, so starting a sidecar and adopting one are the same steps: `Hello`,
//! `OpenDrives`, `Serve`.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;

use davit_types::chunks::ChunkState;
use davit_types::membership::SnapshotId;
use davit_types::mirror::{Clients, Mirror, MirrorSecret, MirrorSpec, NewLeg, Scrub};
use davit_types::{
    AccessMode, Authentication, DataKey, DmaAddressing, IoStats, Limits, PciAddress, Replica,
    Secrets, SnapshotIdentity,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Raised only when an agent could misunderstand an older sidecar; additions do not count.
pub const PROTOCOL_VERSION: u32 = 1;
/// The version of the protocol between legs. Nodes of different versions cannot share a mirror.
pub const PEER_PROTOCOL: u32 = 2;

pub const LAUNCH_FILE: &str = "launch.json";
pub const COMMAND_SOCKET: &str = "orders.sock";
/// SPDK's own JSON-RPC socket, for `spdk_top` and `rpc.py`.
pub const RPC_SOCKET: &str = "spdk.sock";
/// A sidecar holds an exclusive `flock` on this file while it lives, so a folder has only one.
pub const LOCK_FILE: &str = "sidecar.lock";

/// What a sidecar cannot change while it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    pub node: Uuid,
    /// One reactor runs on each.
    pub cpus: Vec<u32>,
    /// Bytes that SPDK takes at start.
    pub memory: u64,
    /// A hugetlbfs mount to take the memory from. Without one it is ordinary memory.
    pub hugepage_mount: Option<PathBuf>,
    /// How PCIe drives reach the memory. Without it the sidecar leaves the PCI bus alone.
    pub dma: Option<DmaAddressing>,
    pub address: SocketAddr,
    /// Clients are served on these too. Peers use only `address`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_addresses: Vec<SocketAddr>,
    pub max_volumes: u32,
    /// Whether idle reactors spin instead of napping.
    pub always_poll: bool,
}

impl Launch {
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        [self.address]
            .into_iter()
            .chain(self.more_addresses.iter().copied())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Command {
    /// Answered with [`Response::Hello`] at once, even while the reactors are busy or stuck.
    Hello,
    /// Answered with [`Response::Status`] by a reactor, without waiting for other orders.
    Status,
    /// Like `Status`, but with only the volumes that are named, so it is quick however many exist.
    /// It is answered only while every reactor runs.
    StatusOf {
        volumes: Vec<Uuid>,
    },
    /// Answered with [`Response::Traffic`], for every volume.
    Traffic,
    /// Like `Status`, but only once the generation differs from `seen`.
    Watch {
        seen: u64,
    },
    /// Loads each drive that is not online, and answers with the status. A drive that cannot be
    /// loaded is `Failed` there. The `discard` volumes are deleted instead of being restored.
    OpenDrives {
        drives: Vec<DriveSource>,
        discard: Vec<Uuid>,
    },
    /// Stops serving the drive's volumes and lets go of it. Its data stays.
    CloseDrive {
        id: Uuid,
    },
    /// Writes the cluster into the label of each online drive. Answered with the status.
    LabelDrives {
        cluster: Uuid,
    },
    /// Exports every loaded volume and opens the port. Answered with the status.
    Serve,
    /// Creates the volume or brings it to this wish. Answered with [`Response::Volume`].
    PutVolume(DesiredVolume),
    /// Like `PutVolume`, but a volume that it creates is a leg of a mirror.
    PutLeg(DesiredVolume, Box<NewLeg>),
    /// Answered with [`Response::Secret`], which it makes if the volume has none.
    #[serde(rename = "introduce")]
    GetMirrorSecret {
        volume: Uuid,
    },
    /// Answered with [`Response::Volume`].
    PutMirrorSecret {
        volume: Uuid,
        secret: MirrorSecret,
    },
    /// Passes a record on, and does not wait for it to be stored. Answered with [`Response::Volume`].
    PutMirror {
        volume: Uuid,
        spec: MirrorSpec,
    },
    /// Has the head take a snapshot on all in-sync legs. Answered with [`Response::MirrorSnapshot`].
    SnapshotMirror {
        volume: Uuid,
        uuid: Uuid,
    },
    /// Has the head compare the legs in these bytes' regions. Answered with [`Response::Scrub`].
    Scrub {
        volume: Uuid,
        bytes: Range<u64>,
    },
    /// Answered with [`Response::Clients`].
    CountClients {
        volume: Uuid,
    },
    /// Has each host that has lost its connection drop its queue before it is served again.
    /// Answered with [`Response::Clients`].
    RevokeAbsentClients {
        volume: Uuid,
    },
    /// Hands over the key of a volume that is `locked`. Answered with [`Response::Volume`].
    Unlock {
        volume: Uuid,
        key: DataKey,
    },
    /// Adds to the keys that unwrap the secrets on the drives. The last one wraps new secrets.
    AddSecretsKeys(Vec<SecretsKey>),
    /// Wraps a volume's secrets if they are [`SecretsState::Plain`].
    WrapSecrets {
        volume: Uuid,
    },
    /// Refused with [`CommandError::Differs`] unless the volume has just these.
    CompareSecrets {
        volume: Uuid,
        secrets: Secrets,
    },
    /// Refused with [`CommandError::Differs`] unless the snapshot's volume is still as it was then.
    CompareSnapshot {
        uuid: Uuid,
    },
    /// Takes a snapshot, unless `uuid` exists. Answered with [`Response::Snapshot`].
    PutSnapshot {
        uuid: Uuid,
        name: String,
        volume: Uuid,
    },
    /// Takes a snapshot of `volume` that is a copy of one on another host. Answered likewise.
    PutSnapshotAs {
        volume: Uuid,
        identity: SnapshotIdentity,
    },
    /// Gives a snapshot's key a new wrapping. Answered with [`Response::Snapshot`].
    RewrapSnapshot {
        uuid: Uuid,
        wrapped_key: String,
    },
    DeleteSnapshot {
        uuid: Uuid,
    },
    /// Gives a volume the content of one of its snapshots. It keeps its size, and may have no
    /// client. Answered with [`Response::Volume`].
    Revert {
        volume: Uuid,
        snapshot: Uuid,
        /// Goes on in spite of clients, whose I/O then fails.
        #[serde(default)]
        force: bool,
    },
    /// Sets what each pool's volumes on this node may do together. Other pools have no limits.
    LimitPools(BTreeMap<String, Limits>),
    /// Writes that need new space fail on a drive that is this full.
    LimitFill {
        percent: Option<u8>,
    },
    /// Moves everything on a drive to the node's other drives, and answers with the status when
    /// that is done. Its volumes stay in use, but other orders for them are refused as `Busy`.
    /// What a failure or a crash leaves unmoved is whole, and the order can be given again.
    Evacuate {
        drive: Uuid,
    },
    /// Makes the `Evacuate` that is running fail soon.
    CancelEvacuation,
    /// Its snapshots stay.
    DeleteVolume {
        uuid: Uuid,
        /// Goes on in spite of clients, whose I/O then fails.
        #[serde(default)]
        force: bool,
    },
    Chunks(ChunkCommand),
    /// Answered with [`Response::Health`].
    DriveHealth {
        id: Uuid,
    },
    /// Closes every drive, answers and exits with 0. SIGTERM does the same.
    Shutdown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChunkCommand {
    /// `since` is another snapshot on the same drive.
    #[serde(rename = "survey")]
    Diff {
        snapshot: Uuid,
        since: Option<Uuid>,
        chunks: Range<u64>,
    },
    Read {
        snapshot: Uuid,
        chunk: u64,
    },
    /// The bytes follow. Like the next two it passes access rules and limits by, and reaches every
    /// leg of a mirror.
    Write {
        volume: Uuid,
        chunk: u64,
    },
    Zero {
        volume: Uuid,
        chunks: Range<u64>,
    },
    Flush {
        volume: Uuid,
    },
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretsKey {
    pub id: Uuid,
    pub secret: [u8; 32],
}

impl fmt::Debug for SecretsKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SecretsKey").field(&self.id).finish()
    }
}

/// A drive that carries the label of this node with this `id`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriveSource {
    pub id: Uuid,
    pub location: DriveLocation,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DriveLocation {
    /// A file or block device. The sidecar holds an exclusive `flock` on it, and opens a block
    /// device with `O_EXCL` too.
    Kernel(PathBuf),
    /// A namespace of an NVMe controller that is bound to a userspace driver.
    Pcie { address: PciAddress, nsid: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DesiredVolume {
    pub uuid: Uuid,
    pub name: String,
    pub drive: Uuid,
    /// A multiple of [`davit_types::ALLOCATION_UNIT`]. A volume can grow but not shrink.
    pub size: u64,
    /// Host NQNs. With none, a node on a loopback address admits its own users, any other no one.
    pub allowed_hosts: Vec<String>,
    #[serde(default)]
    pub services: Services,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Services {
    /// The snapshot that the volume starts from, on that snapshot's drive and with its key. Only
    /// its creation looks at this.
    pub origin: Option<Uuid>,
    /// A volume that is created with one is encrypted for good. A new value rewraps its key. The
    /// sidecar only stores it.
    pub wrapped_key: Option<String>,
    pub access_mode: AccessMode,
    /// Always `None` in answers, so a wish that is to keep them says so with `keep_secrets`.
    pub secrets: Option<Secrets>,
    pub keep_secrets: bool,
    /// A new clone takes these from its snapshot's volume, as it does secrets with `keep_secrets`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inherit_hosts: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inherit_mode: bool,
    pub limits: Limits,
    pub pool: Option<String>,
    /// Whether a client has said that it made a file system on it. It never goes back to `false`.
    pub formatted: bool,
    #[serde(skip_serializing_if = "Replica::is_default")]
    pub replica: Replica,
}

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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum CommandError {
    #[error("the sidecar does not understand the order: {0}")]
    Malformed(String),
    #[error("cannot listen on {0}")]
    CannotListen(SocketAddr),
    #[error("drive {0} is not online")]
    DriveOffline(Uuid),
    #[error("drive {0} has no room for another volume's metadata")]
    DriveFull(Uuid),
    #[error("drive {0} is full")]
    NoSpace(Uuid),
    #[error("the node already has its {0} volumes")]
    TooManyVolumes(u32),
    #[error("the volume has {size} bytes and cannot shrink")]
    CannotShrink { size: u64 },
    #[error("there is no volume or snapshot {0} on an online drive")]
    NotFound(Uuid),
    #[error("drive {0} is being evacuated")]
    Busy(Uuid),
    #[error("the volume has a client")]
    Connected,
    #[error("host {0} left without disconnecting, and may return with data that it has cached")]
    Reconnecting(String),
    #[error("the name exists, and what has it is not as this call asks")]
    Differs,
    #[error("the volume's mode is for one host, so it needs exactly one in `allowedHosts`")]
    InheritedMode,
    #[error("there is no key to wrap secrets with")]
    NoSecretsKey,
    #[error("the secret was wrapped by a key that this host lacks")]
    SecretUnreadable,
    #[error("the snapshot was taken of another volume, or lies on another drive")]
    ForeignSnapshot,
    #[error("a volume is encrypted or plain for good, as is its origin")]
    CannotChangeEncryption,
    #[error("no other drive has room for {needed} bytes")]
    NoRoom { needed: u64 },
    #[error("the volume has other legs, which this would not reach")]
    Mirrored,
    #[error("this node does not serve the volume as the head of a mirror")]
    NotHead,
    #[error("the volume's legs are being made equal")]
    #[serde(rename = "unsettled")]
    Resyncing,
    #[error("the record does not fit this volume: {0}")]
    ForeignRecord(String),
    #[error("it was cancelled")]
    Cancelled,
    #[error("{0}")]
    Failed(String),
}
