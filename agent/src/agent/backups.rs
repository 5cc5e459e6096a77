//! Making and checking backups.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use davit_api::backup::{Backup, BackupSpec, Store};
use davit_api::chunks::ChunkState;
use davit_api::{Code, Name, Origin, Problem, Progress};
use davit_backup::{Bucket, Source, Subject, Wish};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;
use uuid::Uuid;

use super::Agent;
use super::chunks::SnapshotChunks;
use crate::tasks::TaskHandle;

const STOP_CHECK: Duration = Duration::from_millis(100);
/// How long cancelled work may wait for the requests that are on their way.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// How much runs at once, which bounds the agent's memory.
pub struct Slots {
    /// For backups, checks and restores.
    transfers: Semaphore,
    /// Fewer, so that checks never take all the transfers from a restore.
    checks: Semaphore,
    deletions: Semaphore,
}

impl Default for Slots {
    fn default() -> Self {
        Self {
            transfers: Semaphore::new(4),
            checks: Semaphore::new(2),
            deletions: Semaphore::new(4),
        }
    }
}

impl Agent {
    pub fn bucket(&self, store: &Store) -> Result<Bucket, Problem> {
        Ok(Bucket::connect(store, self.backup_folder.as_deref())?)
    }

    pub async fn back_up(&self, spec: BackupSpec, task: TaskHandle) -> Result<Backup, Problem> {
        let bucket = self.bucket(&spec.store)?;
        if spec.create_bucket {
            bucket.ensure().await?;
        }
        let Some(snapshot) = spec.snapshot.clone() else {
            return self.back_up_present(&bucket, &spec, &task).await;
        };
        let volume = spec.volume.clone();
        let path = Origin { volume, snapshot };
        let volume = self.get_snapshot(&path).await?.volume_uuid;
        let _volume = self.transferring.lock(&Name::from(volume)).await;
        let _slot = self.begin_transfer(&task).await?;
        self.send(&bucket, &spec, &path, &task).await
    }

    pub async fn verify_backup(
        &self,
        bucket: Bucket,
        id: Uuid,
        task: TaskHandle,
    ) -> Result<Backup, Problem> {
        let _check = self.backup_slots.checks.acquire().await;
        let _slot = self.begin_transfer(&task).await?;
        let verified = async { bucket.open(id).await?.verify(&watcher(&task)).await };
        unless_cancelled(&task, verified).await
    }

    pub async fn delete_backup(
        &self,
        bucket: Bucket,
        id: Uuid,
        task: TaskHandle,
    ) -> Result<(), Problem> {
        let _slot = self.backup_slots.deletions.acquire().await;
        task.begin()?;
        Ok(bucket.delete(id).await?)
    }

    async fn back_up_present(
        &self,
        bucket: &Bucket,
        spec: &BackupSpec,
        task: &TaskHandle,
    ) -> Result<Backup, Problem> {
        let uuid = self.get_volume(&spec.volume).await?.uuid;
        // The same for each try, so that one clears up after the last, and like no user's name.
        let snapshot = format!("backup-of-{uuid}").parse();
        let path = Origin {
            volume: uuid.into(),
            snapshot: snapshot.map_err(|it| Code::Internal.because(it))?,
        };
        let _volume = self.transferring.lock(&path.volume).await;
        let _slot = self.begin_transfer(task).await?;
        let discard = async || gone(self.delete_snapshot(path.clone(), task.clone()).await);
        discard().await?;
        self.put_snapshot(path.clone(), task.clone()).await?;
        let backup = self.send(bucket, spec, &path, task).await;
        if let Err(error) = discard().await {
            tracing::warn!(volume = %spec.volume, %error, "a backup's snapshot stays");
        }
        backup
    }

    async fn send(
        &self,
        bucket: &Bucket,
        spec: &BackupSpec,
        path: &Origin,
        task: &TaskHandle,
    ) -> Result<Backup, Problem> {
        let source = self.open_snapshot(path).await?;
        let wrapped_keys = match source.wrapped_key.clone() {
            Some(key) => self.keys.pack(key, spec.wrapping_key.as_ref()).await?,
            None => Vec::new(),
        };
        let snapshot = &source.snapshot;
        let wish = Wish {
            id: spec.id,
            subject: Subject {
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
        unless_cancelled(task, bucket.back_up(&wish, &source, &watcher(task))).await
    }

    pub(super) async fn begin_transfer(
        &self,
        task: &TaskHandle,
    ) -> Result<SemaphorePermit<'_>, Problem> {
        let slot = self.backup_slots.transfers.acquire().await;
        task.begin()?;
        task.set_stoppable(true);
        slot.map_err(|closed| Code::Internal.because(closed))
    }
}

/// Every report wakes all who follow the agent's events, so there is one for each percent.
pub(super) fn watcher(task: &TaskHandle) -> impl Fn(Progress) -> Result<(), Problem> + Sync {
    let percent = |it: Progress| (it.done * 100).checked_div(it.total);
    move |progress| {
        let shown = task.view().progress;
        if shown.map(|it| (percent(it), it.total)) != Some((percent(progress), progress.total)) {
            task.report(progress);
        }
        match task.must_stop() {
            true => Err(cancelled()),
            false => Ok(()),
        }
    }
}

/// Work stops by itself at its next report, but a silent server delays that by minutes. The bucket's
/// format bears being cut off at any point.
pub(super) async fn unless_cancelled<T>(
    task: &TaskHandle,
    work: impl Future<Output = Result<T, davit_backup::Error>>,
) -> Result<T, Problem> {
    let overdue = async {
        while !task.must_stop() {
            sleep(STOP_CHECK).await;
        }
        sleep(STOP_GRACE).await;
    };
    tokio::select! {
        outcome = work => Ok(outcome?),
        () = overdue => Err(cancelled()),
    }
}

fn cancelled() -> Problem {
    Code::Cancelled.because("it was cancelled; the call can be repeated")
}

pub(super) fn gone(deleted: Result<(), Problem>) -> Result<(), Problem> {
    deleted.or_else(|problem| match problem.code {
        Code::NotFound => Ok(()),
        _ => Err(problem),
    })
}

impl Source for SnapshotChunks {
    fn can_compare_with(&self, snapshot: Uuid) -> bool {
        self.neighbours.contains(&snapshot)
    }

    async fn survey(
        &self,
        chunks: Range<u64>,
        since: Option<Uuid>,
    ) -> Result<Vec<ChunkState>, Problem> {
        Self::survey(self, chunks, since).await
    }

    async fn read(&self, chunk: u64) -> Result<Bytes, Problem> {
        Self::read(self, chunk).await
    }
}
