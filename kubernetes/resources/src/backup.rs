//! StorageBackup and BackupPolicy.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use davit_api::backup::{StoreKind, StoreUrl};
use davit_policy::backup::{
    AttachedVolume, BackupPhase, DeletionPolicy, PolicySettings, Retention, non_blank, store_url,
};
use davit_policy::{Cause, Reason};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};
use uuid::Uuid;

use crate::schema::{fixed, fixed_at_creation};
use crate::{BackupSettings, StorageCluster};

pub const BACKUP_FINALIZER: &str = "storage.simplyblock.io/storagebackup-finalizer";
/// The label of a StorageBackup that was created for a backup found in the bucket.
pub const DISCOVERED: &str = "storage.simplyblock.io/imported";
/// The annotation that asks for a verification, with any value. It is removed when that has ended.
pub const VERIFY: &str = "storage.simplyblock.io/verify";
/// The condition with the outcome of the last verification.
pub const VERIFIED: &str = "Verified";

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "StorageBackup")]
#[kube(status = "StorageBackupStatus", derive = "PartialEq")]
#[kube(doc = "A copy of a claim's volume in object storage.")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = fixed(&["clusterName"]))]
#[schemars(transform = fixed_at_creation(&["backupID"]))]
pub struct StorageBackupSpec {
    /// The StorageCluster, in this namespace.
    pub cluster_name: String,
    /// The claim to back up.
    pub pvc_ref: Option<ClaimRef>,
    /// By default `backup-NAME`. A snapshot that is named here stays as long as this object.
    pub snapshot_name: Option<String>,
    /// The cluster in whose bucket `backupID` lies, if that is another.
    #[serde(rename = "sourceClusterUUID")]
    pub source_cluster_uuid: Option<String>,
    /// In place of `pvcRef`: a backup that is in the bucket already.
    #[serde(rename = "backupID")]
    #[schemars(length(max = 128))]
    pub backup_id: Option<String>,
    /// What deleting this object does to its data. By default `Delete`, and `Retain` with `backupID`.
    pub deletion_policy: Option<DeletionPolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PolicyPhase {
    Active,
    Failed,
    #[serde(other)]
    Pending,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimRef {
    pub name: String,
    pub namespace: Option<String>,
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageBackupStatus {
    #[schemars(with = "Option<String>")]
    pub phase: Option<BackupPhase>,
    pub api_status: Option<String>,
    pub message: Option<String>,
    #[serde(rename = "clusterUUID")]
    pub cluster_uuid: Option<String>,
    pub pvc_name: Option<String>,
    pub pvc_namespace: Option<String>,
    /// The name of the StorageBackup that made it.
    pub original_name: Option<String>,
    pub pv_name: Option<String>,
    pub pool_name: Option<String>,
    #[serde(rename = "poolUUID")]
    pub pool_uuid: Option<String>,
    #[serde(rename = "lvolID")]
    pub lvol_id: Option<String>,
    pub lvol_name: Option<String>,
    pub fs_type: Option<String>,
    pub volume_mode: Option<String>,
    pub encryption: Option<bool>,
    /// A restore needs the Secret `davit-backup-key-FINGERPRINT`, or an agent's copy of that key.
    pub key_fingerprint: Option<String>,
    /// Where the backup lies, like `s3://BUCKET`.
    pub store: Option<String>,
    #[serde(rename = "snapshotID")]
    pub snapshot_id: Option<String>,
    pub snapshot_name: Option<String>,
    #[serde(rename = "sourceClusterUUID")]
    pub source_cluster_uuid: Option<String>,
    #[serde(rename = "backupID")]
    pub backup_id: Option<String>,
    #[serde(rename = "s3ID")]
    pub s3_id: Option<i64>,
    #[serde(rename = "nodeID")]
    pub node_id: Option<String>,
    #[serde(rename = "prevBackupID")]
    pub prev_backup_id: Option<String>,
    /// The size of the volume, in bytes.
    pub size: Option<i64>,
    pub allowed_hosts: Vec<BTreeMap<String, String>>,
    pub created_at: Option<Time>,
    pub completed_at: Option<Time>,
    /// When the backup was last read in full. The condition `Verified` has the outcome.
    pub verified_at: Option<Time>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "BackupPolicy")]
#[kube(status = "BackupPolicyStatus", derive = "PartialEq")]
#[kube(doc = "When claims are backed up, and how long backups are kept.")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = fixed(&["clusterName", "maxVersions", "maxAge", "schedule"]))]
pub struct BackupPolicySpec {
    /// The StorageCluster, in this namespace.
    pub cluster_name: String,
    /// How many of its backups of each volume are kept. 0 is no limit.
    pub max_versions: Option<i64>,
    /// Older backups are deleted, but never a volume's last. Like `30d`.
    #[schemars(pattern(r"^[1-9]\d*[mhdw]$"))]
    pub max_age: Option<String>,
    /// Tiers of `interval,keep`, like `15m,4 24h,7`.
    #[schemars(pattern(r"^(\d+[mhdw],\d+)( +\d+[mhdw],\d+)*$"))]
    pub schedule: Option<String>,
    /// A run that cannot start within this time is skipped and reported. By default it starts late.
    #[schemars(range(min = 10))]
    pub starting_deadline_seconds: Option<i64>,
    /// How often each volume's newest backup is read in full. By default `1w`.
    #[schemars(pattern(r"^[1-9]\d*[mhdw]$"))]
    pub verify_interval: Option<String>,
    /// The namespaces whose claims may use it, besides its own. With none, all may.
    pub allowed_namespaces: Vec<String>,
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupPolicyStatus {
    #[schemars(with = "Option<String>")]
    pub phase: Option<PolicyPhase>,
    pub message: Option<String>,
    #[serde(rename = "clusterUUID")]
    pub cluster_uuid: Option<String>,
    #[serde(rename = "policyID")]
    pub policy_id: Option<String>,
    pub attached_lvols: Vec<AttachedVolume>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

impl StorageBackup {
    pub fn phase(&self) -> Option<BackupPhase> {
        self.status.as_ref()?.phase
    }

    pub fn volume_uuid(&self) -> Option<&str> {
        self.status.as_ref()?.lvol_id.as_deref()
    }

    /// The node that the backup is read from.
    pub fn node(&self) -> Option<Uuid> {
        self.status.as_ref()?.node_id.as_ref()?.parse().ok()
    }

    /// Whether the object stands for a backup that something else has made.
    pub fn is_preexisting(&self) -> bool {
        // `sourceClusterUUID` can be edited, which must not change what a backup is.
        let has_begun = (self.status.as_ref()).is_some_and(|it| it.snapshot_name.is_some());
        let named = non_blank(&self.spec.backup_id).or(non_blank(&self.spec.source_cluster_uuid));
        !has_begun && named.is_some()
    }

    pub fn deletion_policy(&self) -> DeletionPolicy {
        // An object that was restored into another cluster shares its data with the original.
        let is_foreign = (self.status.as_ref()).is_some_and(|it| it.source_cluster_uuid.is_some());
        match self.spec.deletion_policy {
            Some(given) => given,
            None if self.is_preexisting() || is_foreign => DeletionPolicy::Retain,
            None => DeletionPolicy::Delete,
        }
    }
}

impl BackupPolicy {
    pub fn allows(&self, namespace: &str) -> bool {
        let allowed = &self.spec.allowed_namespaces;
        allowed.is_empty()
            || self.metadata.namespace.as_deref() == Some(namespace)
            || allowed.iter().any(|it| it.trim() == namespace)
    }
}

impl BackupPolicySpec {
    pub fn settings(&self) -> Result<PolicySettings, Cause> {
        let max_versions = self.max_versions.unwrap_or(0).try_into();
        let negative = Reason::PolicySpecInvalid.because("`maxVersions`: it must not be negative");
        Ok(PolicySettings {
            retention: Retention {
                schedule: parse("schedule", &self.schedule)?,
                max_age: parse("maxAge", &self.max_age)?,
                max_versions: max_versions.or(Err(negative))?,
            },
            deadline: self.starting_deadline_seconds.map(i64::unsigned_abs),
            verify_interval: parse("verifyInterval", &self.verify_interval)?,
        })
    }
}

fn parse<T: FromStr<Err: Display>>(field: &str, text: &Option<String>) -> Result<Option<T>, Cause> {
    let parsed = non_blank(text).map(str::parse).transpose();
    parsed.map_err(|error| Reason::PolicySpecInvalid.because(format!("`{field}`: {error}")))
}

impl BackupSettings {
    pub fn store_kind(&self) -> Option<StoreKind> {
        match self.secondary_target {
            None | Some(0) => Some(StoreKind::S3),
            Some(1) => Some(StoreKind::Folder),
            Some(_) => None,
        }
    }
}

impl StorageCluster {
    pub fn backup_settings(&self) -> Result<&BackupSettings, Cause> {
        let why = || format!("the cluster {} has no `backup` settings", self.name_any());
        (self.spec.backup.as_ref()).ok_or_else(|| Reason::BackupNotConfigured.because(why()))
    }

    /// Where new backups go.
    pub fn backup_url(&self) -> Result<StoreUrl, Cause> {
        let (settings, uuid) = (self.backup_settings()?, self.uuid().unwrap_or_default());
        store_url(settings.store_kind(), non_blank(&settings.bucket), uuid)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn what_the_schema_lets_through_and_makes_no_sense_fails_the_policy() {
        for mut spec in [
            json!({"schedule": "1h,4 15m,4"}),
            json!({"schedule": "0m,4"}),
            json!({"maxAge": "99999999999999999999d"}),
            json!({"maxVersions": -1}),
        ] {
            spec["clusterName"] = json!("c");
            let spec: BackupPolicySpec = from_value(spec).unwrap();
            let reason = spec.settings().unwrap_err().reason;
            assert_eq!(reason, Reason::PolicySpecInvalid, "{spec:?}");
        }
    }

    #[test]
    fn only_the_creator_of_a_backup_deletes_it_unasked() {
        use DeletionPolicy::{Delete, Retain};
        let policy = |mut spec: Value| {
            spec["clusterName"] = json!("c");
            StorageBackup::new("b", from_value(spec).unwrap()).deletion_policy()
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
