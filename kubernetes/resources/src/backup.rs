//! StorageBackup and BackupPolicy.

use std::collections::BTreeMap;

use davit_api::backup::StoreKind;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::BackupSettings;
use crate::schema::{fixed, fixed_at_creation};

impl BackupSettings {
    pub fn medium(&self) -> Option<StoreKind> {
        match self.secondary_target {
            None | Some(0) => Some(StoreKind::S3),
            Some(1) => Some(StoreKind::Folder),
            Some(_) => None,
        }
    }
}

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "StorageBackup", plural = "storagebackups")]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    Delete,
    Retain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BackupPhase {
    InProgress,
    Done,
    Failed,
    Deleting,
    #[serde(other)]
    Pending,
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
    /// Where it lies, like `s3://BUCKET`.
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
    /// That of the volume, in bytes.
    pub size: Option<i64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_hosts: Vec<BTreeMap<String, String>>,
    pub created_at: Option<Time>,
    pub completed_at: Option<Time>,
    /// When it was last read in full. The condition `Verified` has the outcome.
    pub verified_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "BackupPolicy", plural = "backuppolicies")]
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_namespaces: Vec<String>,
}

#[skip_serializing_none]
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attached_lvols: Vec<AttachedVolume>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttachedVolume {
    pub pvc_name: String,
    pub pvc_namespace: String,
    #[serde(rename = "lvolID")]
    pub lvol_id: String,
    pub next_run_at: Option<Time>,
    /// When the latest run that was skipped was due.
    pub last_missed_at: Option<Time>,
    /// The newest StorageBackup that has passed verification. It is never pruned.
    pub last_sound_backup: Option<String>,
}
