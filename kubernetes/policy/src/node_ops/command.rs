//! An operation that is one command to its node.

use davit_api::wire_name;
use uuid::Uuid;

use super::NodeAction;
use crate::Outcome;
use crate::node::{CommandState, NodeCommand, NodeState};

/// `None` for an action with several steps.
pub fn of(action: NodeAction, force: bool, drive: Option<Uuid>) -> Option<NodeCommand> {
    match action {
        NodeAction::Shutdown => Some(NodeCommand::Shutdown { force }),
        NodeAction::Restart => Some(NodeCommand::Restart { force }),
        NodeAction::Suspend => Some(NodeCommand::Suspend),
        NodeAction::Resume => Some(NodeCommand::Resume),
        NodeAction::ReplaceDrive => Some(NodeCommand::ReplaceDrive(drive.unwrap_or_default())),
        NodeAction::Remove | NodeAction::Migrate => None,
    }
}

/// Whether the node's mirrors must do without it first.
pub fn is_planned_stop(command: NodeCommand) -> bool {
    use NodeCommand::{Restart, Shutdown};
    matches!(
        command,
        Shutdown { force: false } | Restart { force: false }
    )
}

/// `reply` is `None` if the command was not sent. `awaited` are the node's volumes that are not
/// online, if the operation says `reattachVolume`.
pub fn progress(
    action: NodeAction,
    state: NodeState,
    reply: Option<CommandState>,
    awaited: &[String],
) -> Outcome {
    let has_arrived = match action {
        NodeAction::Shutdown => state == NodeState::Offline,
        NodeAction::Suspend => state == NodeState::Suspended,
        NodeAction::Resume => state == NodeState::Online,
        NodeAction::ReplaceDrive => state.serves() || state == NodeState::Offline,
        _ => state.serves(),
    };
    let needs_service = matches!(action, NodeAction::Suspend | NodeAction::Resume);
    let is_now = format!("the node is {}", wire_name(state));
    match reply {
        Some(CommandState::Failed(cause)) => Outcome::aborted(cause),
        _ if state == NodeState::Removed => Outcome::aborted(is_now),
        None if needs_service && state == NodeState::Offline => {
            Outcome::aborted(format!("{is_now}; restart it first"))
        }
        Some(CommandState::Done)
            if has_arrived && action == NodeAction::Restart && !awaited.is_empty() =>
        {
            Outcome::waiting(format!("waiting for the volumes {}", awaited.join(", ")))
        }
        Some(CommandState::Done) if has_arrived => Outcome::Done,
        _ => Outcome::waiting(is_now),
    }
}

#[cfg(test)]
mod tests {
    use CommandState::{Done, Running};
    use NodeAction::{Restart, Suspend};
    use NodeState::{Offline, Online, Removed};

    use super::*;
    use crate::node_ops::steps::time_out;

    #[test]
    fn a_restart_succeeds_only_once_it_has_happened_and_the_volumes_are_back() {
        let restart = |reply, absent| progress(Restart, Online, reply, absent);
        let absent = ["v".to_owned()];
        assert!(matches!(restart(None, &[]), Outcome::Waiting(_)));
        assert!(matches!(restart(Some(Running), &[]), Outcome::Waiting(_)));
        assert!(matches!(restart(Some(Done), &absent), Outcome::Waiting(_)));
        assert!(matches!(
            time_out(restart(Some(Done), &absent)),
            Outcome::Failed(_)
        ));
        assert_eq!(time_out(restart(Some(Done), &[])), Outcome::Done);
    }

    #[test]
    fn what_cannot_succeed_fails_at_once() {
        for (action, state) in [(Suspend, Offline), (Restart, Removed)] {
            assert!(matches!(
                progress(action, state, None, &[]),
                Outcome::Failed(_)
            ));
        }
    }
}
