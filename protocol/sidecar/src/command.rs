//! What the agent asks of a sidecar.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use davit_types::mirror::{MirrorSecret, MirrorSpec, NewLeg};
use davit_types::{AccessMode, DataKey, Limits, PciAddress, Replica, Secrets, SnapshotIdentity};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Command {
    /// Answered with `Response::Hello` at once, even while the reactors are busy or stuck.
    Hello,
    /// Answered with `Response::Status` by a reactor, without waiting for other commands.
    Status,
    /// Like `Status`, but with only the volumes that are named, so it is quick however many exist.
    /// It is answered only while every reactor runs.
    StatusOf {
        volumes: Vec<Uuid>,
    },
    /// Answered with `Response::Traffic`, for every volume.
    Traffic,
    /// Like `Status`, but without snapshots, and only once the generation differs from `seen`.
    Watch {
        seen: u64,
    },
    /// Loads each drive that is not online, and answers with the status. A drive that cannot be
    /// loaded is `Failed` there. The `discard` volumes are deleted instead of being restored.
    OpenDrives {
        drives: Vec<DriveSource>,
        discard: Vec<Uuid>,
        /// The bytes of maps that all of the node's drives may cache from now on.
        #[serde(default)]
        map_cache: Option<u64>,
    },
    /// Fails unless `OpenDrives` could convert each of these drives that has an older format. They
    /// must not be online, and keep their format.
    TryConversion {
        drives: Vec<DriveSource>,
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
    /// Creates the volume or brings it to this state. Answered with `Response::Volume`.
    PutVolume(DesiredVolume),
    /// Like `PutVolume`, but a volume that it creates is a leg of a mirror.
    PutLeg(DesiredVolume, Box<NewLeg>),
    /// Answered with `Response::Secret`, which it makes if the volume has none.
    #[serde(rename = "introduce")]
    GetMirrorSecret {
        volume: Uuid,
    },
    /// Answered with `Response::Volume`.
    PutMirrorSecret {
        volume: Uuid,
        secret: MirrorSecret,
    },
    /// Passes a membership on, and does not wait for it to be stored. Answered with `Response::Volume`.
    PutMirror {
        volume: Uuid,
        spec: MirrorSpec,
    },
    /// Has the head take a snapshot on all in-sync legs. Answered with `Response::MirrorSnapshot`.
    SnapshotMirror {
        volume: Uuid,
        uuid: Uuid,
    },
    /// Has the head compare the legs in these bytes' regions, or a lone leg check these bytes and
    /// perhaps more. Answered with `Response::Scrub`.
    Scrub {
        volume: Uuid,
        bytes: Range<u64>,
    },
    /// Answered with `Response::Clients`.
    CountClients {
        volume: Uuid,
    },
    /// Has each host that has lost its connection drop its queue before it is served again.
    /// Answered with `Response::Clients`.
    RevokeAbsentClients {
        volume: Uuid,
    },
    /// Hands over the key of a volume that is `locked`. Answered with `Response::Volume`.
    Unlock {
        volume: Uuid,
        key: DataKey,
    },
    /// Adds to the keys that unwrap the secrets on the drives. The last one wraps new secrets.
    AddSecretsKeys(Vec<SecretsKey>),
    /// Wraps a volume's secrets if they are `SecretsState::Plain`.
    WrapSecrets {
        volume: Uuid,
    },
    /// Refused with `CommandError::Differs` unless the volume has just these.
    CompareSecrets {
        volume: Uuid,
        secrets: Secrets,
    },
    /// Refused with `CommandError::Differs` unless the snapshot's volume is still as it was then.
    CompareSnapshot {
        uuid: Uuid,
    },
    /// Takes a snapshot, unless `uuid` exists. Answered with `Response::Snapshot`.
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
    /// Gives a snapshot's key a new wrapping. Answered with `Response::Snapshot`.
    RewrapSnapshot {
        uuid: Uuid,
        wrapped_key: String,
    },
    DeleteSnapshot {
        uuid: Uuid,
    },
    /// Gives a volume the content of one of its snapshots. It keeps its size, and may have no
    /// client. Answered with `Response::Volume`.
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
    /// that is done. Its volumes stay in use, but other commands for them are refused as `Busy`.
    /// What a failure or a crash leaves unmoved is intact, and the command can be repeated.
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
    /// Answered with `Response::Health`.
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
    /// Answered with `Response::Skipped`.
    SkipUnchanged {
        snapshot: Uuid,
        since: Option<Uuid>,
        chunk: u64,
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

davit_types::redacted_debug!(SecretsKey, id);

/// A drive that carries the label of this node with this `id`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriveSource {
    pub id: Uuid,
    pub location: DriveLocation,
    /// A private folder in memory that outlasts the sidecar, for the end of the drive's log. Without
    /// one the sidecar uses its own folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tail_folder: Option<PathBuf>,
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
    #[serde(default, rename = "services")]
    pub settings: VolumeSettings,
    /// Set in a change. Otherwise a volume whose drive has just failed could be created again,
    /// empty, on another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_exist: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeSettings {
    /// The snapshot that the volume starts from, on that snapshot's drive and with its key. Only
    /// its creation looks at this.
    pub origin: Option<Uuid>,
    /// A volume that is created with one is encrypted for good. A new value rewraps its key. The
    /// sidecar only stores it.
    pub wrapped_key: Option<String>,
    pub access_mode: AccessMode,
    /// Always `None` in responses, so a command keeps them by setting `keep_secrets`.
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

/// Its name in [`DriveSource::tail_folder`].
pub fn tail_file(drive: Uuid) -> String {
    format!("{drive}.tail")
}
