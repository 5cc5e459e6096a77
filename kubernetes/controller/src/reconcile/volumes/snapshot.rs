//! One pass over a Snapshot.

use std::sync::Arc;

use davit_policy::Outcome;
use davit_resources::{
    CLAIMED, Content, Handle, Leg, LegState, Reason as Obstacle, Snapshot, SnapshotStatus, Volume,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Resource, ResourceExt};
use uuid::Uuid;

use super::hitch::{self, Halt, Hitch, agent_of, hitch};
use super::orphans::{self, Observation};
use super::snapshotting::Named;
use super::{FINALIZER, LOOK_AGAIN, Shared, adoption, naming, snapshot_adoption, witnesses};
use crate::runtime::error::Error;
use crate::state::Context;

pub struct Pass<'a> {
    pub shared: &'a Shared,
    pub context: &'a Context,
    pub snapshot: Snapshot,
    pub status: SnapshotStatus,
    /// Whether its copies are to be looked at again.
    is_unsettled: bool,
}

pub async fn reconcile(snapshot: Arc<Snapshot>, shared: Arc<Shared>) -> Result<Outcome, Error> {
    if crate::actions::teardown::protect_data(&shared.context, &shared.snapshots, &snapshot).await?
    {
        return Ok(Outcome::Done);
    }
    let is_deleted = snapshot.metadata.deletion_timestamp.is_some();
    let snapshot = match is_deleted {
        true => Snapshot::clone(&snapshot),
        false => shared.snapshots.add_finalizer(&snapshot, FINALIZER).await?,
    };
    let status = snapshot.status.clone().unwrap_or_default();
    let mut pass = Pass {
        shared: &shared,
        context: &shared.context,
        snapshot,
        status,
        is_unsettled: false,
    };
    let outcome = if is_deleted {
        pass.erase().await
    } else {
        pass.provide().await
    };
    let hitch = match outcome {
        Ok(()) if is_deleted => {
            if let Some(uuid) = pass.status.uuid {
                witnesses::forget(pass.context, uuid, &naming::on_agent(&pass.snapshot)).await;
            }
            shared
                .snapshots
                .remove_finalizer(&pass.snapshot, FINALIZER)
                .await?;
            return Ok(Outcome::Done);
        }
        Ok(()) => None,
        Err(Halt::Hitch(hitch)) => Some(hitch),
        Err(Halt::Unknown) => return Ok(Outcome::Requeue(LOOK_AGAIN)),
        Err(Halt::Error(error)) => return Err(error),
    };
    let (status, generation) = (&mut pass.status, pass.snapshot.metadata.generation);
    hitch::conclude(
        hitch.as_ref(),
        status.uuid.is_some(),
        &mut status.state,
        &mut status.conditions,
        generation,
    );
    status.observed_generation = generation;
    pass.save().await?;
    Ok(match hitch.is_some() || pass.is_unsettled {
        true => Outcome::Requeue(LOOK_AGAIN),
        false => Outcome::Done,
    })
}

/// Read after a snapshot is taken and past the cache, this is never behind what the snapshot holds.
pub async fn content(
    context: &Context,
    beside: &impl Resource,
    name: &str,
    uuid: Uuid,
) -> Result<Content, Error> {
    let volumes = Api::<Volume>::namespaced(
        context.client.clone(),
        &beside.namespace().unwrap_or_default(),
    );
    let volume = volumes.get_opt(name).await?;
    let same = volume.filter(|it| it.status.as_ref().and_then(|it| it.uuid) == Some(uuid));
    Ok(same.map_or(Content::Used, |it| it.content()))
}

