//! Having the agent on which a Volume was placed restore the backup under that Volume's name.

use std::sync::Arc;

use davit_api::backup::RestoreSpec;
use davit_api::{Code, Size};
use davit_policy::Reason;
use davit_resources::{CLAIMED, Leg, LegState, Obstacle, READY, Volume, VolumeStatus, obstacle};
use serde_json::{Value, json};
use uuid::Uuid;

use super::super::halt::{Halt, failed, held, waiting};
use super::super::job::{self, Job};
use super::super::{keys, record, store};
use super::{INVALID, NOT_RESTORED, Pass};
use crate::agents::{Agent, Report};
use crate::names;
use crate::reconcile::volumes::naming;
use crate::runtime::conditions;
use crate::runtime::error::Error;

const FATAL: &[Code] = &[
    Code::BackupDamaged,
    Code::Cancelled,
    Code::InvalidField,
    Code::NoCapacity,
    Code::NotFound,
    Code::ThresholdReached,
];

fn job(agent: &Agent, id: Uuid) -> Job<'_> {
    Job {
        agent,
        id,
        reason: NOT_RESTORED,
        fatal: FATAL,
    }
}

impl Pass<'_> {
    /// Succeeds once the volume has its data on every leg that it can have now.
    pub(super) async fn fill(&mut self, volume: &Volume) -> Result<(), Halt> {
        let status = volume.status.clone().unwrap_or_default();
        if status.uuid.is_some() {
            self.status.started_at.get_or_insert_with(conditions::now);
            return self.await_legs(&status);
        }
        let Some((leg, id)) = status.legs.first().zip(volume.spec.uuid) else {
            return Err(match obstacle(&status.conditions) {
                Some((Obstacle::InvalidSpec | Obstacle::SizeOutOfRange, why)) => {
                    failed(INVALID, why)
                }
                Some((_, why)) => held(Reason::RestoreNotPlaced, why),
                None => waiting("its volume is being placed"),
            });
        };
        let away = || held(NOT_RESTORED, format!("{} cannot be reached", leg.host));
        let agent = self.agent_of(leg)?.ok_or_else(away)?;
        let name = naming::on_agent(volume);
        let has_it = |report: &Report| report.volumes.get(&id).is_some_and(|it| it.name == name);
        let cluster = self.cluster()?;
        if !self.context.all_agents_tried(&cluster) {
            return Err(waiting("the agents are being asked"));
        }
        // After etcd was restored, the volume may be whole, in use and on other nodes.
        let nodes = self.context.nodes_of(&cluster);
        let mut agents = nodes
            .iter()
            .filter_map(|it| self.context.agents.get(&it.spec.worker_node));
        if agents.any(|it| has_it(&it.report())) {
            return Err(waiting("its volume is being taken over"));
        }
        let backup = self.status.backup_id.as_deref().unwrap_or_default();
        let path = format!("/v1/backups/{backup}/restore");
        let request = self.request(volume, &agent, leg);
        let failures = &self.shared.failures;
        let outcome = job(&agent, id).drive(failures, &path, request).await;
        self.status.started_at.get_or_insert_with(conditions::now);
        if outcome.is_ok() {
            agent.until(has_it).await;
            // The task is then one from before etcd was restored, and its volume was deleted since.
            if !has_it(&agent.report()) {
                let request = self.request(volume, &agent, leg).await?;
                job(&agent, id).order(&path, &request).await?;
            }
        }
        outcome.and(Err(waiting("its volume is being taken over")))
    }

    /// Deletes the Volume once nothing is filling it.
    pub(super) async fn discard(&self, volume: &Volume) -> Result<(), Halt> {
        let status = volume.status.clone().unwrap_or_default();
        if let Some((leg, id)) = status.legs.first().zip(volume.spec.uuid)
            && let Some(agent) = self.agent_of(leg)?
        {
            job(&agent, id).stop().await?;
        }
        let volumes = &self.context.volumes;
        let volume = volumes.remove_finalizer(volume, CLAIMED).await?;
        Ok(volumes.delete(&volume).await?)
    }

    fn agent_of(&self, leg: &Leg) -> Result<Option<Arc<Agent>>, Halt> {
        match self.context.agent(&leg.host) {
            Some(agent) if agent.report().is_pending() => Err(waiting("its agent is being asked")),
            _ => Ok(job::agent_of(self.context, leg.node)),
        }
    }

    fn await_legs(&self, status: &VolumeStatus) -> Result<(), Halt> {
        let is_coming =
            |leg: &Leg| leg.state != LegState::InSync && !matches!(self.agent_of(leg), Ok(None));
        if status.legs.iter().chain(&status.arriving).any(is_coming) {
            return Err(waiting("it is being copied to the volume's other legs"));
        }
        match obstacle(&status.conditions) {
            _ if conditions::is_true(&status.conditions, READY) => Ok(()),
            Some((Obstacle::SourceNotReady, _)) | None => {
                Err(waiting("its volume is being taken over"))
            }
            Some((_, why)) => Err(held(NOT_RESTORED, why)),
        }
    }

    async fn request(&self, volume: &Volume, agent: &Agent, leg: &Leg) -> Result<Value, Halt> {
        let (context, cluster) = (self.context, self.cluster()?);
        let id = self
            .status
            .backup_id
            .as_ref()
            .and_then(|it| it.parse().ok());
        let backup = self.backup().filter(|it| record::id(it) == id);
        let backup = backup.ok_or_else(|| failed(NOT_RESTORED, "its backup was deleted"))?;
        let source = backup.status.clone().unwrap_or_default();
        let wrapping_key = keys::for_restore(context, &cluster, &source).await?;
        let store = store::holding(context, &backup).await?;
        let pool = context.pools.beside(volume, &volume.spec.pool);
        let pool = pool.and_then(|it| names::agent_pool(&it));
        let report = agent.report();
        let node = report.nodes.values().find(|it| it.uuid == leg.node);
        let (Some(node), Some(pool)) = (node, pool.filter(|it| report.pools.contains_key(it)))
        else {
            return Err(waiting(format!("{} lacks its node or pool", leg.host)));
        };
        Ok(json!(RestoreSpec {
            store,
            name: serde_json::from_value(naming::on_agent(volume).into()).map_err(Error::from)?,
            size: volume.status.as_ref().and_then(|it| it.size).map(Size),
            node: Some(node.name.clone()),
            pool: Some(pool),
            uuid: volume.spec.uuid,
            allowed_hosts: Vec::new(),
            wrapping_key,
        }))
    }
}
