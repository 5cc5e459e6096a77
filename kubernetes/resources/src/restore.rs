//! BackupRestore and BackupImport.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolumeClaimSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};

use crate::schema::fixed;

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "BackupRestore", shortname = "br")]
#[kube(status = "BackupRestoreStatus", derive = "PartialEq")]
#[kube(doc = "A new claim with the content of a backup.")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = fixed(&["clusterName"]))]
pub struct BackupRestoreSpec {
    /// The StorageCluster, in this namespace or in that of the backup.
    pub cluster_name: String,
    /// A StorageBackup beside the cluster. From another namespace, only one of a claim there.
    pub backup_ref: BackupRef,
    /// By default the pool that has the name of the backup's.
    pub target_pool: Option<String>,
    /// The UUID of a storage node. By default the one that the backup was read from, if it has room.
    pub target_node: Option<String>,
    /// Where the claim is made. By default where the backup's was. Only a BackupRestore beside the
    /// cluster may name another namespace than its own.
    pub target_namespace: Option<String>,
    pub pvc_template: ClaimTemplate,
}

impl BackupRestore {
    pub fn backup_name(&self) -> &str {
        self.spec.backup_ref.name.trim()
    }

    pub fn has_ended(&self) -> bool {
        let phase = self.status.as_ref().and_then(|it| it.phase);
        matches!(phase, Some(RestorePhase::Done | RestorePhase::Failed))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = fixed(&["name"]))]
pub struct BackupRef {
    pub name: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimTemplate {
    pub metadata: Option<ClaimMetadata>,
    pub spec: PersistentVolumeClaimSpec,
}

#[skip_serializing_none]
#[apply(BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimMetadata {
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupRestoreStatus {
    #[schemars(with = "Option<String>")]
    pub phase: Option<RestorePhase>,
    pub message: Option<String>,
    #[serde(rename = "clusterUUID")]
    pub cluster_uuid: Option<String>,
    #[serde(rename = "backupID")]
    pub backup_id: Option<String>,
    #[serde(rename = "sourceLvolID")]
    pub source_lvol_id: Option<String>,
    pub fs_type: Option<String>,
    pub volume_mode: Option<String>,
    pub pool_name: Option<String>,
    #[serde(rename = "poolUUID")]
    pub pool_uuid: Option<String>,
    #[serde(rename = "restoredLvolID")]
    pub restored_lvol_id: Option<String>,
    pub pv_name: Option<String>,
    pub pvc_name: Option<String>,
    pub pvc_namespace: Option<String>,
    #[serde(rename = "sourceClusterUUID")]
    pub source_cluster_uuid: Option<String>,
    pub started_at: Option<Time>,
    pub completed_at: Option<Time>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "BackupImport", shortname = "bi")]
#[kube(status = "BackupImportStatus", derive = "PartialEq")]
#[kube(doc = "Makes a backup of one cluster known to another.")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = fixed(&["sourceClusterName", "targetClusterName"]))]
pub struct BackupImportSpec {
    pub source_cluster_name: String,
    #[serde(rename = "sourceBackupID")]
    #[schemars(pattern(r"^[a-zA-Z0-9_-]{1,128}$"))]
    pub source_backup_id: String,
    pub target_cluster_name: String,
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupImportStatus {
    #[schemars(with = "Option<String>")]
    pub phase: Option<ImportPhase>,
    pub message: Option<String>,
    #[serde(rename = "sourceClusterUUID")]
    pub source_cluster_uuid: Option<String>,
    #[serde(rename = "targetClusterUUID")]
    pub target_cluster_uuid: Option<String>,
    #[serde(rename = "importedBackupID")]
    pub imported_backup_id: Option<String>,
    pub storage_backup_ref: Option<String>,
    pub completed_at: Option<Time>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestorePhase {
    InProgress,
    #[serde(rename = "PVCBinding")]
    Binding,
    Done,
    Failed,
    #[serde(other)]
    Pending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImportPhase {
    Exporting,
    Importing,
    Done,
    Failed,
    #[serde(other)]
    Pending,
}
