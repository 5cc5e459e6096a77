//! The latest result of each node's latency benchmark. Only a node's first result is stored.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use davit_api::Latency;
use davit_policy::balance::latency;
use davit_resources::{StorageCluster, StorageNode};
use uuid::Uuid;

use super::Context;
use crate::runtime::lock;

/// By the UUID of the node.
pub type Latencies = Mutex<HashMap<Uuid, Reading>>;

#[derive(Clone)]
pub struct Reading {
    pub at: Instant,
    pub result: Result<Latency, String>,
}

impl Context {
    /// In percent above the baseline, or why that is not known. `None` before the first attempt.
    pub fn latency_deviation(&self, node: &StorageNode) -> Option<Result<f64, String>> {
        let stored = node.status.as_ref()?.latency_metrics.as_ref();
        let baseline = stored.and_then(|it| it.baseline_p50_ns).unwrap_or_default();
        let result = lock(&self.latencies).get(&node.id()?)?.result.clone();
        Some(result.map(|it| latency::deviation(it.p50_ns, baseline)))
    }

    /// The node for a new volume's head, if latency gives a reason to prefer one.
    pub fn coolest_node(&self, cluster: &StorageCluster) -> Option<Uuid> {
        let settings = cluster.spec.balance();
        settings.benchmark_interval().ok()??;
        let sites = self.sites(cluster);
        let measured = self.nodes_of(cluster).into_iter().filter_map(|node| {
            let uuid = node.id().filter(|_| node.is_healthy())?;
            let site = sites.iter().find(|it| it.node == uuid && it.is_open)?;
            Some((self.latency_deviation(&node)?.ok()?, site.fullness, uuid))
        });
        latency::coolest(measured.collect(), settings.min_difference())
    }
}
