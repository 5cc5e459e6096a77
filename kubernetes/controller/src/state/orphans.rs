//! Observing the copies of a snapshot whose volume is gone, so that no leg carries them.

use std::sync::Arc;

use davit_api as api;
use davit_policy::Time;
use davit_policy::snapshot::{Copies, CopyState, ObservedNode};
use davit_resources::{NodeAction, Snapshot, SnapshotStatus, StorageNode};
use k8s_openapi::jiff::Timestamp;
use uuid::Uuid;

use super::Context;
use crate::names;

pub enum Observation {
    /// Its volume exists, or its cluster does not.
    NotOrphaned,
    /// An agent is yet to be heard, or still has the volume.
    Unknown,
    Orphaned(Copies),
}

pub fn has_volume(context: &Context, snapshot: &Snapshot) -> bool {
    let uuid = snapshot.status.as_ref().and_then(|it| it.volume_uuid);
    let object = context.volumes.beside(snapshot, &snapshot.spec.volume);
    object.is_some_and(|it| it.uuid() == uuid)
}

pub fn observe(context: &Context, snapshot: &Snapshot, status: &SnapshotStatus) -> Observation {
    let taken = status.uuid.zip(status.volume_uuid);
    let Some((uuid, volume)) = taken.filter(|_| !has_volume(context, snapshot)) else {
        return Observation::NotOrphaned;
    };
    let holders =
        (context.nodes).filter(|it| status.legs.iter().any(|leg| Some(leg.node) == it.id()));
    let Some(cluster) = holders.iter().find_map(|it| context.cluster_of(it)) else {
        return Observation::NotOrphaned;
    };
    if !context.all_agents_tried(&cluster) {
        return Observation::Unknown;
    }
    let nodes = context.nodes_of(&cluster);
    let present = nodes.iter().filter(|it| !it.has_left());
    let present = present.filter_map(|it| observe_node(context, it, uuid, volume));
    // A node that is yet to be adopted again has no UUID.
    let unidentified = status.legs.iter().filter(|leg| {
        nodes.iter().all(|it| it.id() != Some(leg.node)) && !context.is_abandoned(leg)
    });
    let unidentified = unidentified.map(|leg| ObservedNode {
        host: leg.host.clone(),
        node: leg.node,
        ..ObservedNode::default()
    });
    let observed = present.chain(unidentified).collect();
    let (sites, now) = (context.sites(&cluster), Time::new(Timestamp::now()));
    let (desired, timeout) = (cluster.spec.legs(), cluster.spec.rebuild_after());
    let Some(mut copies) = Copies::new(&status.legs, observed, sites, desired, timeout, now) else {
        return Observation::Unknown;
    };
    // This reads all of each host's snapshots, so it is done only when there is a choice to make.
    if copies.targets().len() > 1 {
        let has_sibling = |node: &&Arc<StorageNode>| {
            let name = names::agent_node(node);
            let is_sibling = |it: &api::Snapshot| it.node == name && it.volume_uuid == volume;
            let agent = context.agents.connected(&node.spec.worker_node);
            agent.is_some_and(|it| it.report().snapshots.values().any(is_sibling))
        };
        let holders = nodes.iter().filter(has_sibling);
        copies.with_siblings = holders.filter_map(|it| it.id()).collect();
    }
    Observation::Orphaned(copies)
}

fn observe_node(
    context: &Context,
    object: &StorageNode,
    snapshot: Uuid,
    volume: Uuid,
) -> Option<ObservedNode> {
    let action = context.active_operation(object).map(|it| it.spec.action);
    let mut observed = ObservedNode {
        host: object.spec.worker_node.clone(),
        node: object.id()?,
        is_being_removed: action == Some(NodeAction::Remove),
        is_migrating: action == Some(NodeAction::Migrate),
        ..ObservedNode::default()
    };
    if let Some(agent) = context.agents.connected(&observed.host)
        && let report = agent.report()
        && let Some(node) = report.node(observed.node)
    {
        let is_here = |it: &&api::Snapshot| it.node == node.name && it.volume_uuid == volume;
        let found = report.snapshots.get(&snapshot).filter(is_here);
        observed.copy = found.map(|it| CopyState::of(it, node));
        observed.is_serving = report.is_serving(node.uuid);
        observed.has_volume = report.volumes.contains_key(&volume);
    }
    Some(observed)
}
