//! How a StorageBackup's status is filled from its bucket, and the labels that let a bucket do so.

use std::collections::BTreeMap;

use davit_api::backup::Backup;
use davit_policy::backup::{BackupPhase, CLUSTER_LABEL, ORIGIN_LABEL};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::StorageBackupStatus;

impl StorageBackupStatus {
    pub fn enter(&mut self, phase: BackupPhase) {
        let api_status = match phase {
            BackupPhase::Pending => "pending",
            BackupPhase::InProgress => "in_progress",
            BackupPhase::Done => "completed",
            BackupPhase::Failed => "failed",
            BackupPhase::Deleting => "deleting",
        };
        (self.phase, self.api_status) = (Some(phase), Some(api_status.to_owned()));
    }

    /// Takes a finished backup into a status that already names its cluster.
    pub fn complete(&mut self, backup: &Backup) {
        let at = |seconds| davit_policy::Time::from_seconds(seconds).map(|it| Time(it.0));
        self.read_labels(backup);
        self.lvol_name.get_or_insert(backup.volume.clone());
        let creator = backup.labels.get(CLUSTER_LABEL);
        if creator.is_some() && creator != self.cluster_uuid.as_ref() {
            self.source_cluster_uuid = creator.cloned();
        }
        self.backup_id = Some(backup.id.to_string());
        self.prev_backup_id = backup.parent.map(|it| it.to_string());
        self.lvol_id = Some(backup.volume_uuid.to_string());
        self.snapshot_id = Some(backup.snapshot.to_string());
        self.node_id = Some(backup.node.to_string());
        (self.size, self.encryption) = (backup.size.try_into().ok(), Some(backup.encryption));
        self.created_at = at(backup.created);
        self.completed_at = backup.finished_ms.and_then(|it| at(it / 1000));
        self.enter(BackupPhase::Done);
    }

    pub fn read_labels(&mut self, backup: &Backup) {
        for (key, field) in self.labelled_fields() {
            *field = backup.labels.get(key).cloned().or(field.take());
        }
    }

    /// `origin` is the first UID of the StorageBackup.
    pub fn into_labels(mut self, origin: String) -> BTreeMap<String, String> {
        let more = [
            (CLUSTER_LABEL, self.cluster_uuid.take()),
            (ORIGIN_LABEL, Some(origin)),
        ];
        let fields = self.labelled_fields().map(|(key, it)| (key, it.take()));
        let all = fields.into_iter().chain(more);
        (all.filter_map(|(key, it)| Some((key.to_owned(), it?)))).collect()
    }

    /// Buckets keep these names.
    fn labelled_fields(&mut self) -> [(&'static str, &mut Option<String>); 10] {
        [
            ("claim", &mut self.pvc_name),
            ("claimNamespace", &mut self.pvc_namespace),
            ("fsType", &mut self.fs_type),
            ("key", &mut self.key_fingerprint),
            ("name", &mut self.original_name),
            ("persistentVolume", &mut self.pv_name),
            ("pool", &mut self.pool_name),
            ("poolUUID", &mut self.pool_uuid),
            ("volume", &mut self.lvol_name),
            ("volumeMode", &mut self.volume_mode),
        ]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};
    use uuid::Uuid;

    use super::*;

    #[test]
    fn another_cluster_learns_from_the_bucket_what_a_restore_needs() {
        let made = json!({"clusterUUID": "a", "fsType": "xfs", "poolName": "gold", "lvolName": "v", "pvcName": "data"});
        let made: StorageBackupStatus = from_value(made).unwrap();
        let labels = json!(made.into_labels("u".to_owned()));
        assert_eq!(
            labels,
            json!({"cluster": "a", "claim": "data", "fsType": "xfs", "origin": "u", "pool": "gold", "volume": "v"})
        );
        let nil = Uuid::nil();
        let stored = json!({
            "id": nil, "status": "whole", "volume": "v.ns", "volumeUuid": nil,
            "snapshot": nil, "node": nil, "size": 9, "used": 1, "sent": 1, "encryption": true,
            "created": 60, "finishedMs": 61_000, "labels": labels,
        });
        for (cluster, source) in [("a", Value::Null), ("b", json!("a"))] {
            let mut status: StorageBackupStatus =
                from_value(json!({"clusterUUID": cluster})).unwrap();
            status.complete(&from_value(stored.clone()).unwrap());
            let status = json!(status);
            assert_eq!(status["sourceClusterUUID"], source);
            let shown = ["phase", "fsType", "poolName", "createdAt"].map(|it| &status[it]);
            assert_eq!(shown, ["Done", "xfs", "gold", "1970-01-01T00:01:00Z"]);
        }
    }
}
