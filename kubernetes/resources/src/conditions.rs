//! The conditions that every kind's status has.

use davit_policy::Reason;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

/// The condition that says whether an object is as desired and can be used.
pub const READY: &str = "Ready";

/// The reason for which [`READY`] is false, with its message. A later release may give unknown reasons.
pub fn not_ready(conditions: &[Condition]) -> Option<(Reason, &str)> {
    let ready = (conditions.iter()).find(|it| it.type_ == READY && it.status != "True")?;
    let reason = ready.reason.parse().unwrap_or(Reason::AgentFailed);
    Some((reason, &ready.message))
}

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
