//! The life of one migration, as a function of what is stored and what is seen.

use std::time::Duration;

use davit_policy::{Cause, Reason};
use davit_resources::MigrationPhase::{Aborted, Completed, Failed, Pending, Running, Validating};
use davit_resources::{
    MigrationPath, MigrationPhase, Relocation, RelocationPhase, VolumeMigrationStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::runtime::one_time::EarlierRun;

const FAILED: Reason = Reason::MigrationFailed;
const STUCK: Reason = Reason::MigrationStuck;
pub const WARNINGS: [Reason; 2] = [FAILED, STUCK];

const USUAL_COPY: Duration = Duration::from_mins(30);

pub enum Seen {
    Restored(EarlierRun<MigrationPhase>),
    Refused(String),
    Deferred(String),
    CalledOff,
    AlreadyThere,
    /// The move is about to be asked for.
    Accepted,
    /// With the paths to the target.
    Moving(Box<Relocation>, Vec<MigrationPath>),
    /// The volume's record tells of a later move. Says whether this one had arrived.
    Overtaken(bool),
}

impl Seen {
    pub fn has_moved(&self) -> bool {
        match self {
            Self::Moving(relocation, _) => relocation.phase == RelocationPhase::Done,
            Self::Overtaken(has_arrived) => *has_arrived,
            _ => false,
        }
    }
}

pub fn is_final(phase: Option<MigrationPhase>) -> bool {
    matches!(phase, Some(Completed | Failed | Aborted))
}

/// Gives what the condition `Ready` is to say.
pub fn advance(status: &mut VolumeMigrationStatus, seen: &Seen, now: &Time) -> Cause {
    let (phase, reason, message) = judge(status, seen, now);
    status.phase = Some(phase);
    status.connections.clear();
    match seen {
        Seen::Deferred(_) => drop(status.deferred_since.get_or_insert_with(|| now.clone())),
        Seen::Moving(_, paths) => {
            status.deferred_since = None;
            status.started_at.get_or_insert_with(|| now.clone());
            if phase == Validating {
                status.connections.clone_from(paths);
            }
        }
        _ => {}
    }
    status.error_message = (phase == Failed).then(|| message.clone());
    status.completed_at = is_final(status.phase).then(|| now.clone());
    Cause { reason, message }
}

fn judge(
    status: &VolumeMigrationStatus,
    seen: &Seen,
    now: &Time,
) -> (MigrationPhase, Reason, String) {
    let completed = |text: &str| (Completed, Reason::MigrationCompleted, text.to_owned());
    let aborted = || {
        (
            Aborted,
            Reason::MigrationAborted,
            "the volume stays".to_owned(),
        )
    };
    let relocation = match seen {
        Seen::Refused(cause) => return (Failed, FAILED, cause.clone()),
        Seen::Restored(earlier) => {
            let phase = earlier.outcome.filter(|it| is_final(Some(*it)));
            return (phase.unwrap_or(Failed), Reason::Restored, earlier.message());
        }
        Seen::Deferred(cause) => return (Pending, Reason::MigrationDeferred, cause.clone()),
        Seen::CalledOff => return aborted(),
        Seen::AlreadyThere => return completed("there was nothing to move"),
        Seen::Accepted => {
            return (
                Pending,
                Reason::MigrationCreated,
                "it is accepted".to_owned(),
            );
        }
        Seen::Overtaken(true) => return completed("the volume has moved"),
        Seen::Overtaken(false) => {
            return (
                Failed,
                FAILED,
                "another move has taken its place".to_owned(),
            );
        }
        Seen::Moving(relocation, _) => relocation,
    };
    let or = |text: &str| (relocation.message.clone()).unwrap_or_else(|| text.to_owned());
    match relocation.phase {
        // The phase promises that the paths exist.
        RelocationPhase::Preparing => (
            Pending,
            Reason::MigrationCreated,
            or("the leg is being made"),
        ),
        RelocationPhase::Validating => (
            Validating,
            Reason::ValidationStarted,
            or("the clients are to connect to the new path"),
        ),
        RelocationPhase::Copying if now.0 >= relocation.since.0 + USUAL_COPY => {
            (Running, STUCK, or("the copy has taken over half an hour"))
        }
        RelocationPhase::Copying => (
            Running,
            Reason::MigrationStarted,
            or("the data is being copied"),
        ),
        RelocationPhase::Switching => (
            Running,
            Reason::MigrationStarted,
            or("it is switching over"),
        ),
        RelocationPhase::Undoing => (
            status.phase.unwrap_or(Pending),
            Reason::ReleasingPaths,
            or("the new leg is being taken away"),
        ),
        RelocationPhase::Done if relocation.abort == Some(true) => {
            completed("the volume has moved, since the abort came too late")
        }
        RelocationPhase::Done => completed("the volume has moved"),
        RelocationPhase::Failed => (Failed, FAILED, or("the move has failed")),
        RelocationPhase::Aborted => aborted(),
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::runtime::conditions;

    fn moving(phase: RelocationPhase, since: &Time) -> Seen {
        let relocation = Relocation {
            by: String::new(),
            from: None,
            to: Uuid::nil(),
            lead: true,
            abort: None,
            phase,
            since: davit_policy::Time(since.0),
            message: None,
        };
        Seen::Moving(relocation.into(), vec![MigrationPath::default()])
    }

    #[test]
    fn a_deferral_counts_from_the_first_refusal_and_ends_with_the_submission() {
        let (start, busy) = (conditions::now(), Seen::Deferred("busy".to_owned()));
        let mut status = VolumeMigrationStatus::default();
        advance(&mut status, &busy, &start);
        let end = Time(start.0 + USUAL_COPY);
        advance(&mut status, &busy, &end);
        assert_eq!(status.phase, Some(Pending));
        assert_eq!(status.deferred_since, Some(start));
        let mut submitted = status;
        let seen = moving(RelocationPhase::Preparing, &end);
        advance(&mut submitted, &seen, &end);
        let times = (submitted.deferred_since, submitted.started_at);
        assert_eq!(times, (None, Some(end)));
    }

    #[test]
    fn paths_are_listed_only_while_validating_and_a_long_copy_is_warned_of() {
        let (start, mut status) = (conditions::now(), VolumeMigrationStatus::default());
        let mut after = |phase, time| {
            let news = advance(&mut status, &moving(phase, &start), &Time(start.0 + time));
            (status.phase.unwrap(), status.connections.len(), news.reason)
        };
        let (copying, none) = (RelocationPhase::Copying, Duration::ZERO);
        assert_eq!(
            after(RelocationPhase::Validating, none),
            (Validating, 1, Reason::ValidationStarted)
        );
        assert_eq!(after(copying, none), (Running, 0, Reason::MigrationStarted));
        assert_eq!(after(copying, USUAL_COPY), (Running, 0, STUCK));
        assert_eq!(after(RelocationPhase::Undoing, none).0, Running);
        assert_eq!(after(RelocationPhase::Aborted, none).0, Aborted);
    }
}
