//! How a reconcile ends.

use std::time::Duration;

use crate::Reason;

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
