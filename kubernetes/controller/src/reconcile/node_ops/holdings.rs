//! What lies on a node, by the objects and by what its agent says.

use std::collections::HashSet;
use std::sync::Arc;

use davit_api::VolumeStatus;
use davit_resources::{NodeState, Snapshot, SnapshotStatus, StorageCluster, StorageNode, Volume};
use kube::ResourceExt;
use uuid::Uuid;

use crate::names;
use crate::reconcile::volumes::orphans::{self, CopyState, Observation};
use crate::reconcile::volumes::{naming, spread};
use crate::state::Context;

#[derive(Default)]
pub struct Holdings {
    /// Those with a leg on it, by name.
    pub volumes: Vec<Arc<Volume>>,
    /// Those whose volume is gone or elsewhere, so that no leg takes them along.
    pub orphans: Vec<Orphan>,
    /// What its agent has and no object stands for.
    pub stray_volumes: Vec<(String, Uuid)>,
    pub stray_snapshots: Vec<String>,
    /// The names of all that its agent has.
    pub on_agent: Vec<String>,
}

pub struct Orphan {
    pub snapshot: Arc<Snapshot>,
    /// A node that is online has it too, and is listed. One that is being removed is not.
    pub has_spare: bool,
    /// It has too few copies elsewhere, and a node can take one.
    pub is_moving: bool,
}

impl Holdings {
    pub fn of(context: &Context, cluster: &StorageCluster, node: &StorageNode, id: Uuid) -> Self {
        let volumes = context.volumes.all();
        let is_unfinished_here = |volume: &&Arc<Volume>| {
            (volume.status.iter().flat_map(|it| &it.unfinished)).any(|leg| leg.node == id)
        };
        let unfinished = volumes.iter().filter(is_unfinished_here);
        let unfinished: HashSet<_> = unfinished.map(|it| naming::on_agent(&**it)).collect();
        let volumes: HashSet<_> = (volumes.iter())
            .filter_map(|it| it.status.as_ref()?.uuid)
            .collect();
        let mut this = Self {
            volumes: spread::volumes_on(context, id),
            ..Self::default()
        };
        this.volumes.sort_by_key(|it| it.name_any());
        let carriers: HashSet<_> = (this.volumes.iter())
            .filter_map(|it| it.status.as_ref()?.uuid)
            .collect();

        let (mut snapshots, mut reported) = (context.snapshots.all(), Vec::new());
        snapshots.sort_by_key(|it| it.name_any());
        let uuid = |snapshot: &Snapshot| snapshot.status.as_ref()?.uuid;
        if let Some(agent) = context.agents.connected(&node.spec.worker_node) {
            let (report, name) = (agent.report(), names::agent_node(node));
            for volume in report.volumes.values().filter(|it| it.node == name) {
                this.on_agent.push(volume.name.clone());
                if !volumes.contains(&volume.uuid) && !unfinished.contains(&volume.name) {
                    this.stray_volumes.push((volume.name.clone(), volume.uuid));
                }
            }
            for snapshot in report.snapshots.values().filter(|it| it.node == name) {
                this.on_agent.push(snapshot.name.clone());
                reported.push(snapshot.uuid);
                let has_object = snapshots.iter().any(|it| uuid(it) == Some(snapshot.uuid));
                if !has_object && !volumes.contains(&snapshot.volume_uuid) {
                    this.stray_snapshots.push(snapshot.name.clone());
                }
            }
        }

        let mut others = context.nodes_of(cluster);
        others.retain(|it| it.id() != Some(id) && it.state() == Some(NodeState::Online));
        let orphans = snapshots.into_iter().filter_map(|snapshot| {
            let (status, uuid) = (snapshot.status.as_ref()?, uuid(&snapshot)?);
            let is_here = status.legs.iter().any(|it| it.node == id) || reported.contains(&uuid);
            (is_here && !carriers.contains(&status.volume_uuid?)).then(|| Orphan {
                has_spare: others.iter().any(|other| {
                    status.legs.iter().any(|it| Some(it.node) == other.id())
                        && holds(context, other, uuid)
                }),
                is_moving: is_moving(context, &snapshot, status),
                snapshot: snapshot.clone(),
            })
        });
        this.orphans = orphans.collect();
        this
    }

    /// What to say while these snapshots are being copied to other nodes.
    pub fn moving_snapshots(&self, those: impl Fn(&Orphan) -> bool) -> Option<String> {
        let moving = self.orphans.iter().filter(|it| it.is_moving && those(it));
        let names: Vec<_> = moving.map(|it| it.snapshot.name_any()).collect();
        let names = davit_policy::some_of(names.iter().map(String::as_str))?;
        Some(format!("snapshots yet to move: {names}"))
    }

    /// Those that no other node has or can get.
    pub fn last_copies(&self) -> Vec<String> {
        let last = self
            .orphans
            .iter()
            .filter(|it| !it.has_spare && !it.is_moving);
        last.map(|it| it.snapshot.name_any()).collect()
    }
}

fn is_moving(context: &Context, snapshot: &Snapshot, status: &SnapshotStatus) -> bool {
    let Observation::Orphaned(copies) = orphans::observe(context, snapshot, status) else {
        return false;
    };
    // A new copy counts once the status lists it, since the Snapshot is found by that list.
    let is_listed = |node: &Uuid| status.legs.iter().any(|leg| leg.node == *node);
    !copies.targets().is_empty() || !copies.nodes(&[CopyState::Online]).iter().all(is_listed)
}

fn holds(context: &Context, node: &StorageNode, snapshot: Uuid) -> bool {
    let agent = context.agents.connected(&node.spec.worker_node);
    agent.is_some_and(|agent| {
        let (report, name) = (agent.report(), names::agent_node(node));
        let found = report.snapshots.get(&snapshot);
        found.is_some_and(|it| it.node == name && it.status == VolumeStatus::Online)
    })
}

/// Takes the node off the list of those that hold the snapshot.
pub async fn strike(
    context: &Context,
    snapshot: &Snapshot,
    node: Uuid,
) -> Result<(), crate::runtime::error::Error> {
    let mut status = snapshot.status.clone().unwrap_or_default();
    status.legs.retain(|leg| leg.node != node);
    context.snapshots.set_status(snapshot, &status).await?;
    Ok(())
}
