//! StorageNodeOps.

pub use davit_policy::node_ops::{NodeAction, OpsSubPhase};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};
use uuid::Uuid;

use crate::schema::{UUID, fixed, optional_spec};

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "StorageNodeOps", plural = "storagenodeops")]
#[kube(shortname = "snops")]
#[kube(status = "StorageNodeOpsStatus", derive = "PartialEq")]
#[kube(doc = "One operation on one storage node. It runs once.")]
#[serde(rename_all = "camelCase", remote = "Self")]
#[schemars(transform = fixed(&["storageNodeRef", "action", "targetWorkerNode", "drive"]))]
pub struct StorageNodeOpsSpec {
    /// The StorageNode, in this namespace.
    pub storage_node_ref: String,
    pub action: NodeAction,
    /// Where `migrate` takes the node.
    pub target_worker_node: Option<String>,
    pub force: Option<bool>,
    pub reattach_volume: Option<bool>,
    /// Further drives for `migrate` to take on the target.
    pub new_ssd_pcie: Vec<String>,
    pub drain: Option<Drain>,
    /// It fails if it has not started this long after it was made. By default 600.
    #[schemars(range(min = 1))]
    pub starting_deadline_seconds: Option<i64>,
    /// The `id` of the drive that `replace_drive` gives up, from the node's `status.drives`.
    #[schemars(pattern(UUID))]
    pub drive: Option<Uuid>,
}

optional_spec!(StorageNodeOpsSpec);

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    /// `remove` deletes the volumes of these names instead of moving them, but never a claim's.
    pub system_volume_filter_regex: Option<String>,
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageNodeOpsStatus {
    pub phase: Option<OpsPhase>,
    pub sub_phase: Option<OpsSubPhase>,
    pub message: Option<String>,
    pub volumes_migrated: Option<i64>,
    pub volumes_pending: Option<i64>,
    pub triggered: Option<bool>,
    pub started_at: Option<Time>,
    pub completed_at: Option<Time>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

// ReplicationOps has the same phases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OpsPhase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl StorageNodeOps {
    pub fn phase(&self) -> Option<OpsPhase> {
        self.status.as_ref()?.phase
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase(), Some(OpsPhase::Succeeded | OpsPhase::Failed))
    }

    pub fn target_worker(&self) -> &str {
        self.spec
            .target_worker_node
            .as_deref()
            .unwrap_or_default()
            .trim()
    }
}
