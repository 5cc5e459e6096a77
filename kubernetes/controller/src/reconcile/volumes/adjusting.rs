//! Bringing a volume's size, and each leg's clients and limits, to the wish.

use davit_api::{self as api, Authentication};
use davit_client::Method;
use davit_mirror::Change;
use davit_resources::{Content, Leg, StoragePool};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::authentication::no_secrets;
use super::hitch::{self, Halt};
use super::mirroring::briefly;
use super::volume::Pass;
use super::wish::{self, Wish};
use super::{placement, record};
use crate::agents::{Agent, Report};
use crate::runtime::sync::lock;

impl Pass<'_> {
    /// A size that cannot be had does not hold the other changes up. Only the head's trouble counts:
    /// another leg does not lead until it is adjusted.
    pub async fn adjust(&mut self) -> Result<(), Halt> {
        self.follow_term().await?;
        let pool = self.pool()?;
        let wish = self.wish(&pool);
        let (mut legs, mut calls) = (Vec::new(), Vec::new());
        for leg in self.status.legs.iter().chain(&self.status.arriving) {
            legs.push(self.status.head.as_ref() == Some(&leg.host));
            calls.push(self.adjust_leg(leg, &pool, &wish));
        }
        let outcomes = join_all(calls).await;
        self.is_unsettled |= outcomes.iter().any(Result::is_err);
        let of_head = outcomes.into_iter().zip(legs).find(|(_, is_head)| *is_head);
        of_head.map_or(Ok(()), |(outcome, _)| outcome)?;
        self.grow(&pool, &wish).await?;
        Ok(wish.flaw.map_or(Ok(()), Err)?)
    }

    async fn adjust_leg(&self, leg: &Leg, pool: &StoragePool, wish: &Wish) -> Result<(), Halt> {
        let sight = self.sight(leg);
        let Some((agent, found)) = sight.running() else {
            return Ok(());
        };
        if found.replica.term > self.volume.spec.term.unwrap_or(0) {
            return Err(Halt::Unknown);
        }
        // A sidecar that awaits its upgrade shows no fingerprint, and gets the secrets with every change.
        let is_opaque = found.authentication != Authentication::None && found.dhchap_id.is_none();
        let is_news = self
            .status
            .observed_generation
            .is_some_and(|it| Some(it) != self.volume.metadata.generation);
        let is_in_pool = found.pool == crate::names::agent_pool(pool).map(|it| it.to_string());
        if !wish.is_met_by(found) || !is_in_pool || is_opaque && is_news || found.secrets_unreadable
        {
            let mut order = self.order(pool, wish, found.size).await?;
            if found.authentication != Authentication::None {
                order.dhchap = order.dhchap.or_else(|| no_secrets(agent));
            }
            self.change_leg(agent, (leg, found), Method::PUT, json!(order))
                .await?;
        }
        let is_used = self.volume.content() == Content::Used;
        if is_used && !found.formatted {
            let change = json!({"formatted": true});
            self.change_leg(agent, (leg, found), Method::PATCH, change)
                .await?;
        }
        Ok(())
    }

    async fn grow(&mut self, pool: &StoragePool, wish: &Wish) -> Result<(), Halt> {
        let (head, present) = (
            record::head(&self.status).cloned(),
            self.status.size.unwrap_or_default(),
        );
        let (leg, sight) = head.zip(self.head_sight()).ok_or(Halt::Unknown)?;
        let Some((agent, found)) = sight.running() else {
            return Ok(());
        };
        // It may have grown just before it got a second leg.
        let size = wish::size(&self.volume.spec, &pool.spec, present)?.max(found.size);
        if size <= present {
            return Ok(());
        }
        let cluster = self.cluster(pool)?;
        {
            let mut ledger = lock(&self.shared.ledger);
            let (room, nodes) = self.survey(&ledger, pool, &cluster)?;
            placement::admit(room, &nodes, size - present.max(found.size))?;
            ledger.claim(&self.volume, &self.status.legs, size);
        }
        if self.status.legs.len() == 1 {
            let order = json!(self.order(pool, wish, size).await?);
            return self
                .change_leg(agent, (&leg, found), Method::PUT, order)
                .await;
        }
        self.commit(Change::Grow(size)).await?;
        self.steer().await?;
        agent
            .until(|report| {
                report
                    .volumes
                    .get(&found.uuid)
                    .is_none_or(|it| it.size >= size)
            })
            .await;
        Ok(())
    }

    /// Waits for the report too, or the next pass would bring the old state back.
    async fn change_leg(
        &self,
        agent: &Agent,
        (leg, found): (&Leg, &api::Volume),
        method: Method,
        body: Value,
    ) -> Result<(), Halt> {
        let path = format!("/v1/volumes/{}", found.uuid);
        let call = agent.call::<api::Volume>(method, &path, Some(&body));
        let answer = match self.status.legs.len() {
            1 => call.await?,
            _ => briefly(agent, call).await?,
        };
        if answer.uuid != found.uuid {
            // It went just now, and the call has made an empty one with its UUID for a name.
            let path = format!("/v1/volumes/{}", answer.uuid);
            agent.delete_in_spite_of_clients(&path).await?;
            return Err(hitch::missing(agent, leg).into());
        }
        let gist = |it: &api::Volume| {
            (
                it.size,
                it.allowed_hosts.clone(),
                it.authentication,
                it.dhchap_id.clone(),
                it.secrets_unreadable,
                it.qos,
                it.formatted,
                it.replica,
            )
        };
        let shows = |it: &Report| it.volumes.get(&answer.uuid).map(gist) == Some(gist(&answer));
        agent.until(shows).await;
        // A status that says the wish is met must not describe the volume as it was before.
        shows(&agent.report()).then_some(()).ok_or(Halt::Unknown)
    }
}
