//! The fields that no pure decision accounts for, and the values that fields are tried with.

use serde_json::{Value, json};
use uuid::Uuid;

/// With the values, of those tried, that make `Supported` false.
pub const DECLINED: &[(&str, &str)] = &[
    ("StorageCluster.backup.localTesting", "[true]"),
    ("StorageCluster.fabricType", r#"["rdma","tcp,rdma"]"#),
    ("StorageCluster.stripe.dataChunks", "[2]"),
    (
        "StorageCluster.volumeMigrationSettings.rebalancerImage",
        r#"["11","12"]"#,
    ),
    ("StorageNode.overrides.spdkProxyImage", r#"["11","12"]"#),
    (
        "StorageNodeSet.nodeConfigs.*.spdkProxyImage",
        r#"["11","12"]"#,
    ),
    ("StorageNodeSet.spdkProxyImage", r#"["11","12"]"#),
    (
        "StoragePool.storageClassParameters.fabric",
        r#"["rdma","tcp,rdma"]"#,
    ),
    (
        "StoragePool.storageClassParameters.maxNamespacePerSubsys",
        r#"["2"]"#,
    ),
    // Each of these belongs to one action, and is tried here with another.
    ("ReplicationOps.deleteSource", "[true]"),
    ("ReplicationOps.sourceClusterID", r#"["11","12"]"#),
    // The reference declares these unused.
    ("StoragePool.action", r#"["11","12"]"#),
    ("StoragePool.status", r#"["11","12"]"#),
    ("Task.subtasks", "[true]"),
];

/// Each file below `tests/`, with the fields whose effect it shows.
pub const IN_A_CLUSTER: &[(&str, &[&str])] = &[
    (
        "pods/namespaces/steps.sh",
        &["StorageNodeSet.openShiftCluster"],
    ),
    (
        "tests/backup_kinds/clusters.rs",
        &[
            "BackupImport.sourceBackupID",
            "BackupImport.sourceClusterName",
            "BackupImport.targetClusterName",
            "BackupRestore.clusterName",
            "BackupRestore.targetPool",
            "StorageBackup.backupID",
            "StorageBackup.sourceClusterUUID",
        ],
    ),
    (
        "tests/backup_kinds/main.rs",
        &[
            "BackupRestore.backupRef.name",
            "StorageBackup.clusterName",
            "StorageBackup.pvcRef.name",
            "StorageCluster.backup.credentialsSecretRef.name",
        ],
    ),
    (
        "tests/backup_kinds/namespaces.rs",
        &[
            "BackupPolicy.allowedNamespaces",
            "BackupRestore.targetNamespace",
        ],
    ),
    (
        "tests/backup_kinds/policies.rs",
        &[
            "BackupPolicy.clusterName",
            "BackupPolicy.startingDeadlineSeconds",
        ],
    ),
    (
        "tests/backup_kinds/restores.rs",
        &["BackupRestore.targetNode"],
    ),
    (
        "tests/backup_kinds/settings.rs",
        &[
            "StorageBackup.pvcRef.namespace",
            "StorageBackup.snapshotName",
            "StorageCluster.backup.snapshotBackups",
            "StorageCluster.backup.withCompression",
        ],
    ),
    (
        "tests/balance/realignment.rs",
        &[
            "StorageCluster.enableFailureDomains",
            "StorageCluster.enableNodeAffinity",
        ],
    ),
    (
        "tests/controller/actions.rs",
        &[
            "StorageCluster.action",
            "StorageCluster.nodeRecycle.refreshSNodeAPI",
        ],
    ),
    (
        "tests/controller/control.rs",
        &["Task.clusterName", "Task.taskID"],
    ),
    (
        "tests/controller/operations.rs",
        &[
            "StorageNodeOps.reattachVolume",
            "StorageNodeOps.startingDeadlineSeconds",
            "StorageNodeOps.storageNodeRef",
            "VolumeMigration.startingDeadlineSeconds",
        ],
    ),
    (
        "tests/controller/removal.rs",
        &["StorageCluster.terminationPolicy"],
    ),
    (
        "tests/controller/vault.rs",
        &["StorageCluster.hashicorpVaultSettings.baseURL"],
    ),
    ("tests/mirrors/claims.rs", &["StoragePool.minLegs"]),
    (
        "tests/moves/migration.rs",
        &[
            "VolumeMigration.abort",
            "VolumeMigration.pvName",
            "VolumeMigration.targetNodeUUID",
        ],
    ),
    ("tests/moves/nodes.rs", &["StorageNodeOps.targetWorkerNode"]),
    ("tests/moves/paths.rs", &["StorageNode.storageNodeSetRef"]),
    (
        "tests/replication/policies.rs",
        &[
            "ReplicationOps.startingDeadlineSeconds",
            "ReplicationPolicy.snapshotRetention",
            "ReplicationSlot.policyRef",
            "ReplicationSlot.pvcRef",
            "ReplicationSlot.volumeID",
            "StorageCluster.replicationNamespaces",
        ],
    ),
    (
        "tests/replication/paired.rs",
        &[
            "ReplicationOps.action",
            "ReplicationOps.ref",
            "ReplicationOps.scope",
            "ReplicationPair.sourceCluster",
            "ReplicationPair.targetCluster",
            "ReplicationPolicy.mode",
            "ReplicationPolicy.pairRef",
        ],
    ),
    (
        "tests/replication/switches.rs",
        &[
            "ReplicationOps.deleteSource",
            "ReplicationOps.sourceClusterID",
        ],
    ),
    ("tests/volumes/authentication.rs", &["StoragePool.dhchap"]),
    (
        "tests/volumes/objects.rs",
        &["StoragePool.allowedNodes", "StoragePool.capacityLimit"],
    ),
];

/// For a field that cannot take just any value of its type.
pub fn values(name: &str) -> Option<Value> {
    Some(match name {
        "bucket" => json!(["one", "two"]),
        "clusterImage" | "image" | "spdkImage" => json!(["davit:1", "davit:2"]),
        "containerResources" | "initContainerResources" => json!([{}, {"limits": {"cpu": "1"}}]),
        "dataChunks" | "maxConcurrentWorkerRestarts" | "maxParallelNodeAdds" => json!([1, 2]),
        "drive" => json!([Uuid::nil(), Uuid::max()]),
        "driveSizeRange" => json!(["1G-2G", "1G-3G"]),
        "evaluationInterval"
        | "interval"
        | "latencyBenchmarkInterval"
        | "maxAge"
        | "rebuildAfter"
        | "verifyInterval" => {
            json!(["1m", "2m"])
        }
        "fabric" | "fabricType" => json!(["tcp", "rdma", "tcp,rdma"]),
        "maxNamespacePerSubsys" => json!(["1", "2"]),
        "newSsdPcie" | "pcieAllowList" | "pcieDenyList" => json!(["0000:01:00.0", "0000:02:00.0"]),
        "parityChunks" => json!([0, 1, 2]),
        "schedule" => json!(["1m,1", "2m,1"]),
        "secondaryTarget" => json!([0, 1]),
        "spec" => json!([{}, {"volumeMode": "Block"}]),
        "tolerations" => json!([[], [{"key": "a"}]]),
        _ => return None,
    })
}
