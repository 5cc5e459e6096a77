//! Takes the steps that `steering` names, and tells the legs of the record.
//!
//! A failover waits for the pass before it, so no call here may take long: a host without power
//! refuses nothing.

use std::sync::Arc;
use std::time::Duration;

use davit_api::mirror::{Clients, MirrorSpec};
use davit_api::{self as api};
use davit_client::Method;
use davit_mirror::Change;
use davit_resources::{Leg, RelocationPhase};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::time::timeout;
use uuid::Uuid;

use super::history;
use super::hitch::Halt;
use super::record;
use super::sight::{Presence, Sight};
use super::steering::{Scene, Seen, Step};
use super::volume::Pass;
use super::wish;
use crate::agents::{Agent, CallError};
use crate::reconcile::node::NodeExt;
use crate::runtime::conditions;

/// How long a head has to show that it lives, once a leg misses it.
const PROBE_LIMIT: Duration = Duration::from_millis(500);
const BRIEF: Duration = Duration::from_secs(2);
const STEPS_PER_PASS: usize = 8;

/// The agent goes on with a call that is given up, and each is safe to repeat.
pub async fn briefly<T>(
    agent: &Agent,
    call: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    timeout(BRIEF, call)
        .await
        .unwrap_or(Err(CallError::Silent(agent.address)))
}

pub async fn tell(
    agent: &Agent,
    volume: Uuid,
    spec: &MirrorSpec,
) -> Result<api::Volume, CallError> {
    let (path, body) = (format!("/v1/volumes/{volume}/mirror"), json!(spec));
    briefly(agent, agent.call(Method::PUT, &path, Some(&body))).await
}

