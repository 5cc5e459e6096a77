//! Placing a new volume and making its legs.
//!
//! The head's is made first, as a plain volume that admits no one. The others are made with its
//! secrets, and then it is told of them. Clients get in only once the status has the UUID.

use std::sync::Arc;

use davit_api::{self as api, Code};
use davit_client::Method;
use davit_resources::{
    ClusterState, Handle, Leg, LegState, Reason as Obstacle, StorageCluster, StoragePool,
    VolumeState,
};
use futures_util::future::join_all;
use kube::ResourceExt;
use serde_json::json;
use uuid::Uuid;

use super::authentication::no_secrets;
use super::hitch::{Halt, Hitch, agent_of, hitch};
use super::ledger::Ledger;
use super::placement::{self, Candidate, Room};
use super::volume::{Pass, take_paths};
use super::{copying, min_legs, mirroring, naming, record, recruiting, spread, wish};
use crate::agents::{Agent, CallError, Report};
use crate::names;
use crate::reconcile::cluster;
use crate::reconcile::node::NodeExt;
use crate::runtime::conditions;
use crate::runtime::sync::lock;

impl Pass<'_> {
    pub async fn create(&mut self) -> Result<(), Halt> {
        let pool = self.pool()?;
        let cluster = self.cluster(&pool)?;
        self.restart_if_head_is_lost().await?;
        let _some_stay = self.erase_unfinished().await;
        if record::head(&self.status).is_some_and(|leg| self.context.is_abandoned(leg)) {
            self.unplace();
        }
        loop {
            if (self.status.legs.is_empty() || self.was_made())
                && let Some(found) = self.adopt(&pool, &cluster)?
            {
                self.follow_growth(&[]).await?;
                return self.finish(&found, &cluster).await;
            }
            if self.status.legs.is_empty() {
                self.await_pool(&pool, &cluster).await;
                while !self.place(&pool, &cluster).await? {}
            }
            let leg = record::head(&self.status).cloned().ok_or(Halt::Unknown)?;
            let agent = agent_of(self.context, &leg)?;
            let made = match self
                .namesakes(&pool, std::slice::from_ref(&leg.host))?
                .pop()
            {
                Some((_, found)) => Ok(found),
                None if self.volume.spec.restore.is_some() => {
                    return Err(hitch(Obstacle::SourceNotReady, "it is being restored").into());
                }
                None => self.make(&agent, &leg, &pool).await,
            };
            match made {
                Ok(made) => {
                    self.pair(&agent, &made).await?;
                    return self.finish(&made, &cluster).await;
                }
                Err(Halt::Hitch(why))
                    if why.0 != Obstacle::AgentFailed && self.is_absent(&agent).await =>
                {
                    self.drop_passing_snapshot().await?;
                    lock(&self.shared.ledger).note_refusal(&self.volume, leg.node, why);
                    self.unplace();
                }
                Err(halt) => return Err(halt),
            }
        }
    }

    pub fn cluster(&self, pool: &StoragePool) -> Result<Arc<StorageCluster>, Hitch> {
        let name = &pool.spec.cluster_name;
        let cluster = self.context.clusters.beside(pool, name);
        cluster.ok_or_else(|| {
            hitch(
                Obstacle::ClusterNotReady,
                format!("there is no StorageCluster {name}"),
            )
        })
    }

    /// What the pool has left, and the nodes of the cluster that can be reached.
    pub fn survey(
        &self,
        ledger: &Ledger,
        pool: &StoragePool,
        cluster: &StorageCluster,
    ) -> Result<(Room, Vec<Candidate>), Hitch> {
        let critical = cluster::thresholds(&cluster.spec).critical_threshold;
        let room = Room {
            pool_limit: wish::pool_bound(pool.spec.capacity_limit.as_deref())?,
            pool_taken: ledger.taken_from_pool_of(&self.volume),
            critical_provisioned_percent: critical.provisioned_capacity,
            parity: wish::legs(&cluster.spec) as u64 - 1,
        };
        let pool_name = names::agent_pool(pool);
        let candidates = self
            .context
            .nodes_of(cluster)
            .into_iter()
            .filter_map(|object| {
                let host = &object.spec.worker_node;
                let agent = self.context.agents.connected(host);
                let agent = agent.filter(|_| !self.has_unfinished_leg_on(host))?;
                let report = agent.report();
                let node = report.nodes.get(&names::agent_node(&object))?;
                let mut candidate =
                    Candidate::new(host, node, ledger.load(node.uuid), critical.capacity);
                let is_known = object.status.as_ref().is_some_and(|it| it.uuid.is_some());
                let is_ready = is_known
                    && object.metadata.deletion_timestamp.is_none()
                    && !self.context.departures.has(node.uuid)
                    && report.pools.contains_key(pool_name.as_ref()?);
                let unready = (!is_ready).then(|| {
                    hitch(
                        Obstacle::NoCapacity,
                        format!("the node on {host} is joining or leaving the pool"),
                    )
                });
                candidate.bar = candidate
                    .bar
                    .or(unready)
                    .or_else(|| ledger.refusal(&self.volume, node.uuid));
                Some(candidate)
            });
        Ok((room, candidates.collect()))
    }

    /// A new pool reaches its agents one by one, and a volume that came between would pass some over.
    async fn await_pool(&self, pool: &StoragePool, cluster: &StorageCluster) {
        let (nodes, name) = (self.context.nodes_of(cluster), names::agent_pool(pool));
        let has_pool = |it: &Report| name.as_ref().is_none_or(|name| it.pools.contains_key(name));
        let mut agents = Vec::new();
        for node in nodes.iter().filter(|it| it.is_healthy()) {
            agents.extend(self.context.agents.connected(&node.spec.worker_node));
        }
        let waits: Vec<_> = agents.iter().map(|it| it.until(has_pool)).collect();
        join_all(waits).await;
    }

    /// Says no if the chosen head does not answer. Once it is saved, the volume must wait for it.
    async fn place(&mut self, pool: &StoragePool, cluster: &StorageCluster) -> Result<bool, Halt> {
        self.check(pool, cluster)?;
        let spec = &self.volume.spec;
        let size = wish::size(spec, &pool.spec, 0)?;
        let (origin, sites) = (
            self.nodes_of_original(size)?,
            spread::sites(self.context, cluster),
        );
        let mut wish = spec.placement.clone().unwrap_or_default();
        if wish == Default::default() {
            wish.preferred_node = self.context.coolest_node(cluster);
        }
        let least = self.min_legs();
        let legs = {
            let mut ledger = lock(&self.shared.ledger);
            ledger.forget(&self.volume);
            let (room, nodes) = self.survey(&ledger, pool, cluster)?;
            placement::admit(room, &nodes, size)?;
            // A restore fills one leg, from which the others are then copied.
            let count = match spec.restore {
                Some(_) => 1,
                None => wish::legs(&cluster.spec),
            };
            let best =
                placement::choose_legs((&nodes, &sites), &wish, origin.as_deref(), (size, count))?;
            // A copy or a restore starts where it can, and gets its other legs from there.
            if origin.is_none() && best.len() < least.min(count) {
                let cause = "too few nodes that lie apart are online";
                return Err(min_legs::too_few(best.len(), least, cause).into());
            }
            let leg = |(it, seat): (Candidate, u8)| Leg {
                seat: (count > 1).then_some(seat),
                ..Leg::new(it.host, it.node, LegState::InSync)
            };
            let legs: Vec<_> = best.into_iter().zip(0..).map(leg).collect();
            ledger.claim(&self.volume, &legs, size);
            legs
        };
        let head = legs.first().ok_or(Halt::Unknown)?;
        if !agent_of(self.context, head)?.answers().await {
            let why = hitch(Obstacle::Offline, format!("{} does not answer", head.host));
            lock(&self.shared.ledger).note_refusal(&self.volume, head.node, why);
            return Ok(false);
        }
        self.settle_on(legs, size);
        self.status.awaits_legs = (least > 1).then_some(true);
        self.save().await?;
        Ok(true)
    }

    fn check(&self, pool: &StoragePool, cluster: &StorageCluster) -> Result<(), Hitch> {
        use ClusterState::{Active, Degraded, InExpansion};
        let (spec, status) = (
            &self.volume.spec,
            cluster.status.clone().unwrap_or_default(),
        );
        let not_ready = |why: &str| {
            Err(hitch(
                Obstacle::ClusterNotReady,
                format!("StorageCluster {} {why}", cluster.name_any()),
            ))
        };
        if pool.metadata.deletion_timestamp.is_some() {
            return Err(hitch(Obstacle::PoolNotReady, "its pool is being deleted"));
        }
        if !matches!(status.status, Some(Active | Degraded | InExpansion)) {
            return not_ready("is not active");
        }
        let vault = conditions::find(&status.conditions, "VaultReady");
        if spec.encryption == Some(true)
            && cluster.spec.hashicorp_vault_settings.is_some()
            && vault.is_some_and(|it| it.status != "True")
        {
            return not_ready("cannot use its Vault");
        }
        self.check_uuid(cluster)?;
        self.wish(pool)
            .flaw
            .filter(|it| it.0 == Obstacle::InvalidSpec)
            .map_or(Ok(()), Err)
    }

    async fn make(
        &mut self,
        agent: &Agent,
        leg: &Leg,
        pool: &StoragePool,
    ) -> Result<api::Volume, Halt> {
        let size = self.status.size.unwrap_or_default();
        let mut order = self.order(pool, &self.wish(pool), size).await?;
        if self.status.legs.len() > 1 {
            (order.allowed_hosts, order.dhchap) = (Some(Vec::new()), None);
        }
        (order.uuid, order.encryption) = (self.volume.spec.uuid, self.volume.spec.encryption);
        order.from = self.origin(agent).await?;
        if order.from.is_some() {
            // The pool decides, and not the clone's origin.
            order.dhchap = order.dhchap.or_else(|| no_secrets(agent));
        }
        order.key = self.key_of_counterpart().await?;
        let made = self.put_new(agent, leg, order)?.await?;
        agent
            .until(|report| report.volumes.contains_key(&made.uuid))
            .await;
        Ok(made)
    }

    pub fn put_new<'a>(
        &self,
        agent: &'a Agent,
        leg: &Leg,
        mut order: api::VolumeSpec,
    ) -> Result<impl Future<Output = Result<api::Volume, CallError>> + use<'a>, Halt> {
        let node = agent
            .report()
            .nodes
            .values()
            .find(|it| it.uuid == leg.node)
            .map(|it| it.name.clone());
        order.node = Some(node.ok_or(Halt::Unknown)?);
        let path = format!("/v1/volumes/{}", naming::on_agent(&self.volume));
        Ok(async move { agent.call(Method::PUT, &path, Some(&json!(order))).await })
    }

    /// Makes the other legs. One that cannot be had is left out, and replaced like any other later.
    async fn pair(&mut self, agent: &Agent, head: &api::Volume) -> Result<(), Halt> {
        let is_told = head
            .mirror
            .as_ref()
            .is_some_and(|it| it.membership.legs.len() > 1);
        if self.status.legs.len() == 1 || is_told {
            return Ok(());
        }
        let introduction = recruiting::introduction(agent, head.uuid).await?;
        // A leg turns away a head whose address it was not given.
        self.note_paths(head.uuid);
        for leg in self.status.legs.clone().into_iter().skip(1) {
            match self.make_twin(&leg, head, introduction.clone()).await {
                Err(Halt::Hitch(why)) => {
                    lock(&self.shared.ledger).note_refusal(&self.volume, leg.node, why);
                    self.status.legs.retain(|it| it.node != leg.node);
                    self.status.leftovers.push(record::leftover(leg));
                    self.status.epoch = self.status.epoch.map(|it| it + 1);
                    self.save().await?;
                }
                made => made?,
            }
        }
        self.note_paths(head.uuid);
        mirroring::tell(
            agent,
            head.uuid,
            &record::spec(&self.status, None).ok_or(Halt::Unknown)?,
        )
        .await?;
        let serves = |it: &api::Volume| {
            (it.mirror.as_ref()).is_some_and(|it| it.membership.epoch > 1 && it.activity.serving)
        };
        agent
            .until(|report| report.volumes.get(&head.uuid).is_some_and(serves))
            .await;
        Ok(())
    }

    fn note_paths(&mut self, volume: Uuid) {
        for leg in &mut self.status.legs {
            let agent = self.context.agents.get(&leg.host);
            if let Some(found) = agent.and_then(|it| it.report().volumes.get(&volume).cloned()) {
                take_paths(leg, &found);
            }
        }
    }

    async fn make_twin(
        &self,
        leg: &Leg,
        head: &api::Volume,
        introduction: api::mirror::Introduction,
    ) -> Result<(), Halt> {
        let agent = agent_of(self.context, leg)?;
        if agent.report().volumes.contains_key(&head.uuid) {
            return Ok(());
        }
        let mut order = self.leg_order(leg, head, introduction).await?;
        if let Some(snapshot) = head.origin {
            order.from = Some(copying::origin_on(&agent, snapshot).await?);
        }
        // No client waits yet, and a leg that is left out has to be copied.
        let made = self.put_new(&agent, leg, order)?.await?;
        agent
            .until(|report| report.volumes.contains_key(&made.uuid))
            .await;
        Ok(())
    }

    async fn is_absent(&self, agent: &Agent) -> bool {
        let path = format!("/v1/volumes/{}", naming::on_agent(&self.volume));
        let answer = agent.call::<api::Volume>(Method::GET, &path, None).await;
        answer.is_err_and(|error| error.code() == Some(Code::NotFound))
    }

    async fn finish(&mut self, made: &api::Volume, cluster: &StorageCluster) -> Result<(), Halt> {
        self.drop_passing_snapshot().await?;
        let cluster = cluster
            .status
            .as_ref()
            .and_then(|it| it.uuid.as_ref()?.parse().ok());
        let handle = Handle {
            cluster: cluster.ok_or(Halt::Unknown)?,
            pool: made.pool.clone(),
            id: made.uuid,
        };
        self.status.handle = Some(handle.to_string());
        self.describe(made);
        // A mirror's legs may count as equal only while no client can have written.
        if self.status.legs.len() > 1 {
            self.follow_legs();
            self.save().await?;
        }
        Ok(())
    }

    /// The first leg is the head's.
    pub fn settle_on(&mut self, legs: Vec<Leg>, size: u64) {
        let status = &mut self.status;
        // A plain volume's own record has epoch 1, which a mirror's must overtake.
        let least = if legs.len() > 1 { 2 } else { 1 };
        status.epoch = Some((status.epoch.unwrap_or_default() + 1).max(least));
        (status.head, status.legs) = (legs.first().map(|it| it.host.clone()), legs);
        (status.state, status.size) = (Some(VolumeState::Pending), Some(size));
    }

    pub fn unplace(&mut self) {
        let status = &mut self.status;
        (status.head, status.legs, status.size, status.content) = (None, Vec::new(), None, None);
        status.awaits_legs = None;
    }
}
