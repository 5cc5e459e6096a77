//! Making, listing, verifying and deleting backups.

mod progress;
mod restore;

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use davit_api::backup::{Backup, BackupQuery, BackupSpec, Store};
use davit_api::chunks::ChunkState;
use davit_api::{Name, Origin, Problem};
use davit_backup::{BackupMetadata, BackupRequest, Bucket, Source};
use tokio::sync::{Semaphore, SemaphorePermit};
use uuid::Uuid;

use super::chunks::SnapshotReader;
use super::error::if_found;
use super::{IfExists, KeyManager, Registry, Result, Snapshots, Volumes};
use crate::tasks::TaskHandle;
use progress::{reporter, unless_cancelled};

/// Backups, verifications and restores together. This bounds the agent's memory.
const MAX_TRANSFERS: usize = 4;
/// Fewer than there are transfers, so that verifications never keep a restore waiting.
const MAX_VERIFICATIONS: usize = 2;
const MAX_DELETIONS: usize = 4;

pub struct Backups {
    registry: Arc<Registry>,
    volumes: Arc<Volumes>,
    snapshots: Arc<Snapshots>,
    keys: Arc<KeyManager>,
    /// Holds the buckets that are named `folder://NAME`.
    folder: Option<PathBuf>,
    /// A transfer waits for its volume's turn before it takes one of these.
    transfers: Semaphore,
    verifications: Semaphore,
    deletions: Semaphore,
}

impl Backups {
    pub fn new(
        registry: &Arc<Registry>,
        volumes: &Arc<Volumes>,
        snapshots: &Arc<Snapshots>,
        keys: &Arc<KeyManager>,
        folder: Option<PathBuf>,
    ) -> Arc<Self> {
        Arc::new(Self {
            registry: registry.clone(),
            volumes: volumes.clone(),
            snapshots: snapshots.clone(),
            keys: keys.clone(),
            folder,
            transfers: Semaphore::new(MAX_TRANSFERS),
            verifications: Semaphore::new(MAX_VERIFICATIONS),
            deletions: Semaphore::new(MAX_DELETIONS),
        })
    }

    pub fn bucket(&self, store: &Store) -> Result<Bucket> {
        Ok(Bucket::connect(store, self.folder.as_deref())?)
    }

    pub async fn list(&self, query: BackupQuery) -> Result<Vec<Backup>> {
        let bucket = self.bucket(&query.store)?;
        let describe = query.describe.map(HashSet::from_iter);
        let backups = bucket.backups(query.volume.as_ref(), query.unfinished, describe.as_ref());
        Ok(backups.await?)
    }

    pub async fn create(&self, spec: BackupSpec, task: TaskHandle) -> Result<Backup> {
        let bucket = self.bucket(&spec.store)?;
        if spec.create_bucket {
            bucket.ensure().await?;
        }
        let Some(snapshot) = spec.snapshot.clone() else {
            return self.snapshot_and_upload(&bucket, &spec, &task).await;
        };
        let volume = spec.volume.clone();
        let path = Origin { volume, snapshot };
        let volume = Name::from(self.registry.snapshot(&path).await?.volume_uuid);
        let _volume = self.volumes.transferring.lock(&volume).await;
        let _slot = self.begin_transfer(&task).await?;
        self.upload(&bucket, &spec, &path, &task).await
    }

    pub async fn verify(&self, bucket: Bucket, id: Uuid, task: TaskHandle) -> Result<Backup> {
        let _verification = self.verifications.acquire().await;
        let _slot = self.begin_transfer(&task).await?;
        let verified = async { bucket.open(id).await?.verify(&reporter(&task)).await };
        unless_cancelled(&task, verified).await
    }

    pub async fn delete(&self, bucket: Bucket, id: Uuid, task: TaskHandle) -> Result<()> {
        let _deletion = self.deletions.acquire().await;
        task.begin()?;
        Ok(bucket.delete(id).await?)
    }

    /// Waits for a slot, and begins the task as one that can be stopped.
    async fn begin_transfer(&self, task: &TaskHandle) -> Result<Option<SemaphorePermit<'_>>> {
        // The semaphore is never closed.
        let slot = self.transfers.acquire().await.ok();
        task.begin()?;
        task.set_stoppable(true);
        Ok(slot)
    }

    async fn snapshot_and_upload(
        &self,
        bucket: &Bucket,
        spec: &BackupSpec,
        task: &TaskHandle,
    ) -> Result<Backup> {
        let uuid = self.registry.volume(&spec.volume).await?.uuid;
        let path = Origin {
            volume: uuid.into(),
            // The same for each try, so that one clears up after the last, and like no user's name.
            snapshot: format!("backup-of-{uuid}").parse()?,
        };
        let _volume = self.volumes.transferring.lock(&path.volume).await;
        let _slot = self.begin_transfer(task).await?;
        if_found(self.snapshots.delete(&path, task).await)?;
        self.snapshots.put(&path, IfExists::Change, task).await?;
        let backup = self.upload(bucket, spec, &path, task).await;
        if let Err(error) = if_found(self.snapshots.delete(&path, task).await) {
            tracing::warn!(volume = %spec.volume, %error, "a backup's snapshot stays");
        }
        backup
    }

    async fn upload(
        &self,
        bucket: &Bucket,
        spec: &BackupSpec,
        path: &Origin,
        task: &TaskHandle,
    ) -> Result<Backup> {
        let source = SnapshotReader::open(&self.registry, path).await?;
        let (keys, snapshot) = (&self.keys.store, &source.snapshot);
        let wrapped_keys = match source.wrapped_key.clone() {
            Some(key) => {
                keys.wrap_for_backup(key, spec.wrapping_key.as_ref())
                    .await?
            }
            None => Vec::new(),
        };
        let request = BackupRequest {
            id: spec.id,
            metadata: BackupMetadata {
                volume: snapshot.volume_uuid,
                volume_name: snapshot.volume.clone(),
                snapshot: snapshot.uuid,
                node: source.node,
                size: snapshot.size,
                created: snapshot.created,
                wrapped_keys,
                labels: spec.labels.clone(),
            },
            compress: spec.compress,
            full: spec.full,
        };
        unless_cancelled(task, bucket.back_up(&request, &source, &reporter(task))).await
    }
}

impl Source for SnapshotReader {
    fn can_compare_with(&self, snapshot: Uuid) -> bool {
        self.comparable.contains(&snapshot)
    }

    async fn diff(
        &self,
        chunks: Range<u64>,
        since: Option<Uuid>,
    ) -> Result<Vec<ChunkState>, Problem> {
        Ok(Self::diff(self, chunks, since).await?)
    }

    async fn skip_empty(&self, chunk: u64) -> u64 {
        self.skip_unchanged(chunk, None).await
    }

    async fn read(&self, chunk: u64) -> Result<Bytes, Problem> {
        Ok(Self::read(self, chunk).await?)
    }
}
