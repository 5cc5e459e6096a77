//! What backups, restores and snapshot copies share: their locks, their limit and the way to a bucket.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use davit_api::backup::Store;
use davit_api::{Name, Problem, Progress};
use davit_backup::Bucket;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

use super::{Error, Result};
use crate::sync::{NameGuard, NameLocks};
use crate::tasks::TaskHandle;

/// Backups, verifications and restores together. This bounds the agent's memory.
const MAX_TRANSFERS: usize = 4;
/// How long cancelled work may wait for the requests that are on their way.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub struct Transfers {
    backup_folder: Option<PathBuf>,
    volumes: NameLocks,
    slots: Semaphore,
}

impl Transfers {
    pub fn new(backup_folder: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self {
            backup_folder,
            volumes: NameLocks::default(),
            slots: Semaphore::new(MAX_TRANSFERS),
        })
    }

    pub fn bucket(&self, store: &Store) -> Result<Bucket> {
        Ok(Bucket::connect(store, self.backup_folder.as_deref())?)
    }

    /// A volume has one transfer at a time. Call this before [`Self::begin`], so that no slot is
    /// held while waiting here.
    pub async fn lock_volume(&self, volume: &Name) -> NameGuard {
        self.volumes.lock(volume).await
    }

    /// Waits for a slot, and begins the task as one that can be stopped.
    pub async fn begin(&self, task: &TaskHandle) -> Result<Option<SemaphorePermit<'_>>> {
        // The semaphore is never closed.
        let slot = self.slots.acquire().await.ok();
        task.begin()?;
        task.set_stoppable(true);
        Ok(slot)
    }
}

/// Every report wakes all who follow the agent's events, so there is one for each percent.
pub fn reporter(task: &TaskHandle) -> impl Fn(Progress) -> Result<(), Problem> + Sync {
    let percent = |it: Progress| (it.done * 100).checked_div(it.total);
    move |progress| {
        let shown = task.view().progress;
        if shown.map(|it| (percent(it), it.total)) != Some((percent(progress), progress.total)) {
            task.report(progress);
        }
        match task.must_stop() {
            true => Err(Error::TransferCancelled.into()),
            false => Ok(()),
        }
    }
}

/// Work stops by itself at its next report, but a silent server delays that by minutes. The bucket's
/// format tolerates being cut off at any point.
pub async fn unless_cancelled<T>(
    task: &TaskHandle,
    work: impl Future<Output = Result<T, davit_backup::Error>>,
) -> Result<T> {
    let overdue = async {
        task.stop_requested().await;
        sleep(STOP_GRACE).await;
    };
    tokio::select! {
        outcome = work => Ok(outcome?),
        () = overdue => Err(Error::TransferCancelled),
    }
}
