//! BackupImport. It creates a StorageBackup that points into another cluster's bucket, and copies nothing.

use std::sync::Arc;

use davit_api::backup::{Backup, BackupStatus};
use davit_policy::backup::DeletionPolicy;
use davit_policy::{Outcome, Reason};
use davit_resources::{
    BackupImport, BackupImportStatus, ImportPhase, StorageBackup, StorageBackupSpec, StorageCluster,
};
use kube::{Resource, ResourceExt};
use serde_json::json;
use uuid::Uuid;

use crate::actions::backups::{set_ready, warn_unless_waiting};
use crate::names;
use crate::runtime::{Draft, Reconciler, Result, conditions, is_deleted, is_owned_by, outcome_of};
use crate::state::Context;
use crate::state::backups::{self, catalog, store};

pub struct BackupImports(pub Arc<Context>);

impl Reconciler<BackupImport> for BackupImports {
    async fn reconcile(&self, import: Arc<BackupImport>) -> Result<Outcome> {
        let mut draft = Draft::new(&self.0.imports, BackupImport::clone(&import));
        let (status, generation) = (&mut draft.status, import.metadata.generation);
        if is_deleted(&*import)
            || matches!(status.phase, Some(ImportPhase::Done | ImportPhase::Failed))
        {
            return Ok(Outcome::Done);
        }
        let outcome = outcome_of(advance(&self.0, &import, status).await)?;
        status.phase = Some(match outcome {
            Outcome::Done => ImportPhase::Done,
            Outcome::Failed(_) => ImportPhase::Failed,
            Outcome::Blocked(_) => ImportPhase::Pending,
            _ => status.phase.unwrap_or(ImportPhase::Pending),
        });
        if outcome.has_ended() {
            status.completed_at = Some(conditions::now());
        }
        status.message = set_ready(&mut status.conditions, generation, outcome.cause());
        status.observed_generation = generation;
        let before = draft.save().await?;
        warn_unless_waiting(&self.0, &*import, &outcome, [&before, &draft.status]).await;
        Ok(outcome)
    }
}

async fn advance(
    context: &Context,
    import: &BackupImport,
    status: &mut BackupImportStatus,
) -> Result {
    let target = context.find_cluster(import, &import.spec.target_cluster_name)?;
    status.target_cluster_uuid = target.uuid().map(Into::into);
    let name = names::fit(&format!("{}-imported", import.name_any()), 253);
    let backup = match context.backups.beside(import, &name) {
        Some(backup) if has_lost_its_owner(&backup, import) => {
            let patch = json!({"metadata": {"ownerReferences": [import.owner_ref(&())]}});
            context.backups.merge(&backup, patch).await?
        }
        Some(backup) => StorageBackup::clone(&backup),
        None => create_backup(context, import, status, &target, &name).await?,
    };
    if !is_owned_by(&backup, import) {
        let why = format!("there is a StorageBackup {name} already");
        return Err(Reason::ImportNameTaken.because(why).into());
    }
    status.phase = Some(ImportPhase::Importing);
    status.imported_backup_id.clone_from(&backup.spec.backup_id);
    (status.source_cluster_uuid).clone_from(&backup.spec.source_cluster_uuid);
    status.storage_backup_ref = Some(name);
    if backups::observe(&backup).is_usable() {
        return Ok(());
    }
    let why = backup.status.as_ref().and_then(|it| it.message.as_deref());
    Err(Outcome::waiting(why.unwrap_or("its StorageBackup is being made")).into())
}

async fn create_backup(
    context: &Context,
    import: &BackupImport,
    status: &mut BackupImportStatus,
    target: &StorageCluster,
    name: &str,
) -> Result<StorageBackup> {
    let source = context.find_cluster(import, &import.spec.source_cluster_name)?;
    status.source_cluster_uuid = source.uuid().map(Into::into);
    status.phase = Some(ImportPhase::Exporting);
    let why = "`sourceBackupID` must be a backup's `backupID`";
    let id = import.spec.source_backup_id.parse::<Uuid>();
    let id = id.map_err(|_| Outcome::failed(Reason::ImportInvalidSpec, why))?;
    let store = store::of_cluster(context, &source).await?;
    // The source may be down, and it is the target that must reach the bucket.
    let is_it = |it: &Backup| it.id == id && it.status == BackupStatus::Complete;
    if (catalog::find(context, target, &store, is_it).await?).is_none() {
        let why = format!("{} has no whole backup {id}", store.url);
        return Err(Reason::ImportExportFailed.because(why).into());
    }
    let spec = StorageBackupSpec {
        cluster_name: target.name_any(),
        source_cluster_uuid: status.source_cluster_uuid.clone(),
        backup_id: Some(id.to_string()),
        deletion_policy: Some(DeletionPolicy::Retain),
        ..StorageBackupSpec::default()
    };
    let mut backup = StorageBackup::new(name, spec);
    backup.metadata.namespace = import.namespace();
    backup.owner_references_mut().extend(import.owner_ref(&()));
    context.backups.create(&backup).await.map(|()| backup)
}

/// As when both were restored from copies. The backup must retain its data, since it goes with the import.
fn has_lost_its_owner(backup: &StorageBackup, import: &BackupImport) -> bool {
    backups::id(backup).is_some_and(|it| import.spec.source_backup_id.parse() == Ok(it))
        && backup.spec.cluster_name == import.spec.target_cluster_name
        && backup.spec.deletion_policy == Some(DeletionPolicy::Retain)
        && backup.is_preexisting()
        && !is_owned_by(backup, import)
        && (backup.owner_references().iter()).all(|it| it.name == import.name_any())
}
