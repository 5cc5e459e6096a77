//! An operation that is one command to its node.

use davit_api::wire_name;
use davit_policy::Outcome;
use davit_policy::node::{CommandState, NodeState, StopKind};
use davit_policy::node_ops::{NodeAction, command};
use davit_resources::{OpsPhase, StorageNodeOpsStatus};

use super::observe::{self, Operation};
use super::status;
use crate::runtime::is_deleted;

/// Sends the command once `Running` is stored, and the node's mirrors can do without the node.
/// `None` for an action with several steps.
pub async fn run(op: &Operation<'_>, status: &mut StorageNodeOpsStatus) -> Option<Outcome> {
    let Operation { context, ops, node } = *op;
    let spec = &ops.spec;
    let command = command::of(spec.action, spec.force == Some(true), spec.drive)?;
    if spec.action == NodeAction::ReplaceDrive && spec.drive.is_none() {
        let cause = "`drive` is missing; give an `id` from the node's `status.drives`";
        return Some(Outcome::aborted(cause));
    }
    if command::is_planned_stop(command) && status.triggered != Some(true) {
        status::request_stop(status, true);
        if let Some(blocker) = context.stop_blocker(node, StopKind::Planned) {
            return Some(Outcome::waiting(blocker));
        }
    }
    // A status from a restored etcd may be hours old, and the agent has forgotten the command by then.
    let is_running = ops.phase() == Some(OpsPhase::Running) && !status::is_late(status);

    let reply = match is_running && !is_deleted(ops) && !node.is_removed() {
        true => op.send(command).await,
        false => None,
    };
    if reply.is_some() {
        status.triggered = Some(true);
    }
    // Until then a hook may keep the node up for long. Afterwards its legs must be able to return.
    if reply == Some(CommandState::Done) {
        status::request_stop(status, false);
    }
    let awaited = observe::awaited_volumes(op);
    let state = node.state().unwrap_or(NodeState::Unknown);
    let outcome = command::progress(spec.action, state, reply, &awaited);
    Some(match outcome {
        Outcome::Done => status::succeed(status, format!("the node is {}", wire_name(state))),
        _ => outcome,
    })
}
