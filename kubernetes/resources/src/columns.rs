//! What `kubectl get` shows of each kind.

/// A heading, the field under it, and whether only `-o wide` shows it.
pub struct Column(pub &'static str, pub &'static str, pub bool);

const AGE: Column = shown("Age", ".metadata.creationTimestamp");
const PHASE: Column = shown("Phase", ".status.phase");
const MESSAGE: Column = shown("Message", ".status.message");
const STATUS: Column = shown("Status", ".status.status");
const STATE: Column = shown("State", ".status.state");
const UUID: Column = shown("UUID", ".status.uuid");
const READY: Column = shown("Ready", ".status.ready");
const ACTION: Column = shown("Action", ".spec.action");
const REASON: Column = shown("Reason", r#".status.conditions[?(@.type=="Ready")].reason"#);

const fn shown(name: &'static str, path: &'static str) -> Column {
    Column(name, path, false)
}

const fn wide(name: &'static str, path: &'static str) -> Column {
    Column(name, path, true)
}

pub fn of(kind: &str) -> Vec<Column> {
    match kind {
        "ControlPlane" => vec![PHASE, MESSAGE, AGE],
        "StorageCluster" => vec![STATUS, UUID, shown("Configured", ".status.configured"), AGE],
        "StorageNodeSet" => vec![
            shown("Total", ".status.totalNodes"),
            shown("Online", ".status.onlineNodes"),
            AGE,
            wide("Offline", ".status.offlineNodes"),
            wide("Suspended", ".status.suspendedNodes"),
            wide("Creating", ".status.creatingNodes"),
            wide("Removed", ".status.removedNodes"),
        ],
        "StorageNode" => vec![
            shown("Worker", ".spec.workerNode"),
            shown("Socket", ".spec.socketId"),
            shown("NodeIdx", ".spec.nodeIndex"),
            wide("FD", ".status.failureDomain"),
            UUID,
            STATUS,
            shown("Health", ".status.health"),
            AGE,
        ],
        "StorageNodeOps" => vec![
            shown("Node", ".spec.storageNodeRef"),
            ACTION,
            PHASE,
            shown("SubPhase", ".status.subPhase"),
            MESSAGE,
            AGE,
        ],
        "StoragePool" => vec![STATUS, UUID, shown("Capacity", ".spec.capacityLimit"), AGE],
        "VolumeMigration" => vec![
            shown("PV", ".spec.pvName"),
            shown("Target Node", ".spec.targetNodeUUID"),
            PHASE,
            wide("Volumes", ".status.memberCount"),
            AGE,
        ],
        "StorageBackup" => vec![
            PHASE,
            shown("PVC", ".status.pvcName"),
            shown("BackupID", ".status.backupID"),
            shown("Snapshot", ".status.snapshotName"),
            AGE,
            wide("PVC Namespace", ".status.pvcNamespace"),
            wide("Original Name", ".status.originalName"),
            wide("Taken", ".status.createdAt"),
            wide("Verified", ".status.verifiedAt"),
        ],
        "BackupPolicy" => vec![
            PHASE,
            shown("Cluster", ".spec.clusterName"),
            shown("Schedule", ".spec.schedule"),
            shown("MaxVersions", ".spec.maxVersions"),
            shown("MaxAge", ".spec.maxAge"),
            AGE,
        ],
        "BackupRestore" => vec![
            PHASE,
            shown("Backup", ".spec.backupRef.name"),
            shown("PVC", ".status.pvcName"),
            AGE,
        ],
        "BackupImport" => vec![
            PHASE,
            shown("Source", ".spec.sourceClusterName"),
            shown("Target", ".spec.targetClusterName"),
            shown("BackupRef", ".status.storageBackupRef"),
            AGE,
        ],
        "ReplicationPair" => vec![
            shown("Source", ".spec.sourceCluster"),
            shown("Target", ".spec.targetCluster"),
            READY,
            AGE,
        ],
        "ReplicationPolicy" => vec![
            shown("Pair", ".spec.pairRef"),
            shown("Mode", ".spec.mode"),
            shown("Interval", ".spec.interval"),
            READY,
            shown("Slots", ".status.slotCount"),
            AGE,
        ],
        "ReplicationSlot" => vec![
            shown("Policy", ".spec.policyRef"),
            shown("PVC", ".spec.pvcRef"),
            STATE,
            shown("Direction", ".status.direction"),
            AGE,
        ],
        "ReplicationOps" => vec![
            ACTION,
            shown("Scope", ".spec.scope"),
            shown("Ref", ".spec.ref"),
            PHASE,
            shown("Subphase", ".status.subphase"),
            AGE,
        ],
        "Volume" => vec![
            shown("Pool", ".spec.pool"),
            shown("Size", ".spec.size"),
            STATE,
            shown("Head", ".status.head"),
            REASON,
            AGE,
            wide("UUID", ".status.uuid"),
        ],
        "Snapshot" => vec![
            shown("Volume", ".spec.volume"),
            STATE,
            REASON,
            AGE,
            wide("UUID", ".status.uuid"),
        ],
        _ => Vec::new(),
    }
}
