//! What the caches and the agents' reports say of a storage node.

use std::sync::Arc;

use davit_api::{NodeSpec, TerminationPolicy};
use davit_policy::drain::DrainPhase;
use davit_policy::node::{DesiredNode, Health, ObservedDeletion};
use davit_policy::node_ops::NodeAction;
use davit_policy::node_set::Transfer;
use davit_policy::{Cause, Reason};
use davit_resources::{StorageCluster, StorageNode, StorageNodeOps, StorageNodeSet};
use kube::ResourceExt;
use uuid::Uuid;

use super::Context;
use crate::agents::Agent;
use crate::names;
use crate::runtime::{conditions, is_deleted, is_owned_by, refers};

impl Context {
    /// The agent that may be given the node. `None` until the first attempt to reach it has ended.
    pub fn agent_for_node(&self, node: &StorageNode) -> Result<Option<Arc<Agent>>, Cause> {
        let (worker, set) = (&node.spec.worker_node, &node.spec.storage_node_set_ref);
        let agent = self.agent(worker);
        if self.set_of(node).is_none() && !node.was_posted() {
            let message = format!("this namespace has no StorageNodeSet {set:?}");
            return Err(Reason::InvalidSetReference.because(message));
        }
        let owner = self.first_node_on(worker).and_then(|it| self.set_of(&it));
        if let Some(owner) = owner.filter(|it| !refers(node, set, &**it)) {
            let owner = owner.name_any();
            let message = format!("{worker} belongs to the StorageNodeSet {owner}");
            return Err(Reason::WorkerTaken.because(message));
        }
        let agent = agent.ok_or_else(|| {
            let message = format!("there is no Node {worker:?} with an InternalIP");
            Reason::WorkerNodeNotFound.because(message)
        })?;
        let report = agent.report();
        match &report.error {
            Some(cause) => Err(Reason::AgentUnreachable.because(cause)),
            None => Ok(report.connected.then(|| agent.clone())),
        }
    }

    /// What the node's agent says of it, if that agent is connected and has the node.
    pub fn node_report(&self, node: &StorageNode) -> Option<davit_api::Node> {
        let agent = self.agents.connected(&node.spec.worker_node)?;
        let report = agent.report();
        report.nodes.get(&names::agent_node(node)).cloned()
    }

    /// Whether the node is about to be stopped, so that its mirrors must do without it.
    pub fn is_stopping(&self, node: Uuid) -> bool {
        (self.nodes_by_uuid.get(&node).iter()).any(|it| it.is_stopping())
    }

    /// The operation that has the node's lock. A lock lapses when its operation ends or is deleted.
    pub fn active_operation(&self, node: &StorageNode) -> Option<Arc<StorageNodeOps>> {
        let ops = self.ops.beside(node, node.active_ops()?)?;
        (refers(&*ops, &ops.spec.storage_node_ref, node) && !ops.has_ended()).then_some(ops)
    }

    /// The worker that the node is migrating to.
    pub fn migration_target(&self, node: &StorageNode) -> Option<String> {
        if let Some(transfer) = node.transfer().filter(|it| !it.arrived) {
            return Some(transfer.to.clone());
        }
        let ops = self.active_operation(node)?;
        // Its first step begins once the target has been checked.
        ops.status.as_ref()?.sub_phase?;
        (ops.spec.action == NodeAction::Migrate).then(|| ops.target_worker().to_owned())
    }

    /// The other nodes of its cluster that have been added.
    pub fn peers_of(&self, node: &StorageNode) -> Vec<Arc<StorageNode>> {
        let mut all = (self.cluster_of(node)).map_or_else(Vec::new, |it| self.nodes_of(&it));
        all.retain(|it| it.uuid().is_some() && it.uid() != node.uid());
        all
    }

    /// A drain lets its pod be evicted, so it gets no new one.
    pub fn is_drained(&self, node: &StorageNode) -> bool {
        let phase = |set: Arc<StorageNodeSet>| Some(set.drain_of(&node.spec.worker_node)?.phase);
        self.set_of(node).and_then(phase) == Some(DrainPhase::Draining)
    }

