//! BackupRestore. Its Volume is placed like any other and waits, an agent fills it there, and once it
//! has its other legs it gets a PersistentVolume and a claim.

mod binding;
mod filling;
mod plan;

use std::sync::Arc;

use davit_resources::{BackupRestore, BackupRestoreStatus, RestorePhase, StorageBackup, Volume};
use kube::ResourceExt;

use super::halt::{Halt, Verdict, failed};
use super::{Shared, claim};
use crate::conditions;
use crate::context::{Context, is_deleted};
use crate::error::Error;
use crate::runner::{self, Action, trigger};

const FINALIZER: &str = "davit.internal/restore";
const INVALID: &str = "RestoreInvalidSpec";
const NOT_RESTORED: &str = "RestoreFailed";

struct Pass<'a> {
    shared: &'a Shared,
    context: &'a Context,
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
        trigger(context, context.volumes.changes(), move |_, volume| {
            let name = volume.spec.restore.as_ref();
            Vec::from_iter(name.and_then(|name| of_volume.beside(&**volume, name)))
        }),
    ];
    runner::run(context, restores, triggers, |it, _| {
        reconcile(it, shared.clone())
    })
    .await;
}

fn has_ended(restore: &BackupRestore) -> bool {
    let phase = restore.status.as_ref().and_then(|it| it.phase);
    matches!(phase, Some(RestorePhase::Done | RestorePhase::Failed))
}

async fn reconcile(restore: Arc<BackupRestore>, shared: Arc<Shared>) -> Result<Action, Error> {
    let mut pass = Pass {
        shared: &shared,
        context: &shared.context,
        status: restore.status.clone().unwrap_or_default(),
        restore: BackupRestore::clone(&restore),
    };
    if !has_ended(&restore) && !is_deleted(&*restore) {
        let verdict = Verdict::of(pass.advance().await)?;
        return pass.conclude(verdict).await;
    }
    if restore.finalizers().iter().all(|it| it != FINALIZER) {
        return Ok(Action::await_change());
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

impl Pass<'_> {
    async fn advance(&mut self) -> Result<(), Halt> {
        if matches!(self.status.phase, None | Some(RestorePhase::Pending)) {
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

    /// A volume that has not become a claim's goes with its restore.
    async fn undo(&self) -> Result<(), Halt> {
        if self.status.phase == Some(RestorePhase::Done) || self.claim().is_some() {
            return Ok(());
        }
        self.unbind().await?;
        match self.volume() {
            Some(volume) => self.discard(&volume).await,
            None => Ok(()),
        }
    }

    fn volume(&self) -> Option<Arc<Volume>> {
        let name = claim::volume_name(&self.restore);
        self.context.volumes.beside(&self.restore, &name)
    }

    fn backup(&self) -> Option<Arc<StorageBackup>> {
        let name = self.restore.spec.backup_ref.name.trim();
        self.shared.backups.beside(&self.restore, name)
    }

    async fn save(&mut self) -> Result<(), Error> {
        self.restore = (self.shared.restores.set_status(&self.restore, &self.status)).await?;
        Ok(())
    }

    async fn conclude(mut self, verdict: Verdict) -> Result<Action, Error> {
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
