//! What stands between a node and a planned stop. [`davit_policy::node::stop`] has the rules.

use std::collections::BTreeSet;

use davit_policy::node::serves;
use davit_policy::node::stop::{ObservedStop, Peer, StopKind};
use davit_resources::StorageNode;
use kube::ResourceExt;

use super::Context;
use crate::runtime::is_deleted;

impl Context {
    /// True also while its agent cannot be asked.
    pub fn may_serve(&self, node: &StorageNode) -> bool {
        self.agents.connected(&node.spec.worker_node).is_none()
            || self.node_report(node).is_some_and(|it| serves(&it))
    }

    /// What is in the way of stopping the node now. It goes away only while the caller's stored
    /// status asks for the stop, since the node's reconciler marks the node by that.
    pub fn stop_blocker(&self, node: &StorageNode, kind: StopKind) -> Option<String> {
        self.observe_stop(node, kind, |it| it.blocker())?
    }

    pub fn may_mark_stopping(&self, node: &StorageNode, kind: StopKind) -> bool {
        self.observe_stop(node, kind, |it| it.may_mark()) == Some(true)
    }

    fn observe_stop<T>(
        &self,
        node: &StorageNode,
        kind: StopKind,
        ask: fn(&ObservedStop) -> T,
    ) -> Option<T> {
        let (id, cluster, is_rolling) =
            (node.id()?, self.cluster_of(node), kind == StopKind::Rolling);
        let mut volumes = self.volumes_on(id);
        volumes.sort_by_key(|it| it.name_any());
        let observed = (cluster.as_ref().filter(|_| is_rolling)).map(|it| self.observe_cluster(it));
        let behind = observed.map(|it| it.redundancy.behind).unwrap_or_default();
        let legs = volumes.iter().flat_map(|it| it.legs());
        let others: BTreeSet<_> = legs.map(|leg| leg.node).filter(|it| *it != id).collect();
        let peer = |uuid| {
            let peer = self.nodes_by_uuid.get(&uuid).pop()?;
            Some(Peer {
                node: uuid,
                name: peer.name_any(),
                is_stopping: self.is_stopping(uuid),
                is_behind: behind.contains(&uuid),
                stays: !is_deleted(&*peer)
                    && self.set_of(&peer).is_some_and(|it| !is_deleted(&*it)),
            })
        };
        Some(ask(&ObservedStop {
            node: id,
            kind,
            may_serve: self.may_serve(node) && (!is_rolling || node.serves()),
            is_stopping: node.is_stopping(),
            has_parity: cluster.is_some_and(|it| it.spec.legs() > 1),
            volumes: volumes.iter().filter_map(|it| it.named_mirror()).collect(),
            peers: others.into_iter().filter_map(peer).collect(),
        }))
    }
}
