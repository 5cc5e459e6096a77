//! Deleting all of a volume.

use davit_policy::{Cause, Reason};
use davit_resources::{CLAIMED, Leg, Volume};
use futures_util::future::join_all;
use kube::ResourceExt;

use super::{VolumeReconciler, create, leftovers, mirror, observe, placement};
use crate::actions::data::FINALIZER;
use crate::actions::notes;
use crate::runtime::draft::Draft;
use crate::runtime::error::Error;
use crate::runtime::sync::lock;
use crate::state::Context;

/// Why the volume goes on serving, even if its object has been deleted.
pub fn in_use(volume: &Volume) -> Option<Cause> {
    let why = match volume.spec.attachments.keys().next() {
        Some(worker) => {
            format!("it is published to {worker}; to erase it anyway, remove `spec.attachments`")
        }
        None if volume.finalizers().iter().any(|it| it == CLAIMED) => format!(
            "it belongs to a PersistentVolume; to erase it anyway, remove the finalizer {CLAIMED}"
        ),
        None => return None,
    };
    Some(Reason::InUse.because(why))
}

/// Deletes its legs and notes, and then lets the object go.
pub async fn run(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
) -> Result<(), Error> {
    let context = &*reconciler.context;
    mirror::recover(reconciler, draft).await?;
    observe::refresh_legs(context, draft);
    if !draft.status.legs.is_empty() {
        create::delete_temporary_snapshot(context, draft).await?;
    }
    let status = &draft.status;
    let own = status
        .legs_and_arriving()
        .map(|leg| delete_leg(context, draft, leg, false));
    let former = status
        .leftovers
        .iter()
        .map(|leg| delete_leg(context, draft, leg, true));
    let deletions = Vec::from_iter(own.chain(former));
    join_all(deletions)
        .await
        .into_iter()
        .collect::<Result<(), _>>()?;
    if let Some(uuid) = status.uuid {
        notes::delete(context, &draft.object, uuid).await;
    }
    leftovers::delete_unfinished(context, draft).await?;
    lock(&reconciler.ledger).release(&placement::key(&draft.object));
    context
        .volumes
        .remove_finalizer(&draft.object, FINALIZER)
        .await?;
    Ok(())
}

async fn delete_leg(
    context: &Context,
    draft: &Draft<'_, Volume>,
    leg: &Leg,
    is_leftover: bool,
) -> Result<(), Error> {
    let is_given_up =
        draft.object.has_given_up(leg) && !observe::leg(context, draft, leg).presence.runs();
    if !is_given_up && !context.is_abandoned(leg) {
        return leftovers::delete_leg(context, draft, leg, is_leftover).await;
    }
    let text = format!(
        "its storage node has been removed, so any data stays on the drives of {}",
        leg.host
    );
    context.warn(&draft.object, "DataKept", text).await;
    Ok(())
}
