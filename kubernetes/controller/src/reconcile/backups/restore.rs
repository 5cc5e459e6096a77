//! BackupRestore. Its Volume is placed like any other and waits, an agent fills it there, and once it
//! has its other legs it gets a PersistentVolume and a claim.

mod binding;
mod filling;
mod namespaces;
mod plan;

use std::sync::Arc;

use davit_api::wire_name;
use davit_policy::{Outcome, Reason};
use davit_resources::{
    BackupRestore, BackupRestoreStatus, RestorePhase, StorageBackup, StorageCluster, Volume,
};
use kube::ResourceExt;

use super::halt::{Halt, Verdict, failed};
use super::{Shared, claim};
use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::origin;
use crate::runtime::runner::{self, trigger};
use crate::state::Context;

const FINALIZER: &str = "davit.internal/restore";
const INVALID: Reason = Reason::RestoreInvalidSpec;
const NOT_RESTORED: Reason = Reason::RestoreFailed;
/// Annotations with the phase in which it ended, and the namespace of its claim.
const OUTCOME_NOTE: &str = "davit.internal/restore-outcome";
const NAMESPACE_NOTE: &str = "davit.internal/restore-namespace";

struct Pass<'a> {
    shared: &'a Shared,
    context: &'a Context,
    /// The namespace of its cluster, its backup and its Volume.
    home: String,
    /// As it is stored.
    restore: BackupRestore,
    /// As it will be stored.
    status: BackupRestoreStatus,
}

pub async fn run(shared: &Arc<Shared>) {
    let (context, restores) = (&shared.context, &shared.restores);
    let [of_backup, of_volume] = [(); 2].map(|()| restores.clone());
    let triggers = vec![
        trigger(context, shared.backups.changes(), move |_, backup| {
            let name = backup.name_any();
            of_backup.filter(|it| it.spec.backup_ref.name.trim() == name && !has_ended(it))
        }),
        trigger(
            context,
            context.volumes.changes(),
            move |_, volume| match &volume.spec.restore {
                Some(name) => of_volume.filter(|it| it.metadata.name.as_ref() == Some(name)),
                None => Vec::new(),
            },
        ),
    ];
    runner::run_fn(context, restores, triggers, |it, _| {
        reconcile(it, shared.clone())
    })
    .await;
}

/// Whether a restore that has not ended names the backup.
pub fn needs(shared: &Shared, backup: &StorageBackup) -> bool {
    !shared
        .restores
        .filter(|it| !has_ended(it) && names(shared, it, backup))
        .is_empty()
}

pub fn names(shared: &Shared, restore: &BackupRestore, backup: &StorageBackup) -> bool {
    restore.spec.backup_ref.name.trim() == backup.name_any() && is_beside(shared, restore, backup)
}

/// Whether the restore's cluster is in the backup's namespace.
pub fn is_beside(shared: &Shared, restore: &BackupRestore, backup: &StorageBackup) -> bool {
    Some(namespaces::home(shared, restore)) == backup.metadata.namespace
}

fn has_ended(restore: &BackupRestore) -> bool {
    let phase = restore.status.as_ref().and_then(|it| it.phase);
    matches!(phase, Some(RestorePhase::Done | RestorePhase::Failed))
}

async fn reconcile(restore: Arc<BackupRestore>, shared: Arc<Shared>) -> Result<Outcome, Error> {
    let restore = annotate(&shared, &restore).await?;
    let mut pass = Pass {
        home: namespaces::home(&shared, &restore),
        shared: &shared,
        context: &shared.context,
        status: restore.status.clone().unwrap_or_default(),
        restore: restore.clone(),
    };
    if !has_ended(&restore) && !is_deleted(&restore) {
        let verdict = Verdict::of(pass.advance().await)?;
        return pass.conclude(verdict).await;
    }
    if restore.finalizers().iter().all(|it| it != FINALIZER) {
        return Ok(Outcome::Done);
    }
    let verdict = Verdict::of(pass.undo().await)?;
    if verdict.obstacle.is_none() {
        shared
            .restores
            .remove_finalizer(&restore, FINALIZER)
            .await?;
    }
    Ok(verdict.next())
}

async fn annotate(shared: &Shared, restore: &BackupRestore) -> Result<BackupRestore, Error> {
    if is_deleted(restore) {
        return Ok(restore.clone());
    }
    let status = restore.status.as_ref();
    let outcome = status
        .filter(|_| has_ended(restore))
        .map(|it| wire_name(it.phase));
    let notes = [
        (OUTCOME_NOTE, outcome.as_deref()),
        (
            NAMESPACE_NOTE,
            status.and_then(|it| it.pvc_namespace.as_deref()),
        ),
    ];
    origin::keep(&shared.restores, restore, status.is_some(), &notes).await
}

