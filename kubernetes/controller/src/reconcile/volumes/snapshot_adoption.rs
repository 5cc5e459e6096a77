//! Finding the data of a Snapshot that has lost its status, and leaving the notes for that.

use std::sync::Arc;

use davit_api::{self as api};
use davit_resources::{
    HANDLE, Handle, Leg, LegState, Reason as Obstacle, Snapshot, SnapshotStatus, StorageCluster,
    StoragePool,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use uuid::Uuid;

use super::hitch::{self, Halt, hitch};
use super::{adoption, manifests, naming, snapshot, witnesses};
use crate::agents::Summary;
use crate::names;
use crate::reconcile::{cluster, hosts};
use crate::state::Context;

/// The status of one that has been taken before. It must never be taken again, of today's data.
pub async fn adopt(context: &Context, object: &Snapshot) -> Result<Option<SnapshotStatus>, Halt> {
    let former = adoption::former_handle(object)?;
    let volume = context.volumes.beside(object, &object.spec.volume);
    // While there is a Volume, that finds its snapshots by their names.
    let witnessed = || noted_uuid(context, object).filter(|_| volume.is_none());
    let Some(uuid) = former.as_ref().map(|it| it.id).or_else(witnessed) else {
        return Ok(None);
    };
    let namespace = object.namespace().unwrap_or_default();
    let mut clusters = context.clusters.in_namespace(&namespace);
    clusters.retain(|it| cluster::is_activated(it));
    if !clusters.iter().all(|it| hosts::all_heard(context, it)) {
        return Err(Halt::Unknown);
    }
    clusters.sort_by_key(|it| cluster_id(it) != former.as_ref().map(|it| it.cluster));
    let mut found = clusters.iter().map(|it| (it, copies(context, it, uuid)));
    let (cluster, (first, legs)) =
        (found.find_map(|(it, copies)| Some((it, copies?)))).ok_or_else(adoption::not_found)?;
    let owns_it = |it: &Arc<Snapshot>| {
        let is_there = |leg: &Leg| legs.iter().any(|it| it.node == leg.node);
        (it.status.as_ref()).is_some_and(|it| it.uuid == Some(uuid) && it.legs.iter().any(is_there))
    };
    if let Some(owner) = context
        .snapshots
        .in_namespace(&namespace)
        .into_iter()
        .find(owns_it)
    {
        let why = format!(
            "it is a copy of {}; remove the annotation {HANDLE}",
            owner.name_any()
        );
        return Err(hitch(Obstacle::InvalidSpec, why).into());
    }

    let id_of = |pool: &StoragePool| names::agent_pool(pool).map(|it| it.to_string());
    let pool = context.pools_of(cluster).into_iter().min_by_key(|pool| {
        let was_its = former.as_ref().is_some_and(|it| it.pool == id_of(pool));
        !was_its
            && volume
                .as_ref()
                .is_none_or(|it| it.spec.pool != pool.name_any())
    });
    let pool = pool.ok_or_else(|| hitch(Obstacle::PoolNotReady, "its cluster has no pool"))?;
    let handle = former.unwrap_or(Handle {
        cluster: cluster_id(cluster).ok_or(Halt::Unknown)?,
        pool: id_of(&pool),
        id: uuid,
    });
    let of_volume = Handle {
        id: first.volume_uuid,
        ..handle.clone()
    };
    let content = snapshot::content(context, object, &object.spec.volume, first.volume_uuid);
    Ok(Some(SnapshotStatus {
        uuid: Some(uuid),
        handle: Some(handle.to_string()),
        volume_uuid: Some(first.volume_uuid),
        volume_handle: Some(of_volume.to_string()),
        pool: Some(pool.name_any()),
        size: Some(first.size),
        created_at: Timestamp::from_second(first.created.cast_signed())
            .ok()
            .map(Time),
        legs,
        content: Some(content.await?),
        ..object.status.clone().unwrap_or_default()
    }))
}

/// With the agents that have a copy, since a mirror's legs do not know its name.
pub fn leave_notes(context: &Context, object: &Snapshot, status: &SnapshotStatus) {
    let (name, manifests) = (naming::on_agent(object), manifests::of_snapshot(object));
    let note = witnesses::note(&name, None, &status.legs, manifests);
    let Some((uuid, note)) = status.uuid.zip(note) else {
        return;
    };
    let summary = Summary::of(&note);
    for agent in (status.legs.iter()).filter_map(|leg| context.agents.connected(&leg.host)) {
        agent.send_note(uuid, (&note, &summary));
    }
}

fn noted_uuid(context: &Context, object: &Snapshot) -> Option<Uuid> {
    let name = naming::on_agent(object);
    context.agents.all().into_iter().find_map(|agent| {
        let report = agent.report();
        let mut notes = report.notes.iter();
        let (uuid, _) =
            notes.find(|(uuid, it)| it.name == name && report.snapshots.contains_key(uuid))?;
        Some(uuid)
    })
}

fn cluster_id(cluster: &StorageCluster) -> Option<Uuid> {
    cluster::uuid(cluster)?.parse().ok()
}

fn copies(
    context: &Context,
    cluster: &StorageCluster,
    uuid: Uuid,
) -> Option<(api::Snapshot, Vec<Leg>)> {
    let (mut first, mut legs, mut witnessed) = (None, Vec::new(), Vec::new());
    for node in context.nodes_of(cluster) {
        let Some(agent) = hitch::followed(context, &node.spec.worker_node) else {
            continue;
        };
        let (report, name) = (agent.report(), names::agent_node(&node));
        witnessed.extend(report.notes.get(uuid).cloned());
        let found = report.snapshots.get(&uuid).filter(|it| it.node == name);
        if let Some((found, node)) = found.zip(report.nodes.get(&name)) {
            legs.push(Leg::new(agent.worker.clone(), node.uuid, LegState::InSync));
            first.get_or_insert_with(|| found.clone());
        }
    }
    // A copy whose host is away must not be forgotten.
    for leg in witnessed
        .iter()
        .flat_map(|it| witnesses::places(context, uuid, it))
    {
        if legs.iter().all(|it| it.node != leg.node) {
            legs.push(leg);
        }
    }
    Some((first?, legs))
}
