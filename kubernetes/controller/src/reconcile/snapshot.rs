//! Snapshots. `adopt` finds one that has lost its status, and `repair` copies one whose volume is gone.
//!
//! The volume's UUID is written to the status before an agent is asked, and the snapshot's own UUID
//! afterwards. So a controller that dies in between never takes it twice.

mod adopt;
mod repair;

use std::sync::Arc;
use std::time::Duration;

use davit_api as api;
use davit_policy::volume::{RETRY, UNKNOWN, readiness};
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{CLAIMED, HANDLE, Handle, Leg, LegState, READY, Snapshot, Volume};
use kube::ResourceExt;
use uuid::Uuid;

use crate::actions::data::{FINALIZER, catch};
use crate::actions::snapshots::{self, NamedSnapshot};
use crate::actions::{manifests, notes, teardown};
use crate::agents::{Change, Subject, Summary};
use crate::names;
use crate::runtime::{self, Reconciler, Result, Trigger, is_deleted, trigger};
use crate::state::Context;
use crate::state::orphans::{self, Observation};

type Draft<'a> = runtime::Draft<'a, Snapshot>;

pub struct Snapshots {
    context: Arc<Context>,
    /// Held from counting the snapshots that are being copied to naming one more.
    starting_copy: tokio::sync::Mutex<()>,
}

pub async fn run(context: Arc<Context>) {
    context.await_agents().await;
    let reconciler = Snapshots {
        context: context.clone(),
        starting_copy: Default::default(),
    };
    runtime::run(&context.snapshots, reconciler).await;
}

impl Reconciler<Snapshot> for Snapshots {
    const RETRY: Duration = RETRY;

    fn triggers(&self) -> Vec<Trigger<Snapshot>> {
        let context = &self.context;
        vec![
            trigger(context, context.agents.changes(), affected_by),
            trigger(
                context,
                context.volumes.changes(),
                |context, volume| match context.volumes.contains(volume) {
                    true => Vec::new(),
                    false => context.snapshots_of(volume),
                },
            ),
            trigger(context, context.nodes.changes(), |context, node| {
                let mut all = node.id().map_or(Vec::new(), |it| context.snapshots_on(it));
                all.retain(|it| !orphans::has_volume(context, it));
                all
            }),
        ]
    }

    async fn reconcile(&self, snapshot: Arc<Snapshot>) -> Result<Outcome> {
        let (context, cache) = (&*self.context, &self.context.snapshots);
        if teardown::protect_data(context, cache, &snapshot).await? {
            return Ok(Outcome::Done);
        }
        let mut draft = Draft::new(cache, Snapshot::clone(&snapshot));
        let result = if is_deleted(&*snapshot) {
            match delete(context, &draft).await {
                Ok(()) => return Ok(Outcome::Done),
                Err(error) => Err(error),
            }
        } else {
            draft.object = cache.add_finalizer(&snapshot, FINALIZER).await?;
            self.converge(&mut draft).await
        };
        let outcome = catch(result)?.unwrap_or_else(Outcome::Blocked);
        let status = &mut draft.status;
        status.state = readiness::state(status.uuid.is_some(), outcome.cause(), status.state);
        status.observed_generation = draft.object.metadata.generation;
        draft.set_condition(READY, outcome.cause());
        draft.save().await?;
        Ok(outcome)
    }
}

impl Snapshots {
    async fn converge(&self, draft: &mut Draft<'_>) -> Result<Outcome> {
        let context = &*self.context;
        if draft.status.uuid.is_none()
            && let Some(found) = adopt::find(context, &draft.object).await?
        {
            draft.status = found;
        }
        if draft.status.legs.is_empty() {
            bind_to_volume(context, draft)?;
            draft.save().await?;
        }
        let volume = draft.status.volume_uuid.ok_or(UNKNOWN)?;
        let uuid = match draft.status.uuid {
            Some(uuid) => uuid,
            None => take(context, draft, volume).await?,
        };
        if let handle @ Some(_) = draft.status.handle.clone() {
            draft.annotate(HANDLE, handle).await?;
        }
        let outcome = match orphans::observe(context, &draft.object, &draft.status) {
            Observation::Orphaned(copies) => repair::run(self, draft, &copies).await?,
            Observation::Unknown => Outcome::Requeue(RETRY),
            Observation::NotOrphaned => {
                follow_volume(context, draft, uuid);
                Outcome::Done
            }
        };
        leave_notes(context, draft, uuid);
        check_copies(context, draft, uuid)?;
        Ok(outcome)
    }
}

fn affected_by(context: &Context, change: &Change) -> Vec<Arc<Snapshot>> {
    match &change.subject {
        Subject::Snapshot { name, .. } => match name.parse() {
            Ok(uuid) => context.index.snapshots_by_uuid.get(&uuid),
            Err(_) => context.snapshots_named(name),
        },
        Subject::Connection => context.index.snapshots_by_host.get(&change.worker),
        _ => Vec::new(),
    }
}

