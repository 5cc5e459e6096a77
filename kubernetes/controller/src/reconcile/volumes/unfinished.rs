//! Starting a new mirror again elsewhere, when the host that was making its first leg is lost.

use davit_api::{self as api, Code};
use davit_client::Method;
use davit_resources::{Leg, Reason as Obstacle};

use super::hitch::{Halt, agent_of, hitch};
use super::mirroring::briefly;
use super::sight::Presence;
use super::volume::Pass;
use super::{history, naming, record};

impl Pass<'_> {
    /// No client has heard of a volume that is not made yet, so its legs hold nothing of value.
    pub async fn restart_if_head_is_lost(&mut self) -> Result<(), Halt> {
        let Some(head) = self.head_sight() else {
            return Ok(());
        };
        let is_lost = matches!(
            head.presence,
            Presence::Unreachable { for_long: true } | Presence::Down | Presence::Abandoned
        );
        if is_lost && self.wanted() > 1 && self.volume.spec.restore.is_none() && !self.was_made() {
            self.drop_passing_snapshot().await?;
            let legs = std::mem::take(&mut self.status.legs)
                .into_iter()
                .map(record::leftover);
            self.status.unfinished.extend(legs);
            self.unplace();
            self.save().await?;
        }
        Ok(())
    }

    /// Its host gets no leg meanwhile, since an agent has one volume of a name.
    pub fn has_unfinished_leg_on(&self, host: &str) -> bool {
        self.status.unfinished.iter().any(|it| it.host == host)
    }

    /// Erases all that it can, and says why the last of the others stays.
    pub async fn erase_unfinished(&mut self) -> Result<(), Halt> {
        let mut outcome = Ok(());
        for leg in &mut self.status.unfinished {
            // Its node may have migrated.
            leg.host = history::host_of(self.context, &[], leg.node).unwrap_or(leg.host.clone());
        }
        for leg in self.status.unfinished.clone() {
            match self.erase_unfinished_leg(&leg).await {
                Ok(()) => self.status.unfinished.retain(|it| it.node != leg.node),
                halt => outcome = halt,
            }
        }
        outcome
    }

    async fn erase_unfinished_leg(&self, leg: &Leg) -> Result<(), Halt> {
        if self.sight(leg).presence == Presence::Abandoned {
            return Ok(());
        }
        let agent = agent_of(self.context, leg)?;
        // Only a node that runs knows what it had stored last.
        if !agent.report().is_serving(leg.node) {
            let why = format!("its node on {} is not online", leg.host);
            return Err(hitch(Obstacle::Offline, why).into());
        }
        let path = format!("/v1/volumes/{}", naming::on_agent(&self.volume));
        let found = briefly(&agent, agent.call::<api::Volume>(Method::GET, &path, None)).await;
        let api::Volume { uuid, used, .. } = match found {
            Err(error) if error.code() == Some(Code::NotFound) => return Ok(()),
            found => found?,
        };
        // A status that was restored may not know that the host has had a real leg since.
        let note = agent.report().notes.get(uuid).cloned();
        let status = &self.status;
        let mut real = (status.legs.iter().chain(&status.arriving)).chain(&status.leftovers);
        if used > 0
            || note.is_some_and(|it| it.hosts.iter().any(|(_, host)| *host == leg.host))
            || real.any(|it| it.host == leg.host)
        {
            return Ok(());
        }
        let path = format!("/v1/volumes/{uuid}");
        briefly(&agent, agent.delete_in_spite_of_clients(&path)).await?;
        agent.until(|it| !it.volumes.contains_key(&uuid)).await;
        Ok(())
    }
}
