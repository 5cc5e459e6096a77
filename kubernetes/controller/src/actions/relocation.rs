//! Asking for a volume to be moved. Its own reconciler does the rest.

use davit_policy::Time;
use davit_resources::{Relocation, RelocationPhase, Volume};
use k8s_openapi::jiff::Timestamp;
use uuid::Uuid;

use crate::runtime::Result;
use crate::state::Context;

/// Moves the leg on `from` to `to`, and with `lead` the head too. If `to` has a leg already, no
/// leg is given up. Says whether it has begun, which it does not while another move is under way.
pub async fn begin(
    context: &Context,
    volume: &Volume,
    by: &str,
    (from, to): (Uuid, Uuid),
    lead: bool,
) -> Result<bool> {
    let made = volume.status.clone().filter(|it| it.uuid.is_some());
    let Some(mut status) = made.filter(|_| volume.active_move().is_none()) else {
        return Ok(false);
    };
    let is_new = status.legs.iter().all(|leg| leg.node != to);
    status.relocation = Some(Relocation {
        by: by.to_owned(),
        from: is_new.then_some(from),
        to,
        lead,
        abort: None,
        phase: RelocationPhase::Preparing,
        since: Time::new(Timestamp::now()),
        message: None,
    });
    context.volumes.set_status(volume, &status).await?;
    Ok(true)
}

/// Does nothing unless a move that was begun `by` this name is under way.
pub async fn abort(context: &Context, volume: &Volume, by: &str) -> Result {
    let mut status = volume.status.clone().unwrap_or_default();
    let ours = status.relocation.as_mut();
    if let Some(relocation) = ours.filter(|it| it.by == by && !it.has_ended()) {
        relocation.abort = Some(true);
        context.volumes.set_status(volume, &status).await?;
    }
    Ok(())
}
