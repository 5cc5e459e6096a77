//! Why a service refused a call, or failed.

use std::io;
use std::net::SocketAddr;

use davit_api::{Code, CpuSet, InvalidName, InvalidNqn, Name, Origin, Problem, Size};
use davit_host::HostError;
use davit_keys::KeyError;
use uuid::Uuid;

use crate::node::NodeError;
use crate::plan::Violations;
use crate::plan::edit::EditError;
use crate::plan::placement::PlacementError;
use crate::plan::quota::QuotaError;
use crate::plan::volume::SpecError;
use crate::pods::PodError;
use crate::pods::kubelet::KubeletError;
use crate::state::record::Locator;
use crate::tasks::TaskError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no node {0}; `davit node list` shows them")]
    NoNode(Name),
    #[error("node {0} is still loading; try again later")]
    NodeLoading(Name),
    #[error("node {0} exists, but {1}")]
    NameOfDamagedNode(Name, String),
    #[error("node {0} exists, but {1}")]
    NodeDamaged(Name, String),
    #[error(
        "node {0} has lost its record, so it only adopts drives; name those that it had, or delete it first"
    )]
    OnlyAdopts(String),
    #[error(
        "the `terminationPolicy` of node {node} is DoNotTerminate; change it to {instead} first"
    )]
    DoNotTerminate { node: Name, instead: &'static str },
    #[error(
        "deleting node {node} would erase volume {volume}, which has a client; detach it there first, or use force"
    )]
    NodeInUse { node: Name, volume: String },
    #[error("{0} is the node's only drive; use `davit drive replace`, or delete the node")]
    LastDrive(Locator),
    #[error("{0} is the node's only data drive; add another first, or delete the node")]
    LastDataDrive(Locator),
    #[error("drive {0} cannot be read; bring it back, or remove it without `evacuate`")]
    DriveUnreadable(Uuid),
    #[error("drive {0} is not online")]
    DriveOffline(Uuid),
    #[error("the drive holds {needed} and the node's others have {free} free; add a drive first")]
    NoRoomToEvacuate { needed: Size, free: Size },
    #[error("cannot read this host: {0}")]
    Host(HostError),
    #[error("cannot read the log: {0}")]
    Log(io::Error),
    #[error("the benchmark has failed: {0}; try again")]
    Benchmark(io::Error),
    #[error("`reservedSystemCPU` is {reserved}, and must be some but not all of CPUs {online}")]
    ReservedCpus { reserved: CpuSet, online: CpuSet },

    #[error("there is no volume {0}; `davit volume list` shows them")]
    NoVolume(Name),
    #[error("several volumes are named {}: {}; use a UUID in place of the name", .0, .1.join(", "))]
    AmbiguousVolume(Name, Vec<String>),
    #[error(
        "volume {0} exists with other settings; choose another name, or use `davit volume set`"
    )]
    VolumeDiffers(Name),
    #[error("`uuid` {0} is taken on this host; choose another")]
    UuidTaken(Uuid),
    #[error(
        "volume {0} exists and is no clone of that snapshot; choose another name, or revert it"
    )]
    NotAClone(String),
    #[error("the scrub was cancelled, and has changed nothing")]
    ScrubCancelled,

    #[error("there is no snapshot {} of volume {}; `davit snapshot list` shows them", .0.snapshot, .0.volume)]
    NoSnapshot(Origin),
    #[error("several snapshots are named {0}; use a UUID from `davit snapshot list`")]
    AmbiguousSnapshot(Name),
    #[error("an earlier volume {} left a snapshot {}; delete that or choose another name", .0.volume, .0.snapshot)]
    OrphanHasName(Origin),
    #[error("snapshot {0} is of an earlier volume of this name; clone it instead")]
    ForeignSnapshot(String),
    #[error(
        "snapshot {snapshot} exists, and volume {volume} has changed since; choose another name, or delete it first"
    )]
    SnapshotDiffers { snapshot: String, volume: String },

    #[error("pool {0} exists with other settings; choose another name, or use `davit pool set`")]
    PoolDiffers(Name),
    #[error("pool {0} has {1} of the host's volumes; delete or move them first")]
    PoolNotEmpty(Name, usize),
    #[error("{0}")]
    PolicyUnreadable(String),

    #[error("{kind} {name} was deleted or moved meanwhile, or its drive is offline")]
    Vanished { kind: &'static str, name: String },
    #[error("the volume's sidecar or drive restarted while it was being filled; repeat the call")]
    Reloaded,
    #[error("a chunk has {0} bytes")]
    ChunkSize(usize),
    #[error("the snapshot has {0} chunks")]
    ChunkOutOfRange(u64),
    #[error("it was cancelled; the call can be repeated")]
    TransferCancelled,
    #[error("the backup has {0} bytes; give at least that `size`, or none")]
    BackupTooLarge(u64),
    #[error("volume {0} exists, and a restore overwrites nothing; choose another name")]
    RestoreTargetExists(Name),

    #[error("there is no snapshot {0} on the same drive; leave `since` out")]
    NoBaseSnapshot(Uuid),
    #[error("there is no send session {0}; open another")]
    NoSendSession(Uuid),
    #[error(transparent)]
    Ticket(io::Error),
    #[error("`{field}`: {cause}")]
    InvalidSender { field: &'static str, cause: String },
    #[error("cannot fetch the snapshot from {0}: {1}")]
    SenderFailed(SocketAddr, String),
    #[error("the snapshot is larger than the volume")]
    SnapshotTooLarge,
    #[error("only a standby volume can receive a snapshot")]
    NotStandby,
    #[error("receiving the snapshot was stopped")]
    ReceiveStopped,
    #[error("this host has the snapshot's volume {0}, which would take it for its own")]
    HasOriginalVolume(Name),

    #[error(transparent)]
    Node(NodeError),
    #[error(transparent)]
    Edit(#[from] EditError),
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Placement(#[from] PlacementError),
    #[error(transparent)]
    Quota(#[from] QuotaError),
    #[error(transparent)]
    Violations(#[from] Violations),
    #[error(transparent)]
    Pod(#[from] PodError),
    #[error(transparent)]
    Kubelet(#[from] KubeletError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Backup(#[from] davit_backup::Error),
    #[error(transparent)]
    Task(#[from] TaskError),
    /// The stored outcome of a task that this one started.
    #[error(transparent)]
    Subtask(Problem),
    /// These two are of names that the agent made up.
    #[error(transparent)]
    GeneratedName(#[from] InvalidName),
    #[error(transparent)]
    GeneratedNqn(#[from] InvalidNqn),
}

impl Error {
    pub fn code(&self) -> Code {
        use Error::*;
        match self {
            NoNode(_) | NoVolume(_) | NoSnapshot(_) => Code::NotFound,
            NoBaseSnapshot(_) | NoSendSession(_) => Code::NotFound,
            NameOfDamagedNode(..) | VolumeDiffers(_) => Code::NameExists,
            SnapshotDiffers { .. } | PoolDiffers(_) => Code::NameExists,
            AmbiguousVolume(..) | AmbiguousSnapshot(_) => Code::AmbiguousName,
            UuidTaken(_) | ChunkOutOfRange(_) | InvalidSender { .. } => Code::InvalidField,
            NotAClone(_) | RestoreTargetExists(_) | HasOriginalVolume(_) => Code::CannotChange,
            BackupTooLarge(_) | SnapshotTooLarge => Code::CannotShrink,
            NodeLoading(_) => Code::Busy,
            NodeDamaged(..) => Code::NodeOffline,
            OnlyAdopts(_) => Code::DriveUnusable,
            DoNotTerminate { .. } => Code::TerminationRefused,
            NodeInUse { .. } | NotStandby => Code::VolumeInUse,
            LastDrive(_) | LastDataDrive(_) => Code::LastDrive,
            DriveUnreadable(_) | DriveOffline(_) => Code::VolumeLost,
            NoRoomToEvacuate { .. } => Code::NoCapacity,
            ReservedCpus { .. } => Code::CpuUnavailable,
            OrphanHasName(_) | ForeignSnapshot(_) => Code::ForeignSnapshot,
            PoolNotEmpty(..) => Code::PoolNotEmpty,
            ScrubCancelled | TransferCancelled | ReceiveStopped => Code::Cancelled,
            Vanished { .. } | Reloaded => Code::Interrupted,
            Kubelet(_) => Code::NotSupported,
            Benchmark(_) => Code::SidecarFailed,
            SenderFailed(..) => Code::SenderFailed,
            Host(_) | Log(_) | PolicyUnreadable(_) | ChunkSize(_) => Code::Internal,
            Ticket(_) | GeneratedName(_) | GeneratedNqn(_) => Code::Internal,
            Node(error) => error.code(),
            Edit(error) => error.code(),
            Spec(error) => error.code(),
            Placement(error) => error.code(),
            Quota(error) => error.code(),
            Violations(error) => error.code(),
            Pod(error) => error.code(),
            Key(error) => error.code(),
            Backup(error) => error.code(),
            Task(error) => error.code(),
            Subtask(problem) => problem.code,
        }
    }
}

impl<E: Into<NodeError>> From<E> for Error {
    fn from(error: E) -> Self {
        Self::Node(error.into())
    }
}

/// Gives `None` if the call failed because its object does not exist.
pub fn if_found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Code::NotFound => Ok(None),
        result => result.map(Some),
    }
}
