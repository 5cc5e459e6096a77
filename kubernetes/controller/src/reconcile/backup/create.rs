//! Makes a backup: finds the claim's volume, takes a snapshot, and has an agent copy that.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use davit_api::backup::{Backup, BackupSpec, BackupStatus};
use davit_api::crypto::fingerprint;
use davit_api::{Task, VolumeStatus};
use davit_client::{Call, routes};
use davit_policy::backup::create::{self, ObservedSnapshot};
use davit_policy::backup::{BackupPhase, non_blank};
use davit_policy::{Outcome, Reason};
use davit_resources::{
    Handle, Leg, Snapshot, SnapshotSpec, StorageBackupStatus, StorageCluster, not_ready,
};
use kube::{Resource, ResourceExt};
use serde_json::{from_value, json};
use uuid::Uuid;

use super::adopt::{Finished, adopt, find_own};
use super::delete::{copy_task, delete_data, stop_copying};
use super::{Draft, annotate, cluster_of, volume_of};
use crate::actions::backups::keys;
use crate::agents::Agent;
use crate::names;
use crate::runtime::{Error, Result, is_deleted, origin, uid};
use crate::state::backups::{self, TAKEN_FOR, store};
use crate::state::{Context, binding, claims};

/// After etcd was restored, the bucket may have what the status takes for unfinished. So the bucket
/// is asked before a backup is begun, begun anew or given up.
pub async fn create(context: &Context, draft: &mut Draft<'_>) -> Result {
    let result = copy(context, draft).await;
    if let Err(Error::Stopped(Outcome::Failed(cause))) = &result
        && cause.reason != Reason::BackupSpecInvalid
        && let Ok(Some(finished)) = find_own(context, &draft.object).await
    {
        return adopt(context, draft, finished);
    }
    result
}

async fn copy(context: &Context, draft: &mut Draft<'_>) -> Result {
    let cluster = cluster_of(context, &draft.object)?;
    if draft.status.lvol_id.is_none() {
        record_volume(context, draft, &cluster)?;
    }
    let url = cluster.backup_url()?.to_string();
    let Some(snapshot) = backups::snapshot_of(context, &draft.object) else {
        create_snapshot(context, draft).await?;
        return Err(create::taking_snapshot().into());
    };
    let copies = snapshot.status.clone().unwrap_or_default().legs;
    let snapshot = observe_snapshot(context, draft, &snapshot).require_taken()?;
    let (agent, node) = choose_reader(context, draft, &cluster, snapshot, copies)?;
    let id = match attempt_id(context, draft, &url, node).await? {
        ControlFlow::Continue(id) => id,
        ControlFlow::Break(finished) => return adopt(context, draft, finished),
    };
    let status = &mut draft.status;
    (status.backup_id, status.store) = (Some(id.to_string()), Some(url));
    (status.snapshot_id, status.node_id) = (Some(snapshot.to_string()), Some(node.to_string()));
    status.enter(BackupPhase::InProgress);
    // Stored first, so that deleting the object finds whatever was begun.
    draft.save().await?;
    draft.object = annotate(context, &draft.object).await?;
    let mut finished = None;
    let call = async {
        let call = backup_call(context, draft, &cluster, id, &agent).await?;
        let mut found = find_own(context, &draft.object).await;
        if let Err(Error::Stopped(Outcome::Blocked(cause))) = &mut found {
            cause.reason = Reason::BackupCreateFailed;
        }
        finished = found?;
        match finished {
            Some(_) => Err(Outcome::waiting("the backup was made before").into()),
            None => Ok(call),
        }
    };
    let made = copy_task(&agent, id).result(context, call).await;
    if let Some(finished) = finished {
        return adopt(context, draft, finished);
    }
    let made: Backup = from_value(made?)?;
    if made.status != BackupStatus::Complete {
        let why = "an object that it needs is damaged";
        return Err(Outcome::failed(Reason::BackupCreateFailed, why).into());
    }
    draft.status.complete(&made);
    Ok(())
}

