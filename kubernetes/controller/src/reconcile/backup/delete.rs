//! What goes with a StorageBackup that is deleted.

use davit_api::Code;
use davit_api::backup::BackupLocation;
use davit_client::routes;
use davit_policy::backup::DeletionPolicy;
use davit_policy::{Outcome, Reason};
use davit_resources::{BackupRestore, RestorePhase, StorageBackup};
use kube::ResourceExt;
use serde_json::json;
use uuid::Uuid;

use super::cluster_of;
use crate::actions::backups::task::AgentTask;
use crate::actions::teardown;
use crate::agents::Agent;
use crate::names;
use crate::runtime::{Error, Result, is_deleted};
use crate::state::Context;
use crate::state::backups::{self, catalog, restores, store};

pub async fn delete(context: &Context, backup: &StorageBackup) -> Result {
    if cluster_of(context, backup).is_ok_and(|it| !context.all_agents_tried(&it)) {
        return Err(Outcome::waiting("the agents are being asked").into());
    }
    let status = backup.status.clone().unwrap_or_default();
    if status.completed_at.is_none() {
        stop_copying(context, backup).await?;
    }
    if let Some((id, url)) = backups::id(backup).zip(status.store) {
        let deletes_data = backup.deletion_policy() == DeletionPolicy::Delete
            && !is_retained_by_another(context, backup, id);
        if let Some(restore) = reader(context, backup, id, deletes_data) {
            let why = format!("the BackupRestore {restore} is reading it");
            return Err(Outcome::waiting(why).into());
        }
        if deletes_data && is_deleted_alone(context, backup).await? {
            let mut deleted = delete_data(context, backup, id).await;
            if let Err(Error::Stopped(Outcome::Blocked(cause))) = &mut deleted {
                cause.message += "; to leave its data, set `deletionPolicy` to Retain";
            }
            deleted?;
        } else if deletes_data {
            let note =
                format!("its cluster, namespace or CRD is deleted, so its data stays in {url}");
            context.warn(backup, "BackupDataKept", note).await;
        }
    }
    let snapshot = backups::snapshot_of(context, backup);
    context.snapshots.delete_each(snapshot).await
}

/// An import shares its data with the source's object, which a policy may prune.
fn is_retained_by_another(context: &Context, backup: &StorageBackup, id: Uuid) -> bool {
    let retains = |other: &StorageBackup| {
        backups::id(other) == Some(id)
            && other.metadata.namespace == backup.metadata.namespace
            && other.deletion_policy() == DeletionPolicy::Retain
            && !is_deleted(other)
            && !backups::is_duplicate(other, backup)
    };
    !context.backups.filter(retains).is_empty()
}

/// A restore needs the object that it names, and the data behind any other of the same id.
fn reader(
    context: &Context,
    backup: &StorageBackup,
    id: Uuid,
    deletes_data: bool,
) -> Option<String> {
    let id = Some(id.to_string());
    let reads = |it: &BackupRestore| {
        (it.status.as_ref())
            .is_some_and(|it| it.phase == Some(RestorePhase::InProgress) && it.backup_id == id)
            && (restores::names(context, it, backup)
                || deletes_data && restores::is_beside(context, it, backup))
    };
    let readers = context.restores.filter(reads);
    readers.iter().map(|it| it.name_any()).min()
}

/// Backups are for the day when the cluster, its namespace or the CRDs are deleted by mistake.
async fn is_deleted_alone(context: &Context, backup: &StorageBackup) -> Result<bool> {
    let cluster = context.clusters.beside(backup, &backup.spec.cluster_name);
    Ok(teardown::scope(context, backup).await?.is_none()
        && cluster.is_some_and(|it| !is_deleted(&*it)))
}

/// The task that makes the backup.
pub fn copy_task(agent: &Agent, id: Uuid) -> AgentTask<'_> {
    AgentTask {
        agent,
        id,
        reason: Reason::BackupCreateFailed,
        fatal: &[Code::Cancelled],
    }
}

/// Succeeds once no agent that can be reached is making the backup.
pub async fn stop_copying(context: &Context, backup: &StorageBackup) -> Result {
    let host = backup.node().and_then(|node| context.host_of(node));
    let agent = host.and_then(|it| context.agents.connected(&it));
    match agent.zip(backups::id(backup)) {
        Some((agent, id)) => copy_task(&agent, id).stop().await,
        None => Ok(()),
    }
}

pub async fn delete_data(context: &Context, backup: &StorageBackup, id: Uuid) -> Result {
    let agent = store::agent_for_task(context, &*cluster_of(context, backup)?, &id.to_string())?;
    // An earlier deletion of this id says nothing of a backup that was made since.
    let occasion = json!([id, backup.metadata.uid, backup.metadata.deletion_timestamp]);
    let task = AgentTask {
        agent: &agent,
        id: names::derive(&["delete", &occasion.to_string()]),
        reason: Reason::BackupDeleteFailed,
        fatal: &[Code::NotFound, Code::NoSuchBucket, Code::BackupDamaged],
    };
    let call = async {
        let (store, task_id) = (store::of_backup(context, backup).await?, Some(task.id));
        Ok(routes::delete_backup(id, &BackupLocation { store, task_id }).no_wait())
    };
    // A damaged backup is deleted too. What another backup may need stays until that is deleted.
    if let Err(problem) = task.poll(context, call).await?
        && problem.code == Code::BackupDamaged
    {
        (context.warn(backup, "BackupDataKept", problem.to_string())).await;
    }
    if let Ok(store) = store::of_backup(context, backup).await {
        catalog::forget(context, &store, id).await;
    }
    Ok(())
}
