//! StorageBackup. `create` makes a new backup, and `adopt` takes one that the bucket already has.
//! A finished backup may be verified, and keeps its snapshot while the next backup can use it.

mod adopt;
mod create;
mod delete;
mod verify;

use std::future::ready;
use std::sync::Arc;

use davit_policy::backup::create::SnapshotUse;
use davit_policy::backup::{BackupPhase, non_blank};
use davit_policy::{Cause, Outcome};
use davit_resources::{BACKUP_FINALIZER, StorageBackup, StorageCluster, VERIFY, Volume};
use futures_util::StreamExt;
use kube::ResourceExt;

use crate::actions::backups::{set_ready, warn_unless_waiting};
use crate::runtime::{
    self, Reconciler, Result, Trigger, clock, conditions, is_deleted, origin, outcome_of, trigger,
};
use crate::state::Context;
use crate::state::backups::{ID_NOTE, STORE_NOTE, TAKEN_FOR, observe, snapshot_of, store};

type Draft<'a> = runtime::Draft<'a, StorageBackup>;

pub struct Backups(pub Arc<Context>);

impl Reconciler<StorageBackup> for Backups {
    /// Whether a snapshot is still of use depends on the cluster, the volume and its other backups.
    fn triggers(&self) -> Vec<Trigger<StorageBackup>> {
        let context = &self.0;
        let finished = (context.backups.changes()).filter(|it| ready(observe(it).is_usable()));
        let deleted = (context.volumes.changes()).filter(|it| ready(is_deleted(&**it)));
        vec![
            trigger(context, context.clusters.changes(), |context, _| {
                (context.backups).filter(|it| snapshot_of(context, it).is_some())
            }),
            trigger(context, finished, |context, it| {
                with_snapshot(context, it.volume_uuid())
            }),
            trigger(context, deleted, |context, it| {
                with_snapshot(context, it.uuid().map(|it| it.to_string()).as_deref())
            }),
            trigger(context, context.snapshots.changes(), |context, it| {
                let (backups, owners) = (&context.backups, it.owner_references().iter());
                match it.annotations().get(TAKEN_FOR) {
                    Some(uid) if owners.len() == 0 => backups.filter(|it| origin::uid(it) == *uid),
                    _ => (owners.filter_map(|owner| backups.beside(&**it, &owner.name))).collect(),
                }
            }),
        ]
    }

    async fn reconcile(&self, backup: Arc<StorageBackup>) -> Result<Outcome> {
        let (context, backups) = (&self.0, &self.0.backups);
        let backup = match is_deleted(&*backup) {
            true if backup.finalizers().iter().all(|it| it != BACKUP_FINALIZER) => {
                return Ok(Outcome::Done);
            }
            true => StorageBackup::clone(&backup),
            false => {
                let backup = annotate(context, &backup).await?;
                backups.add_finalizer(&backup, BACKUP_FINALIZER).await?
            }
        };
        let draft = &mut Draft::new(backups, backup);
        draft.status.observed_generation = draft.object.metadata.generation;
        if let Some(claim) = &draft.object.spec.pvc_ref {
            (draft.status.pvc_name).get_or_insert_with(|| claim.name.trim().to_owned());
        }
        let result = match draft.status.phase {
            _ if is_deleted(&draft.object) => match delete::delete(context, &draft.object).await {
                Ok(()) => {
                    (backups.remove_finalizer(&draft.object, BACKUP_FINALIZER)).await?;
                    return Ok(Outcome::Done);
                }
                stopped => stopped,
            },
            Some(BackupPhase::Done | BackupPhase::Failed) => return maintain(context, draft).await,
            _ if draft.object.is_preexisting() => adopt::preexisting(context, draft).await,
            _ if adopt::has_lost_its_status(&draft.object) => adopt::recover(context, draft).await,
            _ => create::create(context, draft).await,
        };
        let outcome = outcome_of(result)?;
        save_outcome(context, draft, &outcome).await?;
        Ok(outcome)
    }
}

/// The backups of this volume that still have their snapshots.
fn with_snapshot(context: &Context, volume: Option<&str>) -> Vec<Arc<StorageBackup>> {
    (context.backups).filter(|it| it.volume_uuid() == volume && snapshot_of(context, it).is_some())
}

