//! What one reconcile has learnt of a volume's legs, and how soon the next must follow.

use std::time::Duration;

use super::{Leg, LegState, MirrorStatus, ObservedLeg};
use crate::Outcome;

/// How often something that is not as desired is reconciled. Without a change, nothing is written.
pub const RETRY: Duration = Duration::from_secs(2);
/// Ends a reconcile that knows nothing yet, and leaves the status as it is.
pub const UNKNOWN: Outcome = Outcome::Requeue(RETRY);

const WHILE_LEGS_CHANGE: Duration = Duration::from_secs(1);
const WHILE_CLIENTS_WAIT: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Progress {
    /// Whether a step waits, or a leg has yet to hear of one.
    pub is_pending: bool,
    /// Whether clients may be waiting for the next reconcile.
    pub is_urgent: bool,
    /// Why the volume cannot get a further leg.
    pub no_further_leg: Option<String>,
}

impl Progress {
    pub fn requeue_after(&self, status: &MirrorStatus) -> Option<Duration> {
        let is_changing = status.active_move().is_some()
            || status.arriving.is_some()
            || status.legs.iter().any(|leg| leg.state != LegState::InSync);
        if self.is_urgent {
            Some(WHILE_CLIENTS_WAIT)
        } else if self.is_pending || is_changing {
            Some(WHILE_LEGS_CHANGE)
        } else {
            (!status.leftovers.is_empty() || !status.unfinished.is_empty()).then_some(RETRY)
        }
    }
}

/// Takes paths, the progress of resyncs and the size into the status. `legs` has one entry for each
/// of its legs, and then for the one that is arriving.
pub fn follow_reports(status: &mut MirrorStatus, legs: &[ObservedLeg]) {
    let head = legs.iter().find(|it| status.is_head(&it.leg));
    let activity = head.and_then(|it| it.activity(status.epoch()));
    for (leg, observed) in status.legs.iter_mut().chain(&mut status.arriving).zip(legs) {
        if let Some(found) = &observed.volume {
            leg.set_paths(found);
        }
        leg.remaining = activity.map_or(leg.remaining, |it| it.remaining.get(&leg.node).copied());
    }
    // A client that takes only one path should take the head's.
    let mut in_order: Vec<_> = status.legs_and_arriving().collect();
    in_order.sort_by_key(|leg| !status.is_head(leg));
    if in_order.iter().any(|leg| leg.paths().next().is_some()) {
        status.connections = in_order.into_iter().flat_map(Leg::paths).cloned().collect();
    }
    // A volume with one leg grows without its membership.
    if let (Some(found), 1) = (head.and_then(ObservedLeg::running), status.legs.len()) {
        status.size = status.size.max(Some(found.size));
    }
}
