//! Changing and storing the membership. No leg hears of a change before it is stored.

use davit_mirror::Change;
use davit_resources::MirrorStatus;

use super::secret;
use crate::actions::membership;
use crate::reconcile::volume::{Draft, observe};
use crate::runtime::Result;

/// Says whether the change was allowed.
pub async fn commit(draft: &mut Draft<'_>, change: Change) -> Result<bool> {
    let (context, before) = (draft.context, draft.status.mirror.clone());
    let (volume, status) = (&draft.inner.object, &mut draft.inner.status);
    if let Err(refusal) = membership::change(context, volume, status, change) {
        tracing::debug!("{change:?}: {refusal}");
        return Ok(false);
    }
    if let Change::Remove(_) = change {
        secret::retire(draft);
    }
    observe::refresh_legs(draft);
    draft.save().await?;
    if let Some((reason, text)) = event(&before, change, draft.status.epoch()) {
        // Clients may be waiting for the change, so the Event is written on the side.
        let (context, volume) = (draft.shared.context.clone(), draft.object.clone());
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
    let leg = before.legs_and_arriving().find(|leg| leg.node == node)?;
    let text = format!("the volume {text} {}, from epoch {epoch}", leg.host);
    Some((reason, text))
}
