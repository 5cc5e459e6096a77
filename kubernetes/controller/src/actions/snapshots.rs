//! Taking and deleting a named snapshot on all of a volume's legs.
//!
//! With one leg, the agent keeps the name. On a mirror each attempt needs a UUID of its own, whose
//! first bytes then stand for the name, and the snapshot counts once the Volume's status lists it.

use davit_api::membership::MAX_SNAPSHOTS;
use davit_api::{self as api, Code};
use davit_client::routes;
use davit_mirror::{Change, ChangeError};
use davit_policy::Reason;
use davit_policy::volume::UNKNOWN;
use davit_resources::{Content, Leg, Volume};
use kube::Resource;
use uuid::Uuid;

use super::membership;
use crate::agents::{Agent, Report};
use crate::names;
use crate::runtime::{CallError, Error, Result, UnlessAbsent};
use crate::state::Context;

const ATTEMPT_BITS: u32 = 40;

/// The snapshot of this name, of the volume with this UUID.
pub struct NamedSnapshot {
    pub volume: Uuid,
    pub name: String,
}

impl NamedSnapshot {
    /// Returns the one that there is, if there is one. `legs` are where it may be if the Volume is gone.
    pub async fn take(
        &self,
        context: &Context,
        volume: Option<&Volume>,
        legs: &[Leg],
    ) -> Result<api::Snapshot> {
        let status = volume.and_then(|it| it.status.as_ref());
        let counts = |it: &api::Snapshot| {
            it.epoch.is_none()
                || status
                    .is_none_or(|status| status.snapshots.iter().any(|kept| kept.uuid == it.uuid))
        };
        let legs = status.iter().flat_map(|it| &it.legs).chain(legs);
        if let Some(found) = self.copies_on(context, legs).into_iter().find(counts) {
            return Ok(found);
        }
        let gone = || Reason::SourceNotFound.because("its volume has been deleted");
        let (volume, status) = volume.zip(status).ok_or_else(gone)?;
        let agent = context.agent_of(status.head_leg().ok_or(UNKNOWN)?)?;
        let listed = status.snapshots.iter().find(|it| self.stands_for(it.uuid));
        let uuid = match listed {
            Some(kept) => kept.uuid,
            // The list of those that a second leg gets may have been made already.
            None if status.legs.len() == 1 && status.arriving.is_some() => {
                let why = "its volume is about to get another leg";
                return Err(Reason::SourceNotReady.because(why).into());
            }
            None if status.legs.len() == 1 => {
                let taken = agent.send(routes::put_snapshot(self.volume, &self.name));
                taken.await.map_err(not_taken)?.uuid
            }
            None if status.snapshots.len() >= MAX_SNAPSHOTS => {
                let why = format!("a volume has at most {MAX_SNAPSHOTS} snapshots; delete one");
                return Err(Reason::NoCapacity.because(why).into());
            }
            None => self.take_mirrored(context, &agent, volume).await?,
        };
        agent.until(|it| it.snapshots.contains_key(&uuid)).await;
        let found = agent.report().snapshots.get(&uuid).cloned();
        Ok(found.ok_or(UNKNOWN)?)
    }

