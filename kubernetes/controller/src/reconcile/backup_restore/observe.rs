//! The objects that a restore reads and creates.

use std::sync::Arc;

use davit_policy::{Cause, Reason};
use davit_resources::{BackupRestore, StorageBackup, StorageCluster, Volume};
use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::ResourceExt;

use super::manifests;
use crate::state::Context;
use crate::state::backups::restores;

/// Where a restore puts its volume.
pub struct Target<'a> {
    pub context: &'a Context,
    /// The namespace of the cluster, the backup and the Volume.
    pub namespace: String,
    /// The name of the Volume and of its PersistentVolume.
    pub volume_name: String,
}

impl<'a> Target<'a> {
    pub fn of(context: &'a Context, restore: &BackupRestore) -> Self {
        let namespace = restores::cluster_namespace(context, restore);
        Self {
            context,
            volume_name: manifests::volume_name(restore, &namespace),
            namespace,
        }
    }

    pub fn volume(&self) -> Option<Arc<Volume>> {
        self.context.volumes.get(&self.namespace, &self.volume_name)
    }

    pub fn backup(&self, restore: &BackupRestore) -> Option<Arc<StorageBackup>> {
        let backup = (self.context.backups).get(&self.namespace, restore.backup_name());
        backup.filter(|it| restores::may_read(restore, it))
    }

    pub fn cluster(&self, restore: &BackupRestore) -> Result<Arc<StorageCluster>, Cause> {
        let (context, name) = (self.context, &restore.spec.cluster_name);
        match context.clusters.get(&self.namespace, name) {
            Some(found) => context.find_cluster(&*found, name),
            None if (context.clusters.filter(|it| it.name_any() == *name)).is_empty() => {
                context.find_cluster(restore, name)
            }
            // The message does not tell whether another namespace has a backup of that name.
            None => Err(Reason::RestoreBackupNotReady.because(format!(
                "no single cluster {name} has a StorageBackup {:?} of a claim in this namespace",
                restore.spec.backup_ref.name
            ))),
        }
    }

    /// The claim that the status names, if it has the restored volume.
    pub fn claim(&self, restore: &BackupRestore) -> Option<Arc<Claim>> {
        let name = restore.status.as_ref()?.pvc_name.as_ref()?;
        self.claim_at(&self.claim_namespace(restore), name)
    }

    pub fn claim_at(&self, namespace: &str, name: &str) -> Option<Arc<Claim>> {
        let claim = self.context.claims.get(namespace, name)?;
        (claim.spec.as_ref()?.volume_name.as_ref() == Some(&self.volume_name)).then_some(claim)
    }

    /// The status of a restore in another namespace than its cluster's is not trusted with this.
    pub fn claim_namespace(&self, restore: &BackupRestore) -> String {
        let own = restore.namespace().unwrap_or_default();
        let chosen = (restore.status.as_ref()).and_then(|it| it.pvc_namespace.clone());
        chosen.filter(|_| own == self.namespace).unwrap_or(own)
    }
}
