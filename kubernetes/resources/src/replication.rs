//! ReplicationPair, ReplicationPolicy, ReplicationSlot and ReplicationOps.

use davit_policy::replication::{
    ReplicationAction, ReplicationMode, ReplicationScope, SlotProgress, SlotResult, SlotState,
    SwitchResult,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};

use crate::OpsPhase;
use crate::schema::{fixed, optional_spec};

/// The annotation of a claim or its StorageClass that names a policy.
pub const REPLICATION_POLICY: &str = "storage.simplyblock.io/replication-policy";
/// The annotation of a pair that names the pool for its copies.
pub const TARGET_POOL: &str = "davit.internal/target-pool";
/// The annotation of a slot that repeats this field of its PersistentVolume, which may go first.
pub const RECLAIM_POLICY: &str = "davit.internal/reclaim-policy";
/// The label of a slot's Volumes and Snapshots. Its value is the UID of the slot that created them.
pub const SLOT_LABEL: &str = "davit.internal/replication-slot";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "ReplicationPair", shortname = "relpair")]
#[kube(status = "ReplicationPairStatus", derive = "PartialEq")]
#[kube(doc = "A cluster, and the one that it replicates to.")]
#[serde(rename_all = "camelCase", remote = "Self")]
#[schemars(transform = fixed(&["targetCluster"]))]
pub struct ReplicationPairSpec {
    pub source_cluster: String,
    pub target_cluster: String,
}

optional_spec!(ReplicationPairSpec);

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicationPairStatus {
    pub ready: Option<bool>,
    #[serde(rename = "backendTargetID")]
    pub backend_target_id: Option<String>,
    pub message: Option<String>,
    pub active_ops_ref: Option<String>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "ReplicationPolicy", shortname = "repl")]
#[kube(status = "ReplicationPolicyStatus", derive = "PartialEq")]
#[kube(doc = "How volumes are replicated over a pair.")]
#[serde(rename_all = "camelCase", remote = "Self")]
pub struct ReplicationPolicySpec {
    pub pair_ref: String,
    #[serde(default)]
    pub mode: ReplicationMode,
    #[serde(default = "five_minutes")]
    pub interval: String,
    #[serde(default = "three")]
    #[schemars(range(min = 2))]
    pub snapshot_retention: i32,
}

optional_spec!(ReplicationPolicySpec);

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicationPolicyStatus {
    pub ready: Option<bool>,
    #[serde(rename = "backendPolicyID")]
    pub backend_policy_id: Option<String>,
    pub slot_count: Option<i32>,
    pub active_ops_ref: Option<String>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "ReplicationSlot", shortname = "relslot")]
#[kube(status = "ReplicationSlotStatus", derive = "PartialEq")]
#[kube(doc = "The replication of one claim.")]
#[serde(rename_all = "camelCase", remote = "Self")]
#[schemars(transform = fixed(&["policyRef", "pvcRef", "volumeID"]))]
pub struct ReplicationSlotSpec {
    pub policy_ref: String,
    pub pvc_ref: String,
    #[serde(rename = "volumeID")]
    pub volume_id: String,
}

optional_spec!(ReplicationSlotSpec);

impl ReplicationSlot {
    pub fn progress(&self) -> Option<&SlotProgress> {
        self.status.as_ref()?.progress.as_ref()
    }

    /// The value of [`SLOT_LABEL`] on what belongs to this slot.
    pub fn label(&self) -> &str {
        let earlier = self.progress().and_then(|it| it.label.as_deref());
        earlier.or(self.metadata.uid.as_deref()).unwrap_or_default()
    }
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicationSlotStatus {
    pub state: Option<SlotState>,
    pub direction: Option<Direction>,
    #[serde(rename = "sourceLvolID")]
    pub source_lvol_id: Option<String>,
    #[serde(rename = "targetLvolID")]
    pub target_lvol_id: Option<String>,
    #[serde(rename = "targetNQN")]
    pub target_nqn: Option<String>,
    /// When the newest snapshot that has arrived whole was taken.
    pub last_replicated_at: Option<Time>,
    /// The age of that snapshot, while snapshots are being sent. It may be half a minute behind.
    pub lag_seconds: Option<i64>,
    pub message: Option<String>,
    #[serde(rename = "shipping")]
    pub progress: Option<SlotProgress>,
    pub last_operation: Option<SwitchResult>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Source,
    Target,
}

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "ReplicationOps", plural = "replicationops")]
#[kube(shortname = "replops")]
#[kube(status = "ReplicationOpsStatus", derive = "PartialEq")]
#[kube(doc = "One failover, failback or cutover. It runs once.")]
#[serde(rename_all = "camelCase", remote = "Self")]
#[schemars(transform = fixed(&["action", "scope", "ref"]))]
pub struct ReplicationOpsSpec {
    pub action: ReplicationAction,
    pub scope: ReplicationScope,
    #[serde(rename = "ref")]
    pub reference: String,
    #[serde(rename = "sourceClusterID")]
    pub source_cluster_id: Option<String>,
    pub delete_source: Option<bool>,
    /// It fails if it has not started this long after it was made. By default 600.
    #[schemars(range(min = 1))]
    pub starting_deadline_seconds: Option<i64>,
}

optional_spec!(ReplicationOpsSpec);

impl ReplicationOps {
    pub fn phase(&self) -> Option<OpsPhase> {
        self.status.as_ref()?.phase
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase(), Some(OpsPhase::Succeeded | OpsPhase::Failed))
    }
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicationOpsStatus {
    pub phase: Option<OpsPhase>,
    pub subphase: Option<String>,
    pub message: Option<String>,
    pub started_at: Option<Time>,
    pub completed_at: Option<Time>,
    /// The slots that were in scope when the operation started.
    pub slots: Vec<String>,
    pub results: Vec<SlotResult>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

fn three() -> i32 {
    3
}

fn five_minutes() -> String {
    "5m".to_owned()
}
