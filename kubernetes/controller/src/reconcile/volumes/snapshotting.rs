//! Taking and deleting a named snapshot on all of a volume's legs.
//!
//! With one leg, the agent keeps the name. On a mirror each attempt needs a UUID of its own, whose
//! first bytes then stand for the name, and the snapshot counts once the Volume's status lists it.

use davit_api::membership::{MAX_SNAPSHOTS, SnapshotId};
use davit_api::{self as api, Code};
use davit_client::Method;
use davit_mirror::{Change, ChangeError};
use davit_resources::{Leg, Reason as Obstacle, Volume};
use kube::{Api, ResourceExt};
use serde_json::json;
use uuid::Uuid;

use super::hitch::{Halt, Hitch, agent_of, hitch};
use super::{history, record};
use crate::agents::{Agent, CallError};
use crate::names;
use crate::runtime::error::Error;
use crate::state::Context;

const ATTEMPT_BITS: u32 = 40;
/// The Volume's own reconciler writes its status too.
const WRITE_ATTEMPTS: usize = 5;

/// The snapshot of this name, of the volume with this UUID.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub context: &'a Context,
    pub volume: Uuid,
    pub name: &'a str,
}

impl Named<'_> {
    /// Gives the one that there is, if there is one. `legs` are where it may be if the Volume is gone.
    pub async fn take(self, volume: Option<&Volume>, legs: &[Leg]) -> Result<api::Snapshot, Halt> {
        let status = volume.and_then(|it| it.status.as_ref());
        let counts = |it: &api::Snapshot| {
            it.epoch.is_none()
                || status
                    .is_none_or(|status| status.snapshots.iter().any(|kept| kept.uuid == it.uuid))
        };
        let legs = status.iter().flat_map(|it| &it.legs).chain(legs);
        if let Some(found) = legs.flat_map(|leg| self.copies_on(leg)).find(counts) {
            return Ok(found);
        }
        let gone = || hitch(Obstacle::SourceNotFound, "its volume has been deleted");
        let (volume, status) = volume.zip(status).ok_or_else(gone)?;
        let agent = agent_of(self.context, record::head(status).ok_or(Halt::Unknown)?)?;
        let uuid = match status
            .snapshots
            .iter()
            .find(|kept| self.stands_for(kept.uuid))
        {
            Some(kept) => kept.uuid,
            // The list of those that a second leg gets may have been made already.
            None if status.legs.len() == 1 && status.arriving.is_some() => {
                let why = "its volume is about to get another leg";
                return Err(hitch(Obstacle::SourceNotReady, why).into());
            }
            None if status.legs.len() == 1 => self.take_alone(&agent).await?,
            None if status.snapshots.len() >= MAX_SNAPSHOTS => {
                let why =
                    format!("a mirrored volume has at most {MAX_SNAPSHOTS} snapshots; delete one");
                return Err(hitch(Obstacle::NoCapacity, why).into());
            }
            None => self.take_mirrored(&agent, volume).await?,
        };
        agent
            .until(|report| report.snapshots.contains_key(&uuid))
            .await;
        let found = agent.report().snapshots.get(&uuid).cloned();
        found.ok_or(Halt::Unknown)
    }

    /// `uuid` is its own, if that is known. `legs` are where it has been seen.
    pub async fn delete(
        self,
        volume: Option<&Volume>,
        legs: &[Leg],
        uuid: Option<Uuid>,
    ) -> Result<(), Halt> {
        let status = volume.and_then(|it| it.status.clone()).unwrap_or_default();
        let is_it = |it: Uuid| Some(it) == uuid || self.stands_for(it);
        let on_legs: Vec<_> = status
            .legs
            .iter()
            .flat_map(|leg| self.copies_on(leg))
            .collect();
        let listed = status
            .snapshots
            .iter()
            .find(|kept| is_it(kept.uuid) || on_legs.iter().any(|it| it.uuid == kept.uuid));
        if let Some((volume, kept)) = volume.zip(listed) {
            let change = Change::RemoveSnapshot((*kept).into());
            if amend(self.context, volume, change).await? == Err(ChangeError::Outdated) {
                return Err(Halt::Unknown);
            }
        }
        let mut outcome = Ok(());
        for leg in status
            .legs
            .iter()
            .chain(legs)
            .filter(|leg| !self.context.is_abandoned(leg))
        {
            // It deletes its copy when it learns the record.
            let may_be_away =
                status.legs.len() > 1 || status.leftovers.iter().any(|it| it.node == leg.node);
            let agent = match agent_of(self.context, leg) {
                Ok(agent) if may_be_away && !agent.report().is_serving(leg.node) => continue,
                Ok(agent) => agent,
                Err(_) if may_be_away => continue,
                Err(halt) => {
                    outcome = Err(halt);
                    continue;
                }
            };
            let is_copy = |it: &api::Snapshot| self.is(it) || Some(it.uuid) == uuid;
            let is_left = |report: &crate::agents::Report| report.snapshots.values().any(is_copy);
            if listed.is_some() && status.legs.len() > 1 {
                agent.until(|report| !is_left(report)).await;
            }
            let copies: Vec<_> = agent
                .report()
                .snapshots
                .values()
                .filter(|it| is_copy(it))
                .cloned()
                .collect();
            // The report may not show one that an earlier pass has just asked for.
            delete_at(&agent, self.volume, self.name).await?;
            for copy in &copies {
                match delete_copy(&agent, copy).await {
                    // It was never recorded, and goes at the record's next change.
                    Err(error)
                        if error.code() == Some(Code::Mirrored)
                            && copy.epoch == Some(record::epoch(&status)) => {}
                    deleted => deleted?,
                }
            }
        }
        outcome
    }

    pub fn is(self, snapshot: &api::Snapshot) -> bool {
        snapshot.volume_uuid == self.volume
            && (snapshot.name == self.name || self.stands_for(snapshot.uuid))
    }

    fn copies_on(self, leg: &Leg) -> Vec<api::Snapshot> {
        let on = |agent: std::sync::Arc<Agent>| {
            agent
                .report()
                .snapshots
                .values()
                .filter(|it| self.is(it))
                .cloned()
                .collect()
        };
        self.context
            .agents
            .connected(&leg.host)
            .map(on)
            .unwrap_or_default()
    }

    fn stem(self) -> u128 {
        names::derive(&[&self.volume.to_string(), self.name]).as_u128() >> ATTEMPT_BITS
    }

    fn stands_for(self, uuid: Uuid) -> bool {
        uuid.as_u128() >> ATTEMPT_BITS == self.stem()
    }

    async fn take_alone(self, agent: &Agent) -> Result<Uuid, Hitch> {
        let (path, body) = (path(self.volume, self.name), json!({}));
        let taken = agent
            .call::<api::Snapshot>(Method::PUT, &path, Some(&body))
            .await;
        taken.map(|it| it.uuid).map_err(not_taken)
    }

    async fn take_mirrored(self, agent: &Agent, volume: &Volume) -> Result<Uuid, Halt> {
        let attempt = Uuid::new_v4().as_u128() % (1 << ATTEMPT_BITS);
        let uuid = Uuid::from_u128(self.stem() << ATTEMPT_BITS | attempt);
        let path = format!("/v1/volumes/{}/mirror/snapshots/{uuid}", self.volume);
        let kept: SnapshotId = agent
            .call(Method::POST, &path, None)
            .await
            .map_err(not_taken)?;
        let recorded = amend(self.context, volume, Change::AddSnapshot(kept)).await?;
        recorded.map_err(|refusal| {
            hitch(
                Obstacle::SourceNotReady,
                format!("it is taken again, since {refusal}"),
            )
        })?;
        Ok(kept.uuid)
    }
}

