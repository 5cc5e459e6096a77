//! Finding the data of a Volume that has lost its status, or has been made again.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_api::{self as api};
use davit_resources::{
    FOR_CLAIM, GIVE_UP_LEG, HANDLE, Handle, Leg, LegState, Reason as Obstacle, StorageCluster,
    StoragePool, Volume,
};
use kube::{Resource, ResourceExt};
use serde_json::json;
use uuid::Uuid;

use super::history::AgentView;
use super::hitch::{self, Halt, Hitch, hitch};
use super::volume::Pass;
use super::{binding, manifests, naming, record, sight, witnesses};
use crate::agents::{Agent, Summary};
use crate::names;
use crate::reconcile::cluster;
use crate::runtime::cache::{Cache, Kind};
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;

/// The handle that the object had when it was saved.
pub fn former_handle(object: &impl Resource) -> Result<Option<Handle>, Hitch> {
    let text = object.annotations().get(HANDLE);
    let unreadable = |_| hitch(Obstacle::InvalidSpec, format!("{HANDLE} is not a handle"));
    text.map(|it| it.parse().map_err(unreadable)).transpose()
}

/// Tools that restore objects drop the status, and keep annotations.
pub async fn annotate<K: Kind>(
    cache: &Cache<K>,
    object: &K,
    handle: Option<&String>,
) -> Result<K, Error> {
    if handle.is_none() || object.annotations().get(HANDLE) == handle {
        return Ok(object.clone());
    }
    let patch = json!({"metadata": {"annotations": {HANDLE: handle}}});
    cache.merge(object, patch).await
}

pub fn not_found() -> Hitch {
    let why = format!(
        "it has been in use, and no node that can be reached has it; bring that node back, \
         or remove the annotation {HANDLE} to start afresh"
    );
    hitch(Obstacle::Offline, why)
}

