//! Legs that will not come back: those that a node is online without, and those that were given up.

use davit_api::client::Method;
use davit_api::{self as api, Code};
use davit_mirror::Change;
use davit_resources::{GIVE_UP_LEG, Leg, LegState};
use serde_json::json;
use uuid::Uuid;

use super::mirroring::briefly;
use super::record::id;
use super::sight::{self, Presence};
use super::volume::Pass;
use crate::error::Error;
use crate::names;

impl Pass<'_> {
    /// Whether the change rests on a leg being missing, and should wait.
    pub async fn is_hasty(&self, change: Change) -> bool {
        let (Change::Drop(node) | Change::Remove(node)) = change else {
            return false;
        };
        let leg = self.status.legs.iter().find(|it| id(it.node) == node);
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
        !answer.is_err_and(|it| it.code() == Some(Code::NotFound))
    }

    /// A node that has lost its leg and can take a new one, as after it migrated without its drives.
    pub async fn bereft_node(&mut self) -> Option<Uuid> {
        let is_bereft = |leg: &&Leg| self.sight(leg).presence == Presence::Missing;
        let node = self.status.leftovers.iter().find(is_bereft)?.node;
        self.clear_leftovers().await;
        self.recruit(Some(node), None).is_ok().then_some(node)
    }

    /// Giving a host up is about one absence. Left standing, it would cut short the next.
    pub async fn expire_give_ups(&mut self) -> Result<(), Error> {
        let legs = || self.status.legs.iter().chain(&self.status.leftovers);
        let is_away = |leg: &Leg| leg.state == LegState::Out || !self.sight(leg).presence.runs();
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
