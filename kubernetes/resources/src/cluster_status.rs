//! StorageCluster, as reported.

use davit_policy::cluster::ClusterState;
use davit_policy::cluster::action::ActionProgress;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageClusterStatus {
    pub uuid: Option<String>,
    pub phase: Option<String>,
    pub sub_phase: Option<String>,
    pub cluster_name: Option<String>,
    pub mgmt_nodes: Option<i32>,
    pub storage_nodes: Option<i32>,
    pub nqn: Option<String>,
    #[schemars(with = "Option<String>")]
    pub status: Option<ClusterState>,
    pub rebalancing: Option<bool>,
    pub volume_move_generation: Option<i64>,
    /// The latest migrations that have raised `volumeMoveGeneration`, so that none does it twice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counted_moves: Vec<String>,
    pub realigned_generation: Option<i64>,
    pub last_data_realignment_at: Option<Time>,
    pub erasure_coding_scheme: Option<String>,
    pub last_updated: Option<Time>,
    pub created: Option<Time>,
    pub configured: Option<bool>,
    pub max_fault_tolerance: Option<i32>,
    /// How many more nodes may be lost now without taking a volume away.
    pub fault_tolerance: Option<i32>,
    pub max_concurrent_worker_restarts: Option<i32>,
    #[serde(flatten)]
    pub progress: ActionProgress,
    pub rebalancing_metrics: Option<RebalancingMetrics>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RebalancingMetrics {
    pub avg_deviation_pct: f64,
    pub max_deviation_pct: f64,
    #[serde(rename = "hottestNodeUUID")]
    pub hottest_node_uuid: String,
    #[serde(rename = "coolestNodeUUID")]
    pub coolest_node_uuid: String,
    pub imbalance_percent: f64,
    pub last_evaluated_at: Option<Time>,
    pub last_migration_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_metrics: Vec<NodeMetrics>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeMetrics {
    #[serde(rename = "nodeUUID")]
    pub node_uuid: String,
    pub latency_deviation_pct: f64,
    pub volume_count: i64,
    pub last_updated: Time,
}
