//! Finding the data of a Snapshot that has lost its status.

use davit_api as api;
use davit_policy::Reason;
use davit_policy::volume::UNKNOWN;
use davit_resources::{
    HANDLE, Handle, Leg, LegState, Snapshot, SnapshotStatus, StorageCluster, StoragePool,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use uuid::Uuid;

use crate::actions::{data, snapshots};
use crate::names;
use crate::runtime::Result;
use crate::state::{Context, notes};

/// The status of one that has been taken before. It must never be taken again, of today's data.
pub async fn find(context: &Context, object: &Snapshot) -> Result<Option<SnapshotStatus>> {
    let former = data::former_handle(object)?;
    let volume = context.volumes.beside(object, &object.spec.volume);
    // While there is a Volume, its snapshots are found by their names.
    let noted = || noted_uuid(context, object).filter(|_| volume.is_none());
    let Some(uuid) = former.as_ref().map(|it| it.id).or_else(noted) else {
        return Ok(None);
    };
    let namespace = object.namespace().unwrap_or_default();
    let mut clusters = context.clusters.in_namespace(&namespace);
    clusters.retain(|it| it.is_activated());
    if !clusters.iter().all(|it| context.all_agents_tried(it)) {
        return Err(UNKNOWN.into());
    }
    clusters.sort_by_key(|it| cluster_id(it) != former.as_ref().map(|it| it.cluster));
    let found = (clusters.iter()).find_map(|it| Some((it, copies(context, it, uuid)?)));
    let (cluster, (first, legs)) = found.ok_or_else(data::not_found)?;
    let is_there = |leg: &Leg| legs.iter().any(|it| it.node == leg.node);
    let mut owners = context.index.snapshots_by_uuid.get(&uuid);
    owners.retain(|it| it.namespace() == object.namespace() && it.legs().iter().any(is_there));
    if let Some(owner) = owners.first().map(|it| it.name_any()) {
        let why = format!("it is a copy of {owner}; remove the annotation {HANDLE}");
        return Err(Reason::InvalidSpec.because(why).into());
    }

    let id_of = |pool: &StoragePool| names::agent_pool(pool).map(|it| it.to_string());
    let pool = context.pools_of(cluster).into_iter().min_by_key(|pool| {
        let was_its = former.as_ref().is_some_and(|it| it.pool == id_of(pool));
        let is_its_volumes = volume.iter().any(|it| it.spec.pool == pool.name_any());
        !was_its && !is_its_volumes
    });
    let pool = pool.ok_or_else(|| Reason::PoolNotReady.because("its cluster has no pool"))?;
    let handle = former.unwrap_or(Handle {
        cluster: cluster_id(cluster).ok_or(UNKNOWN)?,
        pool: id_of(&pool),
        id: uuid,
    });
    let id = first.volume_uuid;
    let mut status = SnapshotStatus {
        handle: Some(handle.to_string()),
        volume_uuid: Some(id),
        volume_handle: Some(Handle { id, ..handle }.to_string()),
        pool: Some(pool.name_any()),
        legs,
        content: Some(snapshots::content(context, object, &object.spec.volume, id).await?),
        ..object.status.clone().unwrap_or_default()
    };
    describe(&mut status, &first);
    Ok(Some(status))
}

/// Takes what an agent says of its copy into the status.
pub fn describe(status: &mut SnapshotStatus, copy: &api::Snapshot) {
    (status.uuid, status.size) = (Some(copy.uuid), Some(copy.size));
    let created = Timestamp::from_second(copy.created.cast_signed());
    status.created_at = created.ok().map(Time);
}

fn noted_uuid(context: &Context, object: &Snapshot) -> Option<Uuid> {
    let name = names::on_agent(object);
    context.agents.all().into_iter().find_map(|agent| {
        let report = agent.report();
        let mut notes = report.notes.find(&name).map(|it| it.0);
        notes.find(|uuid| report.snapshots.contains_key(uuid))
    })
}

fn cluster_id(cluster: &StorageCluster) -> Option<Uuid> {
    cluster.uuid()?.parse().ok()
}

/// One of the copies in this cluster, and the places of all.
fn copies(
    context: &Context,
    cluster: &StorageCluster,
    uuid: Uuid,
) -> Option<(api::Snapshot, Vec<Leg>)> {
    let (mut first, mut legs, mut noted) = (None, Vec::new(), Vec::new());
    for node in context.nodes_of(cluster) {
        let Some(agent) = context.followed(&node.spec.worker_node) else {
            continue;
        };
        let (report, name) = (agent.report(), names::agent_node(&node));
        noted.extend(report.notes.get(uuid).cloned());
        let found = report.snapshots.get(&uuid).filter(|it| it.node == name);
        if let Some((found, node)) = found.zip(report.nodes.get(&name)) {
            legs.push(Leg::new(agent.worker.clone(), node.uuid, LegState::InSync));
            first.get_or_insert_with(|| found.clone());
        }
    }
    // A copy whose host is away must not be forgotten.
    for leg in noted.iter().flat_map(|it| notes::places(context, uuid, it)) {
        if legs.iter().all(|it| it.node != leg.node) {
            legs.push(leg);
        }
    }
    Some((first?, legs))
}
