//! The stored form of a cluster's action, and what it asks of the nodes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::{apply, skip_serializing_none};

use crate::Time;
use crate::node::{CommandState, NodeCommand};

/// The part of a cluster's status that holds the whole state of its action.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct ActionProgress {
    pub action_status: Option<ActionStatus>,
    pub node_recycle_status: Option<NodeRecycleStatus>,
}

impl ActionProgress {
    pub fn running(&self) -> Option<ClusterAction> {
        let stored = self.action_status.as_ref()?;
        let action = serde_json::from_value(json!(stored.action)).ok()?;
        (stored.state == Some(ActionState::Running)).then_some(action)
    }

    /// The UUID of the node that a recycle is shutting down.
    pub fn stopping_node(&self) -> Option<&str> {
        let recycle = self.node_recycle_status.as_ref()?;
        let stops = self.running() == Some(ClusterAction::NodeRecycle)
            && recycle.node_phase == Some(RecyclePhase::ShuttingDown)
            && recycle.phase_triggered == Some(true);
        Some(recycle.pending_nodes.first().filter(|_| stops)?)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ClusterAction {
    Activate,
    Expand,
    Shutdown,
    Start,
    Restart,
    NodeRecycle,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ActionStatus {
    pub action: Option<String>,
    #[serde(rename = "nodeUUID")]
    pub node_uuid: Option<String>,
    #[schemars(with = "Option<String>")]
    pub state: Option<ActionState>,
    pub message: Option<String>,
    /// When its present step began, or when it ended.
    pub updated_at: Option<Time>,
    pub observed_generation: Option<i64>,
    pub triggered: Option<bool>,
    pub sub_phase: Option<RemovalStep>,
    pub volumes_migrated: Option<i64>,
    pub volumes_pending: Option<i64>,
    /// Tells an action that is asked for again from an edit of another field.
    pub spec_digest: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActionState {
    Running,
    Success,
    Failed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RemovalStep {
    Validating,
    Suspending,
    Migrating,
    Verifying,
    Removing,
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeRecycleStatus {
    pub pending_nodes: Vec<String>,
    pub processed_nodes: Vec<String>,
    #[schemars(with = "Option<String>")]
    pub node_phase: Option<RecyclePhase>,
    pub phase_triggered: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RecyclePhase {
    ShuttingDown,
    SnodeRefresh,
    SnodeRefreshWait,
    Restarting,
    Rebalancing,
    #[serde(other)]
    Unknown,
}

/// Says that the action in the spec has been taken up. It is kept in an annotation, which unlike the
/// status is restored from a backup.
#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub uid: Option<String>,
    pub action: ClusterAction,
    pub state: ActionState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Node(NodeCommand),
    RefreshAgent,
}

/// By the names of the nodes that were sent a command.
pub type Replies = BTreeMap<String, CommandState>;
