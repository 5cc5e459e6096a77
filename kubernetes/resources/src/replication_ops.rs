//! ReplicationOps.

use davit_policy::replication::{ReplicationAction, ReplicationScope, SlotResult};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::OpsPhase;
use crate::schema::{fixed, optional_spec};

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(
    kind = "ReplicationOps",
    plural = "replicationops",
    shortname = "replops"
)]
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicationOpsStatus {
    pub phase: Option<OpsPhase>,
    pub subphase: Option<String>,
    pub message: Option<String>,
    pub started_at: Option<Time>,
    pub completed_at: Option<Time>,
    /// The slots that were in scope when the operation started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<SlotResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}
