//! Compares a cluster's bucket with the StorageBackups: which backups have no object, and which
//! objects have lost their backup.

use std::collections::HashMap;
use std::sync::Arc;

use davit_api::backup::Backup;
use davit_policy::backup::{BackupPhase, defect, non_blank, undiscovered};
use davit_resources::{
    BACKUP_FINALIZER, BackupRestore, DISCOVERED, StorageBackup, StorageBackupSpec, StorageCluster,
};
use kube::ResourceExt;
use uuid::Uuid;

use super::set_ready;
use crate::runtime::{Draft, READY, Result, is_deleted};
use crate::state::Context;
use crate::state::backups::{self, catalog, restores, store};

pub async fn sync_with_bucket(context: &Context, cluster: &StorageCluster) -> Result {
    let store = store::of_cluster(context, cluster).await?;
    // A backup may be finished or deleted during the listing, so both moments count.
    let before = (context.backups).in_namespace(&cluster.namespace().unwrap_or_default());
    let listing = catalog::list(context, cluster, &store).await?;
    let (url, name) = (store.url.to_string(), cluster.name_any());
    if (context.clusters.beside(cluster, &name)).is_none_or(|it| is_deleted(&*it)) {
        return Ok(());
    }
    for backup in before.iter().filter(|it| it.spec.cluster_name == name) {
        if backup.phase() != Some(BackupPhase::Done)
            && !backup.is_preexisting()
            && !is_deleted(&**backup)
            && let Some(listed) = listing.iter().find(|it| backups::is_made_by(it, backup))
        {
            mark_done(context, cluster, backup, listed, &url).await?;
        }
    }

    let after = context.backups.all();
    // An object whose cluster is gone cannot be restored, so it must not hide its backup.
    let known = (before.iter().chain(&after)).filter(|it| has_cluster(context, it));
    let known = known.filter_map(|it| backups::id(it)).collect();
    let sharing = (context.clusters)
        .filter(|it| it.uid() != cluster.uid() && it.backup_url().is_ok_and(|it| it == store.url));
    let sharing = Vec::from_iter(sharing.iter().filter_map(|it| it.uuid()));
    for id in undiscovered(&listing, &known, &sharing) {
        if let Err(error) = create_object(context, cluster, id).await {
            let text = format!("backup {id} gets no object: {error}");
            (context.warn(cluster, "StorageBackupImportFailed", text)).await;
        }
    }

    let listed: HashMap<_, _> = listing.iter().map(|it| (Some(it.id), it)).collect();
    let is_original =
        |it: &&Arc<StorageBackup>| !it.is_preexisting() && backups::observe(it).is_usable();
    let originals = after.iter().filter(is_original);
    let originals: HashMap<_, _> = originals.map(|it| (backups::id(it), it)).collect();
    for backup in &before {
        let id = backups::id(backup);
        let reads_it = |it: &BackupRestore| !it.has_ended() && restores::names(context, it, backup);
        let is_ours = match non_blank(&backup.spec.source_cluster_uuid) {
            None => backup.spec.cluster_name == name,
            source => source == cluster.uuid(),
        };
        if (originals.get(&id)).is_some_and(|it| backups::is_duplicate(backup, it))
            && context.restores.filter(reads_it).is_empty()
        {
            context.backups.delete(backup).await?;
        } else if is_ours && backup.status.as_ref().and_then(|it| it.store.as_ref()) == Some(&url) {
            refresh(context, backup, listed.get(&id).copied()).await?;
        }
    }
    Ok(())
}

fn has_cluster(context: &Context, backup: &StorageBackup) -> bool {
    (context.clusters.beside(backup, &backup.spec.cluster_name)).is_some()
}

/// For an object that has failed or is blocked, and whose backup was finished all the same.
async fn mark_done(
    context: &Context,
    cluster: &StorageCluster,
    backup: &StorageBackup,
    listed: &Backup,
    url: &str,
) -> Result {
    let mut status = backup.status.clone().unwrap_or_default();
    (status.cluster_uuid, status.store) = (cluster.uuid().map(Into::into), Some(url.into()));
    (status.snapshot_name).get_or_insert(backups::desired_snapshot_name(backup));
    status.complete(listed);
    let (generation, cause) = (backup.metadata.generation, defect(Some(listed)));
    status.message = set_ready(&mut status.conditions, generation, cause.as_ref());
    context.backups.set_status(backup, &status).await.map(drop)
}

async fn create_object(context: &Context, cluster: &StorageCluster, id: Uuid) -> Result {
    let (all, name) = (&context.backups, id.to_string());
    if let Some(old) = all.beside(cluster, &name)
        && backups::is_only_discovered(&old)
        && !has_cluster(context, &old)
    {
        all.delete(&old).await?;
        all.until(|all| all.beside(cluster, &name).is_none()).await;
    }
    let spec = StorageBackupSpec {
        cluster_name: cluster.name_any(),
        backup_id: Some(name.clone()),
        ..StorageBackupSpec::default()
    };
    let mut backup = StorageBackup::new(&name, spec);
    backup.metadata.namespace = cluster.namespace();
    backup.finalizers_mut().push(BACKUP_FINALIZER.to_owned());
    (backup.labels_mut()).insert(DISCOVERED.to_owned(), "true".to_owned());
    all.create(&backup).await?;
    let text = format!("found backup {id}");
    context.note(cluster, "StorageBackupImported", text).await;
    Ok(())
}

/// The object of a backup that is gone stays, to report that.
async fn refresh(context: &Context, backup: &StorageBackup, listed: Option<&Backup>) -> Result {
    let observed = backups::observe(backup);
    if !observed.is_done() || observed.is_deleted {
        return Ok(());
    }
    let mut draft = Draft::new(&context.backups, backup.clone());
    let (status, cause) = (&mut draft.status, defect(listed));
    listed.inspect(|it| status.read_labels(it));
    let shown = (observed.ready.as_ref()).map(|it| it.as_ref().err().map(|it| it.reason));
    if shown != Some(cause.as_ref().map(|it| it.reason)) && !observed.verification_found_damage() {
        let generation = backup.metadata.generation;
        status.message = set_ready(&mut status.conditions, generation, cause.as_ref());
    }
    let before = draft.save().await?.conditions;
    (context.warn_of(backup, &[READY], &before, &draft.status.conditions)).await;
    Ok(())
}
