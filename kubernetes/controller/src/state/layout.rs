//! A cluster as the policy for balancing sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_policy::balance::{Layout, ObservedVolume};
use davit_resources::{ClusterAction, NodeState, StorageCluster, StorageNode, Volume, VolumeState};
use kube::ResourceExt;

use super::Context;
use crate::names;
use crate::runtime::is_deleted;

/// On a volume: the node on which its head belongs.
pub const HOME: &str = "davit.internal/home";
/// On a node that has had its share of the legs.
pub const REBALANCED: &str = "davit.internal/rebalanced";

impl Context {
    /// With the objects of its volumes, in the same order. `None` until every agent has been tried,
    /// since its node would look closed.
    pub fn layout(&self, cluster: &StorageCluster) -> Option<(Layout, Vec<Arc<Volume>>)> {
        let mut capacities = BTreeMap::new();
        for node in self.nodes_of(cluster) {
            let (Some(uuid), Some(agent)) = (node.id(), self.agent(&node.spec.worker_node)) else {
                continue;
            };
            let report = Some(agent.report()).filter(|it| !it.is_pending())?;
            if let Some(found) = report.nodes.get(&names::agent_node(&node))
                && report.connected
                && node.state() == Some(NodeState::Online)
                && node.is_healthy()
                && !self.is_stopping(uuid)
                && node.active_ops().is_none()
            {
                capacities.insert(uuid, found.drives.iter().filter_map(|it| it.capacity).sum());
            }
        }
        let mut objects = self.volumes_of(cluster);
        objects.retain(|it| !is_deleted(&**it));
        objects.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        let layout = Layout {
            sites: self.sites(cluster),
            capacities,
            volumes: objects.iter().map(|it| observe(it)).collect(),
            has_affinity: cluster.spec.enable_node_affinity == Some(true),
        };
        Some((layout, objects))
    }

    pub fn is_expanding(&self, cluster: &StorageCluster) -> bool {
        self.new_nodes(cluster).iter().any(|it| it.is_healthy())
    }

    /// The nodes of an expansion that have yet to get their share of the legs.
    pub fn new_nodes(&self, cluster: &StorageCluster) -> Vec<Arc<StorageNode>> {
        let expands = |node: &StorageNode| {
            cluster.spec.action == Some(ClusterAction::Expand)
                || (self.set_of(node)).is_some_and(|set| set.expands(node.spec.overrides.as_ref()))
        };
        let mut nodes = self.nodes_of(cluster);
        nodes.retain(|node| {
            cluster.spec.balance().allows_moves()
                && node.uuid().is_some()
                && !is_deleted(&**node)
                && !node.annotations().contains_key(REBALANCED)
                && expands(node)
        });
        nodes
    }
}

pub fn observe(volume: &Volume) -> ObservedVolume {
    let (status, placement) = (volume.status.as_ref(), volume.spec.placement.as_ref());
    let home = volume.annotations().get(HOME);
    ObservedVolume {
        name: volume.name_any(),
        uuid: volume.uuid().unwrap_or_default(),
        size: status.and_then(|it| it.size).unwrap_or_default(),
        is_online: status
            .is_some_and(|it| it.state == Some(VolumeState::Online) && it.arriving.is_none()),
        head: volume.head_node(),
        legs: volume.legs().to_vec(),
        latest_move: volume.latest_move().cloned(),
        pin: volume.pin(),
        prefers_host: placement.is_some_and(|it| it.preferred_host.is_some()),
        recorded_home: home.and_then(|it| it.parse().ok()),
    }
}
