//! VolumeMigration.

pub use davit_policy::migration::MigrationPhase;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};
use uuid::Uuid;

use crate::schema::{fixed, optional_spec};

/// A label whose value is the UUID of a node. That node's leg moves, whether or not it is the head.
pub const DRAIN_NODE: &str = "storage.simplyblock.io/drain-node";
/// A `pvName` that starts so names a Volume. No PersistentVolume's name has a slash.
pub const BY_VOLUME_NAME: &str = "volume/";

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "VolumeMigration", shortname = "vmig")]
#[kube(status = "VolumeMigrationStatus", derive = "PartialEq")]
#[kube(doc = "A move of one volume to another storage node.")]
#[serde(rename_all = "camelCase", remote = "Self")]
#[schemars(transform = fixed(&["pvName", "targetNodeUUID"]))]
pub struct VolumeMigrationSpec {
    /// The PersistentVolume, or `volume/NAME` for a Volume in this namespace.
    #[schemars(length(min = 1))]
    pub pv_name: String,
    #[serde(rename = "targetNodeUUID")]
    #[schemars(length(min = 1))]
    pub target_node_uuid: String,
    pub abort: Option<bool>,
    /// It fails if it has not started this long after it was made. By default 600.
    #[schemars(range(min = 1))]
    pub starting_deadline_seconds: Option<i64>,
}

optional_spec!(VolumeMigrationSpec);

impl VolumeMigration {
    pub fn phase(&self) -> Option<MigrationPhase> {
        self.status.as_ref()?.phase
    }

    pub fn has_ended(&self) -> bool {
        self.phase().is_some_and(MigrationPhase::is_final)
    }

    pub fn error(&self) -> Option<&str> {
        self.status.as_ref()?.error_message.as_deref()
    }

    pub fn target(&self) -> Option<Uuid> {
        self.spec.target_node_uuid.trim().parse().ok()
    }

    /// Once its volume has been found.
    pub fn volume_uuid(&self) -> Option<Uuid> {
        self.status.as_ref()?.volume_uuid.as_ref()?.parse().ok()
    }

    /// How the volume's move names it.
    pub fn requester(&self) -> String {
        let uid = self.metadata.uid.as_deref().unwrap_or_default();
        format!("VolumeMigration/{uid}")
    }
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMigrationStatus {
    pub phase: Option<MigrationPhase>,
    #[serde(rename = "migrationUUID")]
    pub migration_uuid: Option<String>,
    #[serde(rename = "clusterUUID")]
    pub cluster_uuid: Option<String>,
    #[serde(rename = "volumeUUID")]
    pub volume_uuid: Option<String>,
    #[serde(rename = "poolUUID")]
    pub pool_uuid: Option<String>,
    #[serde(rename = "subsystemNQN")]
    pub subsystem_nqn: Option<String>,
    #[serde(rename = "sourceNodeUUID")]
    pub source_node_uuid: Option<String>,
    pub member_count: Option<i64>,
    pub error_message: Option<String>,
    pub connections: Vec<MigrationPath>,
    pub validation_jobs: Vec<ValidationJob>,
    pub deferred_since: Option<Time>,
    pub started_at: Option<Time>,
    pub completed_at: Option<Time>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigrationPath {
    pub nqn: String,
    pub ip: String,
    pub port: i64,
    pub transport: String,
    pub nr_io_queues: Option<i64>,
    pub reconnect_delay: Option<i64>,
    pub ctrl_loss_tmo: Option<i64>,
    #[serde(rename = "fastIOFailTmo")]
    pub fast_io_fail_tmo: Option<i64>,
    pub keep_alive_tmo: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValidationJob {
    pub node: String,
    pub job_name: String,
    pub succeeded: Option<bool>,
}