impl Pass<'_> {
    pub fn sight(&self, leg: &Leg) -> Sight {
        Sight::of(
            self.context,
            &self.volume,
            self.status.uuid.unwrap_or_default(),
            leg,
        )
    }

    pub async fn steer(&mut self) -> Result<(), Halt> {
        for _ in 0..STEPS_PER_PASS {
            self.follow_legs();
            let (steps, retiring) = self.survey_legs(|scene| (scene.steps(), scene.retiring()));
            self.inform_witnesses().await;
            self.spread_record(retiring);
            if !self.take_one(steps).await? {
                return self.level_secrets().await;
            }
        }
        self.is_urgent = true;
        Ok(())
    }

    /// Takes hosts, paths and progress into the status.
    pub fn follow_legs(&mut self) {
        let (head, epoch) = (
            record::head(&self.status).cloned(),
            record::epoch(&self.status),
        );
        let lead = head.as_ref().map(|leg| self.sight(leg));
        let remaining = lead
            .as_ref()
            .and_then(|it| Some(&it.activity(epoch)?.remaining));
        let mut status = self.status.mirror.clone();
        for leg in status
            .legs
            .iter_mut()
            .chain(&mut status.arriving)
            .chain(&mut status.leftovers)
        {
            let uuid = leg.node.to_string();
            let nodes = self.context.nodes.filter(|it| it.uuid() == Some(&uuid));
            let moved = nodes.first().map(|it| &it.spec.worker_node);
            if let Some(host) =
                moved.filter(|host| self.status.legs.iter().all(|it| it.host != **host))
            {
                leg.host.clone_from(host);
            }
            if head.as_ref().is_some_and(|it| it.node == leg.node) {
                status.head = Some(leg.host.clone());
            }
        }
        for leg in status.legs.iter_mut().chain(&mut status.arriving) {
            if let Some(found) = self.sight(leg).found {
                super::volume::take_paths(leg, &found);
            }
            leg.remaining = remaining.map_or(leg.remaining, |all| all.get(&leg.node).copied());
        }
        // A client that takes only one path should take the head's.
        let mut legs: Vec<_> = status.legs.iter().chain(&status.arriving).collect();
        legs.sort_by_key(|leg| status.head.as_ref() != Some(&leg.host));
        let paths: Vec<_> = legs.iter().flat_map(|leg| leg.paths()).cloned().collect();
        if !paths.is_empty() {
            status.connections = paths;
        }
        // A volume with one leg grows without its record.
        if let (Some((_, found)), 1) = (lead.as_ref().and_then(Sight::running), status.legs.len()) {
            status.size = status.size.max(Some(found.size));
        }
        self.status.mirror = status;
    }

    /// How many legs it is to have.
    pub fn wanted(&self) -> usize {
        let cluster = self.pool().and_then(|pool| self.cluster(&pool));
        cluster.map_or(self.status.legs.len(), |it| wish::legs(&it.spec))
    }

    fn survey_legs<T>(&self, judge: impl FnOnce(&Scene) -> T) -> T {
        let (status, epoch) = (&self.status, record::epoch(&self.status));
        let pool = self.pool().ok();
        let wish = pool.as_ref().map(|pool| self.wish(pool));
        let cluster = pool.and_then(|pool| self.cluster(&pool).ok());
        let legs = status.legs.iter().chain(&status.arriving);
        let sights: Vec<_> = legs.map(|leg| (leg, self.sight(leg))).collect();
        let head = self.head_sight();
        let each = sights.iter().map(|(leg, sight)| {
            let found = sight.found.as_ref();
            let mirror = found.and_then(|it| it.mirror.as_ref());
            Seen {
                leg,
                presence: sight.presence,
                activity: sight.activity(epoch),
                is_adjusted: wish
                    .as_ref()
                    .zip(found)
                    .is_none_or(|(wish, found)| wish.is_met_by(found)),
                can_pair: head.as_ref().is_some_and(|it| it.can_pair_with(sight)),
                has_served: mirror
                    .is_none_or(|it| it.membership.legs.iter().any(|it| it.node == leg.node)),
                is_departing: self.context.departures.has(leg.node),
                may_depart: self.context.departures.may_have(leg.node),
            }
        });
        let mut legs: Vec<_> = each.collect();
        let arriving = legs.pop_if(|_| status.arriving.is_some());
        judge(&Scene {
            status,
            legs,
            arriving,
            wanted: self.wanted(),
            rebuild_after: wish::rebuild_after(cluster.as_ref().map(|it| &it.spec)),
            now: Timestamp::now(),
        })
    }

    /// It does not wait. A leg's report shows that it has heard, and else it is told again.
    fn spread_record(&mut self, retiring: Option<Uuid>) {
        let Some((uuid, spec)) = self.status.uuid.zip(record::spec(&self.status, None)) else {
            return;
        };
        for leg in &self.status.legs {
            let sight = self.sight(leg);
            let Some((agent, Some(mirror))) = sight
                .running()
                .map(|(agent, it)| (agent, it.mirror.as_ref()))
            else {
                continue;
            };
            let retire = retiring.filter(|_| leg.node == spec.membership.head);
            let knows = |(node, address)| mirror.peers.get(node) == Some(address);
            if mirror.membership.epoch == spec.membership.epoch
                && spec.peers.iter().all(knows)
                && mirror.activity.retiring == retire
            {
                continue;
            }
            self.is_unsettled = true;
            let (agent, spec) = (
                Arc::clone(agent),
                MirrorSpec {
                    retire,
                    ..spec.clone()
                },
            );
            if self.shared.told.is_news((uuid, leg.node), &spec) {
                tokio::spawn(async move {
                    if let Err(error) = tell(&agent, uuid, &spec).await {
                        tracing::warn!(worker = agent.worker, volume = %uuid, "cannot pass a record on: {error}");
                    }
                });
            }
        }
    }

    async fn take_one(&mut self, steps: Vec<Step>) -> Result<bool, Halt> {
        for step in steps {
            self.is_unsettled = true;
            if self.take_step(step).await? {
                self.save().await?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Says whether it could be taken.
    async fn take_step(&mut self, step: Step) -> Result<bool, Halt> {
        match step {
            Step::Change(change) if self.is_hasty(change).await => Ok(false),
            Step::Change(change) => self.commit(change).await,
            Step::FailOver(_) if self.head_answers().await => {
                self.is_urgent = true;
                Ok(false)
            }
            Step::FailOver(node) => self.commit(Change::Promote(node)).await,
            Step::HandOver(node) | Step::Validate(node) if !self.has_the_clients(node).await => {
                self.explain("waiting for the clients to connect to the new path");
                Ok(false)
            }
            Step::HandOver(node) => self.hand_over(node).await,
            Step::Validate(_) => Ok(self.enter(RelocationPhase::Copying, None)),
            Step::Replace(node) if self.recruit(None, Some(node)).is_err() => Ok(false),
            Step::Replace(node) => self.commit(Change::Remove(node)).await,
            Step::Recruit(None) => Ok(self.fill_vacancy().await),
            Step::Recruit(node) => Ok(self.announce_leg(node)),
            Step::Build => self.build_leg().await,
            Step::Admit => self.admit_leg().await,
            Step::Dismiss => Ok(self.dismiss_leg()),
            Step::Enter(phase, message) => Ok(self.enter(phase, message)),
        }
    }

    /// No leg hears of a change before it is stored.
    pub async fn commit(&mut self, change: Change) -> Result<bool, Halt> {
        let before = self.status.clone();
        if let Err(refusal) = history::change(self.context, &self.volume, &mut self.status, change)
        {
            tracing::debug!("{change:?}: {refusal}");
            return Ok(false);
        }
        if let Change::Remove(_) = change {
            self.retire_secret();
        }
        self.follow_legs();
        self.save().await?;
        self.chronicle(&before, change);
        Ok(true)
    }

    /// The old head hears of it first, so that it can clear its marks. It then tells the others.
    async fn hand_over(&mut self, to: Uuid) -> Result<bool, Halt> {
        let old = record::head(&self.status).map(|leg| self.sight(leg));
        if !self.commit(Change::Promote(to)).await? {
            return Ok(false);
        }
        let (old, spec) = (
            old.as_ref().and_then(Sight::running),
            record::spec(&self.status, None),
        );
        if let Some(((agent, found), spec)) = old.zip(spec)
            && tell(agent, found.uuid, &spec).await.is_ok()
        {
            let epoch = |it: &api::Volume| Some(it.mirror.as_ref()?.membership.epoch);
            (agent.until(|report| {
                report.volumes.get(&found.uuid).and_then(epoch) >= Some(spec.membership.epoch)
            }))
            .await;
        }
        Ok(true)
    }

    async fn head_answers(&self) -> bool {
        let head = record::head(&self.status).map(|leg| self.sight(leg));
        let Some((agent, found)) = head.as_ref().and_then(Sight::running) else {
            return false;
        };
        let path = format!("/v1/volumes/{}", found.uuid);
        let answer = timeout(
            PROBE_LIMIT,
            agent.call::<api::Volume>(Method::GET, &path, None),
        )
        .await;
        matches!(answer, Ok(Ok(volume)) if volume.status == api::VolumeStatus::Online)
    }

    async fn has_the_clients(&self, node: Uuid) -> bool {
        let count = async |leg: Option<&Leg>| {
            let sight = self.sight(leg?);
            let (agent, found) = sight
                .running()
                .filter(|_| sight.presence == Presence::Online)?;
            let path = format!("/v1/volumes/{}/clients", found.uuid);
            let clients = briefly(agent, agent.call::<Clients>(Method::GET, &path, None)).await;
            Some(clients.ok()?.connected)
        };
        let new = record::leg(&self.status, node).or(self.status.arriving.as_ref());
        let (old, new) = tokio::join!(count(record::head(&self.status)), count(new));
        old.zip(new).is_some_and(|(old, new)| new >= old)
    }

    pub fn enter(&mut self, phase: RelocationPhase, message: Option<String>) -> bool {
        let relocation = self.status.relocation.iter_mut().next();
        relocation
            .map(|it| {
                (it.phase, it.since, it.message) =
                    (phase, davit_policy::Time(conditions::now().0), message)
            })
            .is_some()
    }

    /// Says what a move waits for.
    pub fn explain(&mut self, why: &str) {
        let relocation = self.status.relocation.as_mut();
        if let Some(it) =
            relocation.filter(|it| !it.has_ended() && it.phase != RelocationPhase::Undoing)
        {
            it.message = Some(conditions::shortened(why));
        }
    }
}
