//! One pass over a Snapshot.

use std::sync::Arc;

use davit_api::client::Method;
use davit_api::{self as api, Code};
use davit_resources::{CLAIMED, Content, Handle, Obstacle, Snapshot, SnapshotStatus, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use uuid::Uuid;

use super::hitch::{self, Halt, Hitch, agent_of, hitch};
use super::{FINALIZER, LOOK_AGAIN, Shared, naming};
use crate::agents::{Agent, CallError};
use crate::context::Context;
use crate::error::Error;
use crate::runner::Action;

struct Pass<'a> {
    shared: &'a Shared,
    context: &'a Context,
    snapshot: Snapshot,
    status: SnapshotStatus,
}

pub async fn reconcile(snapshot: Arc<Snapshot>, shared: Arc<Shared>) -> Result<Action, Error> {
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
    };
    let outcome = if is_deleted {
        pass.erase().await
    } else {
        pass.provide().await
    };
    let hitch = match outcome {
        Ok(()) if is_deleted => {
            shared
                .snapshots
                .remove_finalizer(&pass.snapshot, FINALIZER)
                .await?;
            return Ok(Action::await_change());
        }
        Ok(()) => None,
        Err(Halt::Hitch(hitch)) => Some(hitch),
        Err(Halt::Unknown) => return Ok(Action::requeue(LOOK_AGAIN)),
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
    Ok(hitch.map_or_else(Action::await_change, |_| Action::requeue(LOOK_AGAIN)))
}

fn path(volume: Uuid, snapshot: &str) -> String {
    format!("/v1/volumes/{volume}/snapshots/{snapshot}")
}

/// Gives the one of that name if there is one.
pub async fn take(agent: &Agent, volume: Uuid, name: &str) -> Result<api::Snapshot, Hitch> {
    let is_it = |it: &&api::Snapshot| it.volume_uuid == volume && it.name == name;
    if let Some(found) = agent.report().snapshots.values().find(is_it) {
        return Ok(found.clone());
    }
    let taken = agent
        .call(Method::PUT, &path(volume, name), Some(&json!({})))
        .await;
    taken.map_err(|error| match error.code() {
        Some(Code::NotFound) => hitch(Obstacle::SourceNotFound, error),
        _ => (&error).into(),
    })
}

/// Waits for the report too, where [`take`] would find it.
pub async fn delete(agent: &Agent, volume: Uuid, name: &str) -> Result<(), CallError> {
    match agent
        .call::<()>(Method::DELETE, &path(volume, name), None)
        .await
    {
        Err(error) if error.code() != Some(Code::NotFound) => return Err(error),
        _ => {}
    }
    let is_other = |it: &api::Snapshot| it.volume_uuid != volume || it.name != name;
    agent
        .until(|report| report.snapshots.values().all(is_other))
        .await;
    Ok(())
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
    async fn save(&mut self) -> Result<(), Error> {
        self.snapshot = self
            .shared
            .snapshots
            .set_status(&self.snapshot, &self.status)
            .await?;
        Ok(())
    }

    async fn provide(&mut self) -> Result<(), Halt> {
        if self.status.legs.is_empty() {
            self.bind_to_volume()?;
            self.save().await?;
        }
        let site = self
            .status
            .legs
            .first()
            .cloned()
            .zip(self.status.volume_uuid);
        let (leg, volume) = site.ok_or(Halt::Unknown)?;
        let agent = agent_of(self.context, &leg)?;
        let found = match self.status.uuid {
            Some(uuid) => agent.report().snapshots.get(&uuid).cloned(),
            None => Some(self.take_first(&agent, volume).await?),
        };
        let (state, verdict) = hitch::judge(
            found.ok_or_else(|| hitch::missing(&agent, &leg))?.status,
            &leg,
        );
        self.status.state = Some(state);
        Ok(verdict?)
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
        (status.volume_uuid, status.volume_handle) = (made.uuid, made.handle);
        (status.legs, status.pool) = (made.legs, Some(volume.spec.pool.clone()));
        Ok(())
    }

    async fn take_first(&mut self, agent: &Agent, volume: Uuid) -> Result<api::Snapshot, Halt> {
        let taken = take(agent, volume, &naming::on_agent(&self.snapshot)).await?;
        agent
            .until(|report| report.snapshots.contains_key(&taken.uuid))
            .await;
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
        Ok(taken)
    }

    async fn erase(&self) -> Result<(), Halt> {
        if self.snapshot.finalizers().iter().any(|it| it == CLAIMED) {
            let why = format!(
                "it belongs to a VolumeSnapshot; to erase it anyway, remove the finalizer {CLAIMED}"
            );
            return Err(hitch(Obstacle::InUse, why).into());
        }
        let site = self.status.legs.first().zip(self.status.volume_uuid);
        let Some((leg, volume)) = site.filter(|(leg, _)| !hitch::is_abandoned(self.context, leg))
        else {
            return Ok(());
        };
        let agent = agent_of(self.context, leg)?;
        Ok(delete(&agent, volume, &naming::on_agent(&self.snapshot)).await?)
    }
}
