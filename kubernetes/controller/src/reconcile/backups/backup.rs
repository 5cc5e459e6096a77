//! One pass over a StorageBackup.

use std::future::ready;
use std::sync::Arc;

use davit_api::backup::Backup;
use davit_policy::{Outcome, Reason};
use davit_resources::{
    BackupPhase, Snapshot, StorageBackup, StorageBackupStatus, StorageCluster, Volume,
};
use futures_util::StreamExt;
use kube::ResourceExt;

use super::halt::{Halt, Verdict, failed, held};
use super::recovery::Finished;
use super::store::{self, filled};
use super::{Shared, record, recovery, verification};
use crate::runtime::cache::Cache;
use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::origin;
use crate::runtime::runner::{self, trigger};
use crate::state::Context;

pub const FINALIZER: &str = "storage.simplyblock.io/storagebackup-finalizer";
pub const INVALID: Reason = Reason::BackupSpecInvalid;

/// On a Snapshot: the first UID of its backup. A restored Snapshot has lost its owner.
pub const TAKEN_FOR: &str = "davit.internal/taken-for-backup";

pub struct Pass<'a> {
    pub shared: &'a Shared,
    pub context: &'a Context,
    /// As it is stored.
    pub backup: StorageBackup,
    /// As it will be stored.
    pub status: StorageBackupStatus,
}

pub async fn run(shared: &Arc<Shared>) {
    let (context, backups) = (&shared.context, &shared.backups);
    // Whether a snapshot is still of use depends on the cluster, the volume and its other backups.
    let ended = (backups.changes()).filter(|it| ready(record::is_usable(it)));
    let deleted = (context.volumes.changes()).filter(|it| ready(is_deleted(&**it)));
    let [of_cluster, of_sibling, of_volume, of_snapshot] = [(); 4].map(|()| backups.clone());
    let triggers = vec![
        trigger(context, context.clusters.changes(), move |context, _| {
            of_cluster.filter(|it| snapshot_of(context, it).is_some())
        }),
        trigger(context, ended, move |context, it| {
            holding_snapshots(context, &of_sibling, record::volume(it))
        }),
        trigger(context, deleted, move |context, it| {
            let uuid = it.status.as_ref().and_then(|it| it.uuid);
            holding_snapshots(
                context,
                &of_volume,
                uuid.map(|it| it.to_string()).as_deref(),
            )
        }),
        trigger(context, context.snapshots.changes(), move |_, it| {
            let owners = it.owner_references().iter();
            match it.annotations().get(TAKEN_FOR) {
                Some(uid) if owners.len() == 0 => of_snapshot.filter(|it| origin::uid(it) == *uid),
                _ => (owners.filter_map(|owner| of_snapshot.beside(&**it, &owner.name))).collect(),
            }
        }),
    ];
    runner::run_fn(context, backups, triggers, |it, _| {
        reconcile(it, shared.clone())
    })
    .await;
}

fn holding_snapshots(
    context: &Context,
    backups: &Cache<StorageBackup>,
    volume: Option<&str>,
) -> Vec<Arc<StorageBackup>> {
    backups.filter(|it| record::volume(it) == volume && snapshot_of(context, it).is_some())
}

/// The one that it has made.
pub fn snapshot_of(context: &Context, backup: &StorageBackup) -> Option<Arc<Snapshot>> {
    let name = backup.status.as_ref()?.snapshot_name.as_ref()?;
    let snapshot = context.snapshots.beside(backup, name)?;
    let mut owners = snapshot.owner_references().iter();
    let is_own = owners.any(|it| Some(&it.uid) == backup.metadata.uid.as_ref())
        || snapshot.annotations().get(TAKEN_FOR) == Some(&origin::uid(backup));
    is_own.then_some(snapshot)
}

async fn reconcile(backup: Arc<StorageBackup>, shared: Arc<Shared>) -> Result<Outcome, Error> {
    let backup = match is_deleted(&*backup) {
        true if backup.finalizers().iter().all(|it| it != FINALIZER) => {
            return Ok(Outcome::Done);
        }
        true => StorageBackup::clone(&backup),
        false => {
            let backup = annotate(&shared, &backup).await?;
            shared.backups.add_finalizer(&backup, FINALIZER).await?
        }
    };
    let mut pass = Pass {
        shared: &shared,
        context: &shared.context,
        status: backup.status.clone().unwrap_or_default(),
        backup,
    };
    pass.status.observed_generation = pass.backup.metadata.generation;
    if let Some(claim) = pass
        .backup
        .spec
        .pvc_ref
        .as_ref()
        .filter(|_| pass.status.pvc_name.is_none())
    {
        pass.status.pvc_name = Some(claim.name.trim().to_owned());
    }
    let outcome = match pass.status.phase {
        _ if is_deleted(&pass.backup) => match pass.erase().await {
            Ok(()) => {
                (shared.backups.remove_finalizer(&pass.backup, FINALIZER)).await?;
                return Ok(Outcome::Done);
            }
            halt => halt,
        },
        Some(BackupPhase::Done | BackupPhase::Failed) => return pass.tidy().await,
        _ if record::is_found(&pass.backup) => pass.look_up().await,
        _ if recovery::has_lost_its_status(&pass.backup) => pass.recover().await,
        _ => pass.make().await,
    };
    pass.conclude(Verdict::of(outcome)?).await
}

