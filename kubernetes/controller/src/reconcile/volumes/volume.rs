//! One pass over a Volume.

use std::sync::Arc;
use std::time::Duration;

use davit_api::{self as api, Dhchap, Size};
use davit_policy::Outcome;
use davit_resources::{
    CLAIMED, Connection, Content, IGNORED_PARAMETERS, Leg, LegState, Reason as Obstacle,
    StoragePool, Volume, VolumeStatus,
};
use kube::ResourceExt;

use super::hitch::{self, Halt, Hitch, agent_of, hitch};
use super::wish::Wish;
use super::{FINALIZER, LOOK_AGAIN, Shared, adoption, moving, record};
use crate::names;
use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::runtime::sync::lock;
use crate::state::Context;

/// How often a volume is looked at while its legs change, and while a failover may be near.
const WATCH: Duration = Duration::from_secs(1);
const WATCH_CLOSELY: Duration = Duration::from_millis(200);

pub struct Pass<'a> {
    pub shared: &'a Shared,
    pub context: &'a Context,
    /// As it is stored.
    pub volume: Volume,
    /// As it will be stored.
    pub status: VolumeStatus,
    /// Whether a step waits, or a leg has yet to hear of one.
    pub is_unsettled: bool,
    /// Whether clients may be waiting for the next pass.
    pub is_urgent: bool,
    /// Whether some leg may have a newer record.
    pub is_in_doubt: bool,
    /// Why it cannot get a further leg.
    pub vacancy: Option<String>,
}

pub async fn reconcile(volume: Arc<Volume>, shared: Arc<Shared>) -> Result<Outcome, Error> {
    let context = &*shared.context;
    if crate::actions::teardown::protect_data(context, &context.volumes, &volume).await? {
        return Ok(Outcome::Done);
    }
    lock(&shared.ledger).note(&volume);
    let is_deleted = volume.metadata.deletion_timestamp.is_some();
    let volume = match is_deleted {
        true => Volume::clone(&volume),
        false => context.volumes.add_finalizer(&volume, FINALIZER).await?,
    };
    let status = volume.status.clone().unwrap_or_default();
    let mut pass = Pass {
        shared: &shared,
        context,
        volume,
        status,
        is_unsettled: false,
        is_urgent: false,
        is_in_doubt: false,
        vacancy: None,
    };
    let outcome = match pass.holder() {
        _ if !is_deleted => pass.provide().await,
        Some(holder) if pass.status.uuid.is_some() => pass.provide().await.and(Err(holder.into())),
        Some(holder) => Err(holder.into()),
        None => match pass.erase().await {
            Ok(()) => return pass.release().await,
            halt => halt,
        },
    };
    match outcome {
        Ok(()) => pass.conclude(None).await,
        Err(Halt::Hitch(hitch)) => pass.conclude(Some(hitch)).await,
        Err(Halt::Unknown) => Ok(Outcome::Requeue(pass.next_look().unwrap_or(LOOK_AGAIN))),
        Err(Halt::Error(error)) => Err(error),
    }
}

pub fn take_paths(leg: &mut Leg, found: &api::Volume) {
    let mut paths = found.connections.iter().map(|it| Connection {
        transport: it.transport,
        ip: it.ip,
        port: it.port,
    });
    (leg.path, leg.more_paths) = (paths.next(), paths.collect());
}

