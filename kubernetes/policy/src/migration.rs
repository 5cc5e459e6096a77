//! A VolumeMigration: whether its move may begin, and what its phase is.

mod route;

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::volume::{Relocation, RelocationPhase};
use crate::{Cause, Reason};
use MigrationPhase::{Aborted, Completed, Failed, Pending, Running, Validating};
use Reason::{
    MigrationAborted, MigrationCompleted, MigrationCreated, MigrationDeferred, MigrationFailed,
    MigrationStarted, MigrationStuck, ReleasingPaths, Restored, ValidationStarted,
};
pub use route::{Request, route};

const USUAL_COPY: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MigrationPhase {
    Pending,
    Validating,
    Running,
    Completed,
    Failed,
    Aborted,
}

impl MigrationPhase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Aborted)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The object is a copy of an earlier one, which had this phase.
    Restored(Option<MigrationPhase>, String),
    Refused(String),
    Deferred(String),
    Aborted,
    AlreadyThere,
    /// The move is about to be asked for.
    Accepted,
    Moving(Box<Relocation>),
    /// The volume's status tells of a later move.
    Superseded {
        has_arrived: bool,
    },
}

pub struct ObservedMigration<'a> {
    /// The volume's latest move, if this migration has asked for it.
    pub own_move: Option<&'a Relocation>,
    pub has_started: bool,
    /// The destination has a leg that is in sync.
    pub has_arrived: bool,
    pub wants_abort: bool,
    pub is_deleted: bool,
}

pub enum Step {
    Begin,
    Abort,
    Report(Progress),
}

pub fn next_step(observed: &ObservedMigration) -> Step {
    use RelocationPhase::{Done, Switching};
    let must_abort = observed.wants_abort || observed.is_deleted;
    Step::Report(match observed.own_move {
        Some(it) if must_abort && !it.has_ended() && it.abort.is_none() => return Step::Abort,
        // The move can no longer complete, and the volume undoes it without this object.
        Some(it) if observed.is_deleted && !matches!(it.phase, Switching | Done) => {
            Progress::Aborted
        }
        Some(it) => Progress::Moving(it.clone().into()),
        None if observed.has_started => Progress::Superseded {
            has_arrived: observed.has_arrived,
        },
        None if must_abort => Progress::Aborted,
        None => return Step::Begin,
    })
}

impl Progress {
    pub fn has_moved(&self) -> bool {
        match self {
            Self::Moving(relocation) => relocation.phase == RelocationPhase::Done,
            Self::Superseded { has_arrived } => *has_arrived,
            _ => false,
        }
    }

    /// The phase that follows `before`, with the reason and message of the condition `Ready`.
    pub fn phase(&self, before: Option<MigrationPhase>, now: Timestamp) -> (MigrationPhase, Cause) {
        let failed = |text: &str| (Failed, MigrationFailed.because(text));
        match self {
            Self::Restored(phase, text) => {
                let phase = phase.filter(|it| it.is_final());
                (phase.unwrap_or(Failed), Restored.because(text))
            }
            Self::Refused(text) => failed(text),
            Self::Deferred(text) => (Pending, MigrationDeferred.because(text)),
            Self::Aborted => (Aborted, MigrationAborted.because("the volume stays")),
            Self::AlreadyThere => completed("there was nothing to move"),
            Self::Accepted => (Pending, MigrationCreated.because("it is accepted")),
            Self::Superseded { has_arrived: true } => completed("the volume has moved"),
            Self::Superseded { .. } => failed("another move has taken its place"),
            Self::Moving(relocation) => phase_of(relocation, before, now),
        }
    }
}

fn completed(text: &str) -> (MigrationPhase, Cause) {
    (Completed, MigrationCompleted.because(text))
}

fn phase_of(
    it: &Relocation,
    before: Option<MigrationPhase>,
    now: Timestamp,
) -> (MigrationPhase, Cause) {
    let text = it.message.as_deref();
    let with = |phase, reason: Reason, default| (phase, reason.because(text.unwrap_or(default)));
    match it.phase {
        // `Validating` promises that the paths exist, and they do not yet.
        RelocationPhase::Preparing => with(Pending, MigrationCreated, "the leg is being made"),
        RelocationPhase::Validating => {
            let text = "the clients must connect to the new path";
            with(Validating, ValidationStarted, text)
        }
        RelocationPhase::Copying if it.since.age(now) >= USUAL_COPY => {
            let text = "the copy has taken over half an hour";
            with(Running, MigrationStuck, text)
        }
        RelocationPhase::Copying => with(Running, MigrationStarted, "the data is being copied"),
        RelocationPhase::Switching => with(Running, MigrationStarted, "it is switching over"),
        RelocationPhase::Undoing => {
            let text = "the new leg is being taken away";
            with(before.unwrap_or(Pending), ReleasingPaths, text)
        }
        RelocationPhase::Failed => with(Failed, MigrationFailed, "the move has failed"),
        RelocationPhase::Done if it.abort == Some(true) => {
            completed("the volume has moved, since the abort came too late")
        }
        RelocationPhase::Done => completed("the volume has moved"),
        RelocationPhase::Aborted => Progress::Aborted.phase(before, now),
    }
}
