//! A migration's volume and destination, as the caches show them.

use std::sync::Arc;

use davit_api::wire_name;
use davit_policy::balance::REALIGNMENT;
use davit_policy::migration::{self, ObservedMigration, Progress, Request};
use davit_policy::volume::Route;
use davit_resources::{
    BY_VOLUME_NAME, DRAIN_NODE, MigrationPath, NodeState, StorageCluster, StorageNode, Volume,
    VolumeMigration,
};
use kube::ResourceExt;
use uuid::Uuid;

use crate::runtime::is_deleted;
use crate::state::{Context, binding};

/// The volume that the migration is about, with its cluster.
pub async fn subject(
    context: &Context,
    migration: &VolumeMigration,
) -> Result<(Arc<Volume>, Arc<StorageCluster>), String> {
    let name = migration.spec.pv_name.trim();
    let volume = if let Some(uuid) = migration.volume_uuid() {
        // Its copy in another cluster has the same UUID.
        let cluster = (migration.status.as_ref()).and_then(|it| it.cluster_uuid.as_deref());
        let found = context.volumes_with_uuid(uuid).into_iter().find(|it| {
            let handle = it.status.as_ref().and_then(|it| it.handle.as_ref());
            it.metadata.namespace == migration.metadata.namespace
                && handle.is_some_and(|it| it.starts_with(cluster.unwrap_or_default()))
        });
        found.ok_or("the volume has been deleted")?
    } else if let Some(name) = name.strip_prefix(BY_VOLUME_NAME) {
        let found = context.volumes.beside(migration, name);
        let found = found.filter(|it| it.uuid().is_some());
        found.ok_or_else(|| format!("this namespace has no Volume {name:?} that has been made"))?
    } else {
        // Each kind has its own watch, so one that was made just before may yet show.
        let all = &context.persistent_volumes;
        all.until(|all| all.get("", name).is_some()).await;
        let pv = all.get("", name);
        let pv = pv.ok_or_else(|| format!("there is no PersistentVolume {name:?}"))?;
        binding::primary_of(context, &pv)?
    };
    // The right to make a migration in one namespace gives none over another's cluster.
    if let Some(namespace) = volume.namespace()
        && Some(&namespace) != migration.metadata.namespace.as_ref()
    {
        return Err(format!(
            "the volume's cluster is in the namespace {namespace}; make the migration there"
        ));
    }
    let cluster = context.cluster_of_volume(&volume);
    let cluster = cluster.ok_or("the volume's pool or cluster is gone")?;
    Ok((volume, cluster))
}

pub fn migration<'a>(migration: &VolumeMigration, volume: &'a Volume) -> ObservedMigration<'a> {
    let mut in_sync = volume.status.iter().flat_map(|it| it.in_sync());
    let by = migration.requester();
    ObservedMigration {
        own_move: volume.latest_move().filter(|it| it.by == by),
        has_started: (migration.status.as_ref()).is_some_and(|it| it.started_at.is_some()),
        has_arrived: in_sync.any(|leg| Some(leg.node) == migration.target()),
        wants_abort: migration.spec.abort == Some(true),
        is_deleted: is_deleted(migration),
    }
}

fn target(
    context: &Context,
    migration: &VolumeMigration,
    cluster: &StorageCluster,
) -> Option<(Uuid, Arc<StorageNode>)> {
    let (uuid, nodes) = (migration.target()?, context.nodes_of(cluster));
    Some((uuid, nodes.into_iter().find(|it| it.id() == Some(uuid))?))
}

/// With the options that the CSI driver gives the kernel. `None` while the target is not reported.
pub fn new_paths(
    context: &Context,
    migration: &VolumeMigration,
    volume: &Volume,
    cluster: &StorageCluster,
) -> Option<Vec<MigrationPath>> {
    let node = context.node_report(&target(context, migration, cluster)?.1)?;
    let status = volume.status.as_ref()?;
    let legs = (status.legs_and_arriving()).filter(|leg| leg.node == node.uuid);
    let paths = legs.flat_map(|leg| leg.paths()).map(|it| MigrationPath {
        nqn: status.nqn.clone().unwrap_or_default(),
        ip: it.ip.to_string(),
        port: it.port.into(),
        transport: wire_name(it.transport),
        reconnect_delay: Some(1),
        ctrl_loss_tmo: Some(-1),
        ..MigrationPath::default()
    });
    Some(paths.collect())
}

pub fn route(
    context: &Context,
    migration: &VolumeMigration,
    volume: &Volume,
    cluster: &StorageCluster,
) -> Result<Route, Progress> {
    if !cluster.spec.balance().allows_moves() {
        let cause = "the cluster's `volumeMigrationSettings.enabled` is false";
        return Err(Progress::Refused(cause.to_owned()));
    }
    let (to, node) = target(context, migration, cluster).ok_or_else(|| {
        let (cluster, uuid) = (cluster.name_any(), &migration.spec.target_node_uuid);
        Progress::Refused(format!("the cluster {cluster} has no node {uuid:?}"))
    })?;
    if let Some(cause) = other_move(context, volume, cluster) {
        return Err(Progress::Deferred(cause));
    }
    migration::route(&Request {
        volume: &volume.status.clone().unwrap_or_default(),
        sites: &context.sites(cluster),
        to,
        to_name: &node.name_any(),
        to_state: node.state().unwrap_or(NodeState::Unknown),
        leaving: (migration.labels().get(DRAIN_NODE)).and_then(|it| it.parse().ok()),
    })
}

/// What must end before the volume can move.
fn other_move(context: &Context, volume: &Volume, cluster: &StorageCluster) -> Option<String> {
    if let Some(other) = volume.active_move() {
        return Some(format!("the volume is being moved by {}", other.by));
    }
    // A status holds one move, and the migration that asked for it has yet to read the outcome.
    let asked = |it: &VolumeMigration| volume.latest_move().is_some_and(|m| m.by == it.requester());
    if let Some(other) = (context.migrations.filter(|it| !it.has_ended() && asked(it))).first() {
        let name = other.name_any();
        return Some(format!("the VolumeMigration {name} is ending"));
    }
    let is_realigned = |it: &Arc<Volume>| it.active_move().is_some_and(|it| it.by == REALIGNMENT);
    if context.volumes_of(cluster).iter().any(is_realigned) {
        return Some("the cluster is being realigned".to_owned());
    }
    let mut nodes = context.nodes_of(cluster).into_iter();
    let moving = nodes.find(|node| context.migration_target(node).is_some())?;
    Some(format!("the node {} is migrating", moving.name_any()))
}
