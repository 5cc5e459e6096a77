//! A cluster's workers, as a drain sees them.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_policy::drain::{DrainPhase, WorkerDrain};
use davit_resources::{StorageCluster, StorageNode, StorageNodeSet};

use crate::state::Context;

/// A worker with nodes that have been added.
pub struct Worker<'a> {
    pub context: &'a Context,
    pub name: String,
    pub set: Arc<StorageNodeSet>,
    pub nodes: Vec<Arc<StorageNode>>,
    pub drain: Option<WorkerDrain>,
}

/// Those that were cordoned first come first. A cluster that is not activated has none.
pub fn workers<'a>(context: &'a Context, cluster: &StorageCluster) -> Vec<Worker<'a>> {
    let mut all = BTreeMap::new();
    for node in context.nodes_of(cluster) {
        let is_in_service = cluster.is_activated() && node.uuid().is_some();
        if let Some(set) = context.set_of(&node).filter(|_| is_in_service) {
            let name = &node.spec.worker_node;
            let worker = all.entry(name.clone()).or_insert_with(|| Worker {
                context,
                name: name.clone(),
                drain: set.drain_of(name).cloned(),
                nodes: Vec::new(),
                set,
            });
            worker.nodes.push(node);
        }
    }
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_by_key(|it| it.drain.as_ref().map(|it| it.started_at));
    all
}

impl Worker<'_> {
    pub fn phase(&self) -> Option<DrainPhase> {
        Some(self.drain.as_ref()?.phase)
    }

    /// Nodes that are down for any reason count against the same tolerance.
    pub fn takes_slot(&self) -> bool {
        self.phase().is_some_and(DrainPhase::takes_slot) || !self.nodes.iter().all(|it| it.serves())
    }

    pub fn is_cordoned(&self) -> bool {
        match self.context.workers.get("", &self.name) {
            Some(node) => (node.spec.as_ref()).is_some_and(|it| it.unschedulable == Some(true)),
            // Some upgrades delete the Node, and its kubelet makes it again.
            None => self.drain.is_some(),
        }
    }

    pub fn has_agent(&self) -> bool {
        self.context.agents.connected(&self.name).is_some()
    }

    /// Its agent says that one of its nodes serves.
    pub fn is_up(&self) -> bool {
        self.has_agent() && self.nodes.iter().any(|it| self.context.may_serve(it))
    }

    /// Neither its kubelet nor its agent answers.
    pub fn is_dead(&self) -> bool {
        !self.has_agent() && !self.context.is_worker_ready(&self.name)
    }
}
