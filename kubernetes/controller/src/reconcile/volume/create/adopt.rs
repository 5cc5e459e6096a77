//! Finding the data of a Volume that has lost its status, or has been made again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use davit_api as api;
use davit_policy::volume::{UNKNOWN, readiness, stored_membership};
use davit_policy::{Cause, Reason, failover};
use davit_resources::{FOR_CLAIM, GIVE_UP_LEG, HANDLE, Leg, StorageCluster, StoragePool, Volume};
use kube::ResourceExt;
use uuid::Uuid;

use crate::actions::{data, manifests, membership};
use crate::agents::{Agent, Summary};
use crate::names;
use crate::reconcile::volume::Draft;
use crate::runtime::{Result, is_deleted};
use crate::state::{Context, binding, notes};

/// Whether it has been made, though its status does not say so.
pub fn was_made(context: &Context, volume: &Volume) -> bool {
    volume.annotations().contains_key(HANDLE) || noted_leg(context, volume).is_some()
}

/// Takes the newest membership that any host has. Returns nothing if the volume is a new one.
pub fn run(
    draft: &mut Draft,
    pool: &StoragePool,
    cluster: &StorageCluster,
) -> Result<Option<api::Volume>> {
    let context = draft.context;
    let volume = &draft.object;
    if !cluster.is_activated() {
        let why = format!("StorageCluster {} is not active", cluster.name_any());
        return Err(Reason::ClusterNotReady.because(why).into());
    }
    // The pool has yet to follow its cluster, which has just found its UUID on the drives.
    if names::agent_pool(pool) != cluster.uuid().map(|it| names::pool_uuid(it, pool).into()) {
        return Err(UNKNOWN.into());
    }
    let mut workers = context.workers_of(cluster);
    workers.retain(|it| !draft.status.has_unfinished_leg_on(it));
    let mut legs = Vec::new();
    for worker in &workers {
        legs.extend(find_on(context, volume, pool, worker)?);
    }
    let Some((_, found)) =
        (legs.into_iter()).max_by_key(|(node, it)| stored_membership(*node, it).epoch)
    else {
        check_is_new(context, volume, &workers)?;
        return Ok(None);
    };
    let hosts = context.observe_hosts(volume, found.uuid);
    let newest = failover::newest_membership(&hosts).ok_or(UNKNOWN)?;
    let mut adopted = draft.status.mirror.clone();
    membership::adopt(context, &mut adopted, &newest, &hosts);
    // A leg whose host nobody knows is listed under its node's UUID.
    let is_awaited = |leg: &&Leg| leg.host == leg.node.to_string() && !volume.has_given_up(leg);
    if let Some(leg) = adopted.in_sync().find(is_awaited) {
        return Err(readiness::may_be_newer(&format!("node {}", leg.node), &leg.host).into());
    }
    draft.status.mirror = adopted;
    Ok(Some(found))
}

/// The volume of its name on this worker, with the UUID of its node.
pub fn find_on(
    context: &Context,
    volume: &Volume,
    pool: &StoragePool,
    worker: &str,
) -> Result<Option<(Uuid, api::Volume)>> {
    let (name, spec) = (names::on_agent(volume), &volume.spec);
    let uuid = data::former_handle(volume)?.map(|it| it.id).or(spec.uuid);
    let Some(agent) = context.followed(worker) else {
        return Ok(None);
    };
    let report = agent.report();
    if report.is_pending() {
        return Err(UNKNOWN.into());
    }
    let Some(found) = report.volumes.values().find(|it| it.name == name) else {
        return Ok(None);
    };
    // Drives of release 0.1.0 do not name their cluster, so their pools' UUIDs may be lost.
    let has_it = |it: &StoragePool| names::agent_pool(it).map(|it| it.to_string()) == found.pool;
    if !has_it(pool) && !context.pools.filter(has_it).is_empty()
        || found.pool.is_none()
        || uuid.is_some_and(|it| it != found.uuid)
        || spec.encryption.is_some_and(|it| it != found.encryption)
    {
        let why = format!("{worker} has a volume {name} with another pool, uuid or encryption");
        return Err(Reason::InvalidSpec.because(why).into());
    }
    let node = report.nodes.get(&found.node).ok_or(UNKNOWN)?;
    Ok(Some((node.uuid, found.clone())))
}

