//! What goes with a StorageBackup that is deleted.

use davit_api::Code;
use davit_api::backup::BackupLocation;
use davit_policy::Reason;
use davit_resources::{BackupRestore, DeletionPolicy, RestorePhase, StorageBackup};
use kube::ResourceExt;
use serde_json::json;
use uuid::Uuid;

use super::backup::{Pass, snapshot_of};
use super::halt::{Halt, waiting};
use super::job::Job;
use super::{discovery, record, restore, store};
use crate::actions::teardown;
use crate::names;
use crate::runtime::object::is_deleted;

impl Pass<'_> {
    pub async fn erase(&mut self) -> Result<(), Halt> {
        let cluster = self.cluster().ok();
        if cluster.is_some_and(|it| !self.context.all_agents_tried(&it)) {
            return Err(waiting("the agents are being asked"));
        }
        if self.status.completed_at.is_none() {
            self.stop().await?;
        }
        if let Some(id) = record::id(&self.backup).filter(|_| self.status.store.is_some()) {
            let deletes = record::deletion_policy(&self.backup) == DeletionPolicy::Delete
                && !self.is_retained_by_another(id);
            if let Some(restore) = self.reader_of(id, deletes) {
                return Err(waiting(format!(
                    "the BackupRestore {restore} is reading it"
                )));
            }
            if deletes && self.may_lose_its_data().await? {
                self.delete_data(id).await.map_err(with_a_way_out)?;
            }
        }
        if let Some(snapshot) = snapshot_of(self.context, &self.backup) {
            self.context.snapshots.delete(&snapshot).await?;
        }
        Ok(())
    }

    /// An import shares its data with the source's object, which a policy may prune.
    fn is_retained_by_another(&self, id: Uuid) -> bool {
        let retains = |other: &StorageBackup| {
            record::id(other) == Some(id)
                && other.metadata.namespace == self.backup.metadata.namespace
                && record::deletion_policy(other) == DeletionPolicy::Retain
                && !is_deleted(other)
                && !discovery::is_duplicate(other, &self.backup)
        };
        !self.shared.backups.filter(retains).is_empty()
    }

    /// A restore needs the object that it names, and the data behind any other of the same id.
    fn reader_of(&self, id: Uuid, deletes: bool) -> Option<String> {
        let (id, shared, backup) = (id.to_string(), self.shared, &self.backup);
        let reads = |it: &BackupRestore| {
            it.status.as_ref().is_some_and(|it| {
                it.phase == Some(RestorePhase::InProgress) && it.backup_id.as_ref() == Some(&id)
            }) && (restore::names(shared, it, backup)
                || deletes && restore::is_beside(shared, it, backup))
        };
        let readers = self.shared.restores.filter(reads);
        readers.iter().map(|it| it.name_any()).min()
    }

    /// Backups are for the day when the cluster, its namespace or the CRDs are deleted by mistake.
    async fn may_lose_its_data(&self) -> Result<bool, Halt> {
        let cluster = (self.context.clusters).beside(&self.backup, &self.backup.spec.cluster_name);
        let stays = teardown::scope(self.context, &self.backup).await?.is_none()
            && cluster.is_some_and(|it| !is_deleted(&*it));
        if !stays {
            let place = self.status.store.as_deref().unwrap_or_default();
            let note =
                format!("its cluster, namespace or CRD is deleted, so its data stays in {place}");
            self.context
                .warn(&self.backup, "BackupDataKept", note)
                .await;
        }
        Ok(stays)
    }

    pub async fn delete_data(&self, id: Uuid) -> Result<(), Halt> {
        let agent = store::agent_for_task(self.context, &*self.cluster()?, &id.to_string())?;
        let own = &self.backup.metadata;
        // An earlier deletion of this id says nothing of a backup that was made since.
        let occasion = json!([id, own.uid, own.deletion_timestamp]).to_string();
        let job = Job {
            agent: &agent,
            id: names::derive(&["delete", &occasion]),
            reason: Reason::BackupDeleteFailed,
            fatal: &[Code::NotFound, Code::NoSuchBucket, Code::BackupDamaged],
        };
        let request = async {
            let store = store::holding(self.context, &self.backup).await?;
            let task_id = Some(job.id);
            Ok(json!(BackupLocation { store, task_id }))
        };
        let path = format!("/v1/backups/{id}/delete");
        // With damage it is deleted too. What another backup may need stays until that is deleted.
        if let Err(problem) = job.run(&self.shared.failures, &path, request).await?
            && problem.code == Code::BackupDamaged
        {
            (self
                .context
                .warn(&self.backup, "BackupDataKept", problem.to_string()))
            .await;
        }
        if let Ok(store) = store::holding(self.context, &self.backup).await {
            self.shared.catalog.forget(&store, id).await;
        }
        Ok(())
    }
}

fn with_a_way_out(mut halt: Halt) -> Halt {
    if halt.is_trouble()
        && let Halt::Wait(obstacle) = &mut halt
    {
        obstacle.message += "; to leave its data, set `deletionPolicy` to Retain";
    }
    halt
}
