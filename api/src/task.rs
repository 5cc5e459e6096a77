//! A piece of work that the agent carries out for a caller.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{Name, Problem};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: Uuid,
    pub operation: Operation,
    /// The node or volume.
    pub target: Name,
    pub status: TaskStatus,
    /// Milliseconds since 1970, like `finishedMs`.
    pub created_ms: u64,
    pub finished_ms: Option<u64>,
    /// What the call would have answered, had it waited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Operation {
    PutNode,
    DeleteNode,
    ShutdownNode,
    RestartNode,
    RemoveDrive,
    PutVolume,
    DeleteVolume,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum TaskStatus {
    /// It has changed nothing yet, so it can be cancelled.
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl TaskStatus {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}
