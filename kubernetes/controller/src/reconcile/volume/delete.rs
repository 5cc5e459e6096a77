//! Deleting all of a volume.

use davit_policy::{Cause, Reason};
use davit_resources::{CLAIMED, Leg, Volume};
use futures_util::future::join_all;

use super::{Draft, create, leftovers, mirror, observe, placement};
use crate::actions::data::FINALIZER;
use crate::actions::notes;
use crate::runtime::{Result, lock};

/// Why the volume goes on serving, even if its object has been deleted.
pub fn in_use(volume: &Volume) -> Option<Cause> {
    let why = match volume.spec.attachments.keys().next() {
        Some(worker) => {
            format!("it is published to {worker}; to delete it anyway, remove `spec.attachments`")
        }
        None if volume.is_claimed() => format!(
            "it belongs to a PersistentVolume; to delete it anyway, remove the finalizer {CLAIMED}"
        ),
        None => return None,
    };
    Some(Reason::InUse.because(why))
}

/// Deletes its legs and notes, and then lets the object go.
pub async fn run(draft: &mut Draft<'_>) -> Result {
    let context = draft.context;
    mirror::recover(draft).await?;
    observe::refresh_legs(draft);
    if !draft.status.legs.is_empty() {
        create::delete_temporary_snapshot(draft).await?;
    }
    let status = &draft.status;
    let own = status.legs_and_arriving().map(|leg| (leg, false));
    let all = own.chain(status.leftovers.iter().map(|leg| (leg, true)));
    let deletions = all.map(|(leg, is_leftover)| delete_leg(draft, leg, is_leftover));
    let results = join_all(Vec::from_iter(deletions)).await;
    results.into_iter().collect::<Result>()?;
    if let Some(uuid) = status.uuid {
        notes::delete(context, &draft.object, uuid).await;
    }
    leftovers::delete_unfinished(draft).await?;
    lock(draft.ledger).release(&placement::key(&draft.object));
    let (cache, volume) = (&context.volumes, &draft.object);
    cache.remove_finalizer(volume, FINALIZER).await.map(drop)
}

async fn delete_leg(draft: &Draft<'_>, leg: &Leg, is_leftover: bool) -> Result {
    let context = draft.context;
    let is_given_up = draft.object.has_given_up(leg) && !observe::leg(draft, leg).presence.runs();
    if !is_given_up && !context.is_abandoned(leg) {
        return leftovers::delete_leg(draft, leg, is_leftover).await;
    }
    let text = format!(
        "its storage node has been removed, so any data stays on the drives of {}",
        leg.host
    );
    context.warn(&draft.object, "DataKept", text).await;
    Ok(())
}
