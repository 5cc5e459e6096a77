//! Changing and storing the membership. No leg hears of a change before it is stored.

use davit_mirror::Change;
use davit_resources::{MirrorStatus, Volume};

use super::secret;
use crate::actions::membership;
use crate::reconcile::volume::{VolumeReconciler, observe};
use crate::runtime::draft::Draft;
use crate::runtime::error::Error;

/// Says whether the change was allowed.
pub async fn commit(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    change: Change,
) -> Result<bool, Error> {
    let (context, before) = (&reconciler.context, draft.status.mirror.clone());
    if let Err(refusal) = membership::change(context, &draft.object, &mut draft.status, change) {
        tracing::debug!("{change:?}: {refusal}");
        return Ok(false);
    }
    if let Change::Remove(_) = change {
        secret::retire(context, draft);
    }
    observe::refresh_legs(context, draft);
    reconciler.save(draft).await?;
    if let Some((reason, text)) = event(&before, change, draft.status.epoch()) {
        // Clients may be waiting for the change, so the Event is written on the side.
        let (context, volume) = (context.clone(), draft.object.clone());
        tokio::spawn(async move { context.note(&volume, reason, text).await });
    }
    Ok(true)
}

fn event(before: &MirrorStatus, change: Change, epoch: u64) -> Option<(&'static str, String)> {
    let (node, reason, text) = match change {
        Change::Drop(node) => (node, "LegOut", "goes on without its leg on"),
        Change::Join(node) => (node, "LegInSync", "is in sync on"),
        Change::Promote(node) => (node, "HeadChanged", "is now served by"),
        Change::Add(node) => (node, "LegAdded", "is being copied to"),
        Change::Remove(node) => (node, "LegRemoved", "has given up its leg on"),
        _ => return None,
    };
    let host = &before
        .legs_and_arriving()
        .find(|leg| leg.node == node)?
        .host;
    Some((
        reason,
        format!("the volume {text} {host}, from epoch {epoch}"),
    ))
}
