//! StorageNodeSet.

use std::collections::BTreeMap;

use davit_api::Hugepages;
use k8s_openapi::api::core::v1::{ResourceRequirements, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::schema::{MEMORY, fixed, require};
use crate::{DeviceFile, JournalManager, LatencyMetrics, NodeOverrides, NodeState};

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "StorageNodeSet", plural = "storagenodesets")]
#[kube(status = "StorageNodeSetStatus", derive = "PartialEq")]
#[kube(doc = "Workers that give their drives to a cluster.")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = fixed(FIXED))]
#[schemars(transform = configs_name_workers)]
pub struct StorageNodeSetSpec {
    /// The StorageCluster, in this namespace.
    pub cluster_name: String,
    /// The image of the agents. By default the ControlPlane's.
    pub cluster_image: Option<String>,
    /// The image of the nodes' pods.
    pub spdk_image: Option<String>,
    pub spdk_proxy_image: Option<String>,
    /// The management interface.
    pub mgmt_ifname: Option<String>,
    /// Give the smallest drive to the journal alone.
    pub enable_journal_device: Option<bool>,
    pub journal_manager: Option<JournalManager>,
    /// PCI addresses of drives to take.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pcie_allow_list: Vec<String>,
    /// PCI addresses of drives to leave alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pcie_deny_list: Vec<String>,
    /// Take only drives of this model.
    pub pcie_model: Option<String>,
    /// Take only drives of this size, like `100G-2T`.
    pub drive_size_range: Option<String>,
    /// The NUMA sockets that get nodes. By default `["0"]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sockets_to_use: Vec<String>,
    /// By default 1.
    pub nodes_per_socket: Option<i32>,
    /// The interfaces for data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub data_ifname: Vec<String>,
    /// The Kubernetes nodes that store data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), extend("x-kubernetes-list-type" = "set"))]
    pub worker_nodes: Vec<String>,
    pub open_shift_cluster: Option<bool>,
    pub open_shift_machine_config_pool: Option<String>,
    /// NVMe namespaces to take, like `nvme0n1`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub device_names: Vec<String>,
    pub ubuntu_host: Option<bool>,
    pub skip_kubelet_configuration: Option<bool>,
    /// Format empty drives with blocks of 4 KiB where they allow it.
    #[serde(rename = "forceFormat4K")]
    pub force_format_4k: Option<bool>,
    pub enable_cpu_topology: Option<bool>,
    /// CPUs that are left to the system, like `0-1`.
    #[serde(rename = "reservedSystemCPU")]
    pub reserved_system_cpu: Option<String>,
    /// Replaces the memory that is computed for a node.
    #[schemars(pattern(MEMORY))]
    pub spdk_system_memory: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// How many workers are added at once.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub max_parallel_node_adds: i32,
    pub container_resources: Option<ResourceRequirements>,
    pub init_container_resources: Option<ResourceRequirements>,
    pub image_pull_policy: Option<PullPolicy>,
    /// The failure domain of each worker.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("additionalProperties" = {"type": "integer", "format": "int32", "minimum": 0}))]
    pub node_failure_domains: BTreeMap<String, i32>,
    /// The nodes are additions to an active cluster.
    pub expand: Option<bool>,
    /// Settings for single workers. What is left out comes from the set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 200))]
    pub node_configs: BTreeMap<String, NodeOverrides>,
    /// Files to use as drives. The agent's config must list their folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub device_files: Vec<DeviceFile>,
    /// Kernel block devices to use as drives.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub block_devices: Vec<String>,
    /// By default `auto`. In YAML, put "off" in quotes.
    #[schemars(with = "Option<String>", extend("enum" = ["auto", "off", "2Mi", "1Gi"]))]
    pub hugepages: Option<Hugepages>,
}

const FIXED: &[&str] = &[
    "clusterName",
    "mgmtIfname",
    "enableJournalDevice",
    "nodesPerSocket",
    "forceFormat4K",
];

fn configs_name_workers(spec: &mut Schema) {
    let rule = "!has(self.nodeConfigs) || self.nodeConfigs.all(worker, has(self.workerNodes) && worker in self.workerNodes)";
    require(
        spec,
        rule,
        "every key of nodeConfigs must be in workerNodes",
    );
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    Never,
    IfNotPresent,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageNodeSetStatus {
    pub total_nodes: Option<i64>,
    pub online_nodes: Option<i64>,
    pub offline_nodes: Option<i64>,
    pub suspended_nodes: Option<i64>,
    pub creating_nodes: Option<i64>,
    pub removed_nodes: Option<i64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeSummary>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drain_coordination: Vec<WorkerDrain>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pending_node_adds: BTreeMap<String, Time>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub scheduling_failed_workers: BTreeMap<String, bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub latency_metrics: Vec<LatencyMetrics>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSummary {
    pub uuid: Option<String>,
    pub health: Option<bool>,
    #[schemars(with = "Option<String>")]
    pub status: Option<NodeState>,
    pub cpu: Option<i32>,
    pub memory: Option<String>,
    pub volumes: Option<i32>,
    pub rpc_port: Option<i32>,
    pub lvol_port: Option<i32>,
    pub nvmf_port: Option<i32>,
    pub devices: Option<String>,
    pub uptime: Option<String>,
    pub hostname: Option<String>,
    pub mgmt_ip: Option<String>,
    pub posted_at: Option<Time>,
    pub failure_domain: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerDrain {
    pub hostname: String,
    pub phase: DrainPhase,
    pub started_at: Time,
    pub message: Option<String>,
    #[serde(rename = "activeNodeUUID")]
    pub active_node_uuid: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DrainPhase {
    #[default]
    Detected,
    ShutdownCalled,
    Draining,
    RestartCalled,
    Complete,
    Failed,
}

fn one() -> i32 {
    1
}

impl StorageNodeSet {
    /// Whether a node with these overrides is an addition to an active cluster.
    pub fn expands(&self, overrides: Option<&NodeOverrides>) -> bool {
        overrides.and_then(|it| it.expand).or(self.spec.expand) == Some(true)
    }
}
