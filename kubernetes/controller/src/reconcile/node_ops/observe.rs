//! What lies on a node, by the objects and by what its agent says.

use std::collections::HashSet;
use std::sync::Arc;

use davit_api::{VolumeStatus, wire_name};
use davit_policy::Outcome;
use davit_policy::node::{CommandState, NodeCommand, NodeState};
use davit_policy::node_ops::contents::{HostedOrphan, HostedVolume, NodeContents, SystemVolumes};
use davit_policy::snapshot::CopyState;
use davit_resources::{
    Snapshot, SnapshotStatus, StorageCluster, StorageNode, StorageNodeOps, Volume, VolumeState,
};
use kube::ResourceExt;
use uuid::Uuid;

use crate::names;
use crate::state::Context;
use crate::state::orphans::{self, Observation};

/// An operation and its node.
pub struct Operation<'a> {
    pub context: &'a Context,
    pub ops: &'a StorageNodeOps,

    pub node: &'a StorageNode,
}

pub struct Observed {
    pub contents: NodeContents,
    /// The objects of `contents.volumes`, in their order.
    pub volumes: Vec<Arc<Volume>>,
    /// The orphans that another node has too.
    pub spare_copies: Vec<Arc<Snapshot>>,
    /// The names of all that its agent has.
    pub on_agent: Vec<String>,
}

impl Operation<'_> {
    pub fn cluster(&self) -> Result<Arc<StorageCluster>, Outcome> {
        let cluster = self.context.cluster_of(self.node);
        cluster.ok_or_else(|| Outcome::aborted("the node's set or cluster is gone"))
    }

    /// The node's UUID. Only a node that has one can be locked.
    pub fn id(&self) -> Uuid {
        self.node.id().unwrap_or_default()
    }

    pub async fn send(&self, command: NodeCommand) -> Option<CommandState> {
        let purpose = self.ops.uid().unwrap_or_default();
        (self.context.agents.command(self.node, command, &purpose)).await
    }

    /// Fails if the operation's filter of system volumes is invalid.
    pub fn observe(&self) -> Result<Observed, Outcome> {
        let (context, id, drain) = (self.context, self.id(), self.ops.spec.drain.as_ref());
        let filter = drain.and_then(|it| it.system_volume_filter_regex.as_deref());
        let mut volumes = context.volumes_on(id);
        volumes.sort_by_key(|it| it.name_any());
        let mut observed = Observed {
            contents: NodeContents {
                node: id,
                system: SystemVolumes::new(filter)?,
                volumes: volumes.iter().map(|it| hosted(it)).collect(),
                ..NodeContents::default()
            },
            volumes,
            spare_copies: Vec::new(),
            on_agent: Vec::new(),
        };
        let mut snapshots = [context.snapshots_on(id), self.read_report(&mut observed)].concat();
        snapshots.sort_by_key(|it| (it.name_any(), it.uid()));
        snapshots.dedup_by_key(|it| it.uid());
        let carriers: HashSet<_> = observed.volumes.iter().filter_map(|it| it.uuid()).collect();
        for snapshot in snapshots {
            if let Some((status, uuid)) = snapshot.status.as_ref().zip(snapshot.uuid())
                && status.volume_uuid.is_some_and(|it| !carriers.contains(&it))
            {
                let has_spare = self.has_spare(status, uuid);
                observed.contents.orphans.push(HostedOrphan {
                    name: snapshot.name_any(),
                    has_spare,
                    is_moving: is_moving(context, &snapshot, status),
                });
                observed.spare_copies.extend(has_spare.then_some(snapshot));
            }
        }
        Ok(observed)
    }

    /// Notes all that the agent has on the node, and returns the Snapshots that stand for some of it.
    fn read_report(&self, observed: &mut Observed) -> Vec<Arc<Snapshot>> {
        let (context, contents, mut snapshots) = (self.context, &mut observed.contents, Vec::new());
        let Some(agent) = context.agents.connected(&self.node.spec.worker_node) else {
            return snapshots;
        };
        let has_object = |uuid| !context.volumes_with_uuid(uuid).is_empty();
        let is_unfinished = |name: &str| {
            let named = context.volumes_named(name);
            let mut legs = named
                .iter()
                .flat_map(|it| &it.status)
                .flat_map(|it| &it.unfinished);
            legs.any(|leg| leg.node == self.id())
        };
        let (report, name) = (agent.report(), names::agent_node(self.node));
        for volume in report.volumes.values().filter(|it| it.node == name) {
            observed.on_agent.push(volume.name.clone());
            if !has_object(volume.uuid) && !is_unfinished(&volume.name) {
                (contents.unmanaged_volumes).push((volume.name.clone(), volume.uuid));
            }
        }
        for snapshot in report.snapshots.values().filter(|it| it.node == name) {
            observed.on_agent.push(snapshot.name.clone());
            let objects = context.index.snapshots_by_uuid.get(&snapshot.uuid);
            if objects.is_empty() && !has_object(snapshot.volume_uuid) {
                contents.unmanaged_snapshots.push(snapshot.name.clone());
            }
            snapshots.extend(objects);
        }
        snapshots
    }

    /// Whether another node that is online has the snapshot, and is listed as having it.
    fn has_spare(&self, status: &SnapshotStatus, snapshot: Uuid) -> bool {
        self.context.peers_of(self.node).iter().any(|other| {
            let is_listed = (status.legs.iter()).any(|it| Some(it.node) == other.id());
            let agent = self.context.agents.connected(&other.spec.worker_node);
            is_listed
                && other.state() == Some(NodeState::Online)
                && agent.is_some_and(|agent| {
                    let (report, name) = (agent.report(), names::agent_node(other));
                    let found = report.snapshots.get(&snapshot);
                    found.is_some_and(|it| it.node == name && it.status == VolumeStatus::Online)
                })
        })
    }
}

fn hosted(volume: &Volume) -> HostedVolume {
    HostedVolume {
        name: volume.name_any(),
        legs: volume.legs().to_vec(),
        pinned_to: volume.pin(),
        is_claimed: volume.is_claimed() || !volume.spec.attachments.is_empty(),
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

/// The node's volumes that are not online, if the operation says `reattachVolume`.
pub fn awaited_volumes(&Operation { context, ops, node }: &Operation) -> Vec<String> {
    let agent = context.agents.get(&node.spec.worker_node);
    let (Some(true), Some(agent), Some(id)) = (ops.spec.reattach_volume, agent, node.id()) else {
        return Vec::new();
    };
    let (report, name) = (agent.report(), names::agent_node(node));
    let absent =
        (report.volumes.values()).filter(|it| it.node == name && it.status != VolumeStatus::Online);
    let absent = Vec::from_iter(absent.map(|it| format!("{} ({})", it.name, wire_name(it.status))));
    if !absent.is_empty() {
        return absent;
    }
    // Their objects have to say so too.
    let offline = context.volumes_on(id).into_iter().filter(|it| {
        let state = it.status.as_ref().and_then(|it| it.state);
        it.head_node() == Some(id) && state == Some(VolumeState::Offline)
    });
    offline.map(|it| it.name_any()).collect()
}
