//! What goes with a StorageBackup that is deleted.

use davit_api::Code;
use davit_api::backup::InStore;
use davit_api::client::Method;
use davit_resources::{BackupRestore, DeletionPolicy, RestorePhase, StorageBackup};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, CustomResourceExt, ResourceExt};
use serde_json::{Value, json};
use uuid::Uuid;

use super::backup::{Pass, snapshot_of};
use super::halt::{Halt, held, waiting};
use super::{record, store};
use crate::context::is_deleted;
use crate::{hosts, step};

impl Pass<'_> {
    pub async fn erase(&mut self) -> Result<(), Halt> {
        let cluster = self.cluster().ok();
        if cluster.is_some_and(|it| !hosts::all_heard(self.context, &it)) {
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
        };
        !self.shared.backups.filter(retains).is_empty()
    }

    /// A restore needs the object that it names, and the data behind any other of the same id.
    fn reader_of(&self, id: Uuid, deletes: bool) -> Option<String> {
        let (id, own) = (id.to_string(), &self.backup.metadata);
        let reads = |restore: &BackupRestore| {
            let names_it = own.name.as_deref() == Some(restore.spec.backup_ref.name.trim());
            restore.metadata.namespace == own.namespace
                && (deletes || names_it)
                && restore.status.as_ref().is_some_and(|it| {
                    it.phase == Some(RestorePhase::InProgress) && it.backup_id.as_ref() == Some(&id)
                })
        };
        let readers = self.shared.restores.filter(reads);
        readers.iter().map(|it| it.name_any()).min()
    }

    /// Backups are for the day when the cluster, its namespace or the CRDs are deleted by mistake.
    async fn may_lose_its_data(&self) -> Result<bool, Halt> {
        let name = self.backup.namespace().unwrap_or_default();
        let namespaces = Api::<Namespace>::all(self.context.client.clone());
        let kinds = Api::<CustomResourceDefinition>::all(self.context.client.clone());
        let stays = !is_deleted(&namespaces.get(&name).await?)
            && !is_deleted(&kinds.get_metadata(StorageBackup::crd_name()).await?)
            && self.cluster().is_ok_and(|it| !is_deleted(&*it));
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
        let store = store::holding(self.context, &self.backup).await?;
        let agent = store::any_agent(self.context, &*self.cluster()?).await?;
        let path = format!("/v1/backups/{id}/delete");
        let body = json!(InStore {
            store: store.clone()
        });
        match agent.call::<Value>(Method::POST, &path, Some(&body)).await {
            Err(error) if matches!(error.code(), Some(Code::NotFound | Code::NoSuchBucket)) => {}
            // It is deleted. What another backup may need stays until that is deleted too.
            Err(error) if error.code() == Some(Code::BackupDamaged) => {
                (self
                    .context
                    .warn(&self.backup, "BackupDataKept", error.to_string()))
                .await;
            }
            Err(error) => return Err(held("BackupDeleteFailed", error)),
            Ok(_) => step::done(format_args!("deleting backup {id}")),
        }
        self.shared.catalog.forget(&store);
        Ok(())
    }
}

fn with_a_way_out(mut halt: Halt) -> Halt {
    if let Halt::Wait(obstacle) = &mut halt {
        obstacle.message += "; to leave its data, set `deletionPolicy` to Retain";
    }
    halt
}
