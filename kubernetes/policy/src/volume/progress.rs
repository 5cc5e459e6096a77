//! How soon a volume must be reconciled again.

use std::time::Duration;

use super::{LegState, MirrorStatus};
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