    pub fn observe_deletion<'a>(&self, node: &'a StorageNode) -> ObservedDeletion<'a> {
        let (worker, name) = (&node.spec.worker_node, names::agent_node(node));
        let holds_data = match self.agents.connected(worker) {
            Some(agent) => {
                let report = agent.report();
                report.volumes.values().any(|it| it.node == name)
                    || report.snapshots.values().any(|it| it.node == name)
            }
            None => {
                let resources = node.status.as_ref().and_then(|it| it.resources.as_ref());
                self.workers.get("", worker).is_some()
                    && resources.is_some_and(|it| it.volumes > Some(0))
            }
        };
        let policy = (self.cluster_of(node)).and_then(|it| it.spec.termination_policy);
        ObservedDeletion {
            name: node.name_any(),
            worker,
            was_added: node.uuid().is_some(),
            policy: policy.unwrap_or(TerminationPolicy::Retain),
            set_is_going: self.set_of(node).is_none_or(|set| is_deleted(&*set)),
            holds_data,
            removal: names::removal(node),
        }
    }
}

/// Whether the set has made the node. Others name the set, and were made by hand.
pub fn owns(set: &StorageNodeSet, node: &StorageNode) -> bool {
    // A restore from a backup drops the owner, and keeps the labels.
    let was_restored = || {
        node.owner_references().is_empty()
            && !is_deleted(set)
            && node.labels().get(names::OWNER_LABEL) == Some(&names::label_value(&set.name_any()))
            && set.spec.layout.has(node.slot())
    };
    is_owned_by(node, set) || was_restored()
}

/// A set lists workers, so it follows a migration only once the last of the source's nodes has left.
pub fn has_nodes_to_migrate(
    set: &StorageNodeSet,
    nodes: &[Arc<StorageNode>],
    transfer: &Transfer,
) -> bool {
    let stays = |it: &StorageNode| it.spec.worker_node == transfer.from && !it.is_removed();
    nodes.iter().any(|it| owns(set, it) && stays(it))
}

/// The node's health now, and the report that it follows from.
pub fn assess(
    node: &StorageNode,
    agent: Result<&Agent, &Cause>,
) -> (Health, Option<davit_api::Node>) {
    let posted_at = (node.status.as_ref()).and_then(|it| Some(it.posted_at.as_ref()?.0));
    let name = names::agent_node(node);
    let report = (agent.ok()).and_then(|it| it.report().nodes.get(&name).cloned());
    let (seen, now) = (agent.map(|_| report.as_ref()), conditions::now().0);
    let health = davit_policy::node::assess(node.uuid(), node.state(), posted_at, seen, now);
    (health, report)
}

/// The spec that the objects call for.
pub fn desired_spec(
    cluster: &StorageCluster,
    set: &StorageNodeSet,
    node: &StorageNode,
    agent: &Agent,
) -> Result<NodeSpec, Cause> {
    let (cluster, layout, slot) = (&cluster.spec, &set.spec.layout, node.slot());
    let desired = DesiredNode {
        settings: set.settings_for(node),
        socket: slot.socket,
        index: slot.index,
        position: slot.position,
        nodes_per_socket: layout.per_socket(),
        sharers: if owns(set, node) {
            layout.per_worker()
        } else {
            1
        },
        data_ifnames: [cluster.client_data_ifname.as_slice(), &set.spec.data_ifname],
        mgmt_ifname: set.spec.mgmt_ifname.as_deref(),
        force_format_4k: set.spec.force_format_4k == Some(true),
        enable_journal_device: set.spec.enable_journal_device == Some(true),
        vcpu_count: cluster.vcpu_count,
        max_subsystem_count: cluster.max_subsystem_count,
        max_huge_pages_size: cluster.max_huge_pages_size.as_deref(),
        nvmf_base_port: cluster.nvmf_base_port,
        rpc_base_port: cluster.rpc_base_port,
    };
    desired.spec(agent.address.ip())
}
