//! Looking at the whole host. Nothing here waits for a node's turn.

use std::path::Path;

use davit_api::{self as api, Pool, Snapshot, Task, Thresholds, Volume};
use futures_util::future::join_all;

use super::Agent;
use crate::node::Sample;

/// What the agent knows without asking a sidecar.
#[derive(Debug, Default)]
pub struct Overview {
    pub nodes: Vec<api::Node>,
    pub volumes: Vec<Volume>,
    pub snapshots: Vec<Snapshot>,
    pub pools: Vec<Pool>,
    pub thresholds: Thresholds,
    pub vault_error: Option<String>,
    pub tasks: Vec<Task>,
}

impl Agent {
    pub fn overview(&self) -> Overview {
        // Tasks are read first, so that one that has ended never comes without what it did.
        let mut overview = Overview {
            tasks: self.tasks.list(),
            pools: self.pools(),
            thresholds: self.thresholds(),
            vault_error: self.keys.vault_error(),
            ..Overview::default()
        };
        for node in self.nodes() {
            let state = node.state();
            let volumes = state.catalog.values();
            overview.nodes.push(state.view());
            let snapshots = state.snapshots.values().map(|it| state.snapshot_view(it));
            overview.snapshots.extend(snapshots);
            overview
                .volumes
                .extend(volumes.map(|volume| state.volume_view(volume)));
        }
        overview
    }

    pub async fn sample(&self) -> Vec<Sample> {
        join_all(self.nodes().iter().map(|node| node.sample())).await
    }

    pub fn state_dir(&self) -> &Path {
        &self.folder
    }
}
