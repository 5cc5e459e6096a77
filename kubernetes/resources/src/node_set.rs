//! StorageNodeSet.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_policy::drain::WorkerDrain;
use davit_policy::node::NodeState;
use davit_policy::node::settings::{NodeOverrides, NodeSettings};
use davit_policy::node_set::{SetLayout, Slot};
use k8s_openapi::api::core::v1::{ResourceRequirements, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};

use crate::schema::{fixed, require};
use crate::{LatencyMetrics, StorageNode};

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "StorageNodeSet")]
#[kube(status = "StorageNodeSetStatus", derive = "PartialEq")]
#[kube(doc = "Workers that give their drives to a cluster.")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = fixed(FIXED))]
#[schemars(transform = configs_name_workers)]
pub struct StorageNodeSetSpec {
    /// The StorageCluster, in this namespace.
    pub cluster_name: String,
    #[serde(flatten)]
    pub layout: SetLayout,
    #[serde(flatten)]
    pub settings: NodeSettings,
    /// The image of the agents. By default the ControlPlane's.
    pub cluster_image: Option<String>,
    /// The management interface.
    pub mgmt_ifname: Option<String>,
    /// Give the smallest drive to the journal alone.
    pub enable_journal_device: Option<bool>,
    /// The interfaces for data.
    pub data_ifname: Vec<String>,
    pub open_shift_cluster: Option<bool>,
    pub open_shift_machine_config_pool: Option<String>,
    /// Format empty drives with blocks of 4 KiB where they allow it.
    #[serde(rename = "forceFormat4K")]
    pub force_format_4k: Option<bool>,
    pub tolerations: Vec<Toleration>,
    /// How many workers are added at once.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub max_parallel_node_adds: i32,
    pub container_resources: Option<ResourceRequirements>,
    pub init_container_resources: Option<ResourceRequirements>,
    pub image_pull_policy: Option<PullPolicy>,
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
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[apply(BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageNodeSetStatus {
    pub total_nodes: Option<i64>,
    pub online_nodes: Option<i64>,
    pub offline_nodes: Option<i64>,
    pub suspended_nodes: Option<i64>,
    pub creating_nodes: Option<i64>,
    pub removed_nodes: Option<i64>,
    pub nodes: Vec<NodeSummary>,
    pub drain_coordination: Vec<WorkerDrain>,
    pub pending_node_adds: BTreeMap<String, Time>,
    pub scheduling_failed_workers: BTreeMap<String, bool>,
    pub latency_metrics: Vec<LatencyMetrics>,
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

fn one() -> i32 {
    1
}

impl StorageNodeSet {
    /// Whether a node with these overrides is an addition to an active cluster.
    pub fn expands(&self, overrides: Option<&NodeOverrides>) -> bool {
        self.spec.settings.with(overrides).expand == Some(true)
    }

    pub fn settings_for(&self, node: &StorageNode) -> NodeSettings {
        self.spec.settings.with(node.spec.overrides.as_ref())
    }

    /// A node that is migrating keeps that of the worker it has left, until the set follows.
    pub fn failure_domain(&self, node: &StorageNode) -> Option<i32> {
        let own = (node.spec.overrides.as_ref()).and_then(|it| it.failure_domain);
        let of = |worker| self.spec.layout.node_failure_domains.get(worker).copied();
        (own.or_else(|| of(&node.spec.worker_node))).or_else(|| of(&node.transfer()?.from))
    }

    /// The places of the nodes that are yet to be made, given those that it has.
    pub fn vacancies<'a>(&'a self, nodes: &'a [Arc<StorageNode>]) -> Vec<Slot<'a>> {
        let transfers: Vec<_> = nodes.iter().filter_map(|it| it.transfer()).collect();
        (self.spec.layout).vacancies(nodes.iter().map(|it| it.slot()).collect(), &transfers)
    }

    pub fn drain_of(&self, worker: &str) -> Option<&WorkerDrain> {
        let mut all = self.status.as_ref()?.drain_coordination.iter();
        all.find(|it| it.hostname == worker)
    }
}