async fn annotate(context: &Context, backup: &StorageBackup) -> Result<StorageBackup> {
    let status = backup.status.as_ref();
    let notes = [
        (ID_NOTE, status.and_then(|it| it.backup_id.as_deref())),
        (STORE_NOTE, status.and_then(|it| it.store.as_deref())),
    ];
    origin::keep(&context.backups, backup, status.is_some(), &notes).await
}

fn cluster_of(context: &Context, backup: &StorageBackup) -> Result<Arc<StorageCluster>, Cause> {
    let cluster = context.find_cluster(backup, &backup.spec.cluster_name)?;
    store::require_final_uuid(&cluster).map(|()| cluster)
}

/// `None` if the Volume is gone, or another has taken its name.
fn volume_of(context: &Context, draft: &Draft) -> Option<Arc<Volume>> {
    let volume = (context.volumes).beside(&draft.object, draft.status.lvol_name.as_ref()?)?;
    (Some(volume.uuid()?.to_string()) == draft.status.lvol_id).then_some(volume)
}

/// For a backup that is done or has failed.
async fn maintain(context: &Context, draft: &mut Draft<'_>) -> Result<Outcome> {
    draft.save().await?;
    if let Some(snapshot) = snapshot_of(context, &draft.object)
        && !observe_snapshot_use(context, draft).keeps_snapshot()
    {
        context.snapshots.delete(&snapshot).await?;
    }
    let is_done = draft.status.phase == Some(BackupPhase::Done);
    match is_done && draft.object.annotations().contains_key(VERIFY) {
        true => verify::verify(context, draft).await,
        false => Ok(Outcome::Done),
    }
}

fn observe_snapshot_use(context: &Context, draft: &Draft) -> SnapshotUse {
    let (backup, now) = (&draft.object, clock::seconds(&conditions::now()));
    let order = |it: &StorageBackup| (observe(it).recency(now), it.creation_timestamp(), it.uid());
    let is_newer = |it: &StorageBackup| {
        it.volume_uuid() == backup.volume_uuid()
            && observe(it).is_usable()
            && !it.is_preexisting()
            && order(it) > order(backup)
    };
    let cluster = cluster_of(context, backup).ok();
    let settings = cluster.as_ref().and_then(|it| it.spec.backup.as_ref());
    SnapshotUse {
        is_backup_done: backup.phase() == Some(BackupPhase::Done),
        is_named_by_user: non_blank(&backup.spec.snapshot_name).is_some(),
        is_enabled: settings.is_some_and(|it| it.snapshot_backups != Some(false)),
        volume_remains: volume_of(context, draft).is_some_and(|it| !is_deleted(&*it)),
        has_newer_backup: !context.backups.filter(is_newer).is_empty(),
    }
}

async fn save_outcome(context: &Context, draft: &mut Draft<'_>, outcome: &Outcome) -> Result {
    let (status, generation) = (&mut draft.status, draft.object.metadata.generation);
    let phase = match outcome {
        _ if is_deleted(&draft.object) => BackupPhase::Deleting,
        Outcome::Failed(_) => {
            status.completed_at = Some(conditions::now());
            BackupPhase::Failed
        }
        _ => status.phase.unwrap_or(BackupPhase::Pending),
    };
    status.enter(phase);
    status.message = set_ready(&mut status.conditions, generation, outcome.cause());
    let before = draft.save().await?;
    let (backup, status, name) = (&draft.object, &draft.status, draft.object.name_any());
    warn_unless_waiting(context, backup, outcome, [&before, status]).await;

    // The claim's owner may have no right to look into the cluster's namespace.
    let claim = (status.pvc_namespace.as_ref().zip(status.pvc_name.as_ref()))
        .and_then(|(namespace, name)| context.claims.get(namespace, name))
        .filter(|_| !backup.is_preexisting() && !origin::is_restored(backup));
    match (claim, outcome) {
        (Some(claim), Outcome::Done) => {
            let text = format!("the StorageBackup {name} is done");
            context.note(&*claim, "BackupDone", text).await;
        }
        (Some(claim), Outcome::Failed(cause)) => {
            let text = format!("the StorageBackup {name} has failed: {}", cause.message);
            context.warn(&*claim, cause.reason, text).await;
        }
        _ => {}
    }
    Ok(())
}