/// From here on the backup is that volume's, whatever becomes of the claim.
fn record_volume(
    context: &Context,
    draft: &mut Draft,
    cluster: &StorageCluster,
) -> Result<(), Outcome> {
    let named = draft.object.spec.pvc_ref.as_ref();
    let named = named
        .ok_or_else(|| Outcome::failed(Reason::BackupSpecInvalid, "give `pvcRef` or `backupID`"))?;
    let namespace = non_blank(&named.namespace).map(Into::into);
    let namespace = namespace.or(draft.object.namespace()).unwrap_or_default();
    let Some(claim) = context.claims.get(&namespace, named.name.trim()) else {
        let why = format!("the namespace {namespace} has no claim {:?}", named.name);
        return Err(Reason::BackupClaimNotFound.because(why).into());
    };
    let pv = claims::bound_pv(context, &claim)
        .ok_or_else(|| Outcome::waiting("its claim is not bound"))?;
    let volume =
        binding::primary_of(context, &pv).map_err(|why| Reason::BackupClaimInvalid.because(why))?;
    if (context.cluster_of_volume(&volume)).is_none_or(|it| it.uid() != cluster.uid()) {
        let why = format!("its volume is not in the cluster {}", cluster.name_any());
        return Err(Reason::BackupClaimInvalid.because(why).into());
    }
    let (source, made) = (pv.spec.clone(), volume.status.clone().unwrap_or_default());
    let (source, status) = (source.unwrap_or_default(), &mut draft.status);
    status.cluster_uuid = cluster.uuid().map(Into::into);
    (status.pvc_namespace, status.pv_name) = (Some(namespace), Some(pv.name_any()));
    status.pvc_name = Some(claim.name_any());
    status.pool_name = Some(volume.spec.pool.clone());
    status.pool_uuid = made.handle.and_then(|it| it.parse::<Handle>().ok()?.pool);
    status.lvol_id = made.uuid.map(|it| it.to_string());
    (status.lvol_name, status.encryption) = (Some(volume.name_any()), made.encryption);
    status.fs_type = source.csi.and_then(|it| it.fs_type);
    status.volume_mode = source.volume_mode;
    let host = |nqn| BTreeMap::from([("nqn".to_owned(), nqn)]);
    status.allowed_hosts = made.allowed_hosts.into_iter().map(host).collect();
    Ok(())
}

async fn create_snapshot(context: &Context, draft: &mut Draft<'_>) -> Result {
    if draft.status.snapshot_id.is_some() {
        return Err(create::snapshot_deleted().into());
    }
    let volume = volume_of(context, draft).ok_or_else(create::volume_deleted)?;
    let volume = volume.name_any();
    let name = backups::desired_snapshot_name(&draft.object);
    if context.snapshots.beside(&draft.object, &name).is_some() {
        let why = format!("there is a Snapshot {name} already; give another `snapshotName`");
        return Err(Reason::BackupSnapshotFailed.because(why).into());
    }
    draft.status.snapshot_name = Some(name.clone());
    draft.status.enter(BackupPhase::InProgress);
    draft.save().await?;
    let mut snapshot = Snapshot::new(&name, SnapshotSpec { volume });
    snapshot.metadata.namespace = draft.object.namespace();
    (snapshot.owner_references_mut()).extend(draft.object.owner_ref(&()));
    (snapshot.annotations_mut()).insert(TAKEN_FOR.to_owned(), origin::uid(&draft.object));
    match context.snapshots.create(&snapshot).await {
        Err(Error::Kubernetes(kube::Error::Api(status))) if status.code == 422 => {
            let why = format!("`snapshotName`: {}", status.message);
            Err(Outcome::failed(Reason::BackupSpecInvalid, why).into())
        }
        created => created,
    }
}

