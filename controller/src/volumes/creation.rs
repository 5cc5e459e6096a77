//! Placing a new volume and making it, or finding it on the drives.

use std::sync::Arc;

use davit_api::client::Method;
use davit_api::{self as api, Code};
use davit_resources::{
    ClusterState, Handle, Leg, LegState, Obstacle, StorageCluster, StoragePool, VolumeState,
};
use kube::ResourceExt;
use serde_json::json;

use super::hitch::{self, Halt, Hitch, agent_of, hitch};
use super::ledger::Ledger;
use super::placement::{self, Candidate, Room};
use super::volume::Pass;
use super::{naming, wish};
use crate::agents::Agent;
use crate::sync::lock;
use crate::{cluster, conditions, names};

impl Pass<'_> {
    pub async fn create(&mut self) -> Result<(), Halt> {
        let pool = self.pool()?;
        let cluster = self.cluster(&pool)?;
        if self
            .status
            .legs
            .iter()
            .any(|leg| hitch::is_abandoned(self.context, leg))
        {
            self.unplace();
        }
        loop {
            if let Some((leg, found)) = self.namesake(&pool, &cluster)? {
                let agent = agent_of(self.context, &leg)?;
                self.settle_on(leg.clone(), found.size);
                self.finish(&agent, found, &leg, &pool, &cluster).await?;
                // The next pass brings it to the wish.
                self.save().await?;
                return Err(Halt::Unknown);
            }
            let leg = match self.status.legs.first() {
                Some(leg) => leg.clone(),
                None => self.place(&pool, &cluster).await?,
            };
            let agent = agent_of(self.context, &leg)?;
            match self.make(&agent, &leg, &pool).await {
                Ok(made) => return self.finish(&agent, made, &leg, &pool, &cluster).await,
                Err(Halt::Hitch(why))
                    if why.0 != Obstacle::AgentFailed && self.is_absent(&agent).await =>
                {
                    self.drop_passing_snapshot(&agent).await?;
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
        };
        let pool_name = names::agent_pool(pool);
        let candidates = self
            .context
            .nodes_of(cluster)
            .into_iter()
            .filter_map(|object| {
                let host = &object.spec.worker_node;
                let agent = self.context.agents.connected(host)?;
                let report = agent.report();
                let node = report.nodes.get(&names::agent_node(&object))?;
                let mut candidate =
                    Candidate::new(host, node, ledger.load(node.uuid), critical.capacity);
                let is_known = object.status.as_ref().is_some_and(|it| it.uuid.is_some());
                let is_ready = is_known
                    && object.metadata.deletion_timestamp.is_none()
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

    /// The volume that an earlier pass, or an earlier installation, has made for this name.
    fn namesake(
        &self,
        pool: &StoragePool,
        cluster: &StorageCluster,
    ) -> Result<Option<(Leg, api::Volume)>, Halt> {
        let (name, spec) = (naming::on_agent(&self.volume), &self.volume.spec);
        let hosts: Vec<_> = match self.status.legs.first() {
            Some(leg) => vec![leg.host.clone()],
            None => self
                .context
                .nodes_of(cluster)
                .iter()
                .map(|it| it.spec.worker_node.clone())
                .collect(),
        };
        for agent in hosts
            .iter()
            .filter_map(|host| hitch::followed(self.context, host))
        {
            let report = agent.report();
            if report.is_pending() {
                return Err(Halt::Unknown);
            }
            let Some(found) = report.volumes.values().find(|it| it.name == name) else {
                continue;
            };
            let is_ours = found.pool == names::agent_pool(pool).map(|it| it.to_string())
                && spec.uuid.is_none_or(|it| it == found.uuid)
                && spec.encryption.is_none_or(|it| it == found.encryption);
            if !is_ours {
                let why = format!(
                    "{} has a volume {name} with another pool, uuid or encryption",
                    agent.worker
                );
                return Err(hitch(Obstacle::InvalidSpec, why).into());
            }
            let node = report.nodes.get(&found.node).ok_or(Halt::Unknown)?.uuid;
            return Ok(Some((
                Leg::new(agent.worker.clone(), node, LegState::InSync),
                found.clone(),
            )));
        }
        Ok(None)
    }

    async fn place(&mut self, pool: &StoragePool, cluster: &StorageCluster) -> Result<Leg, Halt> {
        self.check(pool, cluster)?;
        let spec = &self.volume.spec;
        let size = wish::size(spec, &pool.spec, 0)?;
        let origin = self.node_of_original(size)?;
        let leg = {
            let mut ledger = lock(&self.shared.ledger);
            ledger.forget(&self.volume);
            let (room, nodes) = self.survey(&ledger, pool, cluster)?;
            placement::admit(room, &nodes, size)?;
            let best = placement::choose(
                &nodes,
                &spec.placement.clone().unwrap_or_default(),
                origin,
                size,
            )?;
            ledger.claim(&self.volume, best.node, size);
            Leg::new(best.host.clone(), best.node, LegState::InSync)
        };
        self.settle_on(leg.clone(), size);
        self.save().await?;
        Ok(leg)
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
        if let Some(uuid) = spec.uuid {
            let has_it = |other: &davit_resources::Volume| {
                let status = other.status.as_ref().filter(|it| !it.legs.is_empty());
                other.uid() != self.volume.uid()
                    && status.is_some_and(|it| it.uuid.or(other.spec.uuid) == Some(uuid))
            };
            if !self.context.volumes.filter(has_it).is_empty() {
                return Err(hitch(
                    Obstacle::InvalidSpec,
                    format!("another Volume has the uuid {uuid}"),
                ));
            }
        }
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
        let node = agent
            .report()
            .nodes
            .values()
            .find(|it| it.uuid == leg.node)
            .map(|it| it.name.clone());
        order.node = Some(node.ok_or(Halt::Unknown)?);
        (order.uuid, order.encryption) = (self.volume.spec.uuid, self.volume.spec.encryption);
        order.from = self.origin(agent).await?;
        let path = format!("/v1/volumes/{}", naming::on_agent(&self.volume));
        Ok(agent.call(Method::PUT, &path, Some(&json!(order))).await?)
    }

    async fn is_absent(&self, agent: &Agent) -> bool {
        let path = format!("/v1/volumes/{}", naming::on_agent(&self.volume));
        let answer = agent.call::<api::Volume>(Method::GET, &path, None).await;
        answer.is_err_and(|error| error.code() == Some(Code::NotFound))
    }

    async fn finish(
        &mut self,
        agent: &Agent,
        made: api::Volume,
        leg: &Leg,
        pool: &StoragePool,
        cluster: &StorageCluster,
    ) -> Result<(), Halt> {
        self.drop_passing_snapshot(agent).await?;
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
        self.take(agent, made, leg).await?;
        // It was made as an earlier spec wished, if that has changed since it was placed.
        let size = wish::size(
            &self.volume.spec,
            &pool.spec,
            self.status.size.unwrap_or_default(),
        );
        if size.ok() != self.status.size || self.wish(pool).flaw.is_some() {
            self.save().await?;
            return Err(Halt::Unknown);
        }
        Ok(())
    }

    fn settle_on(&mut self, leg: Leg, size: u64) {
        let status = &mut self.status;
        if status.legs != [leg.clone()] {
            status.epoch = Some(status.epoch.unwrap_or_default() + 1);
        }
        (status.head, status.legs) = (Some(leg.host.clone()), vec![leg]);
        (status.state, status.size) = (Some(VolumeState::Pending), Some(size));
    }

    fn unplace(&mut self) {
        let status = &mut self.status;
        (status.head, status.legs, status.size, status.content) = (None, Vec::new(), None, None);
    }
}
