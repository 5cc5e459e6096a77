//! The conditions that every kind's status has.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

pub trait HasConditions {
    fn conditions(&self) -> &[Condition];
    fn conditions_mut(&mut self) -> &mut Vec<Condition>;

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions().iter().find(|it| it.type_ == kind)
    }
}

macro_rules! has_conditions {
    ($($status:ident),* $(,)?) => {$(
        impl HasConditions for crate::$status {
            fn conditions(&self) -> &[Condition] {
                &self.conditions
            }

            fn conditions_mut(&mut self) -> &mut Vec<Condition> {
                &mut self.conditions
            }
        }
    )*};
}

has_conditions! {
    BackupImportStatus, BackupPolicyStatus, BackupRestoreStatus, ControlPlaneStatus,
    ReplicationOpsStatus, ReplicationPairStatus, ReplicationPolicyStatus, ReplicationSlotStatus,
    SnapshotStatus, StorageBackupStatus, StorageClusterStatus, StorageNodeOpsStatus,
    StorageNodeSetStatus, StorageNodeStatus, StoragePoolStatus, TaskStatus, VolumeMigrationStatus,
    VolumeStatus,
}
