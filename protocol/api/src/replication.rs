//! Sending a snapshot from one agent to another: to a standby volume, or as a copy.
//!
//! The controller has the sender open a session, and hands the session to the receiver, which
//! fetches the chunks itself. The routes call a session a shipment, and receiving a delivery.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{DataKey, Request, SnapshotIdentity};

/// The most chunks that one request fetches.
pub const MAX_FETCH_CHUNKS: usize = 4;

/// The chunks in which a snapshot differs from an older one, or else from a blank volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Difference)]
pub struct SnapshotDiff {
    pub snapshot: Uuid,
    pub since: Option<Uuid>,
}

impl Request for SnapshotDiff {}

/// Lets another agent fetch a snapshot. It expires after a few minutes without a request.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Shipment)]
pub struct SendSession {
    pub id: Uuid,
    /// A bearer token that opens this session and nothing else.
    pub ticket: String,
    /// The snapshot's, in bytes.
    pub size: u64,
}

davit_types::redacted_debug!(SendSession, id);

/// Makes a standby volume equal to a session's snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Delivery)]
pub struct ReceiveSpec {
    /// The task's id. A call that repeats it gets the same task.
    pub id: Uuid,
    pub sender: Sender,
    #[serde(rename = "shipment")]
    pub session: SendSession,
    /// How the volume has diverged from the base of the session's diff, if it has.
    #[serde(rename = "stray")]
    pub diverged: Option<SnapshotDiff>,
    /// The `progress.done` of an earlier task for the same snapshots. Earlier chunks are skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<u64>,
}

impl Request for ReceiveSpec {}

/// An agent's TLS port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Sender {
    #[schema(value_type = String)]
    pub address: SocketAddr,
    /// The name in the agent's certificate.
    pub name: String,
    /// The certificate's authority, in PEM.
    pub ca: String,
}

/// The result of a task that receives a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Delivered)]
pub struct Received {
    /// The bytes that were fetched.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SnapshotKey {
    /// Absent unless the snapshot is encrypted.
    #[schema(value_type = Option<Vec<Vec<u8>>>)]
    pub key: Option<DataKey>,
}

/// Copies a snapshot whose volume is gone to another host, where it keeps its identity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SnapshotCopy {
    /// The task's id. A call that repeats it gets the same task.
    pub id: Uuid,
    pub snapshot: SnapshotIdentity,
    pub sender: Sender,
    #[serde(rename = "shipment")]
    pub session: SendSession,
    /// The base of the session's diff. The node must have it.
    pub since: Option<Uuid>,
    /// The key of an encrypted snapshot, which this agent wraps with its own keys.
    #[schema(value_type = Option<Vec<Vec<u8>>>)]
    pub key: Option<DataKey>,
}

impl Request for SnapshotCopy {}
