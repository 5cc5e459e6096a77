//! Checks a restore before anything is copied, and creates its Volume.

use std::sync::Arc;

use davit_policy::backup::{claim_namespace, non_blank, require_restorable};
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{RestorePhase, StorageCluster, StoragePool};
use kube::ResourceExt;

use super::observe::Target;
use super::{Draft, FINALIZER, annotate, bind, manifests};
use crate::names;
use crate::runtime::Result;
use crate::state::{Context, backups};

pub async fn begin(target: &Target<'_>, draft: &mut Draft<'_>) -> Result {
    let (context, restore, spec) = (target.context, &draft.object, &draft.object.spec);
    let invalid = |why: String| Outcome::failed(Reason::RestoreInvalidSpec, why);
    let cluster = target.cluster(restore)?;
    let Some(backup) = target.backup(restore) else {
        let name = &spec.backup_ref.name;
        let why = format!("this namespace has no StorageBackup {name:?}");
        return Err(Reason::RestoreBackupNotReady.because(why).into());
    };
    require_restorable(&backups::observe(&backup))?;
    let source = backup.status.clone().unwrap_or_default();
    let pool = non_blank(&spec.target_pool).or(source.pool_name.as_deref());
    let pool = find_pool(context, &cluster, pool)?;
    let requested = non_blank(&spec.target_namespace).or(source.pvc_namespace.as_deref());
    let own = restore.namespace().unwrap_or_default();
    let namespace =
        claim_namespace(requested, &own, &target.namespace).map_err(|it| invalid(it.into()))?;
    let volume = manifests::volume(restore, &source, &pool).map_err(invalid)?;
    if let Some(node) = volume.spec.placement.as_ref().and_then(|it| it.node)
        && (context.nodes_of(&cluster).iter()).all(|it| it.id() != Some(node))
    {
        let why = format!("the cluster {} has no node {node}", cluster.name_any());
        return Err(invalid(why).into());
    }
    let (class, mode) = (bind::class_of(context, &pool)?, source.volume_mode.clone());
    let claim = manifests::claim(restore, &class, mode, namespace, &target.volume_name);
    bind::dry_run(context, &claim).await?;

    draft.object = context.restores.add_finalizer(restore, FINALIZER).await?;
    if target.volume().is_none() {
        context.volumes.create(&volume).await?;
    }
    let status = &mut draft.status;
    status.cluster_uuid = cluster.uuid().map(Into::into);
    status.source_cluster_uuid = source.source_cluster_uuid.or(source.cluster_uuid);
    (status.backup_id, status.source_lvol_id) = (source.backup_id, source.lvol_id);
    (status.fs_type, status.volume_mode) = (source.fs_type, source.volume_mode);
    status.pool_name = Some(pool.name_any());
    status.pool_uuid = names::agent_pool(&pool).map(|it| it.to_string());
    status.restored_lvol_id = volume.spec.uuid.map(|it| it.to_string());
    (status.pvc_name, status.pvc_namespace) = (claim.metadata.name, claim.metadata.namespace);
    status.phase = Some(RestorePhase::InProgress);
    draft.save().await?;
    draft.object = annotate(context, &draft.object).await?;
    Ok(())
}

fn find_pool(
    context: &Context,
    cluster: &StorageCluster,
    name: Option<&str>,
) -> Result<Arc<StoragePool>, Cause> {
    let mut pools = context.pools_of(cluster).into_iter();
    let why = match name {
        Some(name) if let Some(pool) = pools.find(|it| it.name_any() == name) => return Ok(pool),
        Some(name) => format!("the cluster {} has no pool {name:?}", cluster.name_any()),
        None => "the backup names no pool".to_owned(),
    };
    Err(Reason::RestorePoolNotFound.because(format!("{why}; give a `targetPool`")))
}
