//! Which backups a BackupRestore may read.
//!
//! A restore beside the cluster is the storage administrator's, and reads every backup there. A
//! restore in another namespace reads only that namespace's data.

use davit_resources::{BackupRestore, StorageBackup, StorageCluster};
use kube::ResourceExt;

use crate::state::Context;

/// The namespace of the restore's cluster, backup and Volume. It is the restore's own if no other fits.
pub fn cluster_namespace(context: &Context, restore: &BackupRestore) -> String {
    let own = restore.namespace().unwrap_or_default();
    let name = &restore.spec.cluster_name;
    let chosen = (restore.status.as_ref()).and_then(|it| it.cluster_uuid.as_deref());
    let fits = |cluster: &StorageCluster| match chosen {
        Some(uuid) => cluster.uuid() == Some(uuid),
        None => (context.backups.beside(cluster, restore.backup_name()))
            .is_some_and(|it| may_read(restore, &it)),
    };
    match &(context.clusters).filter(|it| it.name_any() == *name && fits(it))[..] {
        [only] if context.clusters.get(&own, name).is_none() => only.namespace().unwrap_or(own),
        _ => own,
    }
}

pub fn may_read(restore: &BackupRestore, backup: &StorageBackup) -> bool {
    let (own, status) = (&restore.metadata.namespace, backup.status.as_ref());
    *own == backup.metadata.namespace || status.is_some_and(|it| it.pvc_namespace == *own)
}

/// Whether the restore's cluster is in the backup's namespace.
pub fn is_beside(context: &Context, restore: &BackupRestore, backup: &StorageBackup) -> bool {
    Some(cluster_namespace(context, restore)) == backup.metadata.namespace
}

pub fn names(context: &Context, restore: &BackupRestore, backup: &StorageBackup) -> bool {
    restore.backup_name() == backup.name_any() && is_beside(context, restore, backup)
}
