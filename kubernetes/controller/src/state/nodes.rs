//! Lookups that start from a cluster or a storage node.

use std::sync::Arc;

use davit_policy::{Cause, Reason};
use davit_resources::{NodeAction, StorageCluster, StorageNode, StorageNodeOps};
use kube::Resource;
use uuid::Uuid;

use super::Context;
use crate::names;
use crate::runtime::object::refers;

impl Context {
    /// The cluster that an object names, once that cluster has its UUID.
    pub fn find_cluster(
        &self,
        from: &impl Resource,
        name: &str,
    ) -> Result<Arc<StorageCluster>, Cause> {
        match self.clusters.beside(from, name) {
            Some(cluster) if cluster.uuid().is_some() => Ok(cluster),
            Some(_) => Err(Reason::Waiting.because("its cluster is being made")),
            None => Err(Reason::InvalidClusterReference
                .because(format!("this namespace has no StorageCluster {name:?}"))),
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
        self.departures.has(node) || // TEMPORARY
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
}