async fn amend(
    context: &Context,
    volume: &Volume,
    change: Change,
) -> Result<Result<(), ChangeError>, Error> {
    let volumes = Api::<Volume>::namespaced(
        context.client.clone(),
        &volume.namespace().unwrap_or_default(),
    );
    let mut attempts = 0;
    loop {
        let fresh = volumes
            .get_opt(&volume.name_any())
            .await?
            .filter(|it| it.uid() == volume.uid());
        let Some((fresh, mut status)) =
            fresh.and_then(|it| it.status.clone().map(|status| (it, status)))
        else {
            return Ok(Err(ChangeError::Outdated));
        };
        if let Err(refusal) = history::change(context, &fresh, &mut status, change) {
            return Ok(Err(refusal));
        }
        match context.volumes.set_status(&fresh, &status).await {
            Err(error) if error.is_race() && attempts < WRITE_ATTEMPTS => attempts += 1,
            written => return written.map(|_| Ok(())),
        }
    }
}

/// Waits for the report too, where it would be found again.
pub async fn delete_copy(agent: &Agent, copy: &api::Snapshot) -> Result<(), CallError> {
    delete_at(agent, copy.volume_uuid, &copy.uuid.to_string()).await?;
    agent
        .until(|report| !report.snapshots.contains_key(&copy.uuid))
        .await;
    Ok(())
}

async fn delete_at(agent: &Agent, volume: Uuid, name: &str) -> Result<(), CallError> {
    match agent
        .call::<()>(Method::DELETE, &path(volume, name), None)
        .await
    {
        Err(error) if error.code() != Some(Code::NotFound) => Err(error),
        _ => Ok(()),
    }
}

fn path(volume: Uuid, snapshot: &str) -> String {
    format!("/v1/volumes/{volume}/snapshots/{snapshot}")
}

fn not_taken(error: CallError) -> Hitch {
    match error.code() {
        Some(Code::NotFound) => hitch(Obstacle::SourceNotFound, error),
        Some(Code::Mirrored | Code::NotHead | Code::Busy) => hitch(Obstacle::SourceNotReady, error),
        _ => (&error).into(),
    }
}
