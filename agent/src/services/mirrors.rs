//! Calls on volumes that have legs on other hosts.
//!
//! They do not take the node's lock while the node serves. Another call may hold that for as long
//! as a drive hangs, or until a fence has had the very membership that is on its way.

use std::sync::Arc;

use davit_api::membership::SnapshotId;
use davit_api::mirror::{Clients, Introduction, MirrorSecret, MirrorSpec, Scrub};
use davit_api::{Name, Progress, Volume};
use davit_sidecar_protocol::Command;
use uuid::Uuid;

use super::{Error, KeyManager, Registry, Result};
use crate::sidecar::Payload;
use crate::tasks::TaskHandle;

/// Bytes. A scrub can be cancelled between two steps.
const SCRUB_STEP: u64 = 256 << 20;

pub struct Mirrors {
    registry: Arc<Registry>,
    keys: Arc<KeyManager>,
}

impl Mirrors {
    pub fn new(registry: &Arc<Registry>, keys: &Arc<KeyManager>) -> Arc<Self> {
        Arc::new(Self {
            registry: registry.clone(),
            keys: keys.clone(),
        })
    }

    /// The secrets that a new leg needs.
    pub async fn introduction(&self, name: &Name) -> Result<Introduction> {
        let served = self.registry.served_volume(name).await?;
        let (node, volume) = (served.node, served.volume.uuid);
        node.ensure_secrets_key().await;
        let secret = (served.sidecar.ask(&Command::GetMirrorSecret { volume })).await?;
        let known = node.state().volumes.get(&volume).cloned();
        let known = known.ok_or_else(|| Error::NoVolume(name.clone()))?;
        let wrapped = known.desired.settings.wrapped_key;
        let key = self.keys.unwrap_key(wrapped.as_deref()).await?;
        let loss = known.loss;
        Ok(Introduction { secret, key, loss })
    }

    pub async fn put(&self, name: Name, spec: MirrorSpec, task: TaskHandle) -> Result<Volume> {
        let served = self.registry.served_volume(&name).await?;
        let (node, volume) = (served.node, served.volume.uuid);
        task.begin()?;
        let command = Command::PutMirror { volume, spec };
        Ok(node.change_mirror(&served.sidecar, &command).await?)
    }

    pub async fn put_secret(&self, name: &Name, secret: MirrorSecret) -> Result<Volume> {
        let served = self.registry.served_volume(name).await?;
        let (node, volume) = (served.node, served.volume.uuid);
        node.ensure_secrets_key().await;
        let command = Command::PutMirrorSecret { volume, secret };
        Ok(node.change_mirror(&served.sidecar, &command).await?)
    }

    pub async fn snapshot(&self, name: &Name, uuid: Uuid) -> Result<SnapshotId> {
        (self.ask(name, |volume| Command::SnapshotMirror { volume, uuid })).await
    }

    pub async fn clients(&self, name: &Name) -> Result<Clients> {
        (self.ask(name, |volume| Command::CountClients { volume })).await
    }

    pub async fn revoke_absent_clients(&self, name: &Name) -> Result<Clients> {
        (self.ask(name, |volume| Command::RevokeAbsentClients { volume })).await
    }

    pub async fn scrub(&self, name: Name, task: TaskHandle) -> Result<Scrub> {
        let served = self.registry.served_volume(&name).await?;
        let (sidecar, volume, total) = (served.sidecar, served.volume.uuid, served.volume.size);
        task.begin()?;
        task.set_stoppable(true);
        let (mut scrub, mut done) = (Scrub::default(), 0);
        while done < total {
            if task.must_stop() {
                return Err(Error::ScrubCancelled);
            }
            let bytes = done..total.min(done + SCRUB_STEP);
            done = bytes.end;
            scrub.add(sidecar.ask(&Command::Scrub { volume, bytes }).await?);
            done = scrub.covered().clamp(done, total);
            task.report(Progress { done, total });
        }
        Ok(scrub)
    }

    async fn ask<T: Payload>(&self, name: &Name, command: impl Fn(Uuid) -> Command) -> Result<T> {
        let served = self.registry.served_volume(name).await?;
        Ok(served.sidecar.ask(&command(served.volume.uuid)).await?)
    }
}
