//! The state of a node, by what is stored of it and what its agent reports.

use davit_api::{DriveStatus, Node, NodeStatus, wire_name};
use jiff::Timestamp;

use super::state::{NodeState, is_overdue};
use crate::{Cause, Reason};

pub struct Health {
    pub uuid: Option<String>,
    pub state: NodeState,
    /// Why it is not healthy.
    pub cause: Option<Cause>,
}

/// `uuid`, `state` and `posted_at` are from the node's status. `report` is an error if the agent
/// cannot be asked, and `None` if the agent lacks the node.
pub fn assess(
    uuid: Option<&str>,
    state: Option<NodeState>,
    posted_at: Option<Timestamp>,
    report: Result<Option<&Node>, &Cause>,
    now: Timestamp,
) -> Health {
    use NodeState::{Down, InCreation, Removed, Timeout, Unreachable};
    use NodeStatus::{Offline, Online, Suspended};
    let is_removed = state == Some(Removed);
    // In any other state, an add may yet be undone.
    let is_added = |it: &&Node| !is_removed && matches!(it.status, Online | Suspended | Offline);
    let added = report.ok().flatten().filter(is_added);
    let uuid = (uuid.map(str::to_owned)).or(added.map(|it| it.uuid.to_string()));
    let (state, cause) = match (report, &uuid) {
        _ if is_removed => unhealthy(Removed, Reason::Removed, "it was removed from its cluster"),
        (_, None) if is_overdue(posted_at, now) => {
            unhealthy(Timeout, Reason::Timeout, "it is not added yet")
        }
        (_, None) => unhealthy(InCreation, Reason::InCreation, "it is not added yet"),
        (Err(cause), _) => (Unreachable, Some(cause.clone())),
        (Ok(None), _) => unhealthy(Down, Reason::Absent, "its agent does not have it"),
        (Ok(Some(node)), Some(uuid)) if node.uuid.to_string() != *uuid => {
            let message = format!("its agent has the node {} in its place", node.uuid);
            unhealthy(Down, Reason::Replaced, &message)
        }
        (Ok(Some(node)), _) => reported_state(node),
    };
    Health { uuid, state, cause }
}

fn reported_state(node: &Node) -> (NodeState, Option<Cause>) {
    use NodeState::{Down, InRestart, InShutdown, Offline, Online, Suspended, Unreachable};
    let bad = (node.drives.iter()).filter(|it| it.status != DriveStatus::Online);
    let bad = bad.map(|it| format!("the drive {} is {}", it.name(), wire_name(it.status)));
    let bad = bad.collect::<Vec<_>>().join("; ");
    let drives = (!bad.is_empty()).then(|| Reason::DriveNotOnline.because(bad));
    let cause = node.reason.as_deref().unwrap_or_default();
    match node.status {
        NodeStatus::Online => (Online, drives),
        NodeStatus::Suspended => (Suspended, drives),
        NodeStatus::Starting => unhealthy(InRestart, Reason::Starting, "it is starting"),
        NodeStatus::Unresponsive => unhealthy(Unreachable, Reason::Unresponsive, cause),
        NodeStatus::Failed => unhealthy(Down, Reason::Failed, cause),
        _ if is_shut_down(node) => unhealthy(Offline, Reason::ShutDown, "it was shut down"),
        NodeStatus::Offline | NodeStatus::Removing => {
            unhealthy(InShutdown, Reason::ShuttingDown, "it is shutting down")
        }
    }
}

fn unhealthy(state: NodeState, reason: Reason, message: &str) -> (NodeState, Option<Cause>) {
    (state, Some(reason.because(message)))
}

pub fn serves(node: &Node) -> bool {
    matches!(node.status, NodeStatus::Online | NodeStatus::Suspended)
}

/// It was told to stop, and its sidecar has ended.
pub fn is_shut_down(node: &Node) -> bool {
    node.status == NodeStatus::Offline && node.pid.is_none()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::STEP_LIMIT;

    #[test]
    fn an_add_that_never_ends_times_out() {
        let posted = Timestamp::UNIX_EPOCH;
        let state = |now| assess(None, None, Some(posted), Ok(None), now).state;
        assert_eq!(state(posted), NodeState::InCreation);
        assert_eq!(state(posted + STEP_LIMIT), NodeState::Timeout);
    }
}
