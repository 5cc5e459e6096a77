//! A piece of work that the agent carries out for a caller, and the results of its hooks:
//! programs that the agent runs at points in a node's life cycle.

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
    /// The node, volume, pool or backup, or else `keys`, `thresholds` or `kubelet`.
    pub target: Name,
    pub status: TaskStatus,
    /// Milliseconds since 1970, like `finishedMs`.
    pub created_ms: u64,
    pub finished_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// What the call would have answered, had it waited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
    /// A hook that does not block is added when it ends, which may be after the task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<HookRun>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Operation {
    PutNode,
    DeleteNode,
    ShutdownNode,
    RestartNode,
    SuspendNode,
    ResumeNode,
    FreezeNode,
    ThawNode,
    CommentNode,
    UpgradeNode,
    RollbackNode,
    BenchmarkNode,
    /// A hook of a step that no caller asked for, such as a start after a crash.
    RunHook,
    RemoveDrive,
    PutVolume,
    DeleteVolume,
    RevertVolume,
    ScrubVolume,
    PutSnapshot,
    DeleteSnapshot,
    EvacuateDrive,
    PutPool,
    DeletePool,
    PutThresholds,
    PutPod,
    DeletePod,
    PutKubelet,
    RotateKeys,
    RewrapKeys,
    CreateBackup,
    VerifyBackup,
    RestoreBackup,
    DeleteBackup,
    ReceiveSnapshot,
    CopySnapshot,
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

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum HookPoint {
    PreProvision,
    PostProvision,
    PreStart,
    PostStart,
    PreStop,
    PostStop,
    PreUnprovision,
    PostUnprovision,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookRun {
    pub name: Name,
    pub at: HookPoint,
    pub attempts: u32,
    /// Why the last attempt failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The end of what its attempts wrote to standard output and error.
    pub output: String,
}
