//! Legs that have gone on in a lost history. They are kept, and serve no one, until the user chooses.

use davit_api::membership::Membership;
use davit_api::{self as api};
use davit_client::Method;
use davit_mirror::{Change, history};
use davit_policy::{Cause, Reason};
use davit_resources::{KEEP_LEG, Leg};
use kube::ResourceExt;
use serde::de::IgnoredAny;
use serde_json::json;

use super::history::AgentView;
use super::hitch::Halt;
use super::mirroring::briefly;
use super::record;
use super::sight::{self, Presence, Sight};
use super::volume::Pass;

impl Pass<'_> {
    pub async fn isolate_diverged_legs(&mut self) -> Result<(), Halt> {
        let is_asked = self.volume.annotations().contains_key(KEEP_LEG);
        if self.status.gaps.is_empty() && !is_asked {
            return Ok(());
        }
        let views = self.views();
        let shown = views.iter().filter_map(AgentView::as_leftover);
        let diverged = shown.filter_map(|leg| Some((self.lost_history_of(&leg)?, leg)));
        let diverged: Vec<_> = diverged.collect();
        if let Some((lost, leg)) = diverged.iter().find(|(_, leg)| self.is_chosen(leg)) {
            return self.continue_from(leg, lost, &views).await;
        }
        if diverged.is_empty() && is_asked {
            let patch = json!({"metadata": {"annotations": {KEEP_LEG: null}}});
            self.volume = self.context.volumes.merge(&self.volume, patch).await?;
        }
        for (_, leg) in diverged {
            self.fence(&leg).await?;
            if record::leg(&self.status, leg.node).is_some() {
                self.commit(Change::Remove(leg.node)).await?;
            }
            record::leave_behind(&mut self.status, leg);
        }
        Ok(())
    }

    /// Whether it may have writes that the volume lacks. What an agent remembers of a leg that is not
    /// running can be older than what its drive holds.
    pub fn must_keep(&self, leg: &Leg) -> bool {
        let Sight {
            presence, found, ..
        } = self.sight(leg);
        let is_read = presence.runs() || presence == Presence::Missing;
        let epoch = found.and_then(|it| it.mirror).map(|it| it.membership.epoch);
        self.awaits_choice(leg)
            || epoch > Some(record::epoch(&self.status))
            || !self.status.gaps.is_empty() && !is_read
    }

    fn awaits_choice(&self, leg: &Leg) -> bool {
        self.lost_history_of(leg).is_some()
            && !record::in_sync(&self.status).any(|leg| self.is_chosen(leg))
    }

    pub fn divergence(&self) -> Option<Cause> {
        let leg = self
            .status
            .leftovers
            .iter()
            .find(|it| self.awaits_choice(it))?;
        Some(Reason::Diverged.because(self.advice(leg)))
    }

    fn advice(&self, leg: &Leg) -> String {
        let (host, head) = (&leg.host, self.status.head.as_deref().unwrap_or_default());
        format!(
            "{host} has writes that the volume on {head} lacks; annotate the volume with \
             {KEEP_LEG}={host} or {KEEP_LEG}={head}, which erases the other"
        )
    }

    fn lost_history_of(&self, leg: &Leg) -> Option<Membership> {
        let sight = self.sight(leg);
        let found = sight
            .found
            .filter(|_| sight.presence != Presence::Missing)?;
        let stored = record::stored_by(leg.node, &found);
        let present = record::membership(&self.status)?;
        history::has_diverged(&present, leg.node, &stored).then_some(stored)
    }

    fn is_chosen(&self, leg: &Leg) -> bool {
        let choice = self.volume.annotations().get(KEEP_LEG);
        choice.is_some_and(|name| sight::is_named(leg, name.trim()))
    }

    /// Every other leg may have writes of the present history, so all are made anew.
    async fn continue_from(
        &mut self,
        leg: &Leg,
        lost: &Membership,
        views: &[AgentView],
    ) -> Result<(), Halt> {
        let present = record::membership(&self.status).ok_or(Halt::Unknown)?;
        for other in self.status.legs.iter().filter(|it| it.node != leg.node) {
            self.fence(other).await?;
        }
        let mut next = history::continue_from(&present, lost);
        next.head = leg.node;
        next.legs.retain(|it| it.node == leg.node);
        self.take_up(&next, views);
        self.is_unsettled = true;
        Ok(self.save().await?)
    }

    /// As the head of its own history, it would serve beside the volume's.
    async fn fence(&self, leg: &Leg) -> Result<(), Halt> {
        let sight = self.sight(leg);
        let Some((agent, found)) = sight.running().filter(|(_, it)| !it.replica.standby) else {
            return Ok(());
        };
        let mut replica = found.replica;
        replica.standby = true;
        let spec = json!(api::VolumeSpec {
            size: api::Size(found.size),
            qos: found.qos,
            pool: found.pool.as_ref().and_then(|it| it.parse().ok()),
            replica: Some(replica),
            ..api::VolumeSpec::default()
        });
        let path = format!("/v1/volumes/{}", found.uuid);
        let IgnoredAny = briefly(agent, agent.call(Method::PUT, &path, Some(&spec))).await?;
        let stands_by = |it: &api::Volume| it.replica.standby;
        (agent.until(|it| it.volumes.get(&found.uuid).is_none_or(stands_by))).await;
        if self.awaits_choice(leg) {
            (self
                .context
                .warn(&self.volume, "Diverged", self.advice(leg)))
            .await;
        }
        Ok(())
    }
}