/// No host that can be reached has it, and an empty volume must not take its place.
fn check_is_new(
    context: &Context,
    volume: &Volume,
    workers: &BTreeSet<String>,
) -> Result<(), Cause> {
    if data::former_handle(volume)?.is_some() {
        return Err(data::not_found());
    }
    check_claim_has_no_data(context, volume)?;
    let spec = &volume.spec;
    // What release 0.1.0 saved has no handle.
    let looks_used = (spec.content.is_some() || !spec.attachments.is_empty())
        && spec.restore.is_none()
        && spec.counterpart.is_none();
    let may_have_it = |host: &&String| {
        looks_used
            && context.agents.connected(host).is_none()
            && volume.given_up().all(|it| it != *host)
    };
    let silent = || workers.iter().find(may_have_it).cloned();
    let noted = noted_leg(context, volume).map(|leg| leg.host);
    let Some(host) = noted.or_else(silent) else {
        return Ok(());
    };
    Err(Reason::Offline.because(format!(
        "its data may be on {host}, which cannot be asked; if that is gone for good, \
         annotate the volume with {GIVE_UP_LEG}={host} to start afresh"
    )))
}

/// A StatefulSet makes its claims again as soon as Kubernetes has lost them.
fn check_claim_has_no_data(context: &Context, volume: &Volume) -> Result<(), Cause> {
    let (own, Some(claim)) = (names::on_agent(volume), volume.annotations().get(FOR_CLAIM)) else {
        return Ok(());
    };
    // The notes may lag behind the objects.
    let is_released = |other: &Arc<Volume>| {
        let pv = (other.uuid()).and_then(|it| binding::pv_of(context, other, it));
        is_deleted(&**other) || pv.is_some_and(|pv| !manifests::is_kept_for(&pv, claim))
    };
    let has_its_data = |(uuid, note): &(Uuid, Arc<Summary>)| {
        note.name != own
            && !notes::places(context, *uuid, note).is_empty()
            && !context.volumes_named(&note.name).iter().any(is_released)
    };
    let mut agents = context.agents.all();
    agents.retain(|it| it.report().connected);
    let Some((_, note)) = newest_notes(&agents, claim).into_iter().find(has_its_data) else {
        return Ok(());
    };
    Err(Reason::ClaimHasData.because(format!(
        "the data of the claim {claim} is in the volume {}; \
         run `davit-controller --recover`, and the claim is bound to that; \
         deleting that Volume instead deletes the data",
        note.name
    )))
}

/// A leg that the witnesses name for a volume of this name, and that may still exist.
fn noted_leg(context: &Context, volume: &Volume) -> Option<Leg> {
    let newest = newest_notes(&context.agents.all(), &names::on_agent(volume));
    let mut legs = (newest.iter()).flat_map(|(uuid, note)| notes::places(context, *uuid, note));
    legs.find(|leg| !volume.has_given_up(leg))
}

/// Of each volume that has this name or claim.
fn newest_notes(agents: &[Arc<Agent>], key: &str) -> BTreeMap<Uuid, Arc<Summary>> {
    let mut newest = BTreeMap::new();
    for agent in agents {
        for (uuid, note) in agent.report().notes.find(key) {
            let known: &mut Arc<Summary> = newest.entry(uuid).or_insert(note.clone());
            if note.epoch() > known.epoch() {
                *known = note.clone();
            }
        }
    }
    newest.retain(|_, note| note.membership.is_some());
    newest
}
