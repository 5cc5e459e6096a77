//! StorageCluster.

use davit_api::{TerminationPolicy, ThresholdsSpec};
use davit_policy::Reason;
use davit_policy::balance::settings::{self as balance, AutoPlacementSettings, MigrationSettings};
pub use davit_policy::cluster::ClusterState;
pub use davit_policy::cluster::action::ClusterAction;
use davit_policy::cluster::action::{ActionProgress, ActionState};
use davit_policy::cluster::settings::{self, Stripe, ThresholdSettings};
use davit_policy::{Cause, unsupported};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::SignedDuration;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};

use crate::HasConditions;
use crate::schema::{URL, fixed, size};

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "StorageCluster")]
#[kube(status = "StorageClusterStatus", derive = "PartialEq")]
#[kube(doc = "Storage nodes that serve volumes together.")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = fixed(FIXED))]
pub struct StorageClusterSpec {
    /// Keep a volume's data on its own node where possible.
    pub enable_node_affinity: Option<bool>,
    /// The counts of data and parity chunks. By default 1 and 1.
    pub stripe: Option<Stripe>,
    /// Starts this action. `status.actionStatus` follows it.
    pub action: Option<ClusterAction>,
    pub node_recycle: Option<NodeRecycle>,
    /// The transport: `tcp`, `rdma`, or both with a comma.
    pub fabric_type: Option<String>,
    /// The interface for client traffic.
    pub client_data_ifname: Option<String>,
    /// The first NVMe-oF port on each worker. By default 4420.
    pub nvmf_base_port: Option<i32>,
    /// The first port on each worker for SPDK's statistics by JSON-RPC. By default none is opened.
    pub rpc_base_port: Option<i32>,
    /// The agents' port. By default 50001.
    pub snode_api_port: Option<i32>,
    /// How many workers may be drained at once. By default 1.
    #[schemars(range(min = 1))]
    pub max_concurrent_worker_restarts: Option<i32>,
    /// How many volumes each node may hold.
    #[schemars(range(min = 1, max = 1024))]
    pub max_subsystem_count: i32,
    /// In spite of its name, the least memory that a node gets. A bare number is GB.
    #[schemars(transform = size)]
    pub max_huge_pages_size: Option<String>,
    /// The cores of each node.
    #[schemars(range(min = 1))]
    pub vcpu_count: i32,
    /// By default 80 and 180.
    pub warning_threshold: Option<ThresholdSettings>,
    /// By default 90 and 190.
    pub critical_threshold: Option<ThresholdSettings>,
    pub backup: Option<BackupSettings>,
    pub hashicorp_vault_settings: Option<VaultSettings>,
    pub volume_migration_settings: Option<MigrationSettings>,
    pub volume_auto_placement: Option<AutoPlacementSettings>,
    /// Every node must then state its failure domain.
    pub enable_failure_domains: Option<bool>,
    /// How long a leg may be out before it is rebuilt on another node. By default `10m`.
    #[schemars(pattern(r"^\s*([0-9]+(\.[0-9]+)?(h|m|s)\s*)+$"))]
    pub rebuild_after: Option<String>,
    /// The other namespaces whose ReplicationPairs may use this cluster. `*` stands for all.
    pub replication_namespaces: Vec<String>,
    /// What deleting a node does to its drives. By default `Retain`, which keeps their data.
    #[schemars(with = "Option<String>", extend("enum" = ["DoNotTerminate", "Retain", "WipeOut"]))]
    pub termination_policy: Option<TerminationPolicy>,
}

/// The condition that failure domains and affinity hold for all volumes.
pub const ALIGNED: &str = "Aligned";
pub const DEFAULT_AGENT_PORT: u16 = 50001;

const FIXED: &[&str] = &[
    "enableNodeAffinity",
    "stripe",
    "fabricType",
    "nvmfBasePort",
    "rpcBasePort",
    "snodeApiPort",
    "hashicorpVaultSettings",
    "enableFailureDomains",
];

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeRecycle {
    /// Replace each worker's agent while its nodes are down.
    #[serde(rename = "refreshSNodeAPI")]
    pub refresh_snode_api: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupSettings {
    /// The URL of an S3 service. By default Amazon's.
    #[schemars(pattern(URL))]
    pub local_endpoint: Option<String>,
    /// `BUCKET` or `BUCKET/FOLDER`. By default `simplyblock-backup-UUID`. A missing one is made, on S3.
    pub bucket: Option<String>,
    /// By default `us-east-1`.
    pub region: Option<String>,
    /// Keep the snapshot of each volume's newest backup, so that the next reads only what has
    /// changed. By default true.
    pub snapshot_backups: Option<bool>,
    /// Compress with zstd.
    pub with_compression: Option<bool>,
    /// 0 is S3. 1 is a file system that every worker mounts at /var/lib/davit-backups.
    pub secondary_target: Option<i32>,
    pub local_testing: Option<bool>,
    /// A Secret with the keys `access_key_id` and `secret_access_key`, and perhaps `session_token`
    /// and `ca.crt`.
    pub credentials_secret_ref: NameRef,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VaultSettings {
    /// The Vault that wraps the keys of encrypted volumes.
    #[serde(rename = "baseURL")]
    #[schemars(pattern(URL))]
    pub base_url: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NameRef {
    pub name: String,
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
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
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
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

impl StorageCluster {
    /// Its nodes are about to stop, so no move may begin.
    pub fn is_in_action(&self) -> bool {
        let action = (self.status.as_ref()).and_then(|it| it.progress.action_status.as_ref());
        action.is_some_and(|it| it.state == Some(ActionState::Running))
    }

    pub fn is_realigning(&self) -> bool {
        let aligned = self.status.as_ref().and_then(|it| it.condition(ALIGNED));
        aligned.is_some_and(|it| it.reason == Reason::Realigning)
    }

    pub fn uuid(&self) -> Option<&str> {
        self.status.as_ref()?.uuid.as_deref()
    }

    /// From then on its UUID stays as it is.
    pub fn is_activated(&self) -> bool {
        let state = self.status.as_ref().and_then(|it| it.status);
        state.is_some_and(|it| it != ClusterState::Unready)
    }
}

impl StorageClusterSpec {
    pub fn stripe(&self) -> Stripe {
        self.stripe.unwrap_or_default()
    }

    /// How many legs each volume must have.
    pub fn legs(&self) -> usize {
        self.stripe().legs()
    }

    pub fn thresholds(&self) -> ThresholdsSpec {
        settings::thresholds(self.warning_threshold, self.critical_threshold)
    }

    /// Why the cluster can never be active.
    pub fn unservable(&self) -> Option<Cause> {
        unsupported(&settings::unservable(
            self.stripe(),
            self.fabric_type.as_deref(),
        ))
    }

    pub fn rebuild_after(&self) -> SignedDuration {
        let given = self
            .rebuild_after
            .as_ref()
            .and_then(|it| it.trim().parse().ok());
        given.unwrap_or(SignedDuration::from_mins(10))
    }

    pub fn balance(&self) -> balance::Settings<'_> {
        balance::Settings {
            migration: self.volume_migration_settings.as_ref(),
            auto_placement: self.volume_auto_placement.as_ref(),
        }
    }

    pub fn agent_port(&self) -> u16 {
        let port = self.snode_api_port.and_then(|it| it.try_into().ok());
        port.filter(|it| *it != 0).unwrap_or(DEFAULT_AGENT_PORT)
    }
}
