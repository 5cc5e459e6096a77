//! Copying a snapshot whose volume is gone to another host, where it keeps its identity.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::replication::{SendSession, Sender};
use crate::{DataKey, Request, SnapshotIdentity};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SnapshotKey {
    /// Absent unless the snapshot is encrypted.
    #[schema(value_type = Option<Vec<Vec<u8>>>)]
    pub key: Option<DataKey>,
}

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