impl Pass<'_> {
    /// The volumes of its name on these hosts, each with the leg that it would be.
    pub fn namesakes(
        &self,
        pool: &StoragePool,
        hosts: &[String],
    ) -> Result<Vec<(Leg, api::Volume)>, Halt> {
        let (name, spec) = (naming::on_agent(&self.volume), &self.volume.spec);
        let uuid = former_handle(&self.volume)?.map(|it| it.id).or(spec.uuid);
        // Drives of release 0.1.0 do not name their cluster, so their pools' UUIDs may be lost.
        let is_of_another_pool = |found: &api::Volume| {
            let has_it =
                |it: &StoragePool| names::agent_pool(it).map(|it| it.to_string()) == found.pool;
            !has_it(pool) && !self.context.pools.filter(has_it).is_empty() || found.pool.is_none()
        };
        let mut all = Vec::new();
        for agent in hosts
            .iter()
            .filter_map(|host| hitch::followed(self.context, host))
        {
            let report = agent.report();
            if report.is_pending() {
                return Err(Halt::Unknown);
            }
            let Some(found) = report.volumes.values().find(|it| it.name == name) else {
                continue;
            };
            if is_of_another_pool(found)
                || uuid.is_some_and(|it| it != found.uuid)
                || spec.encryption.is_some_and(|it| it != found.encryption)
            {
                let why = format!(
                    "{} has a volume {name} with another pool, uuid or encryption",
                    agent.worker
                );
                return Err(hitch(Obstacle::InvalidSpec, why).into());
            }
            let node = report.nodes.get(&found.node).ok_or(Halt::Unknown)?.uuid;
            all.push((
                Leg::new(agent.worker.clone(), node, LegState::InSync),
                found.clone(),
            ));
        }
        Ok(all)
    }

    /// Whether it has been made, though its status does not say so.
    pub fn was_made(&self) -> bool {
        self.volume.annotations().contains_key(HANDLE) || self.noted_leg().is_some()
    }

    /// Takes the newest record that any host has. Gives nothing if the volume is a new one.
    pub fn adopt(
        &mut self,
        pool: &StoragePool,
        cluster: &StorageCluster,
    ) -> Result<Option<api::Volume>, Halt> {
        if !cluster::is_activated(cluster) {
            let why = format!("StorageCluster {} is not active", cluster.name_any());
            return Err(hitch(Obstacle::ClusterNotReady, why).into());
        }
        // The pool has yet to follow its cluster, which has just found its UUID on the drives.
        let uuid = cluster::uuid(cluster).map(|it| names::pool_uuid(it, pool).into());
        if names::agent_pool(pool) != uuid {
            return Err(Halt::Unknown);
        }
        let nodes = self.context.nodes_of(cluster);
        let mut hosts: Vec<_> = nodes.iter().map(|it| it.spec.worker_node.clone()).collect();
        hosts.sort();
        hosts.dedup();
        hosts.retain(|it| !self.has_unfinished_leg_on(it));
        let epoch = |(leg, it): &(Leg, api::Volume)| record::stored_by(leg.node, it).epoch;
        let Some((_, found)) = self.namesakes(pool, &hosts)?.into_iter().max_by_key(epoch) else {
            return self.require_new(&hosts).map(|()| None);
        };
        let views = AgentView::gather(self.context, &self.volume, found.uuid);
        let told = views.iter().map(AgentView::host_view);
        let records = told.flat_map(|it| it.witnessed.into_iter().chain(it.leg.map(|leg| leg.1)));
        let mut newest = records.max_by_key(|it| it.epoch).ok_or(Halt::Unknown)?;
        // A volume with one leg grows without its record.
        let legs = views.iter().filter_map(|it| it.leg.as_ref());
        let members = legs.filter(|(node, _)| newest.state(*node).is_some());
        newest.size = members.fold(newest.size, |size, (_, it)| size.max(it.size));

        let before = self.status.clone();
        self.take_up(&newest, &views);
        let is_awaited =
            |leg: &&Leg| leg.host == leg.node.to_string() && !sight::is_given_up(&self.volume, leg);
        let Some(node) = record::in_sync(&self.status)
            .find(is_awaited)
            .map(|it| it.node)
        else {
            return Ok(Some(found));
        };
        self.status = before;
        let why = format!(
            "its leg on node {node} may be newer than those that are online; if it is gone for good, \
             annotate the volume with {GIVE_UP_LEG}={node}"
        );
        Err(hitch(Obstacle::Offline, why).into())
    }

    /// No host that can be reached has it, and an empty volume must not take its place.
    fn require_new(&self, hosts: &[String]) -> Result<(), Halt> {
        if self.volume.annotations().contains_key(HANDLE) {
            return Err(not_found().into());
        }
        self.require_claim_without_data()?;
        let spec = &self.volume.spec;
        // What release 0.1.0 saved has no handle.
        let looks_used = (spec.content.is_some() || !spec.attachments.is_empty())
            && spec.restore.is_none()
            && spec.counterpart.is_none();
        let given_up: Vec<_> = sight::given_up(&self.volume).collect();
        let may_have_it = |host: &&String| {
            looks_used
                && self.context.agents.connected(host).is_none()
                && !given_up.contains(&host.as_str())
        };
        let silent = || hosts.iter().find(may_have_it).cloned();
        let Some(host) = self.noted_leg().map(|leg| leg.host).or_else(silent) else {
            return Ok(());
        };
        let why = format!(
            "its data may be on {host}, which cannot be asked; if that is gone for good, \
             annotate the volume with {GIVE_UP_LEG}={host} to start afresh"
        );
        Err(hitch(Obstacle::Offline, why).into())
    }

    /// A StatefulSet makes its claims again as soon as Kubernetes has lost them.
    fn require_claim_without_data(&self) -> Result<(), Hitch> {
        let (context, own) = (self.context, naming::on_agent(&self.volume));
        let Some(claim) = self.volume.annotations().get(FOR_CLAIM) else {
            return Ok(());
        };
        // The notes may lag behind the objects.
        let is_let_go = |volume: &Arc<Volume>| {
            let uuid = volume.status.as_ref().and_then(|it| it.uuid);
            let pv = uuid.and_then(|it| binding::pv_of(context, volume, it));
            is_deleted(&**volume) || pv.is_some_and(|pv| !manifests::is_kept_for(&pv, claim))
        };
        let has_its_data = |(uuid, note): &(Uuid, Arc<Summary>)| {
            note.name != own
                && !witnesses::places(context, *uuid, note).is_empty()
                && !(context.volumes_named(&note.name).iter()).any(is_let_go)
        };
        let mut agents = context.agents.all();
        agents.retain(|it| it.report().connected);
        let Some((_, note)) = newest_notes(&agents, claim).into_iter().find(has_its_data) else {
            return Ok(());
        };
        let why = format!(
            "the data of the claim {claim} is in the volume {}; \
             run `davit-controller --recover`, and the claim is bound to that; \
             deleting that Volume instead erases the data",
            note.name
        );
        Err(hitch(Obstacle::ClaimHasData, why))
    }

    /// A leg that the witnesses name for a volume of this name, and that may still exist.
    fn noted_leg(&self) -> Option<Leg> {
        let notes = newest_notes(&self.context.agents.all(), &naming::on_agent(&self.volume));
        let mut legs =
            (notes.iter()).flat_map(|(uuid, note)| witnesses::places(self.context, *uuid, note));
        legs.find(|leg| !sight::is_given_up(&self.volume, leg))
    }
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