impl Pass<'_> {
    pub async fn save(&mut self) -> Result<(), Error> {
        self.volume = self
            .context
            .volumes
            .set_status(&self.volume, &self.status)
            .await?;
        lock(&self.shared.ledger).note(&self.volume);
        Ok(())
    }

    pub fn pool(&self) -> Result<Arc<StoragePool>, Hitch> {
        let name = &self.volume.spec.pool;
        let pool = self.context.pools.beside(&self.volume, name);
        let pool = pool.filter(|pool| names::agent_pool(pool).is_some());
        pool.ok_or_else(|| {
            hitch(
                Obstacle::PoolNotReady,
                format!("there is no StoragePool {name} in this namespace, or it is not ready"),
            )
        })
    }

    pub fn wish(&self, pool: &StoragePool) -> Wish {
        let workers = pool
            .spec
            .allowed_nodes
            .iter()
            .filter_map(|name| self.context.workers.get("", name));
        let members: Vec<_> = workers.map(|worker| names::host_nqn(&worker)).collect();
        let is_claimed = self.volume.finalizers().iter().any(|it| it == CLAIMED);
        let mut wish = Wish::new(&self.volume.spec, &pool.spec, &members, is_claimed);
        // A sidecar of 0.1.0 would refuse its new role along with the term, which it gets later.
        let is_old = |leg: &Leg| self.sight(leg).protocol == Some(1);
        if wish.replica.term > 0 && self.status.legs.iter().any(is_old) {
            wish.replica.term = 0;
        }
        if self.status.awaits_legs() {
            wish.hosts.clear();
        }
        wish.secrets = self.client_secrets(pool, &wish.hosts);
        wish
    }

    /// The body of a `PUT`, without what only a new volume needs.
    pub async fn order(
        &self,
        pool: &StoragePool,
        wish: &Wish,
        size: u64,
    ) -> Result<api::VolumeSpec, Error> {
        Ok(api::VolumeSpec {
            size: Size(size),
            allowed_hosts: Some(wish.hosts.clone()),
            access_mode: Some(Default::default()),
            dhchap: wish.secrets.required()?.map(Dhchap::Secrets),
            qos: wish.qos,
            pool: names::agent_pool(pool),
            replica: Some(wish.replica),
            ..api::VolumeSpec::default()
        })
    }

    /// Takes what a leg's agent says of the whole volume into the status.
    pub fn describe(&mut self, found: &api::Volume) {
        let status = &mut self.status;
        if status.legs.len() == 1 {
            status.size = status.size.max(Some(found.size));
        }
        (status.uuid, status.nqn) = (Some(found.uuid), Some(found.nqn.clone()));
        status.allowed_hosts.clone_from(&found.allowed_hosts);
        (status.authentication, status.encryption) =
            (Some(found.authentication), Some(found.encryption));
        status.standby = found.replica.standby.then_some(true);
        // To an agent every clone is formatted, even that of a blank volume.
        if found.formatted && (found.origin.is_none() || status.content.is_none()) {
            status.content = Some(Content::Used);
        }
    }

    async fn provide(&mut self) -> Result<(), Halt> {
        if self.status.uuid.is_none() {
            self.create().await?;
        }
        let (volumes, handle) = (&self.context.volumes, self.status.handle.as_ref());
        self.volume = adoption::annotate(volumes, &self.volume, handle).await?;
        let doubt = self.catch_up().await?;
        self.isolate_diverged_legs().await?;
        self.regain_size().await?;
        self.steer().await?;
        self.end_wait_for_legs().await?;
        let adjusted = (self.adjust().await).and_then(|()| Ok(self.require_min_legs()?));
        self.answer_secret_requests();
        if !self.owes_a_node_its_leg() {
            self.clear_leftovers().await;
        }
        let _some_stay = self.erase_unfinished().await;
        self.expire_give_ups().await?;
        doubt.map_or(Ok(()), Err)?;
        let head = record::head(&self.status).cloned().ok_or(Halt::Unknown)?;
        match self.judge_head(&head) {
            Err(Halt::Hitch(why)) if why.0 == Obstacle::Locked => adjusted.and(Err(why.into())),
            verdict => verdict.and(adjusted),
        }
    }

    fn judge_head(&mut self, head: &Leg) -> Result<(), Halt> {
        let agent = agent_of(self.context, head)?;
        let found = self
            .sight(head)
            .found
            .ok_or_else(|| hitch::missing(&agent, head))?;
        let (state, verdict) = hitch::judge(found.status, head);
        self.status.state = Some(state);
        self.describe(&found);
        verdict?;
        if found.mirror.is_none_or(|it| it.activity.serving) {
            return Ok(());
        }
        let is_away = |leg: &&Leg| !self.sight(leg).presence.runs();
        match record::in_sync(&self.status).find(is_away) {
            Some(leg) => Err(hitch(
                Obstacle::Offline,
                format!("its head waits for the leg on {}", leg.host),
            )
            .into()),
            // It is taking over, unless it cannot reach a leg that we can.
            None if !self.has_lost_its_head() => Err(Halt::Unknown),
            None => Err(hitch(
                Obstacle::Offline,
                format!("its head on {} cannot reach its legs", head.host),
            )
            .into()),
        }
    }

    fn has_lost_its_head(&self) -> bool {
        let epoch = record::epoch(&self.status);
        record::in_sync(&self.status).any(|leg| {
            self.sight(leg)
                .activity(epoch)
                .is_some_and(|it| it.headless)
        })
    }

    fn next_look(&self) -> Option<Duration> {
        let status = &self.status;
        let is_changing = moving::underway(status).is_some()
            || status.arriving.is_some()
            || status.legs.iter().any(|leg| leg.state != LegState::InSync);
        match () {
            () if self.is_urgent => Some(WATCH_CLOSELY),
            () if self.is_unsettled || is_changing => Some(WATCH),
            () if status.leftovers.is_empty() && status.unfinished.is_empty() => None,
            () => Some(LOOK_AGAIN),
        }
    }

    fn holder(&self) -> Option<Hitch> {
        let why = match self.volume.spec.attachments.keys().next() {
            Some(worker) => format!(
                "it is published to {worker}; to erase it anyway, remove `spec.attachments`"
            ),
            None if self.volume.finalizers().iter().any(|it| it == CLAIMED) => format!(
                "it belongs to a PersistentVolume; to erase it anyway, remove the finalizer {CLAIMED}"
            ),
            None => return None,
        };
        Some(hitch(Obstacle::InUse, why))
    }

    async fn release(self) -> Result<Outcome, Error> {
        lock(&self.shared.ledger).forget(&self.volume);
        self.context
            .volumes
            .remove_finalizer(&self.volume, FINALIZER)
            .await?;
        Ok(Outcome::Done)
    }

    async fn conclude(mut self, hitch: Option<Hitch>) -> Result<Outcome, Error> {
        let (generation, before) = (
            self.volume.metadata.generation,
            self.status.conditions.clone(),
        );
        let status = &mut self.status;
        hitch::conclude(
            hitch.as_ref(),
            status.uuid.is_some(),
            &mut status.state,
            &mut status.conditions,
            generation,
        );
        if let Some(ignored) = self.volume.annotations().get(IGNORED_PARAMETERS) {
            let note = format!("these parameters of its class have no effect: {ignored}");
            let obstacle = conditions::unsupported(&[(true, &note)]);
            conditions::set_unless(
                &mut status.conditions,
                generation,
                conditions::SUPPORTED,
                obstacle.as_ref(),
            );
        }
        status.observed_generation = generation;
        self.judge_redundancy();
        self.save().await?;
        if hitch.is_none() {
            return Ok(self
                .next_look()
                .map_or_else(|| Outcome::Done, Outcome::Requeue));
        }
        if let Some(news) = conditions::changed(&before, &self.status.conditions, conditions::READY)
        {
            self.context
                .warn(&self.volume, &news.reason, &news.message)
                .await;
        }
        Ok(Outcome::Requeue(self.next_look().unwrap_or(LOOK_AGAIN)))
    }
}