    /// `uuid` is its own, if that is known. `legs` are where it has been seen.
    pub async fn delete(
        &self,
        context: &Context,
        volume: Option<&Volume>,
        legs: &[Leg],
        uuid: Option<Uuid>,
    ) -> Result {
        let status = volume.and_then(|it| it.status.clone()).unwrap_or_default();
        let on_legs = self.copies_on(context, status.legs.iter());
        let listed = status.snapshots.iter().find(|kept| {
            Some(kept.uuid) == uuid
                || self.stands_for(kept.uuid)
                || on_legs.iter().any(|it| it.uuid == kept.uuid)
        });
        if let Some((volume, kept)) = volume.zip(listed) {
            let change = Change::RemoveSnapshot((*kept).into());
            if membership::store(context, volume, change).await? == Err(ChangeError::Outdated) {
                return Err(UNKNOWN.into());
            }
        }
        let mut outcome = Ok(());
        for leg in (status.legs.iter().chain(legs)).filter(|leg| !context.is_abandoned(leg)) {
            // Such a leg deletes its copy when it learns the membership.
            let may_be_away =
                status.legs.len() > 1 || status.leftovers.iter().any(|it| it.node == leg.node);
            let agent = match context.agent_of(leg) {
                Ok(agent) if may_be_away && !agent.report().is_serving(leg.node) => continue,
                Ok(agent) => agent,
                Err(_) if may_be_away => continue,
                Err(error) => {
                    outcome = Err(error);
                    continue;
                }
            };
            let is_copy = |it: &api::Snapshot| self.is(it) || Some(it.uuid) == uuid;
            if listed.is_some() && status.legs.len() > 1 {
                agent.until(|it| !it.snapshots.values().any(is_copy)).await;
            }
            let copies = matching(&agent.report(), is_copy);
            // The report may not show one that an earlier reconcile has just asked for.
            let by_name = routes::delete_snapshot(self.volume, &self.name);
            agent.send(by_name).await.unless_absent()?;
            for copy in &copies {
                match delete_copy(&agent, copy).await {
                    // The membership never listed it, so it goes at the next change.
                    Err(Error::Agent(error))
                        if error.code() == Some(Code::Mirrored)
                            && copy.epoch == Some(status.epoch()) => {}
                    deleted => deleted?,
                }
            }
        }
        outcome
    }

    pub fn is(&self, snapshot: &api::Snapshot) -> bool {
        snapshot.volume_uuid == self.volume
            && (snapshot.name == self.name || self.stands_for(snapshot.uuid))
    }

    fn copies_on<'a>(
        &self,
        context: &Context,
        legs: impl Iterator<Item = &'a Leg>,
    ) -> Vec<api::Snapshot> {
        let agents = legs.filter_map(|leg| context.agents.connected(&leg.host));
        (agents.flat_map(|agent| matching(&agent.report(), |it| self.is(it)))).collect()
    }

    fn uuid_prefix(&self) -> u128 {
        names::derive(&[&self.volume.to_string(), &self.name]).as_u128() >> ATTEMPT_BITS
    }

    fn stands_for(&self, uuid: Uuid) -> bool {
        uuid.as_u128() >> ATTEMPT_BITS == self.uuid_prefix()
    }

    async fn take_mirrored(
        &self,
        context: &Context,
        agent: &Agent,
        volume: &Volume,
    ) -> Result<Uuid> {
        let attempt = Uuid::new_v4().as_u128() % (1 << ATTEMPT_BITS);
        let uuid = Uuid::from_u128(self.uuid_prefix() << ATTEMPT_BITS | attempt);
        let taken = agent.send(routes::snapshot_mirror(self.volume, uuid));
        let taken = taken.await.map_err(not_taken)?;
        let stored = membership::store(context, volume, Change::AddSnapshot(taken)).await?;
        let again =
            |refusal| Reason::SourceNotReady.because(format!("it is taken again, since {refusal}"));
        stored.map_err(again)?;
        Ok(taken.uuid)
    }
}

/// How far a client has come with the Volume of this name and UUID. Read after a snapshot is taken,
/// and past the cache, this is never behind what the snapshot holds.
pub async fn content(
    context: &Context,
    beside: &impl Resource,
    name: &str,
    uuid: Uuid,
) -> Result<Content> {
    let volume = context.api_beside::<Volume>(beside).get_opt(name).await?;
    let same = volume.filter(|it| it.uuid() == Some(uuid));
    Ok(same.map_or(Content::Used, |it| it.content()))
}

pub fn matching(report: &Report, wanted: impl Fn(&api::Snapshot) -> bool) -> Vec<api::Snapshot> {
    (report.snapshots.values().filter(|it| wanted(it)).cloned()).collect()
}

/// Waits for the report too, where the copy would be found again.
pub async fn delete_copy(agent: &Agent, copy: &api::Snapshot) -> Result {
    let deletion = routes::delete_snapshot(copy.volume_uuid, copy.uuid);
    agent.send(deletion).await.unless_absent()?;
    (agent.until(|it| !it.snapshots.contains_key(&copy.uuid))).await;
    Ok(())
}

fn not_taken(error: CallError) -> Error {
    match error.code() {
        Some(Code::NotFound) => Reason::SourceNotFound.because(error).into(),
        Some(Code::Mirrored | Code::NotHead | Code::Busy) => {
            Reason::SourceNotReady.because(error).into()
        }
        _ => error.into(),
    }
}
