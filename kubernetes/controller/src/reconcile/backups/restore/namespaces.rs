//! Which backups a restore may read, and where its claim may be made.
//!
//! A restore beside the cluster is the storage administrator's, and reaches every namespace. One in
//! another namespace reaches only that namespace's data.

use std::sync::Arc;

use davit_resources::{BackupRestore, StorageBackup, StorageBackupStatus, StorageCluster};
use kube::ResourceExt;

use super::super::Shared;
use super::super::halt::{Halt, held};
use super::super::store::filled;
use super::plan::NOT_READY;
use crate::state::Context;

/// The namespace of its cluster, and its own if that is not found.
pub fn home(shared: &Shared, restore: &BackupRestore) -> String {
    let (own, spec) = (restore.namespace().unwrap_or_default(), &restore.spec);
    let chosen = restore
        .status
        .as_ref()
        .and_then(|it| it.cluster_uuid.as_deref());
    let has_its_backup = |cluster: &StorageCluster| {
        let backup = shared.backups.beside(cluster, spec.backup_ref.name.trim());
        backup.is_some_and(|it| may_read(restore, &it))
    };
    let clusters = &shared.context.clusters;
    let candidates = clusters.filter(|it| {
        it.name_any() == spec.cluster_name
            && chosen.map_or_else(|| has_its_backup(it), |uuid| it.uuid() == Some(uuid))
    });
    match &candidates[..] {
        [only] if clusters.get(&own, &spec.cluster_name).is_none() => {
            only.namespace().unwrap_or(own)
        }
        _ => own,
    }
}

pub fn cluster(
    context: &Context,
    restore: &BackupRestore,
    home: &str,
) -> Result<Arc<StorageCluster>, Halt> {
    let (name, backup) = (&restore.spec.cluster_name, &restore.spec.backup_ref.name);
    match context.clusters.get(home, name) {
        Some(found) => Ok(context.find_cluster(&*found, name)?),
        None if context
            .clusters
            .filter(|it| it.name_any() == *name)
            .is_empty() =>
        {
            Ok(context.find_cluster(restore, name)?)
        }
        // It does not tell whether another namespace has a backup of that name.
        None => Err(held(
            NOT_READY,
            format!(
                "no single cluster {name} has a StorageBackup {backup:?} of a claim in this namespace"
            ),
        )),
    }
}

pub fn may_read(restore: &BackupRestore, backup: &StorageBackup) -> bool {
    let (own, status) = (&restore.metadata.namespace, backup.status.as_ref());
    *own == backup.metadata.namespace || status.is_some_and(|it| it.pvc_namespace == *own)
}

/// The namespace of its claim.
pub fn target(
    restore: &BackupRestore,
    home: &str,
    source: &StorageBackupStatus,
) -> Result<String, &'static str> {
    let own = restore.namespace().unwrap_or_default();
    let target = filled(&restore.spec.target_namespace).or(source.pvc_namespace.as_deref());
    let is_name = |it: &str| it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    match target.unwrap_or(&own) {
        target if !is_name(target) => Err("`targetNamespace` is no namespace's name"),
        target if own == home || target == own => Ok(target.to_owned()),
        _ => Err("only a BackupRestore beside the cluster can have another `targetNamespace`"),
    }
}