fn observe_snapshot<'a>(
    context: &Context,
    draft: &Draft,
    snapshot: &'a Snapshot,
) -> ObservedSnapshot<'a> {
    let (status, volume) = (snapshot.status.as_ref(), volume_of(context, draft));
    let (uuid, copies) = status.map_or((None, &[][..]), |it| (it.uuid, &it.legs));
    let lacks_it = |copy: &Leg| {
        let agent = context.agents.connected(&copy.host).zip(uuid);
        agent.is_some_and(|(it, uuid)| !it.report().snapshots.contains_key(&uuid))
    };
    let source = status.and_then(|it| Some(it.volume_uuid?.to_string()));
    ObservedSnapshot {
        uuid,
        not_ready: status.and_then(|it| not_ready(&it.conditions)),
        is_deleted: is_deleted(snapshot),
        is_of_another_volume: source.is_some() && source != draft.status.lvol_id,
        all_agents_lack_it: copies.iter().all(lacks_it),
        volume_is_gone: volume.is_none(),
        // A primary that only pauses is still the claim's.
        volume_is_demoted: volume.is_some_and(|it| it.is_standby() && !it.is_claimed()),
    }
}

/// Returns the agent and the node whose copy of the snapshot is read.
fn choose_reader(
    context: &Context,
    draft: &Draft,
    cluster: &StorageCluster,
    snapshot: Uuid,
    mut copies: Vec<Leg>,
) -> Result<(Arc<Agent>, Uuid), Outcome> {
    if !context.all_agents_tried(cluster) {
        return Err(Outcome::waiting("the agents are being asked"));
    }
    let volume = volume_of(context, draft).and_then(|it| it.status.clone());
    let begun = draft.object.node();
    create::sort_by_preference(&mut copies, begun, &volume.unwrap_or_default());
    let online = copies.iter().find_map(|copy| {
        let agent = context.agents.connected(&copy.host)?;
        let status = agent.report().snapshots.get(&snapshot)?.status;
        (status == VolumeStatus::Online).then_some((agent, copy.node))
    });
    let why = "no node that has its snapshot is online";
    online.ok_or_else(|| Reason::BackupCreateFailed.because(why).into())
}

/// An id is for one node and one bucket, since a host that we have lost may still be copying.
async fn attempt_id(
    context: &Context,
    draft: &mut Draft<'_>,
    url: &str,
    node: Uuid,
) -> Result<ControlFlow<Finished, Uuid>> {
    let Some(old) = backups::id(&draft.object) else {
        return Ok(ControlFlow::Continue(names::derive(&[&uid(&draft.object)])));
    };
    let is_same_store = draft.status.store.as_deref() == Some(url);
    if is_same_store && draft.object.node() == Some(node) {
        return Ok(ControlFlow::Continue(old));
    }
    stop_copying(context, &draft.object).await?;
    // Stored first, so that no later reconcile returns to an attempt whose data is gone.
    draft.status.node_id = None;
    draft.save().await?;
    let cleared = match find_own(context, &draft.object).await {
        Ok(Some(finished)) => return Ok(ControlFlow::Break(finished)),
        Ok(None) => delete_data(context, &draft.object, old).await,
        Err(error) => Err(error),
    };
    match cleared {
        Err(error @ Error::Stopped(Outcome::Waiting(_))) => Err(error),
        Err(error) if is_same_store => Err(error),
        // The bucket may have been changed because it could not be used.
        _ => Ok(ControlFlow::Continue(names::derive(&[&old.to_string()]))),
    }
}

async fn backup_call(
    context: &Context,
    draft: &Draft<'_>,
    cluster: &StorageCluster,
    id: Uuid,
    agent: &Agent,
) -> Result<Call<Task>> {
    let wrapping_key = match draft.status.encryption {
        Some(false) => None,
        _ => keys::for_backup(context, cluster, &agent.worker).await?,
    };
    let described = StorageBackupStatus {
        original_name: draft.object.metadata.name.clone(),
        key_fingerprint: wrapping_key.as_ref().map(|it| fingerprint(it.0)),
        ..draft.status.clone()
    };
    let spec = BackupSpec {
        store: store::of_cluster(context, cluster).await?,
        volume: from_value(json!(draft.status.lvol_id))?,
        snapshot: Some(from_value(json!(draft.status.snapshot_id))?),
        id: Some(id),
        compress: cluster.backup_settings()?.with_compression == Some(true),
        full: false,
        create_bucket: true,
        wrapping_key,
        labels: described.into_labels(origin::uid(&draft.object)),
    };
    Ok(routes::create_backup(&spec).no_wait())
}