pub async fn annotate(shared: &Shared, backup: &StorageBackup) -> Result<StorageBackup, Error> {
    let status = backup.status.as_ref();
    let notes = [
        (
            record::ID_NOTE,
            status.and_then(|it| it.backup_id.as_deref()),
        ),
        (
            record::STORE_NOTE,
            status.and_then(|it| it.store.as_deref()),
        ),
    ];
    origin::keep(&shared.backups, backup, status.is_some(), &notes).await
}

impl Pass<'_> {
    pub async fn save(&mut self) -> Result<(), Error> {
        self.backup = (self.shared.backups.set_status(&self.backup, &self.status)).await?;
        Ok(())
    }

    pub fn cluster(&self) -> Result<Arc<StorageCluster>, Halt> {
        let name = &self.backup.spec.cluster_name;
        let cluster = self.context.find_cluster(&self.backup, name)?;
        store::require_identity(&cluster).map(|()| cluster)
    }

    /// Unless it is gone, or another of its name.
    pub fn volume(&self) -> Option<Arc<Volume>> {
        let name = self.status.lvol_name.as_ref()?;
        let volume = self.context.volumes.beside(&self.backup, name)?;
        let uuid = volume.status.as_ref()?.uuid?.to_string();
        (Some(uuid) == self.status.lvol_id).then_some(volume)
    }

    async fn look_up(&mut self) -> Result<(), Halt> {
        let id = record::id(&self.backup);
        let id = id.ok_or_else(|| failed(INVALID, "`backupID` must be the UUID of a backup"))?;
        let cluster = self.cluster()?;
        let store = store::holding(self.context, &self.backup).await?;
        let is_it = |it: &Backup| it.id == id && record::is_finished(it);
        let found = self
            .shared
            .catalog
            .find(self.context, &cluster, &store, is_it);
        let Some(found) = found.await? else {
            let message = format!("{} has no whole backup {id}", store.url);
            return Err(held(record::MISSING, message));
        };
        let source = filled(&self.backup.spec.source_cluster_uuid);
        self.status.source_cluster_uuid = source.map(Into::into);
        self.adopt(Finished(found, store.url.to_string()))
    }

    async fn tidy(mut self) -> Result<Outcome, Error> {
        self.save().await?;
        if let Some(snapshot) = snapshot_of(self.context, &self.backup)
            && !self.needs_its_snapshot()
        {
            self.context.snapshots.delete(&snapshot).await?;
        }
        if self.status.phase == Some(BackupPhase::Done) && verification::is_requested(&self.backup)
        {
            return self.verify().await;
        }
        Ok(Outcome::Done)
    }

    /// The next backup of a volume reads only what differs from the snapshot of the newest.
    fn needs_its_snapshot(&self) -> bool {
        let backup = &self.backup;
        let cluster = self.cluster().ok();
        let settings = cluster.as_ref().and_then(|it| it.spec.backup.as_ref());
        let now = record::seconds(&conditions::now());
        let order =
            |it: &StorageBackup| (record::recency(it, now), it.creation_timestamp(), it.uid());
        let is_newer = |it: &StorageBackup| {
            record::volume(it) == record::volume(backup)
                && record::is_usable(it)
                && !record::is_found(it)
                && order(it) > order(backup)
        };
        let is_base = || {
            settings.is_some_and(|it| it.snapshot_backups != Some(false))
                && self.volume().is_some_and(|it| !is_deleted(&*it))
                && self.shared.backups.filter(is_newer).is_empty()
        };
        self.status.phase == Some(BackupPhase::Done)
            && (filled(&backup.spec.snapshot_name).is_some() || is_base())
    }

    async fn conclude(mut self, verdict: Verdict) -> Result<Outcome, Error> {
        let (status, old) = (&mut self.status, self.backup.status.clone());
        let phase = match status.phase {
            _ if is_deleted(&self.backup) => BackupPhase::Deleting,
            _ if verdict.has_failed => {
                status.completed_at = Some(conditions::now());
                BackupPhase::Failed
            }
            phase => phase.unwrap_or(BackupPhase::Pending),
        };
        record::enter(status, phase);
        status.message = verdict.write(&mut status.conditions, status.observed_generation);
        self.save().await?;
        let (old, new) = (old.unwrap_or_default().conditions, &self.status.conditions);
        verdict.warn(self.context, &self.backup, &old, new).await;
        self.tell_its_claim(&verdict).await;
        Ok(verdict.next())
    }

    /// The claim's owner may have no right to look into the cluster's namespace.
    async fn tell_its_claim(&self, verdict: &Verdict) {
        let (status, name) = (&self.status, self.backup.name_any());
        let claim = (status.pvc_namespace.as_ref().zip(status.pvc_name.as_ref()))
            .and_then(|(namespace, name)| self.context.claims.get(namespace, name))
            .filter(|_| !record::is_found(&self.backup) && !origin::is_restored(&self.backup));
        let Some(claim) = claim else {
            return;
        };
        match &verdict.obstacle {
            None => {
                let text = format!("the StorageBackup {name} is done");
                self.context.note(&*claim, "BackupDone", text).await;
            }
            Some(cause) if verdict.has_failed => {
                let text = format!("the StorageBackup {name} has failed: {}", cause.message);
                self.context.warn(&*claim, cause.reason, text).await;
            }
            Some(_) => {}
        }
    }
}
