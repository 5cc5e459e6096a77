//! What a restore checks before anything is copied, and the Volume that it asks for.

use std::sync::Arc;

use davit_api::Size;
use davit_policy::Reason;
use davit_resources::{
    BackupPhase, BackupRestore, CLAIMED, Content, Placement, RestorePhase, StorageBackup,
    StorageBackupStatus, StorageCluster, StoragePool, Volume, VolumeSpec,
};
use kube::ResourceExt;

use super::super::halt::{Halt, failed, held, waiting};
use super::super::store::filled;
use super::super::{claim, record};
use super::{FINALIZER, INVALID, Pass, namespaces};
use crate::names;
use crate::runtime::object::is_deleted;

pub const NOT_READY: Reason = Reason::RestoreBackupNotReady;

impl Pass<'_> {
    pub(super) async fn begin(&mut self) -> Result<(), Halt> {
        let (context, restore) = (self.context, &self.restore);
        let cluster = self.cluster()?;
        let backup = self.whole_backup()?;
        let source = backup.status.clone().unwrap_or_default();
        let pool = self.target_pool(&cluster, &source)?;
        let namespace = namespaces::target(restore, &self.home, &source)
            .map_err(|cause| failed(INVALID, cause))?;
        let volume = draft(restore, &source, &pool).map_err(|cause| failed(INVALID, cause))?;
        if let Some(node) = volume.spec.placement.as_ref().and_then(|it| it.node)
            && context
                .nodes_of(&cluster)
                .iter()
                .all(|it| it.id() != Some(node))
        {
            let message = format!("the cluster {} has no node {node}", cluster.name_any());
            return Err(failed(INVALID, message));
        }
        let claim = self.try_claim(&pool, &source, &namespace).await?;

        self.restore = (self.shared.restores.add_finalizer(&self.restore, FINALIZER)).await?;
        if self.volume().is_none() {
            context.volumes.create(&volume).await?;
        }
        let status = &mut self.status;
        status.cluster_uuid = cluster.uuid().map(Into::into);
        status.source_cluster_uuid = source.source_cluster_uuid.or(source.cluster_uuid);
        (status.backup_id, status.source_lvol_id) = (source.backup_id, source.lvol_id);
        (status.fs_type, status.volume_mode) = (source.fs_type, source.volume_mode);
        status.pool_name = Some(pool.name_any());
        status.pool_uuid = names::agent_pool(&pool).map(|it| it.to_string());
        status.restored_lvol_id = volume.spec.uuid.map(|it| it.to_string());
        (status.pvc_name, status.pvc_namespace) = (claim.metadata.name, claim.metadata.namespace);
        status.phase = Some(RestorePhase::InProgress);
        self.save().await?;
        self.restore = super::annotate(self.shared, &self.restore).await?;
        Ok(())
    }

    fn whole_backup(&self) -> Result<Arc<StorageBackup>, Halt> {
        let name = &self.restore.spec.backup_ref.name;
        let missing = || {
            held(
                NOT_READY,
                format!("this namespace has no StorageBackup {name:?}"),
            )
        };
        let backup = self.backup().ok_or_else(missing)?;
        let cause = backup.status.as_ref().and_then(|it| it.message.as_deref());
        let message = format!("the backup {name}: {}", cause.unwrap_or("it is not done"));
        match record::phase(&backup) {
            // The bad object may have been put back, which only reading it shows.
            _ if record::is_usable(&backup) || record::is_damaged(&backup) => Ok(backup),
            _ if is_deleted(&*backup) => Err(failed(NOT_READY, "its backup is being deleted")),
            Some(BackupPhase::Failed) => Err(failed(Reason::RestoreBackupFailed, message)),
            Some(BackupPhase::Done) => Err(held(NOT_READY, message)),
            _ => Err(waiting(message)),
        }
    }

    fn target_pool(
        &self,
        cluster: &StorageCluster,
        source: &StorageBackupStatus,
    ) -> Result<Arc<StoragePool>, Halt> {
        let name = filled(&self.restore.spec.target_pool).or(source.pool_name.as_deref());
        let mut pools = self.context.pools_of(cluster).into_iter();
        pools
            .find(|it| it.metadata.name.as_deref() == name)
            .ok_or_else(|| {
                let lack = match name {
                    Some(name) => {
                        format!("the cluster {} has no pool {name:?}", cluster.name_any())
                    }
                    None => "the backup names no pool".to_owned(),
                };
                held(
                    Reason::RestorePoolNotFound,
                    format!("{lack}; give a `targetPool`"),
                )
            })
    }
}

fn draft(
    restore: &BackupRestore,
    source: &StorageBackupStatus,
    pool: &StoragePool,
) -> Result<Volume, String> {
    let (size, least) = (
        claim::request(restore)?,
        source.size.unwrap_or(0).unsigned_abs(),
    );
    if size < least {
        return Err(format!("the claim must request at least {}", Size(least)));
    }
    let class = &pool.spec.storage_class_parameters;
    if class.encryption && source.encryption != Some(true) {
        let name = pool.name_any();
        return Err(format!(
            "the pool {name} promises encryption, and the backup has none"
        ));
    }
    let node = filled(&restore.spec.target_node)
        .map(str::parse)
        .transpose();
    let placement = Placement {
        // Once the claim is bound, only its own annotation keeps the volume pinned.
        node: node.map_err(|_| "`targetNode` must be the UUID of a storage node")?,
        preferred_node: source.node_id.as_ref().and_then(|it| it.parse().ok()),
        preferred_host: None,
    };
    let template = restore.spec.pvc_template.metadata.clone();
    let name = claim::volume_name(restore, &pool.namespace().unwrap_or_default());
    let spec = VolumeSpec {
        pool: pool.name_any(),
        size: size.into(),
        qos: claim::qos(class, &template.unwrap_or_default().annotations),
        restore: Some(restore.name_any()),
        uuid: Some(names::derive(&[&name])),
        placement: Some(placement),
        content: Some(Content::Used),
        ..VolumeSpec::default()
    };
    let mut volume = Volume::new(&name, spec);
    volume.metadata.namespace = pool.namespace();
    volume.metadata.finalizers = Some(vec![CLAIMED.to_owned()]);
    Ok(volume)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn volume(storage: &str, node: &str, encrypts: bool) -> Result<Volume, String> {
        let claim = json!({"spec": {"resources": {"requests": {"storage": storage}}}});
        let restore = json!({"clusterName": "c", "backupRef": {"name": "b"}, "targetNode": node, "pvcTemplate": claim});
        let pool = json!({"clusterName": "c", "storageClassParameters": {"encryption": encrypts}});
        draft(
            &BackupRestore::new("r", from_value(restore).unwrap()),
            &from_value(json!({"size": 2 << 20, "encryption": false})).unwrap(),
            &StoragePool::new("p", from_value(pool).unwrap()),
        )
    }

    #[test]
    fn a_restored_volume_counts_as_used_and_is_never_less_than_was_asked_for() {
        assert_eq!(volume("2Mi", "", false).unwrap().content(), Content::Used);
        assert!(volume("1Mi", "", false).unwrap_err().contains("at least"));
        assert!(
            volume("2Mi", "host1", false)
                .unwrap_err()
                .contains("targetNode")
        );
        assert!(volume("2Mi", "", true).unwrap_err().contains("encryption"));
    }
}
