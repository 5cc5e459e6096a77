//! The keys that wrap the keys of volumes and snapshots. No data is touched.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use davit_api::keys::{
    Imported, KeyExport, KeyPurpose, KeyStatus, KeyVersion, Rewrapped, VaultAccess,
};
use davit_api::replication::SnapshotKey;
use davit_api::{DataKey, Origin, VolumeStatus};
use davit_keys::Keys;
use davit_sidecar_protocol::Command;
use futures_util::future::join_all;
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::time::sleep;
use uuid::Uuid;

use super::chunks::SnapshotReader;
use super::{Error, Registry, Result};
use crate::changes;
use crate::node::{self, Node};
use crate::plan::Violations;
use crate::tasks::TaskHandle;

const UNLOCK_RETRY: Duration = Duration::from_secs(1);

pub struct KeyManager {
    pub store: Arc<Keys>,
    registry: Arc<Registry>,
    rewrapping: RwLock<()>,
}

impl KeyManager {
    pub fn new(registry: &Arc<Registry>, store: Arc<Keys>) -> Arc<Self> {
        Arc::new(Self {
            store,
            registry: registry.clone(),
            rewrapping: RwLock::default(),
        })
    }

    pub fn status(&self) -> KeyStatus {
        self.store.status(&self.wrapped_keys())
    }

    pub async fn use_vault(&self, access: VaultAccess) -> Result<KeyVersion> {
        let version = self.store.use_vault(access).await?;
        changes::announce();
        Ok(version)
    }

    pub fn export(&self, only: Option<KeyPurpose>) -> Result<KeyExport> {
        self.store.check_folder(&self.wrapped_keys())?;
        Ok(self.store.export(only)?)
    }

    pub fn mark_exported(&self, ids: &[Uuid]) -> Result<KeyStatus> {
        self.store.mark_exported(ids)?;
        Ok(self.status())
    }

    /// Volumes that were waiting for these keys are unlocked by the time that it returns.
    pub async fn import(&self, export: KeyExport) -> Result<Imported> {
        let imported = self.store.import(&export)?;
        for node in self.registry.nodes() {
            node.retry_keys().await;
        }
        node::refresh(self.registry.nodes()).await;
        Ok(imported)
    }

    pub async fn rotate(&self, task: TaskHandle) -> Result<KeyVersion> {
        task.begin()?;
        Ok(self.store.rotate().await?)
    }

    /// The key that a copy of the snapshot on another host needs.
    pub async fn of_snapshot(&self, path: &Origin) -> Result<SnapshotKey> {
        let reader = SnapshotReader::open(&self.registry, path).await?;
        let key = self.unwrap_key(reader.wrapped_key.as_deref()).await?;
        Ok(SnapshotKey { key })
    }

    /// Hold the guard from wrapping a new volume's key to storing it, so that no rewrap misses it.
    pub(super) async fn block_rewraps(&self) -> RwLockReadGuard<'_, ()> {
        self.rewrapping.read().await
    }

    /// The key for a new volume, plain and wrapped. It is random unless one is `given`.
    pub(super) async fn new_key(&self, given: Option<DataKey>) -> Result<(DataKey, String)> {
        self.store.check_folder(&self.wrapped_keys())?;
        let key = given.map_or_else(Keys::generate, Ok)?;
        let wrapped = self.store.wrap_key(&key).await?;
        Ok((key, wrapped))
    }

    /// Gives `None` for a volume or snapshot that is not encrypted.
    pub(super) async fn unwrap_key(&self, wrapped: Option<&str>) -> Result<Option<DataKey>> {
        match wrapped {
            Some(wrapped) => Ok(Some(self.store.unwrap_key(wrapped).await?)),
            None => Ok(None),
        }
    }

    /// Does all that it can, and succeeds only if no older wrapping is left in use.
    pub async fn rewrap(&self, task: TaskHandle) -> Result<Rewrapped> {
        let _rewrapping = self.rewrapping.write().await;
        self.registry.await_ready().await?;
        task.begin()?;
        let (mut done, mut failures) = (Vec::new(), Violations::default());
        // A snapshot that is taken meanwhile may inherit the older wrapping.
        while let pending = self.encrypted_except(&done)
            && !pending.is_empty()
        {
            for (node, uuid) in pending {
                done.push(uuid);
                if let Err(error) = self.rewrap_one(&node, uuid).await {
                    failures.add(error.code(), format!("{uuid} keeps its wrapping: {error}"));
                }
            }
        }
        failures.into_result()?;
        let rewrapped = done.len();
        Ok(Rewrapped { rewrapped })
    }

    async fn rewrap_one(&self, node: &Arc<Node>, uuid: Uuid) -> Result<()> {
        let Some((old, drive)) = node.state().wrapped_key(uuid) else {
            return Ok(());
        };
        if node.state().status_on(drive) != VolumeStatus::Online {
            return Err(Error::DriveOffline(drive));
        }
        let key = self.store.unwrap_key(&old).await?;
        let wrapped_key = self.store.wrap_key(&key).await?;
        let node = node.lock_running().await?;
        let desired = node.state().volumes.get(&uuid).map(|it| it.desired.clone());
        if let Some(mut desired) = desired {
            desired.settings.wrapped_key = Some(wrapped_key);
            node.update_volume(desired).await?;
        } else if node.state().snapshots.contains_key(&uuid) {
            let command = Command::RewrapSnapshot { uuid, wrapped_key };
            node.change_snapshot(command).await?;
        }
        Ok(())
    }

    /// Retries for as long as any volume lacks its key, and otherwise sleeps until a change.
    pub async fn keep_volumes_unlocked(self: Arc<Self>) {
        let (mut changes, mut logged) = (changes::listen(), HashMap::new());
        loop {
            let mut nodes = self.registry.nodes();
            nodes.retain(|node| node.awaits_keys());
            if nodes.is_empty() {
                logged.clear();
                changes::next_burst(&mut changes).await;
                continue;
            }
            let failures = join_all(nodes.iter().map(|node| node.retry_keys())).await;
            for (volume, error) in failures.into_iter().flatten() {
                if logged.insert(volume.uuid, error.clone()).as_ref() != Some(&error) {
                    tracing::warn!(volume = volume.name, error, "a volume is locked");
                }
            }
            sleep(UNLOCK_RETRY).await;
        }
    }

    fn wrapped_keys(&self) -> Vec<String> {
        self.registry.collect(|_, state| {
            let keys = (state.contents()).filter_map(|(uuid, _)| state.wrapped_key(uuid));
            Vec::from_iter(keys.map(|(wrapped, _)| wrapped))
        })
    }

    fn encrypted_except(&self, done: &[Uuid]) -> Vec<(Arc<Node>, Uuid)> {
        self.registry.collect(|node, state| {
            let is_due = |uuid: &Uuid| state.wrapped_key(*uuid).is_some() && !done.contains(uuid);
            let due = state.contents().map(|(uuid, _)| uuid).filter(is_due);
            Vec::from_iter(due.map(|uuid| (node.clone(), uuid)))
        })
    }
}
