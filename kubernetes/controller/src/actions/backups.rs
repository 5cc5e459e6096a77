//! What the reconcilers of backups, restores and buckets have in common.
//!
//! Agents move the data, each piece of work as a [`task`]. Its id is in an object before an agent is
//! asked, so a controller that restarts asks for the same work, and finds it running or done.

pub mod discovery;
pub mod keys;
pub mod task;

use davit_policy::{Cause, Outcome};
use davit_resources::HasConditions;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::runtime::{Kind, READY, SUPPORTED, conditions};
use crate::state::Context;

/// Returns the status's `message`.
pub fn set_ready(
    all: &mut Vec<Condition>,
    generation: Option<i64>,
    cause: Option<&Cause>,
) -> Option<String> {
    conditions::set_unless(all, generation, READY, cause);
    conditions::set_unless(all, generation, SUPPORTED, None);
    cause.map(|it| davit_policy::shortened(&it.message))
}

/// Raises an Event if `Ready` is false for a new reason, unless that is only a wait.
pub async fn warn_unless_waiting<S: HasConditions>(
    context: &Context,
    object: &impl Kind,
    outcome: &Outcome,
    [old, new]: [&S; 2],
) {
    if outcome.is_blocked_or_failed() {
        (context.warn_of(object, &[READY], old.conditions(), new.conditions())).await;
    }
}
