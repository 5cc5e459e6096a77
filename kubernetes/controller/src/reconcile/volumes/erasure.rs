//! Erasing legs: those that a volume has left behind, and all of one that is deleted.

use std::collections::BTreeSet;

use davit_api::{self as api};
use davit_resources::Leg;
use futures_util::future::join_all;

use super::hitch::{Halt, agent_of};
use super::mirroring::briefly;
use super::sight::{self, Presence};
use super::volume::Pass;
use super::{naming, record, snapshotting, witnesses};
use crate::runtime::error::UnlessAbsent;

impl Pass<'_> {
    pub async fn erase(&mut self) -> Result<(), Halt> {
        self.catch_up().await?;
        self.follow_legs();
        if !self.status.legs.is_empty() {
            self.drop_passing_snapshot().await?;
        }
        let status = &self.status;
        let own = status
            .legs
            .iter()
            .chain(&status.arriving)
            .map(|leg| (leg, false));
        let legs = own.chain(status.leftovers.iter().map(|leg| (leg, true)));
        let erase = async |(leg, is_leftover): (&Leg, bool)| {
            let is_given_up =
                sight::is_given_up(&self.volume, leg) && !self.sight(leg).presence.runs();
            if !is_given_up && !self.context.is_abandoned(leg) {
                return self.erase_leg(leg, is_leftover).await;
            }
            self.warn_of_kept_data(leg).await;
            Ok(())
        };
        let mut erasures = Vec::new();
        for leg in legs {
            erasures.push(erase(leg));
        }
        (join_all(erasures).await.into_iter()).collect::<Result<(), _>>()?;
        if let Some(uuid) = status.uuid {
            witnesses::forget(self.context, uuid, &naming::on_agent(&self.volume)).await;
        }
        self.erase_unfinished().await
    }

    /// While the head is away, an old copy may be the last.
    pub async fn clear_leftovers(&mut self) {
        if !self.head_sight().is_some_and(|it| it.presence.runs()) {
            return;
        }
        for leg in self.status.leftovers.clone() {
            let sight = self.sight(&leg);
            let is_done = match (sight.presence, &sight.agent) {
                (Presence::Abandoned, _) if self.context.is_abandoned(&leg) => true,
                _ if self.must_keep(&leg) => false,
                (_, Some(agent)) => {
                    let erased = async { Ok(self.erase_leg(&leg, true).await.is_ok()) };
                    briefly(agent, erased).await.unwrap_or(false)
                }
                _ => false,
            };
            self.status
                .leftovers
                .retain(|it| !is_done || it.node != leg.node);
        }
    }

    /// A leftover's snapshots are on the other legs too. A deleted volume's outlive it.
    async fn erase_leg(&self, leg: &Leg, is_leftover: bool) -> Result<(), Halt> {
        let (agent, name) = (agent_of(self.context, leg)?, naming::on_agent(&self.volume));
        // Until it is whole, a volume that is being restored has its UUID and not its name.
        let spec = &self.volume.spec;
        let uuid = (self.status.uuid).or(spec.uuid.filter(|_| spec.restore.is_some()));
        let path = format!(
            "/v1/volumes/{}",
            uuid.map_or(name.clone(), |it| it.to_string())
        );
        // Only a name shows that a volume which was never a leg is ours.
        let is_there = |it: &api::Volume| {
            it.name == name && self.status.uuid.is_none_or(|uuid| uuid == it.uuid)
        };
        let is_foreign = |it: &api::Volume| Some(it.uuid) == self.status.uuid && it.name != name;
        if agent.report().volumes.values().any(is_foreign) {
            return Ok(());
        }
        agent
            .delete_in_spite_of_clients(&path)
            .await
            .unless_absent()
            .map_err(halt)?;
        // Else a new Volume of this name would take the report's old entry for its data.
        agent
            .until(|report| !report.volumes.values().any(is_there))
            .await;
        let epoch = record::epoch(&self.status);
        let witnessed: BTreeSet<_> = agent.report().notes.iter().map(|it| it.0).collect();
        let is_spare = |it: &&api::Snapshot| {
            let is_listed = self
                .status
                .snapshots
                .iter()
                .any(|kept| kept.uuid == it.uuid);
            Some(it.volume_uuid) == self.status.uuid
                && if is_listed {
                    is_leftover
                } else {
                    // One that has a note was taken after the status, which is then from a backup.
                    it.epoch.is_some_and(|it| it < epoch)
                        || it.epoch.is_some() && !witnessed.contains(&it.uuid)
                }
        };
        let spare: Vec<_> = agent
            .report()
            .snapshots
            .values()
            .filter(is_spare)
            .cloned()
            .collect();
        for snapshot in &spare {
            snapshotting::delete_copy(&agent, snapshot).await?;
        }
        Ok(())
    }

    async fn warn_of_kept_data(&self, leg: &Leg) {
        let note = format!(
            "its storage node has been removed, so any data stays on the drives of {}",
            leg.host
        );
        self.context.warn(&self.volume, "DataKept", note).await;
    }
}

fn halt(error: crate::runtime::error::Error) -> Halt {
    match error {
        crate::runtime::error::Error::Agent(error) => error.into(),
        error => error.into(),
    }
}
