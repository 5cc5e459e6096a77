//! Why a sidecar did not carry out a command.

use std::net::SocketAddr;

use davit_types::membership::MAX_SNAPSHOTS;
use davit_types::store_memory::MAX_NODE_SNAPSHOTS;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum CommandError {
    #[error("the sidecar does not understand the command: {0}")]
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
    #[error("a volume has at most {MAX_SNAPSHOTS} snapshots, and a node {MAX_NODE_SNAPSHOTS}")]
    TooManySnapshots,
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