fn bind_to_volume(context: &Context, draft: &mut Draft) -> Result<(), Cause> {
    let name = &draft.object.spec.volume;
    let volume = context.volumes.beside(&draft.object, name).ok_or_else(|| {
        Reason::SourceNotFound.because(format!("there is no Volume {name} in this namespace"))
    })?;
    let made = (volume.status.as_ref().filter(|it| it.uuid.is_some())).ok_or_else(|| {
        Reason::SourceNotReady.because(format!("Volume {name} has not been made yet"))
    })?;
    let status = &mut draft.status;
    (status.volume_uuid, status.volume_handle) = (made.uuid, made.handle.clone());
    status.legs = made.legs.iter().map(copy_on).collect();
    status.pool = Some(volume.spec.pool.clone());
    Ok(())
}

async fn take(context: &Context, draft: &mut Draft<'_>, volume: Uuid) -> Result<Uuid> {
    let (name, source) = (names::on_agent(&draft.object), volume_of(context, draft));
    let (object, status) = (&draft.object, &mut draft.status);
    let snapshot = NamedSnapshot { volume, name };
    let taken = (snapshot.take(context, source.as_deref(), &status.legs)).await?;
    status.content = Some(snapshots::content(context, object, &object.spec.volume, volume).await?);
    let (id, of_volume) = (taken.uuid, status.volume_handle.as_ref());
    let of_volume: Option<Handle> = of_volume.and_then(|it| it.parse().ok());
    status.handle = of_volume.map(|it| Handle { id, ..it }.to_string());
    adopt::describe(status, &taken);
    Ok(id)
}

/// Its copies come and go with its volume's legs. One that cannot be asked stays listed.
fn follow_volume(context: &Context, draft: &mut Draft, uuid: Uuid) {
    let (volume, listed) = (volume_of(context, draft), &draft.status.legs);
    let mut copies: Vec<Leg> = Vec::new();
    for leg in volume.iter().flat_map(|it| it.legs()).chain(listed) {
        let is_there = match context.agent_of(leg) {
            Ok(agent) => agent.report().snapshots.contains_key(&uuid),
            Err(_) => listed.iter().any(|it| it.node == leg.node) && !context.is_abandoned(leg),
        };
        if is_there && copies.iter().all(|it| it.node != leg.node) {
            copies.push(copy_on(leg));
        }
    }
    if !copies.is_empty() {
        draft.status.legs = copies;
    }
}

/// With the agents that have a copy, since a mirror's legs do not know the snapshot's name.
fn leave_notes(context: &Context, draft: &Draft, uuid: Uuid) {
    let (object, legs) = (&draft.object, &draft.status.legs);
    if let Some(note) = notes::new(object, None, legs, manifests::of_snapshot(object)) {
        let summary = Summary::of(&note);
        let connected = |leg: &Leg| context.agents.connected(&leg.host);
        for agent in legs.iter().filter_map(connected) {
            agent.send_note(uuid, (&note, &summary));
        }
    }
}

/// One copy that is online is enough. Without one, the first says what is wrong.
fn check_copies(context: &Context, draft: &mut Draft, uuid: Uuid) -> Result {
    let observe = |leg| -> Result<_> {
        let agent = context.agent_of(leg)?;
        let report = agent.report();
        let missing = || readiness::of_missing_leg(leg, report.is_serving(leg.node));
        Ok((report.snapshots.get(&uuid).ok_or_else(missing)?.status, leg))
    };
    let copies = draft.status.legs.iter().map(observe);
    let best = copies.min_by_key(|it| !matches!(it, Ok((api::VolumeStatus::Online, _))));
    let (status, leg) = best.ok_or(UNKNOWN)??;
    let (state, result) = readiness::of_leg(status, leg);
    draft.status.state = Some(state);
    Ok(result?)
}

async fn delete(context: &Context, draft: &Draft<'_>) -> Result {
    let (object, status) = (&draft.object, &draft.status);
    if object.finalizers().iter().any(|it| it == CLAIMED) {
        let why = format!(
            "it belongs to a VolumeSnapshot; to delete it anyway, remove the finalizer {CLAIMED}"
        );
        return Err(Reason::InUse.because(why).into());
    }
    if let Some(volume) = status.volume_uuid {
        let mut legs = Vec::from_iter(repair::cancel(context, status).await?);
        match orphans::observe(context, object, status) {
            Observation::Orphaned(copies) => legs.extend(copies.all.into_iter().map(|it| it.leg)),
            _ => legs.extend(status.legs.clone()),
        }
        let (name, source) = (names::on_agent(object), volume_of(context, draft));
        let snapshot = NamedSnapshot { volume, name };
        (snapshot.delete(context, source.as_deref(), &legs, status.uuid)).await?;
    }
    if let Some(uuid) = status.uuid {
        notes::delete(context, object, uuid).await;
    }
    let cache = &context.snapshots;
    cache.remove_finalizer(object, FINALIZER).await.map(drop)
}

/// Unless it is gone, or another of its name.
fn volume_of(context: &Context, draft: &Draft) -> Option<Arc<Volume>> {
    let object = &draft.object;
    let volume = context.volumes.beside(object, &object.spec.volume);
    volume.filter(|it| it.uuid() == draft.status.volume_uuid)
}

fn copy_on(leg: &Leg) -> Leg {
    Leg::new(leg.host.clone(), leg.node, LegState::InSync)
}
