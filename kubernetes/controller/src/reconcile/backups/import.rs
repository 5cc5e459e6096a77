//! BackupImport. It makes a StorageBackup that points into another cluster's bucket, and copies nothing.

use std::sync::Arc;

use davit_api::backup::{Backup, BackupStatus};
use davit_policy::{Outcome, Reason};
use davit_resources::{
    BackupImport, BackupImportStatus, DeletionPolicy, ImportPhase, StorageBackup, StorageBackupSpec,
};
use kube::{Resource, ResourceExt};
use serde_json::json;
use uuid::Uuid;

use super::halt::{Halt, Verdict, failed, held, waiting};
use super::{Shared, record, store};
use crate::names;
use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::runner;

const NOT_EXPORTED: Reason = Reason::ImportExportFailed;

pub async fn run(shared: &Arc<Shared>) {
    runner::run_fn(&shared.context, &shared.imports, Vec::new(), |it, _| {
        reconcile(it, shared.clone())
    })
    .await;
}

async fn reconcile(import: Arc<BackupImport>, shared: Arc<Shared>) -> Result<Outcome, Error> {
    let mut status = import.status.clone().unwrap_or_default();
    if is_deleted(&*import) || matches!(status.phase, Some(ImportPhase::Done | ImportPhase::Failed))
    {
        return Ok(Outcome::Done);
    }
    let (old, generation) = (status.conditions.clone(), import.metadata.generation);
    let verdict = Verdict::of(advance(&shared, &import, &mut status).await)?;
    status.phase = match verdict.obstacle {
        None => Some(ImportPhase::Done),
        Some(_) if verdict.has_failed => Some(ImportPhase::Failed),
        Some(_) if verdict.is_trouble() => Some(ImportPhase::Pending),
        Some(_) => status.phase.or(Some(ImportPhase::Pending)),
    };
    if verdict.has_failed || verdict.obstacle.is_none() {
        status.completed_at = Some(conditions::now());
    }
    status.message = verdict.write(&mut status.conditions, generation);
    status.observed_generation = generation;
    shared.imports.set_status(&import, &status).await?;
    (verdict.warn(&shared.context, &*import, &old, &status.conditions)).await;
    Ok(verdict.next())
}

async fn advance(
    shared: &Shared,
    import: &BackupImport,
    status: &mut BackupImportStatus,
) -> Result<(), Halt> {
    let (context, spec) = (&*shared.context, &import.spec);
    let target = context.find_cluster(import, &spec.target_cluster_name)?;
    status.target_cluster_uuid = target.uuid().map(Into::into);
    let name = names::fit(&format!("{}-imported", import.name_any()), 253);
    if let Some(backup) = shared.backups.beside(import, &name) {
        if has_lost_its_owner(&backup, import) {
            let patch = json!({"metadata": {"ownerReferences": [import.owner_ref(&())]}});
            return follow(import, &shared.backups.merge(&backup, patch).await?, status);
        }
        return follow(import, &backup, status);
    }
    let source = context.find_cluster(import, &spec.source_cluster_name)?;
    status.source_cluster_uuid = source.uuid().map(Into::into);

    status.phase = Some(ImportPhase::Exporting);
    let not_an_id = |_| {
        failed(
            Reason::ImportInvalidSpec,
            "`sourceBackupID` must be a backup's `backupID`",
        )
    };
    let id: Uuid = spec.source_backup_id.parse().map_err(not_an_id)?;
    let store = store::of(context, &source).await?;
    // The source may be down, and it is the target that must reach the bucket.
    let is_it = |it: &Backup| it.id == id && it.status == BackupStatus::Complete;
    if (shared.catalog.find(context, &target, &store, is_it).await?).is_none() {
        return Err(held(
            NOT_EXPORTED,
            format!("{} has no whole backup {id}", store.url),
        ));
    }
    let spec = StorageBackupSpec {
        cluster_name: target.name_any(),
        source_cluster_uuid: status.source_cluster_uuid.clone(),
        backup_id: Some(id.to_string()),
        deletion_policy: Some(DeletionPolicy::Retain),
        ..StorageBackupSpec::default()
    };
    let mut backup = StorageBackup::new(&name, spec);
    backup.metadata.namespace = import.namespace();
    backup.metadata.owner_references = Some(Vec::from_iter(import.owner_ref(&())));
    shared.backups.create(&backup).await?;
    follow(import, &backup, status)
}

/// As when both were restored from copies. It must retain its data, since it goes with the import.
fn has_lost_its_owner(backup: &StorageBackup, import: &BackupImport) -> bool {
    let mut owners = backup.owner_references().iter();
    record::id(backup).is_some_and(|it| import.spec.source_backup_id.parse() == Ok(it))
        && backup.spec.cluster_name == import.spec.target_cluster_name
        && backup.spec.deletion_policy == Some(DeletionPolicy::Retain)
        && record::is_found(backup)
        && owners
            .all(|it| it.name == import.name_any() && Some(&it.uid) != import.metadata.uid.as_ref())
}

fn follow(
    import: &BackupImport,
    backup: &StorageBackup,
    status: &mut BackupImportStatus,
) -> Result<(), Halt> {
    let (name, mut owners) = (backup.name_any(), backup.owner_references().iter());
    if !owners.any(|it| Some(&it.uid) == import.metadata.uid.as_ref()) {
        return Err(held(
            Reason::ImportNameTaken,
            format!("there is a StorageBackup {name} already"),
        ));
    }
    status.phase = Some(ImportPhase::Importing);
    status.imported_backup_id.clone_from(&backup.spec.backup_id);
    (status.source_cluster_uuid).clone_from(&backup.spec.source_cluster_uuid);
    status.storage_backup_ref = Some(name);
    let cause = backup.status.as_ref().and_then(|it| it.message.as_deref());
    match record::is_usable(backup) {
        true => Ok(()),
        false => Err(waiting(cause.unwrap_or("its StorageBackup is being made"))),
    }
}
