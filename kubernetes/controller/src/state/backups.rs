//! What a StorageBackup says, and what it leads to.
//!
//! [`store`] finds its bucket and [`catalog`] lists that. [`attachment`] leads from a claim to its
//! BackupPolicy, and [`restores`] from a BackupRestore to its cluster.

pub mod attachment;
pub mod catalog;
pub mod restores;
pub mod store;

use std::sync::Arc;

use davit_api::backup::Backup;
use davit_policy::Reason;
use davit_policy::backup::{
    DeletionPolicy, ORIGIN_LABEL, ObservedBackup, backup_time, is_finished, non_blank,
};
use davit_resources::{DISCOVERED, Snapshot, StorageBackup, VERIFIED, VERIFY};
use kube::ResourceExt;
use uuid::Uuid;

use super::Context;
use crate::names;
use crate::runtime::clock::seconds;
use crate::runtime::{READY, conditions, is_deleted, is_owned_by, origin};

/// Annotations that repeat `backupID` and `store` of the status.
pub const ID_NOTE: &str = "davit.internal/backup-id";
pub const STORE_NOTE: &str = "davit.internal/backup-store";
/// On a Snapshot: the first UID of its backup. A restored Snapshot has lost its owner.
pub const TAKEN_FOR: &str = "davit.internal/taken-for-backup";

pub fn observe(backup: &StorageBackup) -> ObservedBackup {
    let status = backup.status.as_ref();
    let condition = |kind| conditions::find(&status?.conditions, kind);
    let result = |kind| {
        condition(kind).map(|it| match it.status.as_str() {
            "True" => Ok(()),
            _ => Err((it.reason.parse().unwrap_or(Reason::Other)).because(&it.message)),
        })
    };
    let created = backup.creation_timestamp().map_or(0, |it| seconds(&it));
    let ready = condition(READY).map_or(created, |it| seconds(&it.last_transition_time));
    let taken = status.and_then(|it| it.created_at.as_ref()).map(seconds);
    let is_restored = origin::is_restored(backup);
    let predates_object = is_restored || backup.is_preexisting();
    ObservedBackup {
        name: backup.name_any(),
        cluster: backup.spec.cluster_name.clone(),
        phase: backup.phase(),
        time: backup_time(taken, created, ready, predates_object),
        is_deleted: is_deleted(backup),
        is_restored,
        is_retained: backup.deletion_policy() == DeletionPolicy::Retain,
        ready: result(READY),
        verified: result(VERIFIED),
        verified_at: status.and_then(|it| it.verified_at.as_ref()).map(seconds),
        is_verification_requested: backup.annotations().contains_key(VERIFY),
    }
}

pub fn id(backup: &StorageBackup) -> Option<Uuid> {
    let recorded = (backup.status.as_ref()).and_then(|it| it.backup_id.as_deref());
    let given = recorded.or(non_blank(&backup.spec.backup_id));
    given.or(origin::note(backup, ID_NOTE))?.parse().ok()
}

pub fn store_url(backup: &StorageBackup) -> Option<&str> {
    let recorded = backup.status.as_ref().and_then(|it| it.store.as_deref());
    recorded.or(origin::note(backup, STORE_NOTE))
}

pub fn desired_snapshot_name(backup: &StorageBackup) -> String {
    let implied = || names::fit(&format!("backup-{}", backup.name_any()), 253);
    non_blank(&backup.spec.snapshot_name).map_or_else(implied, Into::into)
}

/// The Snapshot that was taken for this backup.
pub fn snapshot_of(context: &Context, backup: &StorageBackup) -> Option<Arc<Snapshot>> {
    let name = backup.status.as_ref()?.snapshot_name.as_ref()?;
    let snapshot = context.snapshots.beside(backup, name)?;
    let is_own = is_owned_by(&*snapshot, backup)
        || snapshot.annotations().get(TAKEN_FOR) == Some(&origin::uid(backup));
    is_own.then_some(snapshot)
}

/// A backup may have been finished under a later id than its object knows.
pub fn is_made_by(listed: &Backup, backup: &StorageBackup) -> bool {
    let is_origin = |uid: &String| *uid == origin::uid(backup) && !origin::is_unknown(backup);
    is_finished(listed)
        && (Some(listed.id) == id(backup) || listed.labels.get(ORIGIN_LABEL).is_some_and(is_origin))
}

/// Whether discovery has created the object, and no user has chosen its `deletionPolicy` since.
pub fn is_only_discovered(backup: &StorageBackup) -> bool {
    backup.labels().contains_key(DISCOVERED) && backup.spec.deletion_policy.is_none()
}

/// Whether `backup` was discovered only because the `original` object had not been restored yet.
pub fn is_duplicate(backup: &StorageBackup, original: &StorageBackup) -> bool {
    is_only_discovered(backup)
        && backup.metadata.namespace == original.metadata.namespace
        && backup.spec.cluster_name == original.spec.cluster_name
        && !original.is_preexisting()
}
