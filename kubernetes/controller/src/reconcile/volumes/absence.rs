//! Legs that will not come back: those that a node is online without, and those that were given up.

use davit_api::{self as api, Code};
use davit_client::Method;
use davit_mirror::Change;
use davit_resources::{GIVE_UP_LEG, Leg, LegState};
use serde_json::json;
use uuid::Uuid;

use super::mirroring::briefly;
use super::sight::{self, Presence};
use super::steering::has_vacancy;
use super::volume::Pass;
use crate::names;
use crate::runtime::error::Error;

impl Pass<'_> {
    /// Whether the change rests on a leg being missing, and should wait.
    pub async fn is_hasty(&self, change: Change) -> bool {
        let (Change::Drop(node) | Change::Remove(node)) = change else {
            return false;
        };
        let leg = self.status.legs.iter().find(|it| it.node == node);
        let Some((leg, sight)) = leg.map(|it| (it, self.sight(it))) else {
            return false;
        };
        let (Presence::Missing, Some(agent)) = (sight.presence, sight.agent) else {
            return false;
        };
        // Its node is the first choice for the next leg, so that gets the time to join the pool.
        let pool = self.pool().ok().and_then(|it| names::agent_pool(&it));
        let is_settled = !self.context.departures.has(leg.node)
            && pool.is_none_or(|it| agent.report().pools.contains_key(&it));
        if change == Change::Remove(node) && !is_settled {
            return true;
        }
        // A report shows a node that has come online before it shows its volumes.
        let path = format!("/v1/volumes/{}", self.status.uuid.unwrap_or_default());
        let answer = briefly(&agent, agent.call::<api::Volume>(Method::GET, &path, None)).await;
        match answer {
            Ok(found) => found.status != api::VolumeStatus::Lost,
            Err(error) => error.code() != Some(Code::NotFound),
        }
    }

    /// Names the next leg. The first choice is a node that has lost its own, as after its drive
    /// was replaced.
    pub async fn fill_vacancy(&mut self) -> bool {
        let bereft = match self.bereft_node() {
            None => return self.announce_leg(None),
            Some((_, Presence::Unknown)) => return false,
            Some((node, _)) => node,
        };
        self.clear_leftovers().await;
        let can_take_it = self.recruit(Some(bereft), None).is_ok();
        self.announce_leg(can_take_it.then_some(bereft))
    }

    /// Only its leftover tells of such a node, so that must stay until the next leg is named.
    pub fn owes_a_node_its_leg(&self) -> bool {
        self.bereft_node().is_some() && has_vacancy(&self.status, self.wanted())
    }

    /// One whose agent has not been asked yet may turn out to be so.
    fn bereft_node(&self) -> Option<(Uuid, Presence)> {
        let leftovers = self.status.leftovers.iter();
        let mut seen = leftovers.map(|leg| (leg.node, self.sight(leg).presence));
        seen.find(|(_, presence)| matches!(presence, Presence::Missing | Presence::Unknown))
    }

    /// Giving a host up is about one absence. Left standing, it would cut short the next.
    pub async fn expire_give_ups(&mut self) -> Result<(), Error> {
        let status = &self.status;
        let legs = || (status.legs.iter().chain(&status.leftovers)).chain(&status.unfinished);
        let is_away = |leg: &Leg| {
            (leg.state == LegState::Out || !self.sight(leg).presence.runs())
                && !self.context.is_abandoned(leg)
        };
        let (live, spent): (Vec<_>, Vec<_>) = sight::given_up(&self.volume)
            .partition(|name| legs().any(|leg| sight::is_named(leg, name) && is_away(leg)));
        if !spent.is_empty() {
            let rest = (!live.is_empty()).then(|| live.join(","));
            let patch = json!({"metadata": {"annotations": {GIVE_UP_LEG: rest}}});
            self.volume = self.context.volumes.merge(&self.volume, patch).await?;
        }
        Ok(())
    }
}