impl Pass<'_> {
    async fn advance(&mut self) -> Result<(), Halt> {
        if matches!(self.status.phase, None | Some(RestorePhase::Pending)) {
            if let Some(outcome) = self.earlier_outcome() {
                return outcome;
            }
            self.begin().await?;
        }
        let volume = self.volume().filter(|it| !is_deleted(&**it));
        let volume = volume.ok_or_else(|| failed(NOT_RESTORED, "its Volume was deleted"))?;
        if self.status.phase == Some(RestorePhase::InProgress) {
            self.fill(&volume).await?;
            self.status.phase = Some(RestorePhase::Binding);
            self.save().await?;
        }
        self.bind(&volume).await
    }

    /// How it ended before it lost its status.
    fn earlier_outcome(&mut self) -> Option<Result<(), Halt>> {
        let noted = |key| origin::note(&self.restore, key);
        let (name, volume) = (claim::name(&self.restore), self.volume_name());
        let namespace = noted(NAMESPACE_NOTE).map(str::to_owned);
        let namespace = namespace
            .or_else(|| self.restore.namespace())
            .unwrap_or_default();
        let claim = self.context.claims.get(&namespace, &name);
        let has_claim = claim.is_some_and(|it| binding::volume_of(&it) == Some(&volume));
        if has_claim || noted(OUTCOME_NOTE) == Some(&wire_name(RestorePhase::Done)) {
            let status = &mut self.status;
            (status.pvc_namespace, status.pvc_name) = (Some(namespace), Some(name));
            status.pv_name = Some(volume);
            return Some(Ok(()));
        }
        let why = match noted(OUTCOME_NOTE) {
            Some(_) => "it had failed before it was restored from a copy",
            None if origin::is_unknown(&self.restore) => {
                "it was restored from a copy that does not say how it ended"
            }
            None => return None,
        };
        Some(Err(failed(NOT_RESTORED, why)))
    }

    /// A volume that has not become a claim's goes with its restore.
    async fn undo(&self) -> Result<(), Halt> {
        if self.status.phase == Some(RestorePhase::Done) || self.claim().is_some() {
            return Ok(());
        }
        // A restored object does not know who has used a whole volume since its copy was saved.
        let is_whole = |it: Arc<Volume>| it.status.as_ref().is_some_and(|it| it.uuid.is_some());
        let has_begun = self.status.restored_lvol_id.is_some();
        if origin::is_restored(&self.restore) && (!has_begun || self.volume().is_none_or(is_whole))
        {
            return Ok(());
        }
        self.unbind().await?;
        match self.volume() {
            Some(volume) => self.discard(&volume).await,
            None => Ok(()),
        }
    }

    fn volume_name(&self) -> String {
        claim::volume_name(&self.restore, &self.home)
    }

    fn volume(&self) -> Option<Arc<Volume>> {
        self.context.volumes.get(&self.home, &self.volume_name())
    }

    fn cluster(&self) -> Result<Arc<StorageCluster>, Halt> {
        namespaces::cluster(self.context, &self.restore, &self.home)
    }

    fn backup(&self) -> Option<Arc<StorageBackup>> {
        let name = self.restore.spec.backup_ref.name.trim();
        let backup = self.shared.backups.get(&self.home, name);
        backup.filter(|it| namespaces::may_read(&self.restore, it))
    }

    async fn save(&mut self) -> Result<(), Error> {
        self.restore = (self.shared.restores.set_status(&self.restore, &self.status)).await?;
        Ok(())
    }

    async fn conclude(mut self, verdict: Verdict) -> Result<Outcome, Error> {
        let (status, generation) = (&mut self.status, self.restore.metadata.generation);
        let old = status.conditions.clone();
        status.phase = Some(match &verdict.obstacle {
            None => RestorePhase::Done,
            Some(_) if verdict.has_failed => RestorePhase::Failed,
            Some(_) => status.phase.unwrap_or(RestorePhase::Pending),
        });
        if verdict.has_failed || verdict.obstacle.is_none() {
            status.completed_at = Some(conditions::now());
        }
        status.message = verdict.write(&mut status.conditions, generation);
        status.observed_generation = generation;
        self.save().await?;
        (verdict.warn(self.context, &self.restore, &old, &self.status.conditions)).await;
        Ok(verdict.next())
    }
}
