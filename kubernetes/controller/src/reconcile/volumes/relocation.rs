//! Asking for a volume to be moved. Its own reconciler does the rest.

use davit_resources::{Relocation, RelocationPhase, Volume};
use uuid::Uuid;

use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::state::Context;

/// The latest move, if it has not ended.
pub fn underway(volume: &Volume) -> Option<&Relocation> {
    latest(volume).filter(|it| !it.has_ended())
}

pub fn latest(volume: &Volume) -> Option<&Relocation> {
    volume.status.as_ref()?.relocation.as_ref()
}

/// The node of its head.
pub fn head(volume: &Volume) -> Option<Uuid> {
    let status = volume.status.as_ref()?;
    let mut legs = status.legs.iter();
    Some(legs.find(|it| status.head.as_ref() == Some(&it.host))?.node)
}

/// Moves the leg on `from` to `to`, and with `lead` the head too. If `to` has a leg already, no
/// leg is given up. Says whether it has begun, which it does not while another move is under way.
pub async fn begin(
    context: &Context,
    volume: &Volume,
    by: &str,
    (from, to): (Uuid, Uuid),
    lead: bool,
) -> Result<bool, Error> {
    let made = volume.status.clone().filter(|it| it.uuid.is_some());
    let Some(mut status) = made.filter(|_| underway(volume).is_none()) else {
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
        since: conditions::now(),
        message: None,
    });
    context.volumes.set_status(volume, &status).await?;
    Ok(true)
}

/// Does nothing unless a move that was begun `by` this name is under way.
pub async fn abort(context: &Context, volume: &Volume, by: &str) -> Result<(), Error> {
    let mut status = volume.status.clone().unwrap_or_default();
    let ours = status.relocation.as_mut();
    if let Some(relocation) = ours.filter(|it| it.by == by && !it.has_ended()) {
        relocation.abort = Some(true);
        context.volumes.set_status(volume, &status).await?;
    }
    Ok(())
}
