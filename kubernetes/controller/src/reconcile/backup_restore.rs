//! BackupRestore. `begin` checks the request and creates a Volume, which is placed like any other and
//! waits. `copy` has an agent fill it there. Once it has its other legs, `bind` gives it a
//! PersistentVolume and a claim.

mod begin;
mod bind;
mod copy;
mod manifests;
mod observe;

use std::sync::Arc;

use davit_api::wire_name;
use davit_policy::backup::{EndedRestore, was_done_before};
use davit_policy::{Outcome, Reason};
use davit_resources::{BackupRestore, RestorePhase};
use kube::ResourceExt;

use crate::actions::backups::{set_ready, warn_unless_waiting};
use crate::runtime::{
    self, Reconciler, Result, Trigger, conditions, is_deleted, origin, outcome_of, trigger,
};
use crate::state::Context;
use observe::Target;

const FINALIZER: &str = "davit.internal/restore";
/// Annotations with the phase in which the restore ended, and the namespace of its claim.
const OUTCOME_NOTE: &str = "davit.internal/restore-outcome";
const NAMESPACE_NOTE: &str = "davit.internal/restore-namespace";

type Draft<'a> = runtime::Draft<'a, BackupRestore>;

pub struct BackupRestores(pub Arc<Context>);

impl Reconciler<BackupRestore> for BackupRestores {
    fn triggers(&self) -> Vec<Trigger<BackupRestore>> {
        let context = &self.0;
        vec![
            trigger(context, context.backups.changes(), |context, backup| {
                let name = backup.name_any();
                (context.restores).filter(|it| it.backup_name() == name && !it.has_ended())
            }),
            trigger(context, context.volumes.changes(), |context, volume| {
                let named =
                    |name| (context.restores).filter(|it| it.metadata.name.as_ref() == Some(name));
                volume.spec.restore.as_ref().map_or_else(Vec::new, named)
            }),
        ]
    }

    async fn reconcile(&self, restore: Arc<BackupRestore>) -> Result<Outcome> {
        let restore = annotate(&self.0, &restore).await?;
        let target = &Target::of(&self.0, &restore);
        if restore.has_ended() || is_deleted(&restore) {
            if restore.finalizers().iter().any(|it| it == FINALIZER) {
                delete_unclaimed_volume(target, &restore).await?;
                (self.0.restores.remove_finalizer(&restore, FINALIZER)).await?;
            }
            return Ok(Outcome::Done);
        }
        let mut draft = Draft::new(&self.0.restores, restore);
        let outcome = outcome_of(advance(target, &mut draft).await)?;
        let (status, generation) = (&mut draft.status, draft.object.metadata.generation);
        status.phase = Some(match outcome {
            Outcome::Done => RestorePhase::Done,
            Outcome::Failed(_) => RestorePhase::Failed,
            _ => status.phase.unwrap_or(RestorePhase::Pending),
        });
        if outcome.has_ended() {
            status.completed_at = Some(conditions::now());
        }
        status.message = set_ready(&mut status.conditions, generation, outcome.cause());
        status.observed_generation = generation;
        let before = draft.save().await?;
        warn_unless_waiting(&self.0, &draft.object, &outcome, [&before, &draft.status]).await;
        Ok(outcome)
    }
}

async fn annotate(context: &Context, restore: &BackupRestore) -> Result<BackupRestore> {
    let status = restore.status.as_ref();
    let ended = status.filter(|_| restore.has_ended());
    let outcome = ended.map(|it| wire_name(it.phase));
    let namespace = status.and_then(|it| it.pvc_namespace.as_deref());
    let notes = [
        (OUTCOME_NOTE, outcome.as_deref()),
        (NAMESPACE_NOTE, namespace),
    ];
    origin::keep(&context.restores, restore, status.is_some(), &notes).await
}

async fn advance(target: &Target<'_>, draft: &mut Draft<'_>) -> Result {
    if matches!(draft.status.phase, None | Some(RestorePhase::Pending)) {
        if recover_status(target, draft)? {
            return Ok(());
        }
        begin::begin(target, draft).await?;
    }
    let volume = target.volume().filter(|it| !is_deleted(&**it));
    let volume =
        volume.ok_or_else(|| Outcome::failed(Reason::RestoreFailed, "its Volume was deleted"))?;
    if draft.status.phase == Some(RestorePhase::InProgress) {
        copy::copy(target, draft, &volume).await?;
        draft.status.phase = Some(RestorePhase::Binding);
        draft.save().await?;
    }
    draft.status.pv_name = Some(volume.name_any());
    bind::bind(target, draft, &volume).await
}

/// Fills in the status of a restore that was done before it lost that.
fn recover_status(target: &Target, draft: &mut Draft) -> Result<bool, Outcome> {
    let (restore, status) = (&draft.object, &mut draft.status);
    let name = manifests::claim_name(restore);
    let namespace = origin::note(restore, NAMESPACE_NOTE).map(str::to_owned);
    let namespace = namespace.or(restore.namespace()).unwrap_or_default();
    let has_claim = target.claim_at(&namespace, &name).is_some();
    let succeeded =
        origin::note(restore, OUTCOME_NOTE).map(|it| it == wire_name(RestorePhase::Done));
    let was_done = was_done_before(has_claim, succeeded, origin::is_unknown(restore))?;
    if was_done {
        (status.pvc_namespace, status.pvc_name) = (Some(namespace), Some(name));
        status.pv_name = Some(target.volume_name.clone());
    }
    Ok(was_done)
}

async fn delete_unclaimed_volume(target: &Target<'_>, restore: &BackupRestore) -> Result {
    let status = restore.status.clone().unwrap_or_default();
    let ended = EndedRestore {
        is_done: status.phase == Some(RestorePhase::Done),
        has_claim: target.claim(restore).is_some(),
        is_restored: origin::is_restored(restore),
        has_unfinished_volume: status.restored_lvol_id.is_some()
            && target.volume().is_some_and(|it| it.uuid().is_none()),
    };
    if !ended.deletes_volume() {
        return Ok(());
    }
    let pvs = &target.context.persistent_volumes;
    pvs.delete_each(pvs.get("", &target.volume_name)).await?;
    match target.volume() {
        Some(volume) => copy::stop_and_delete(target.context, &volume).await,
        None => Ok(()),
    }
}
