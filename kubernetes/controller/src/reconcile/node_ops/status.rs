//! How an operation records its way, and the Events that this raises.

use std::time::Duration;

use davit_api::wire_name;
use davit_policy::node::is_overdue;
use davit_policy::node_ops::{OpsSubPhase, steps};
use davit_policy::{Cause, Outcome, Reason, shortened};
use davit_resources::{
    HasConditions, OpsPhase, STOPPING, StorageNode, StorageNodeOps, StorageNodeOpsStatus as Status,
};
use kube::ResourceExt;

use crate::runtime::{Draft, READY, Result, SUPPORTED, conditions};
use crate::state::Context;

/// False while an operation with several steps waits. Its time is when the present wait began.
const PROGRESSING: &str = "Progressing";
/// There is nothing to tell yet, so the phase and message stand.
pub const UNCHANGED: Outcome = Outcome::Requeue(Duration::from_secs(1));

pub fn enter(status: &mut Status, step: OpsSubPhase) -> Outcome {
    status.sub_phase = Some(step);
    request_stop(status, false);
    Outcome::progressing(wire_name(step).to_lowercase())
}

pub fn succeed(status: &mut Status, message: impl AsRef<str>) -> Outcome {
    status.message = Some(shortened(message.as_ref()));
    Outcome::Done
}

/// Once this is stored, the node's reconciler marks the node as stopping, or no longer does.
pub fn request_stop(status: &mut Status, is_requested: bool) {
    let (all, generation) = (&mut status.conditions, status.observed_generation);
    let text = "the node's mirrors must do without it";
    match is_requested {
        true => conditions::set(all, generation, STOPPING, true, Reason::StopRequested, text),
        false => all.retain(|it| it.type_ != STOPPING),
    }
}

/// Whether an operation that is one command has used up its time.
pub fn is_late(status: &Status) -> bool {
    let started = status.started_at.as_ref().map(|it| it.0);
    is_overdue(started, conditions::now().0)
}

pub fn unless_too_long(status: &Status, outcome: Outcome) -> Outcome {
    match is_late(status) {
        true => steps::time_out(outcome),
        false => outcome,
    }
}

/// For an operation with several steps, in which each wait has its own time.
pub fn unless_overdue(status: &Status, outcome: Outcome) -> Outcome {
    let stored = status.condition(PROGRESSING);
    let stored = stored.and_then(|it| Some((it.reason.parse().ok()?, it.last_transition_time.0)));
    steps::unless_overdue(outcome, status.sub_phase, stored, conditions::now().0)
}

pub fn set_progressing(status: &mut Status, outcome: &Outcome) {
    if let Outcome::Waiting(cause) | Outcome::Blocked(cause) = outcome {
        let (all, generation) = (&mut status.conditions, status.observed_generation);
        let Cause { reason, message } = cause;
        let holds = *reason == Reason::Progressing;
        all.retain(|it| it.type_ != PROGRESSING || it.reason == *reason);
        conditions::set(all, generation, PROGRESSING, holds, reason, message);
    }
}

pub fn record(status: &mut Status, outcome: &Outcome) {
    let phase = match outcome {
        Outcome::Requeue(_) => return,
        Outcome::Waiting(_) | Outcome::Blocked(_) => OpsPhase::Running,
        Outcome::Done => OpsPhase::Succeeded,
        Outcome::Failed(_) => OpsPhase::Failed,
    };
    status.phase = Some(phase);
    status.started_at.get_or_insert_with(conditions::now);
    if let Some(cause) = outcome.cause() {
        status.message = Some(shortened(&cause.message));
    }
    if phase != OpsPhase::Running {
        (status.sub_phase, status.completed_at) = (None, Some(conditions::now()));
        (status.conditions).retain(|it| it.type_ != PROGRESSING && it.type_ != STOPPING);
    }
}

pub async fn store(
    context: &Context,
    mut draft: Draft<'_, StorageNodeOps>,
    node: Option<&StorageNode>,
) -> Result {
    let phase = draft.status.phase;
    let message = draft.status.message.clone().unwrap_or_default();
    let succeeded = phase == Some(OpsPhase::Succeeded);
    draft.set_condition_to(READY, succeeded, wire_name(phase), &message);
    draft.set_condition(SUPPORTED, None);
    let old = draft.save().await?;

    let (ops, new, action) = (&draft.object, &draft.status, draft.object.spec.action);
    let text = format!("{} {}: {message}", wire_name(action), ops.name_any());
    let wait = conditions::changed(&old.conditions, &new.conditions, PROGRESSING);
    let wait = wait.filter(|it| it.reason != Reason::Progressing && it.reason != Reason::Waiting);
    let warning = match phase {
        Some(OpsPhase::Failed) => Some("OpsFailed"),
        _ => wait.map(|it| it.reason.as_str()),
    };
    if let Some(reason) = warning {
        context.warn(ops, reason, &text).await;
        if let Some(node) = node {
            context.warn(node, reason, &text).await;
        }
    }
    let entered = new.sub_phase.filter(|_| old.sub_phase != new.sub_phase);
    if let Some(reason) = steps::milestone(action, succeeded, entered) {
        context.note(ops, reason, &text).await;
        if let Some(node) = node {
            context.note(node, reason, &text).await;
        }
    }
    if succeeded {
        context.note(ops, "OpsSucceeded", &text).await;
    }
    Ok(())
}
