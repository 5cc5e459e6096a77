//! What the agent knows of the whole host, without asking a sidecar or waiting for a node's lock.

use std::sync::Arc;

use davit_api::{Node, Pool, Snapshot, Task, Thresholds, Volume};

use crate::Agent;

#[derive(Debug, Default)]
pub struct Overview {
    pub nodes: Vec<Node>,
    pub volumes: Vec<Volume>,
    pub snapshots: Vec<Snapshot>,
    pub pools: Vec<Pool>,
    pub thresholds: Thresholds,
    pub vault_error: Option<String>,
    pub tasks: Vec<Arc<Task>>,
}

impl Overview {
    pub fn of(agent: &Agent) -> Self {
        // Tasks are read first, so that one that has ended never comes without what it did.
        let mut overview = Self {
            tasks: agent.tasks.list(),
            pools: agent.pools.list(),
            thresholds: agent.pools.known_thresholds(),
            vault_error: agent.keys.store.vault_error(),
            ..Self::default()
        };
        for node in agent.registry.nodes() {
            let state = node.state();
            overview.nodes.push(state.view());
            overview.snapshots.extend(state.snapshot_views());
            overview.volumes.extend(state.volume_views());
        }
        overview
    }
}
