//! How long a step of an operation may wait, and the Events that mark its way.

use jiff::Timestamp;

use super::{NodeAction, OpsSubPhase};
use crate::node::is_overdue;
use crate::{Outcome, Reason};

/// Turns a wait into a failure.
pub fn time_out(outcome: Outcome) -> Outcome {
    match outcome {
        Outcome::Waiting(cause) | Outcome::Blocked(cause) => {
            Outcome::aborted(format!("timed out: {}", cause.message))
        }
        other => other,
    }
}

/// Fails an operation that has waited too long for one and the same thing. `stored` is the reason
/// of its present wait, and when that began.
///
/// Copying takes as long as it takes. `Validating` has touched nothing, and so has the starting
/// deadline instead.
pub fn unless_overdue(
    outcome: Outcome,
    step: Option<OpsSubPhase>,
    stored: Option<(Reason, Timestamp)>,
    now: Timestamp,
) -> Outcome {
    let reason = outcome.cause().map(|it| it.reason);
    let same = stored.filter(|it| Some(it.0) == reason && it.0 != Reason::Progressing);
    match step != Some(OpsSubPhase::Validating) && is_overdue(same.map(|it| it.1), now) {
        true => time_out(outcome),
        false => outcome,
    }
}

/// The reason of the Event that is due when an operation succeeds, or has entered a step.
pub fn milestone(
    action: NodeAction,
    has_succeeded: bool,
    entered: Option<OpsSubPhase>,
) -> Option<&'static str> {
    use NodeAction::{Migrate, Remove};
    use OpsSubPhase::{Preparing, Promoting, Restarting, Verifying};
    match (action, entered) {
        (Remove, _) if has_succeeded => Some("NodeRemoved"),
        (Migrate, _) if has_succeeded => Some("MigrateCompleted"),
        (Remove, Some(Verifying)) => Some("MigrationCompleted"),
        (Migrate, Some(Preparing)) => Some("TargetWorkerLabeled"),
        (Migrate, Some(Restarting)) => Some("MigrateStarted"),
        (Migrate, Some(Promoting)) => Some("MigratePromoted"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use OpsSubPhase::{Migrating, Validating};
    use Reason::{DrainPaused, Progressing, Waiting};

    use super::*;
    use crate::node::STEP_LIMIT;

    #[test]
    fn only_one_and_the_same_wait_after_validation_times_out() {
        let fails = |step, before, present: Reason| {
            let (wait, since) = (Outcome::from(present.because("a")), Timestamp::UNIX_EPOCH);
            unless_overdue(
                wait.clone(),
                Some(step),
                Some((before, since)),
                since + STEP_LIMIT,
            ) != wait
        };
        assert!(fails(Migrating, Waiting, Waiting));
        assert!(!fails(Migrating, DrainPaused, Waiting));
        assert!(!fails(Migrating, Progressing, Waiting));
        assert!(!fails(Migrating, Progressing, Progressing));
        assert!(!fails(Validating, Waiting, Waiting));
    }
}
