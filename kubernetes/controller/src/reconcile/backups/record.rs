//! What a StorageBackup says, and the labels by which a bucket says it again when the object is lost.

use std::collections::BTreeMap;

use davit_api::backup::{Backup, BackupStatus};
use davit_policy::backup::retention::is_ahead;
use davit_policy::{Cause, Reason};
use davit_resources::{BackupPhase, DeletionPolicy, StorageBackup, StorageBackupStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use uuid::Uuid;

use super::store::filled;
use crate::names;
use crate::runtime::conditions::{self, READY};
use crate::runtime::object::is_deleted;
use crate::runtime::origin;

/// The reason of a backup that was made, and that its bucket no longer has whole.
pub const MISSING: Reason = Reason::BackupMissing;
/// The reason of one that needs an object that was found missing or damaged.
pub const DAMAGED: Reason = Reason::BackupDamaged;
/// The condition with the outcome of the last verification.
pub const VERIFIED: &str = "Verified";
/// Annotations that repeat `backupID` and `store` of the status.
pub const ID_NOTE: &str = "davit.internal/backup-id";
pub const STORE_NOTE: &str = "davit.internal/backup-store";
const CLUSTER: &str = "cluster";
const ORIGIN: &str = "origin";

pub fn phase(backup: &StorageBackup) -> Option<BackupPhase> {
    backup.status.as_ref()?.phase
}

pub fn id(backup: &StorageBackup) -> Option<Uuid> {
    let recorded = backup
        .status
        .as_ref()
        .and_then(|it| it.backup_id.as_deref());
    let given = recorded.or(filled(&backup.spec.backup_id));
    given.or(origin::note(backup, ID_NOTE))?.parse().ok()
}

pub fn store(backup: &StorageBackup) -> Option<&str> {
    let recorded = backup.status.as_ref().and_then(|it| it.store.as_deref());
    recorded.or(origin::note(backup, STORE_NOTE))
}

/// The one that it asks for.
pub fn snapshot_name(backup: &StorageBackup) -> String {
    let implied = || names::fit(&format!("backup-{}", backup.name_any()), 253);
    filled(&backup.spec.snapshot_name).map_or_else(implied, Into::into)
}

pub fn volume(backup: &StorageBackup) -> Option<&str> {
    backup.status.as_ref()?.lvol_id.as_deref()
}

/// Whether it stands for a backup that something else has made.
pub fn is_found(backup: &StorageBackup) -> bool {
    let spec = &backup.spec;
    // `sourceClusterUUID` can be edited, which must not change what a backup is.
    let is_begun = (backup.status.as_ref()).is_some_and(|it| it.snapshot_name.is_some());
    !is_begun
        && filled(&spec.backup_id)
            .or(filled(&spec.source_cluster_uuid))
            .is_some()
}

pub fn is_usable(backup: &StorageBackup) -> bool {
    let is_ready = |it: &StorageBackupStatus| conditions::is_true(&it.conditions, READY);
    phase(backup) == Some(BackupPhase::Done)
        && !is_deleted(backup)
        && backup.status.as_ref().is_some_and(is_ready)
}

/// The reason of its condition `Ready`.
pub fn reason(backup: &StorageBackup) -> Option<&str> {
    Some(&conditions::find(&backup.status.as_ref()?.conditions, READY)?.reason)
}

pub fn is_damaged(backup: &StorageBackup) -> bool {
    !is_deleted(backup) && reason(backup) == Some(DAMAGED.as_ref())
}

/// Why its last verification did not pass.
pub fn verification_failure(backup: &StorageBackup) -> Option<&Condition> {
    conditions::find(&backup.status.as_ref()?.conditions, VERIFIED).filter(|it| it.status != "True")
}

/// A listing does not show all the damage that a verification can find.
pub fn was_found_damaged(backup: &StorageBackup) -> bool {
    verification_failure(backup).is_some_and(|it| it.reason == DAMAGED)
}

/// Whether nothing is known against it.
pub fn is_whole(backup: &StorageBackup) -> bool {
    is_usable(backup) && !was_found_damaged(backup)
}

/// Whether it has passed verification, and nothing has been found against it since.
pub fn is_sound(backup: &StorageBackup) -> bool {
    let has_passed = |it: &StorageBackupStatus| conditions::is_true(&it.conditions, VERIFIED);
    is_usable(backup) && backup.status.as_ref().is_some_and(has_passed)
}

/// What is wrong with a backup that was made, by what its bucket lists.
pub fn defect(status: Option<BackupStatus>) -> Option<Cause> {
    match status {
        Some(BackupStatus::Complete) => None,
        Some(BackupStatus::Damaged) => Some(DAMAGED.because(
            "an object that it needs was found missing or damaged; verifying it names that object",
        )),
        _ => Some(MISSING.because("its bucket no longer has it, or its record there is damaged")),
    }
}

pub fn deletion_policy(backup: &StorageBackup) -> DeletionPolicy {
    // An object that was restored into another cluster shares its data with the original.
    let is_foreign = (backup.status.as_ref()).is_some_and(|it| it.source_cluster_uuid.is_some());
    backup
        .spec
        .deletion_policy
        .unwrap_or(match is_found(backup) || is_foreign {
            true => DeletionPolicy::Retain,
            false => DeletionPolicy::Delete,
        })
}

/// When its snapshot was taken, in seconds since 1970. A worker's clock gave that time, so it counts
/// only if it fits those of the API server and the controller.
pub fn time(backup: &StorageBackup) -> u64 {
    let status = backup.status.as_ref();
    let made = backup.creation_timestamp().map_or(0, |it| seconds(&it));
    let ready = status.and_then(|it| conditions::find(&it.conditions, READY));
    let ready = ready.map_or(made, |it| seconds(&it.last_transition_time));
    let fits = |taken: &u64| {
        let is_older = is_found(backup) || origin::is_restored(backup);
        let is_too_early = !is_older && is_ahead(made, *taken);
        !is_too_early && !is_ahead(*taken, ready)
    };
    let taken = status.and_then(|it| it.created_at.as_ref()).map(seconds);
    taken.filter(fits).unwrap_or(made.min(ready))
}

/// Orders a volume's backups. One from the future was made before the clocks were put right.
pub fn recency(backup: &StorageBackup, now: u64) -> (bool, u64) {
    let time = time(backup);
    (!is_ahead(time, now), time)
}

pub fn seconds(time: &Time) -> u64 {
    time.0.as_second().try_into().unwrap_or_default()
}

pub fn at(seconds: u64) -> Option<Time> {
    Timestamp::from_second(seconds.try_into().ok()?)
        .ok()
        .map(Time)
}

/// Buckets keep these names.
fn labelled(status: &mut StorageBackupStatus) -> [(&'static str, &mut Option<String>); 10] {
    [
        ("claim", &mut status.pvc_name),
        ("claimNamespace", &mut status.pvc_namespace),
        ("fsType", &mut status.fs_type),
        ("key", &mut status.key_fingerprint),
        ("name", &mut status.original_name),
        ("persistentVolume", &mut status.pv_name),
        ("pool", &mut status.pool_name),
        ("poolUUID", &mut status.pool_uuid),
        ("volume", &mut status.lvol_name),
        ("volumeMode", &mut status.volume_mode),
    ]
}

pub fn labels(mut status: StorageBackupStatus, origin: String) -> BTreeMap<String, String> {
    let more = [
        (CLUSTER, status.cluster_uuid.clone()),
        (ORIGIN, Some(origin)),
    ];
    let all = labelled(&mut status).map(|(key, it)| (key, it.take()));
    let all = all.into_iter().chain(more);
    all.filter_map(|(key, it)| Some((key.to_owned(), it?)))
        .collect()
}

/// The UUID of the cluster that made it.
pub fn maker(backup: &Backup) -> Option<&str> {
    backup.labels.get(CLUSTER).map(String::as_str)
}

/// The first UID of the object that made it.
pub fn origin(backup: &Backup) -> Option<&str> {
    backup.labels.get(ORIGIN).map(String::as_str)
}

pub fn is_finished(backup: &Backup) -> bool {
    matches!(
        backup.status,
        BackupStatus::Complete | BackupStatus::Damaged
    )
}

pub fn take_labels(status: &mut StorageBackupStatus, backup: &Backup) {
    for (key, field) in labelled(status) {
        *field = backup.labels.get(key).cloned().or(field.take());
    }
}

/// Takes a finished backup into a status that names its cluster.
pub fn complete(status: &mut StorageBackupStatus, backup: &Backup) {
    take_labels(status, backup);
    status.lvol_name.get_or_insert(backup.volume.clone());
    let foreign = maker(backup).filter(|it| Some(*it) != status.cluster_uuid.as_deref());
    status.source_cluster_uuid = foreign
        .map(Into::into)
        .or(status.source_cluster_uuid.take());
    status.backup_id = Some(backup.id.to_string());
    status.prev_backup_id = backup.parent.map(|it| it.to_string());
    status.lvol_id = Some(backup.volume_uuid.to_string());
    status.snapshot_id = Some(backup.snapshot.to_string());
    status.node_id = Some(backup.node.to_string());
    (status.size, status.encryption) = (backup.size.try_into().ok(), Some(backup.encryption));
    status.created_at = at(backup.created);
    status.completed_at = backup.finished_ms.and_then(|it| at(it / 1000));
    enter(status, BackupPhase::Done);
}

pub fn enter(status: &mut StorageBackupStatus, phase: BackupPhase) {
    let raw = match phase {
        BackupPhase::Pending => "pending",
        BackupPhase::InProgress => "in_progress",
        BackupPhase::Done => "completed",
        BackupPhase::Failed => "failed",
        BackupPhase::Deleting => "deleting",
    };
    (status.phase, status.api_status) = (Some(phase), Some(raw.to_owned()));
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    pub fn stored(id: u128, status: &str, labels: Value) -> Backup {
        let nil = Uuid::nil();
        let backup = json!({
            "id": Uuid::from_u128(id), "status": status, "volume": "v.ns", "volumeUuid": nil,
            "snapshot": nil, "node": nil, "size": 9, "used": 1, "sent": 1, "encryption": true,
            "created": 60, "finishedMs": 61_000, "labels": labels,
        });
        from_value(backup).unwrap()
    }

    #[derive(Clone, Copy, PartialEq)]
    pub enum State {
        Whole,
        /// With the time of its verification.
        Sound(u64),
        Damaged,
        Failed,
        Retained,
    }

    pub fn made(time: u64, state: State) -> StorageBackup {
        let condition = |kind, holds, reason| json!({"type": kind, "status": holds, "reason": reason, "message": "", "lastTransitionTime": at(time)});
        let ready = condition(READY, "True", READY);
        let status = match state {
            State::Whole | State::Retained => json!({"phase": "Done", "conditions": [ready]}),
            State::Sound(verified) => json!({
                "phase": "Done", "verifiedAt": at(verified),
                "conditions": [ready, condition(VERIFIED, "True", VERIFIED)],
            }),
            State::Damaged => {
                json!({"phase": "Done", "conditions": [condition(READY, "False", DAMAGED.as_ref())]})
            }
            State::Failed => json!({"phase": "Failed"}),
        };
        let policy = (state == State::Retained).then_some("Retain");
        let spec = json!({"clusterName": "c", "deletionPolicy": policy});
        from_value(
            json!({"metadata": {"creationTimestamp": at(time)}, "spec": spec, "status": status}),
        )
        .unwrap()
    }

    #[test]
    fn another_cluster_learns_from_the_bucket_what_a_restore_needs() {
        let made = json!({"clusterUUID": "a", "fsType": "xfs", "poolName": "gold", "lvolName": "v", "pvcName": "data"});
        let labels = json!(labels(from_value(made).unwrap(), "u".to_owned()));
        assert_eq!(
            labels,
            json!({"cluster": "a", "claim": "data", "fsType": "xfs", "origin": "u", "pool": "gold", "volume": "v"})
        );
        for (cluster, source) in [("a", Value::Null), ("b", json!("a"))] {
            let mut status = from_value(json!({"clusterUUID": cluster})).unwrap();
            complete(&mut status, &stored(1, "whole", labels.clone()));
            let status = json!(status);
            assert_eq!(status["sourceClusterUUID"], source);
            let shown = ["phase", "fsType", "poolName", "createdAt"].map(|it| &status[it]);
            assert_eq!(shown, ["Done", "xfs", "gold", "1970-01-01T00:01:00Z"]);
        }
    }

    #[test]
    fn a_workers_clock_that_is_wrong_does_not_date_a_backup() {
        const YEAR: u64 = 365 * 86_400;
        let dated = |backup_id: Option<&str>, made, taken, done| {
            let ready = json!({"type": "Ready", "status": "True", "reason": "", "message": "", "lastTransitionTime": at(done)});
            let backup = json!({
                "metadata": {"creationTimestamp": at(made)},
                "spec": {"clusterName": "c", "backupID": backup_id},
                "status": {"createdAt": at(taken), "conditions": [ready]},
            });
            time(&from_value(backup).unwrap())
        };
        let (made, done) = (2 * YEAR, 2 * YEAR + 900);
        for (taken, time) in [
            (made + 600, made + 600),
            (done + 300, done + 300),
            (done + 301, made),
            (made - 300, made - 300),
            (made - 301, made),
            (3 * YEAR, made),
            (YEAR, made),
        ] {
            assert_eq!(dated(None, made, taken, done), time, "{taken}");
        }
        assert_eq!(dated(None, 3 * YEAR, 3 * YEAR, done), done);
        assert_eq!(dated(Some("found"), made, YEAR, done), YEAR);
        assert_eq!(dated(Some("found"), made, 3 * YEAR, done), made);
    }

    #[test]
    fn only_the_maker_of_a_backup_deletes_it_unasked() {
        use DeletionPolicy::{Delete, Retain};
        let policy = |mut spec: Value| {
            spec["clusterName"] = json!("c");
            deletion_policy(&StorageBackup::new("b", from_value(spec).unwrap()))
        };
        assert_eq!(policy(json!({"sourceClusterUUID": ""})), Delete);
        assert_eq!(policy(json!({"deletionPolicy": "Retain"})), Retain);
        assert_eq!(policy(json!({"backupID": "x"})), Retain);
        assert_eq!(policy(json!({"sourceClusterUUID": "x"})), Retain);
        assert_eq!(
            policy(json!({"backupID": "x", "deletionPolicy": "Delete"})),
            Delete
        );
    }
}
