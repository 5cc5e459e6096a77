//! Lookups that start from a worker, which is a Kubernetes Node.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use davit_resources::{DEFAULT_AGENT_PORT, StorageCluster, StorageNode};
use kube::ResourceExt;

use super::Context;
use crate::agents::Agent;

impl Context {
    /// A worker has one agent, and so serves one set: that of this node. A node that is migrating
    /// counts for its target too.
    pub fn first_node_on(&self, worker: &str) -> Option<Arc<StorageNode>> {
        let nodes = self.nodes_on(worker).into_iter();
        let nodes = nodes.filter(|node| self.set_of(node).is_some() || node.was_posted());
        let first = nodes.min_by_key(|it| (!it.was_posted(), it.creation_timestamp(), it.uid()));
        let is_coming = |node: &Arc<_>| self.migration_target(node).is_some_and(|it| it == worker);
        first.or_else(|| self.nodes.all().into_iter().find(is_coming))
    }

    pub fn is_worker_ready(&self, worker: &str) -> bool {
        self.workers.get("", worker).is_some_and(|worker| {
            let mut all = worker.status.iter().flat_map(|it| &it.conditions).flatten();
            all.any(|it| it.type_ == "Ready" && it.status == "True")
        })
    }

    /// False just after a start, while an agent's silence means nothing yet.
    pub fn all_agents_tried(&self, cluster: &StorageCluster) -> bool {
        self.nodes_of(cluster).iter().all(|node| {
            let agent = self.followed(&node.spec.worker_node);
            agent.is_none_or(|it| !it.report().is_pending())
        })
    }

    /// The worker's agent, which is followed for as long as a StorageNode needs it.
    pub fn agent(&self, worker: &str) -> Option<Arc<Agent>> {
        let address = self.agent_address(worker);
        if address.is_none() {
            self.agents.forget(worker);
        }
        Some(self.agents.follow(worker, address?))
    }

    pub fn workers_of(&self, cluster: &StorageCluster) -> BTreeSet<String> {
        let nodes = self.nodes_of(cluster).into_iter();
        nodes.map(|it| it.spec.worker_node.clone()).collect()
    }

    /// In the order of their workers.
    pub fn connected_agents(&self, cluster: &StorageCluster) -> Vec<Arc<Agent>> {
        let workers = self.workers_of(cluster);
        (workers.iter().filter_map(|it| self.agents.connected(it))).collect()
    }

    fn agent_address(&self, worker: &str) -> Option<SocketAddr> {
        let cluster = self.cluster_of(&*self.first_node_on(worker)?);
        let port = cluster.map_or(DEFAULT_AGENT_PORT, |it| it.spec.agent_port());
        let worker = self.workers.get("", worker)?;
        let addresses = worker.status.as_ref()?.addresses.iter().flatten();
        let mut internal = addresses.filter(|it| it.type_ == "InternalIP");
        internal.find_map(|it| Some(SocketAddr::new(it.address.parse().ok()?, port)))
    }
}