impl Pass<'_> {
    pub async fn save(&mut self) -> Result<(), Error> {
        self.snapshot = self
            .shared
            .snapshots
            .set_status(&self.snapshot, &self.status)
            .await?;
        Ok(())
    }

    async fn provide(&mut self) -> Result<(), Halt> {
        if self.status.uuid.is_none()
            && let Some(found) = snapshot_adoption::adopt(self.context, &self.snapshot).await?
        {
            self.status = found;
        }
        if self.status.legs.is_empty() {
            self.bind_to_volume()?;
            self.save().await?;
        }
        let volume = self.status.volume_uuid.ok_or(Halt::Unknown)?;
        let uuid = match self.status.uuid {
            Some(uuid) => uuid,
            None => self.take_first(volume).await?,
        };
        let (snapshots, handle) = (&self.shared.snapshots, self.status.handle.as_ref());
        self.snapshot = adoption::annotate(snapshots, &self.snapshot, handle).await?;
        match orphans::observe(self.context, &self.snapshot, &self.status) {
            Observation::Orphaned(copies) => self.is_unsettled = !self.repair(&copies).await?,
            Observation::Unknown => self.is_unsettled = true,
            Observation::NotOrphaned => self.follow_copies(uuid),
        }
        snapshot_adoption::leave_notes(self.context, &self.snapshot, &self.status);
        let judge = |leg: &Leg| {
            let agent = agent_of(self.context, leg)?;
            let found = agent.report().snapshots.get(&uuid).map(|it| it.status);
            Ok(hitch::judge(
                found.ok_or_else(|| hitch::missing(&agent, leg))?,
                leg,
            ))
        };
        let verdicts = self.status.legs.iter().map(judge);
        let best: Option<Result<_, Halt>> =
            verdicts.min_by_key(|it| !matches!(it, Ok((_, Ok(())))));
        let (state, verdict) = best.ok_or(Halt::Unknown)??;
        self.status.state = Some(state);
        Ok(verdict?)
    }

    /// Its copies come and go with its volume's legs. One that cannot be asked stays listed.
    fn follow_copies(&mut self, uuid: Uuid) {
        let volume = self
            .volume()
            .and_then(|it| it.status.clone())
            .unwrap_or_default();
        let mut copies: Vec<Leg> = Vec::new();
        for leg in volume.legs.iter().chain(&self.status.legs) {
            let was_there = self.status.legs.iter().any(|it| it.node == leg.node);
            let is_there = match agent_of(self.context, leg) {
                Ok(agent) => agent.report().snapshots.contains_key(&uuid),
                Err(_) => was_there && !self.context.is_abandoned(leg),
            };
            if is_there && copies.iter().all(|it| it.node != leg.node) {
                copies.push(copy_on(leg));
            }
        }
        if !copies.is_empty() {
            self.status.legs = copies;
        }
    }

    /// Unless it is gone, or another of its name.
    fn volume(&self) -> Option<Arc<Volume>> {
        let volume = self
            .context
            .volumes
            .beside(&self.snapshot, &self.snapshot.spec.volume);
        volume.filter(|it| {
            it.status
                .as_ref()
                .is_some_and(|it| it.uuid == self.status.volume_uuid)
        })
    }

    fn bind_to_volume(&mut self) -> Result<(), Hitch> {
        let name = &self.snapshot.spec.volume;
        let volume = self.context.volumes.beside(&self.snapshot, name);
        let volume = volume.ok_or_else(|| {
            hitch(
                Obstacle::SourceNotFound,
                format!("there is no Volume {name} in this namespace"),
            )
        })?;
        let made = volume.status.clone().filter(|it| it.uuid.is_some());
        let made = made.ok_or_else(|| {
            hitch(
                Obstacle::SourceNotReady,
                format!("Volume {name} has not been made yet"),
            )
        })?;
        let status = &mut self.status;
        (status.volume_uuid, status.volume_handle) = (made.uuid, made.handle.clone());
        (status.legs, status.pool) = (
            made.legs.iter().map(copy_on).collect(),
            Some(volume.spec.pool.clone()),
        );
        Ok(())
    }

    async fn take_first(&mut self, volume: Uuid) -> Result<Uuid, Halt> {
        let (context, name) = (self.context, &naming::on_agent(&self.snapshot));
        let named = Named {
            context,
            volume,
            name,
        };
        let taken = named
            .take(self.volume().as_deref(), &self.status.legs)
            .await?;
        let status = &mut self.status;
        status.content = Some(
            content(
                self.context,
                &self.snapshot,
                &self.snapshot.spec.volume,
                volume,
            )
            .await?,
        );
        let handle = status.volume_handle.as_ref().and_then(|it| it.parse().ok());
        status.handle = handle.map(|it| {
            Handle {
                id: taken.uuid,
                ..it
            }
            .to_string()
        });
        status.created_at = Timestamp::from_second(taken.created.cast_signed())
            .ok()
            .map(Time);
        (status.uuid, status.size) = (Some(taken.uuid), Some(taken.size));
        Ok(taken.uuid)
    }

    async fn erase(&self) -> Result<(), Halt> {
        if self.snapshot.finalizers().iter().any(|it| it == CLAIMED) {
            let why = format!(
                "it belongs to a VolumeSnapshot; to erase it anyway, remove the finalizer {CLAIMED}"
            );
            return Err(hitch(Obstacle::InUse, why).into());
        }
        let Some(volume) = self.status.volume_uuid else {
            return Ok(());
        };
        let (context, name) = (self.context, &naming::on_agent(&self.snapshot));
        let named = Named {
            context,
            volume,
            name,
        };
        let mut legs = Vec::from_iter(self.stop_copying().await?);
        match orphans::observe(context, &self.snapshot, &self.status) {
            Observation::Orphaned(copies) => legs.extend(copies.all.into_iter().map(|it| it.leg)),
            _ => legs.extend(self.status.legs.clone()),
        }
        (named.delete(self.volume().as_deref(), &legs, self.status.uuid)).await
    }
}

fn copy_on(leg: &Leg) -> Leg {
    Leg::new(leg.host.clone(), leg.node, LegState::InSync)
}
