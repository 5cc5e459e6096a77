//! One pass over a Volume.

use std::sync::Arc;

use davit_api::client::Method;
use davit_api::{self as api, Size};
use davit_resources::{
    CLAIMED, Connection, Content, IGNORED_PARAMETERS, Leg, Obstacle, StoragePool, Volume,
    VolumeStatus,
};
use kube::ResourceExt;
use serde_json::json;
use uuid::Uuid;

use super::hitch::{self, Halt, Hitch, agent_of, hitch};
use super::wish::{self, Wish};
use super::{FINALIZER, LOOK_AGAIN, Shared, naming, placement};
use crate::agents::Agent;
use crate::context::Context;
use crate::error::Error;
use crate::runner::Action;
use crate::sync::lock;
use crate::{conditions, names, pool};

pub struct Pass<'a> {
    pub shared: &'a Shared,
    pub context: &'a Context,
    /// As it is stored.
    pub volume: Volume,
    /// As it will be stored.
    pub status: VolumeStatus,
}

pub async fn reconcile(volume: Arc<Volume>, shared: Arc<Shared>) -> Result<Action, Error> {
    let context = &*shared.context;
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
        Err(Halt::Unknown) => Ok(Action::requeue(LOOK_AGAIN)),
        Err(Halt::Error(error)) => Err(error),
    }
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
        Wish::new(&self.volume.spec, &pool.spec, &members, is_claimed)
    }

    /// The body of a `PUT`, without what only a new volume needs.
    pub async fn order(
        &self,
        pool: &StoragePool,
        wish: &Wish,
        size: u64,
    ) -> Result<api::VolumeSpec, Error> {
        let secrets = match wish.authenticated {
            true => pool::secrets(self.context, pool).await?,
            false => None,
        };
        Ok(api::VolumeSpec {
            size: Size(size),
            allowed_hosts: wish.hosts.clone(),
            access_mode: Default::default(),
            dhchap: secrets,
            encryption: None,
            from: None,
            qos: wish.qos,
            pool: names::agent_pool(pool),
            emptiest_pool: false,
            node: None,
            uuid: None,
        })
    }

    /// Takes what the agent says into the status.
    pub fn mirror(&mut self, found: &api::Volume, leg: &Leg) -> Result<(), Hitch> {
        let (status, (state, verdict)) = (&mut self.status, hitch::judge(found.status, leg));
        let paths = found.connections.iter().map(|it| Connection {
            transport: it.transport,
            ip: it.ip,
            port: it.port,
        });
        status.connections = paths.collect();
        (status.state, status.uuid, status.size) =
            (Some(state), Some(found.uuid), Some(found.size));
        (status.nqn, status.allowed_hosts) = (Some(found.nqn.clone()), found.allowed_hosts.clone());
        (status.authentication, status.encryption) =
            (Some(found.authentication), Some(found.encryption));
        // To an agent every clone is formatted, even that of a blank volume.
        if found.formatted && (found.origin.is_none() || status.content.is_none()) {
            status.content = Some(Content::Used);
        }
        verdict
    }

    async fn provide(&mut self) -> Result<(), Halt> {
        let Some((uuid, leg)) = self.status.uuid.zip(self.status.legs.first().cloned()) else {
            return self.create().await;
        };
        let agent = agent_of(self.context, &leg)?;
        let found = agent.report().volumes.get(&uuid).cloned();
        let found = found.ok_or_else(|| hitch::missing(&agent, &leg))?;
        let verdict = self.mirror(&found, &leg);
        if matches!(
            found.status,
            api::VolumeStatus::Online | api::VolumeStatus::Locked
        ) {
            self.adjust(&agent, &found, &leg).await?;
        }
        Ok(verdict?)
    }

    /// A size that cannot be had does not hold the other changes up.
    async fn adjust(&mut self, agent: &Agent, found: &api::Volume, leg: &Leg) -> Result<(), Halt> {
        let pool = self.pool()?;
        let wish = self.wish(&pool);
        // Secrets cannot be read back, so they are sent anew with every change.
        let is_news = self.status.observed_generation != self.volume.metadata.generation;
        if !wish.is_met_by(found) || wish.authenticated && is_news {
            self.put(
                agent,
                found.uuid,
                leg,
                self.order(&pool, &wish, found.size).await?,
            )
            .await?;
        }
        if self.volume.spec.content == Some(Content::Used) && !found.formatted {
            let (path, change) = (
                format!("/v1/volumes/{}", found.uuid),
                json!({"formatted": true}),
            );
            self.take(
                agent,
                agent.call(Method::PATCH, &path, Some(&change)).await?,
                leg,
            )
            .await?;
        }
        let size = wish::size(&self.volume.spec, &pool.spec, found.size)?;
        if size > found.size {
            let cluster = self.cluster(&pool)?;
            {
                let mut ledger = lock(&self.shared.ledger);
                let (room, nodes) = self.survey(&ledger, &pool, &cluster)?;
                placement::admit(room, &nodes, size - found.size)?;
                ledger.claim(&self.volume, leg.node, size);
            }
            self.put(
                agent,
                found.uuid,
                leg,
                self.order(&pool, &wish, size).await?,
            )
            .await?;
        }
        Ok(wish.flaw.map_or(Ok(()), Err)?)
    }

    async fn put(
        &mut self,
        agent: &Agent,
        uuid: Uuid,
        leg: &Leg,
        order: api::VolumeSpec,
    ) -> Result<(), Halt> {
        let path = format!("/v1/volumes/{uuid}");
        let answer: api::Volume = agent.call(Method::PUT, &path, Some(&json!(order))).await?;
        if answer.uuid != uuid {
            // It went just now, and the call has made an empty one with its UUID for a name.
            agent
                .call::<()>(
                    Method::DELETE,
                    &format!("/v1/volumes/{}", answer.uuid),
                    None,
                )
                .await?;
            return Err(hitch::missing(agent, leg).into());
        }
        self.take(agent, answer, leg).await
    }

    /// Waits for the report too, or the next pass would bring the old state back.
    pub async fn take(
        &mut self,
        agent: &Agent,
        answer: api::Volume,
        leg: &Leg,
    ) -> Result<(), Halt> {
        let gist = |it: &api::Volume| {
            (
                it.size,
                it.allowed_hosts.clone(),
                it.authentication,
                it.qos,
                it.formatted,
                it.status,
            )
        };
        agent
            .until(|report| report.volumes.get(&answer.uuid).map(gist) == Some(gist(&answer)))
            .await;
        match self.mirror(&answer, leg) {
            Err(Hitch(Obstacle::Locked, _)) => Ok(()),
            verdict => Ok(verdict?),
        }
    }

    fn holder(&self) -> Option<Hitch> {
        let why = match self.volume.spec.attachments.keys().next() {
            Some(worker) => format!("it is published to {worker}"),
            None if self.volume.finalizers().iter().any(|it| it == CLAIMED) => format!(
                "it belongs to a PersistentVolume; to erase it anyway, remove the finalizer {CLAIMED}"
            ),
            None => return None,
        };
        Some(hitch(Obstacle::InUse, why))
    }

    async fn erase(&mut self) -> Result<(), Halt> {
        let Some(leg) = self.status.legs.first() else {
            return Ok(());
        };
        if hitch::is_abandoned(self.context, leg) {
            let note = format!(
                "its storage node has been removed, so any data stays on the drives of {}",
                leg.host
            );
            self.context.warn(&self.volume, "DataKept", note).await;
            return Ok(());
        }
        let agent = agent_of(self.context, leg)?;
        self.drop_passing_snapshot(&agent).await?;
        let name = self
            .status
            .uuid
            .map_or_else(|| naming::on_agent(&self.volume), |it| it.to_string());
        match agent
            .call::<()>(Method::DELETE, &format!("/v1/volumes/{name}"), None)
            .await
        {
            Err(error) if error.code() != Some(api::Code::NotFound) => return Err(error.into()),
            _ => {}
        }
        // Else a new Volume of this name would take the report's old entry for its data.
        let name = naming::on_agent(&self.volume);
        agent
            .until(|report| report.volumes.values().all(|it| it.name != name))
            .await;
        Ok(())
    }

    async fn release(self) -> Result<Action, Error> {
        lock(&self.shared.ledger).forget(&self.volume);
        self.context
            .volumes
            .remove_finalizer(&self.volume, FINALIZER)
            .await?;
        Ok(Action::await_change())
    }

    async fn conclude(mut self, hitch: Option<Hitch>) -> Result<Action, Error> {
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
            conditions::judge(
                &mut status.conditions,
                generation,
                conditions::SUPPORTED,
                obstacle.as_ref(),
            );
        }
        status.observed_generation = generation;
        self.save().await?;
        if hitch.is_none() {
            return Ok(Action::await_change());
        }
        if let Some(news) = conditions::news(&before, &self.status.conditions, conditions::READY) {
            self.context
                .warn(&self.volume, &news.reason, &news.message)
                .await;
        }
        Ok(Action::requeue(LOOK_AGAIN))
    }
}
