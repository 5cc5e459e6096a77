//! How a reconcile ends.

use std::time::Duration;

use crate::Reason;

/// An Event's note may have 1 KiB.
const LONGEST_MESSAGE: usize = 1000;

/// Why something is not as desired: the reason and message of a condition that is false.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl ToString) -> Cause {
        Cause {
            reason: self,
            message: message.to_string(),
        }
    }
}

/// The first few of these names, for a message. `None` if there are none.
pub fn some_of<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<String> {
    let first: Vec<_> = names.by_ref().take(5).collect();
    let rest = names.next().map_or("", |_| " and more");
    (!first.is_empty()).then(|| first.join(", ") + rest)
}

pub fn shortened(message: &str) -> String {
    message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned()
}

/// Names the fields that are set and have no effect.
pub fn unsupported(fields: &[(bool, &str)]) -> Option<Cause> {
    let set = fields.iter().filter(|(is_set, _)| *is_set);
    let notes: Vec<_> = set.map(|(_, note)| *note).collect();
    (!notes.is_empty()).then(|| Reason::NotSupported.because(notes.join("; ")))
}

/// What every reconciler returns. An object is also reconciled whenever a trigger names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// There is nothing to do until something changes.
    Done,
    /// There is nothing to tell the user. Reconcile again after this time.
    Requeue(Duration),
    /// Work is under way, and is polled.
    Waiting(Cause),
    /// Work cannot go on until the cause is removed. It is retried, since not all causes are watched.
    Blocked(Cause),
    /// Work has failed for good.
    Failed(Cause),
}

impl Outcome {
    pub fn waiting(message: impl ToString) -> Self {
        Self::Waiting(Reason::Waiting.because(message))
    }

    pub fn failed(reason: Reason, message: impl ToString) -> Self {
        Self::Failed(reason.because(message))
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Done | Self::Failed(_))
    }

    /// A step is done, or work is under way that has no time limit.
    pub fn progressing(message: impl ToString) -> Self {
        Self::Waiting(Reason::Progressing.because(message))
    }

    /// A failure of which the user sees only the message.
    pub fn aborted(message: impl ToString) -> Self {
        Self::failed(Reason::Failed, message)
    }

    /// Whether the user must be warned.
    pub fn is_blocked_or_failed(&self) -> bool {
        matches!(self, Self::Blocked(_) | Self::Failed(_))
    }

    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Done | Self::Requeue(_) => None,
            Self::Waiting(cause) | Self::Blocked(cause) | Self::Failed(cause) => Some(cause),
        }
    }
}

impl From<Cause> for Outcome {
    fn from(cause: Cause) -> Self {
        match cause.reason {
            Reason::Waiting => Self::Waiting(cause),
            _ => Self::Blocked(cause),
        }
    }
}
