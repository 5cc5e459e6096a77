//! The phases of a move.

use jiff::SignedDuration;
use uuid::Uuid;

use super::mirror::{Mirror, Step};
use crate::volume::LegState;
use crate::volume::RelocationPhase::{
    Aborted, Copying, Done, Failed, Preparing, Switching, Undoing, Validating,
};

/// How long a move waits for a node or for clients.
pub const TIMEOUT: SignedDuration = SignedDuration::from_secs(180);
/// A new leg's pause is this long after its fourth failed resync.
const FAILED_PAUSE: SignedDuration = SignedDuration::from_secs(8);

/// Whether the move needs this leg gone now.
pub fn gives_up(mirror: &Mirror, node: Uuid) -> bool {
    let is_in_sync = |node| mirror.observed.leg(node).is_some_and(|it| it.is_in_sync());
    (mirror.status.active_move()).is_some_and(|it| match it.phase {
        Switching => it.from == Some(node) && is_in_sync(it.to),
        Undoing => it.from.is_some() && it.to == node,
        _ => false,
    })
}

pub fn step(mirror: &Mirror) -> Option<Step> {
    let relocation = mirror.status.active_move()?;
    let (from, node) = (relocation.from, relocation.to);
    let must_abort = relocation.abort == Some(true);
    let (to, head) = (mirror.observed.leg(node), mirror.head()?);
    let arriving = (mirror.observed.arriving.as_ref()).filter(|it| it.node() == node);
    let is_late = mirror.observed.now.duration_since(relocation.since.0) > TIMEOUT;
    let enter = |phase| Some(Step::Enter(phase, None));
    let undo = |why: &str| Some(Step::Enter(Undoing, Some(why.to_owned())));
    let message = relocation.message.as_deref();
    match (relocation.phase, to) {
        (Preparing | Validating | Copying, _) if must_abort => enter(Undoing),
        (Preparing, Some(_)) => enter(Validating),
        (Preparing, None) if from.is_none() => undo("the target has lost its leg"),
        (Preparing, None) if arriving.is_some_and(|it| it.presence.runs() && !it.has_served()) => {
            enter(Validating)
        }
        (Preparing, None) if is_late => {
            undo(message.unwrap_or("the new leg could not be made in time"))
        }
        (Preparing, None) => (mirror.observed.arriving.is_none() && head.presence.runs())
            .then_some(Step::PlaceLeg(Some(node))),
        (Validating | Copying | Switching, None) if arriving.is_none() => {
            undo("the new leg has been lost")
        }
        (Validating, _) if is_late => {
            undo("not every client has connected to the new path in time")
        }
        (Validating, _) => Some(Step::Validate(node)),
        (Copying, Some(to)) if to.is_in_sync() => enter(Switching),
        (Copying, Some(to)) if to.leg.state == LegState::Out => {
            let has_failed =
                to.leg.resync_pause() >= FAILED_PAUSE || mirror.time_out_of_sync(&to.leg) > TIMEOUT;
            has_failed.then(|| {
                undo("the new leg cannot be written; its node may be down, or its drive full")
            })?
        }
        (Switching, Some(to)) => {
            let has_left = from.is_none_or(|from| mirror.observed.leg(from).is_none());
            let must_lead = relocation.lead || from == Some(head.node());
            let can_go_back = from.is_none_or(|from| from == head.node());
            let too_late = "the head could not be handed over in time";
            match must_lead && head.node() != node {
                _ if !to.is_in_sync() && !has_left => enter(Copying),
                true if can_go_back && must_abort => enter(Undoing),
                true if can_go_back && is_late => undo(too_late),
                true if has_left && is_late => {
                    let message = format!("the leg has moved, but {too_late}");
                    Some(Step::Enter(Failed, Some(message)))
                }
                true if to.is_in_sync() => mirror.can_lead(to).then_some(Step::HandOver(node)),
                _ => has_left.then(|| enter(Done))?,
            }
        }
        (Undoing, Some(_))
            if from.is_some() && head.node() == node && mirror.others().next().is_none() =>
        {
            let message = "it cannot be undone, since the new leg is the only one left";
            Some(Step::Enter(Failed, Some(message.to_owned())))
        }
        // A failover has made it the head meanwhile.
        (Undoing, Some(_)) if from.is_some() && head.node() == node => {
            let other = mirror.others().find(|it| mirror.can_lead(it));
            other.map(|it| Step::HandOver(it.node()))
        }
        (Undoing, _) if from.is_none() || to.or(arriving).is_none() => {
            let end = if must_abort { Aborted } else { Failed };
            Some(Step::Enter(end, relocation.message.clone()))
        }
        _ => None,
    }
}
