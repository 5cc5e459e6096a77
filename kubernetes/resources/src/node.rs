//! StorageNode.

use davit_policy::Reason;
pub use davit_policy::node::NodeState;
use davit_policy::node::settings::NodeOverrides;
use davit_policy::node_set::{Slot, Transfer};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};
use uuid::Uuid;

use crate::HasConditions;
use crate::schema::{fixed, optional_spec};

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "StorageNode", shortname = "sn")]
#[kube(status = "StorageNodeStatus", derive = "PartialEq")]
#[kube(doc = "One SPDK process on a worker, with its cores, memory and drives.")]
#[serde(rename_all = "camelCase", remote = "Self")]
#[schemars(transform = fixed(FIXED))]
pub struct StorageNodeSpec {
    /// The StorageNodeSet, in this namespace.
    pub storage_node_set_ref: String,
    /// The Kubernetes node. Only a `migrate` operation changes it.
    pub worker_node: String,
    /// The NUMA socket.
    pub socket_id: Option<String>,
    /// Which of its socket's nodes this is, from 0.
    pub node_index: Option<i32>,
    /// Which of its worker's nodes this is, from 0.
    pub socket_index: Option<i32>,
    /// A copy of the worker's entry in the set's `nodeConfigs`.
    pub overrides: Option<NodeOverrides>,
}

optional_spec!(StorageNodeSpec);

/// The condition that is true when the node's agent has the spec that the objects call for.
pub const CONFIGURED: &str = "Configured";
/// The condition of a node that is about to be stopped, so that its mirrors must do without it. On a
/// StorageNodeOps it asks for that. It is either true or absent.
pub const STOPPING: &str = "Stopping";

const FIXED: &[&str] = &["storageNodeSetRef", "socketId", "nodeIndex", "socketIndex"];

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageNodeStatus {
    pub uuid: Option<String>,
    #[schemars(with = "Option<String>")]
    pub status: Option<NodeState>,
    pub health: Option<bool>,
    pub hostname: Option<String>,
    pub uptime: Option<String>,
    pub resources: Option<NodeResources>,
    /// The drives that it has taken.
    pub drives: Vec<NodeDrive>,
    pub ports: Option<NodePorts>,
    pub posted_at: Option<Time>,
    pub active_ops_ref: Option<String>,
    pub latency_metrics: Option<LatencyMetrics>,
    pub failure_domain: Option<i32>,
    pub transfer: Option<Transfer>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeDrive {
    pub id: String,
    /// Its path, or else its serial.
    pub name: String,
    /// The PCI address at which it was last seen.
    pub address: Option<String>,
    pub size: String,
    /// `online`, `offline`, `missing` or `failed`.
    pub status: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeResources {
    pub cpu: Option<i32>,
    pub memory: Option<String>,
    pub volumes: Option<i32>,
    pub devices: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePorts {
    pub management: Option<String>,
    pub nvmeof: Option<i32>,
    pub lvol: Option<i32>,
    pub rpc: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LatencyMetrics {
    #[serde(rename = "nodeUUID")]
    pub node_uuid: String,
    #[serde(rename = "baselineP50NS")]
    pub baseline_p50_ns: Option<i64>,
    #[serde(rename = "baselineP99NS")]
    pub baseline_p99_ns: Option<i64>,
    pub baseline_measured_at: Option<Time>,
}

impl StorageNode {
    /// `None` until it has been added.
    pub fn uuid(&self) -> Option<&str> {
        self.status.as_ref()?.uuid.as_deref()
    }

    /// Its UUID, parsed.
    pub fn id(&self) -> Option<Uuid> {
        self.uuid()?.parse().ok()
    }

    pub fn state(&self) -> Option<NodeState> {
        self.status.as_ref()?.status
    }

    pub fn serves(&self) -> bool {
        self.state().is_some_and(NodeState::serves)
    }

    pub fn is_healthy(&self) -> bool {
        (self.status.as_ref()).is_some_and(|it| it.health == Some(true))
    }

    pub fn is_stopping(&self) -> bool {
        (self.status.as_ref()).is_some_and(|it| it.condition(STOPPING).is_some())
    }

    /// The name of the StorageNodeOps that has its lock.
    pub fn active_ops(&self) -> Option<&str> {
        (self.status.as_ref()?.active_ops_ref.as_deref()).filter(|name| !name.is_empty())
    }

    /// Whether its agent may have it.
    pub fn was_posted(&self) -> bool {
        (self.status.as_ref()).is_some_and(|it| it.posted_at.is_some() || it.uuid.is_some())
    }

    /// Why [`CONFIGURED`] is false.
    pub fn unconfigured_because(&self) -> Option<Reason> {
        let found = self.status.as_ref()?.condition(CONFIGURED)?;
        found.reason.parse().ok().filter(|_| found.status != "True")
    }

    pub fn is_removed(&self) -> bool {
        self.state() == Some(NodeState::Removed)
    }

    /// Its removal is complete, and only its object remains.
    pub fn has_left(&self) -> bool {
        self.is_removed() && self.unconfigured_because() == Some(Reason::Removed)
    }

    /// It is being added, or waits only for its turn.
    pub fn wants_turn(&self) -> bool {
        match self.unconfigured_because() {
            Some(Reason::Adding) => self.state() != Some(NodeState::Timeout),
            reason => reason == Some(Reason::Queued),
        }
    }

    pub fn transfer(&self) -> Option<&Transfer> {
        self.status.as_ref()?.transfer.as_ref()
    }

    /// It has migrated, and its new agent is yet to have it.
    pub fn is_arriving(&self) -> bool {
        (self.transfer()).is_some_and(|it| it.to == self.spec.worker_node && !it.arrived)
    }

    /// The node as it will be on its new worker.
    pub fn moved(&self, transfer: &Transfer) -> Self {
        let mut node = self.clone();
        node.spec.worker_node.clone_from(&transfer.to);
        if !transfer.pcie_allow_list.is_empty() {
            let overrides = node.spec.overrides.get_or_insert_default();
            (overrides.settings.pcie_allow_list).clone_from(&transfer.pcie_allow_list);
        }
        node.status.get_or_insert_default().transfer = Some(transfer.clone());
        node
    }

    pub fn slot(&self) -> Slot<'_> {
        Slot {
            worker: &self.spec.worker_node,
            socket: self.spec.socket_id.as_deref().unwrap_or("0").trim(),
            index: self.spec.node_index.unwrap_or(0),
            position: self.spec.socket_index.unwrap_or(0),
        }
    }
}
