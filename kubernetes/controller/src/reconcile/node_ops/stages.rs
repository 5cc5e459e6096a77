//! How an operation with several steps records its way.

use davit_api::wire_name;
use davit_policy::{Cause, Reason};
use davit_resources::{NodeAction, OpsPhase, OpsSubPhase, StorageNodeOpsStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::agents::STEP_LIMIT;
use crate::runtime::conditions;

/// False while it waits. Its time is that at which the present wait began.
pub const PROGRESSING: &str = "Progressing";
/// The reason of a wait that nobody needs to be warned of.
pub const WAITING: Reason = Reason::Waiting;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Enter(OpsSubPhase),
    /// Data is being copied, which takes as long as it takes.
    Work(String),
    Wait(Cause),
    /// There is nothing to tell yet.
    Hold,
    Succeed(String),
    Fail(String),
}

impl Verdict {
    pub fn wait(message: impl ToString) -> Self {
        Self::Wait(WAITING.because(message))
    }

    /// `Validating` has touched nothing, and so has the starting deadline instead.
    pub fn unless_overdue(self, status: &StorageNodeOpsStatus, now: &Time) -> Self {
        let stored = conditions::find(&status.conditions, PROGRESSING);
        match (self, stored) {
            (Self::Wait(obstacle), Some(stored))
                if status.sub_phase != Some(OpsSubPhase::Validating)
                    && stored.reason == obstacle.reason
                    && now.0 >= stored.last_transition_time.0 + STEP_LIMIT =>
            {
                Self::Fail(format!("timed out: {}", obstacle.message))
            }
            (verdict, _) => verdict,
        }
    }

    pub fn record(self, status: &mut StorageNodeOpsStatus, now: &Time) {
        let (phase, reason, message) = match self {
            Self::Hold => return,
            Self::Enter(step) => {
                status.sub_phase = Some(step);
                (
                    OpsPhase::Running,
                    PROGRESSING,
                    wire_name(step).to_lowercase(),
                )
            }
            Self::Work(text) => (OpsPhase::Running, PROGRESSING, text),
            Self::Wait(obstacle) => (OpsPhase::Running, obstacle.reason.into(), obstacle.message),
            Self::Succeed(text) => (OpsPhase::Succeeded, "", text),
            Self::Fail(text) => (OpsPhase::Failed, "", text),
        };
        let (all, generation) = (&mut status.conditions, status.observed_generation);
        all.retain(|it| it.type_ != PROGRESSING || it.reason == reason);
        if phase == OpsPhase::Running {
            let holds = reason == PROGRESSING;
            conditions::set(all, generation, PROGRESSING, holds, reason, &message);
        } else {
            (status.sub_phase, status.completed_at) = (None, Some(now.clone()));
        }
        (status.phase, status.message) = (Some(phase), Some(conditions::shortened(&message)));
        status.started_at.get_or_insert_with(|| now.clone());
    }
}

/// The reason of the Event that is due for this change.
pub fn milestone(
    action: NodeAction,
    old: &StorageNodeOpsStatus,
    new: &StorageNodeOpsStatus,
) -> Option<&'static str> {
    use NodeAction::{Migrate, Remove};
    use OpsSubPhase::{Preparing, Promoting, Restarting, Verifying};
    match (action, new.phase?, new.sub_phase) {
        (Remove, OpsPhase::Succeeded, _) => Some("NodeRemoved"),
        (Migrate, OpsPhase::Succeeded, _) => Some("MigrateCompleted"),
        _ if old.sub_phase == new.sub_phase => None,
        (Remove, _, Some(Verifying)) => Some("MigrationCompleted"),
        (Migrate, _, Some(Preparing)) => Some("TargetWorkerLabeled"),
        (Migrate, _, Some(Restarting)) => Some("MigrateStarted"),
        (Migrate, _, Some(Promoting)) => Some("MigratePromoted"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_and_the_same_wait_after_validation_times_out() {
        let fails = |step, before: Verdict| {
            let (mut status, now) = (StorageNodeOpsStatus::default(), conditions::now());
            Verdict::Enter(step).record(&mut status, &now);
            before.record(&mut status, &now);
            let later = Time(conditions::now().0 + STEP_LIMIT);
            Verdict::wait("a").unless_overdue(&status, &later) != Verdict::wait("a")
        };
        let (migrating, other) = (OpsSubPhase::Migrating, Reason::Other.because("a"));
        assert!(fails(migrating, Verdict::wait("b")));
        assert!(!fails(migrating, Verdict::Wait(other)));
        assert!(!fails(migrating, Verdict::Work("a".to_owned())));
        assert!(!fails(OpsSubPhase::Validating, Verdict::wait("a")));
    }
}
