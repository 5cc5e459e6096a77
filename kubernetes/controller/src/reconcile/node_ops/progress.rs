//! The life of an operation that is one order, as a function of what is stored and what is seen.

use davit_api::wire_name;
use davit_resources::{NodeAction, NodeState, OpsPhase, StorageNodeOpsSpec, StorageNodeOpsStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::agents::{CommandState, NodeCommand, STEP_LIMIT};
use crate::reconcile::node::serves;

pub enum Seen {
    NoNode,
    /// Says what for.
    Waiting(String),
    /// The operation has the node's lock.
    Locked {
        state: NodeState,
        /// Of its order, if that was sent.
        outcome: Option<CommandState>,
        /// The names of the node's volumes that are not online.
        absent_volumes: Vec<String>,
    },
    /// It has the lock, and says why the node cannot stop yet.
    Held(String),
}

pub fn order(spec: &StorageNodeOpsSpec) -> Option<NodeCommand> {
    let force = spec.force == Some(true);
    match spec.action {
        NodeAction::Shutdown => Some(NodeCommand::Shutdown { force }),
        NodeAction::Restart => Some(NodeCommand::Restart { force }),
        NodeAction::Suspend => Some(NodeCommand::Suspend),
        NodeAction::Resume => Some(NodeCommand::Resume),
        NodeAction::ReplaceDrive => Some(NodeCommand::ReplaceDrive(spec.drive.unwrap_or_default())),
        NodeAction::Remove | NodeAction::Migrate => None,
    }
}

pub fn has_ended(phase: Option<OpsPhase>) -> bool {
    matches!(phase, Some(OpsPhase::Succeeded | OpsPhase::Failed))
}

pub fn advance(
    spec: &StorageNodeOpsSpec,
    status: &mut StorageNodeOpsStatus,
    seen: Seen,
    now: &Time,
) {
    let (phase, message) = judge(spec, status, seen);
    let is_late = (status.started_at.as_ref()).is_some_and(|at| now.0 >= at.0 + STEP_LIMIT);
    let (phase, message) = match phase {
        OpsPhase::Running if is_late => (OpsPhase::Failed, format!("timed out: {message}")),
        _ => (phase, message),
    };
    (status.phase, status.message) = (Some(phase), Some(message));
    if phase != OpsPhase::Pending {
        status.started_at.get_or_insert_with(|| now.clone());
    }
    if has_ended(status.phase) {
        (status.sub_phase, status.completed_at) = (None, Some(now.clone()));
    }
}

fn judge(
    spec: &StorageNodeOpsSpec,
    status: &mut StorageNodeOpsStatus,
    seen: Seen,
) -> (OpsPhase, String) {
    use OpsPhase::{Failed, Pending, Running, Succeeded};
    let node = &spec.storage_node_ref;
    let (state, outcome, absent) = match seen {
        Seen::NoNode => {
            return (
                Failed,
                format!("this namespace has no StorageNode {node:?}"),
            );
        }
        Seen::Waiting(cause) => return (status.phase.unwrap_or(Pending), cause),
        Seen::Held(cause) => return (Running, cause),
        Seen::Locked {
            state,
            outcome,
            absent_volumes,
        } => (state, outcome, absent_volumes),
    };
    if outcome.is_some() {
        status.triggered = Some(true);
    }
    let has_arrived = match spec.action {
        NodeAction::Shutdown => state == NodeState::Offline,
        NodeAction::Suspend => state == NodeState::Suspended,
        NodeAction::Resume => state == NodeState::Online,
        NodeAction::ReplaceDrive => serves(state) || state == NodeState::Offline,
        _ => serves(state),
    };
    let needs_service = matches!(spec.action, NodeAction::Suspend | NodeAction::Resume);
    let reattaches = spec.action == NodeAction::Restart && spec.reattach_volume == Some(true);
    let is_now = format!("the node is {}", wire_name(state));
    match outcome {
        _ if spec.action == NodeAction::ReplaceDrive && spec.drive.is_none() => (
            Failed,
            "`drive` is missing; give an `id` from the node's `status.drives`".to_owned(),
        ),
        Some(CommandState::Failed(cause)) => (Failed, cause),
        _ if state == NodeState::Removed => (Failed, is_now),
        None if needs_service && state == NodeState::Offline => {
            (Failed, format!("{is_now}; restart it first"))
        }
        Some(CommandState::Done) if has_arrived && reattaches && !absent.is_empty() => (
            Running,
            format!("waiting for the volumes {}", absent.join(", ")),
        ),
        Some(CommandState::Done) if has_arrived => (Succeeded, is_now),
        _ => (Running, is_now),
    }
}

#[cfg(test)]
mod tests {
    use NodeState::{Offline, Online};
    use OpsPhase::{Failed, Running, Succeeded};

    use super::*;

    fn after(
        action: NodeAction,
        state: NodeState,
        outcome: Option<CommandState>,
        absent: &[&str],
        late: bool,
    ) -> OpsPhase {
        let spec = StorageNodeOpsSpec {
            action,
            reattach_volume: Some(true),
            ..Default::default()
        };
        let mut now = crate::runtime::conditions::now();
        let mut status = StorageNodeOpsStatus {
            started_at: Some(now.clone()),
            ..Default::default()
        };
        now.0 += STEP_LIMIT * late.into();
        let absent_volumes = absent.iter().map(ToString::to_string).collect();
        advance(
            &spec,
            &mut status,
            Seen::Locked {
                state,
                outcome,
                absent_volumes,
            },
            &now,
        );
        assert_eq!(status.completed_at.is_some(), has_ended(status.phase));
        status.phase.unwrap()
    }

    #[test]
    fn a_restart_succeeds_only_once_it_has_happened_and_the_volumes_are_back() {
        let restart =
            |outcome, absent, late| after(NodeAction::Restart, Online, outcome, absent, late);
        assert_eq!(restart(None, &[], false), Running);
        assert_eq!(restart(Some(CommandState::Running), &[], false), Running);
        assert_eq!(restart(Some(CommandState::Done), &["v"], false), Running);
        assert_eq!(restart(Some(CommandState::Done), &["v"], true), Failed);
        assert_eq!(restart(Some(CommandState::Done), &[], true), Succeeded);
    }

    #[test]
    fn what_cannot_succeed_fails_at_once() {
        assert_eq!(
            after(NodeAction::Suspend, Offline, None, &[], false),
            Failed
        );
        let removed = after(NodeAction::Restart, NodeState::Removed, None, &[], false);
        assert_eq!(removed, Failed);
    }
}
