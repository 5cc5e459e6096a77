//! Why a pass ends early, and how the user is told.

use std::time::Duration;

use davit_policy::{Cause, Outcome, Reason};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::runtime::cache::Kind;
use crate::runtime::conditions::{self, READY, SUPPORTED};
use crate::runtime::error::Error;
use crate::state::Context;

/// How often work that is under way is looked at.
const POLL: Duration = Duration::from_secs(1);
/// Secrets and buckets are not watched, so trouble is looked at again after this.
pub const RETRY: Duration = Duration::from_secs(10);
/// The reason of a wait that is no trouble.
const WAITING: Reason = Reason::Waiting;

#[derive(Debug)]
pub enum Halt {
    /// It goes on by itself, or once the user has mended something.
    Wait(Cause),
    /// It never will.
    Fail(Cause),
    Error(Error),
}

pub fn waiting(message: impl ToString) -> Halt {
    held(WAITING, message)
}

pub fn held(reason: Reason, message: impl ToString) -> Halt {
    Halt::Wait(reason.because(message))
}

pub fn failed(reason: Reason, message: impl ToString) -> Halt {
    Halt::Fail(reason.because(message))
}

impl Halt {
    pub fn is_trouble(&self) -> bool {
        !matches!(self, Self::Wait(it) if it.reason == WAITING)
    }
}

impl From<Cause> for Halt {
    fn from(obstacle: Cause) -> Self {
        Self::Wait(obstacle)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<kube::Error> for Halt {
    fn from(error: kube::Error) -> Self {
        Self::Error(error.into())
    }
}

/// What a pass came to.
pub struct Verdict {
    pub obstacle: Option<Cause>,
    pub has_failed: bool,
}

impl Verdict {
    pub fn of(outcome: Result<(), Halt>) -> Result<Self, Error> {
        let (obstacle, has_failed) = match outcome {
            Ok(()) => (None, false),
            Err(Halt::Wait(obstacle)) => (Some(obstacle), false),
            Err(Halt::Fail(obstacle)) => (Some(obstacle), true),
            Err(Halt::Error(error)) => return Err(error),
        };
        Ok(Self {
            obstacle,
            has_failed,
        })
    }

    pub fn is_trouble(&self) -> bool {
        (self.obstacle.as_ref()).is_some_and(|it| it.reason != WAITING)
    }

    /// Gives the status's `message`.
    pub fn write(&self, all: &mut Vec<Condition>, generation: Option<i64>) -> Option<String> {
        conditions::set_unless(all, generation, READY, self.obstacle.as_ref());
        conditions::set_unless(all, generation, SUPPORTED, None);
        (self.obstacle.as_ref()).map(|it| conditions::shortened(&it.message))
    }

    pub async fn warn(
        &self,
        context: &Context,
        object: &impl Kind,
        old: &[Condition],
        new: &[Condition],
    ) {
        if self.is_trouble() {
            context.warn_of(object, &[READY], old, new).await;
        }
    }

    pub fn next(&self) -> Outcome {
        match &self.obstacle {
            _ if self.has_failed => Outcome::Done,
            Some(_) if self.is_trouble() => Outcome::Requeue(RETRY),
            Some(_) => Outcome::Requeue(POLL),
            None => Outcome::Done,
        }
    }
}
