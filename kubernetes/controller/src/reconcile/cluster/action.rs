//! A cluster's actions, as a state machine whose whole state is in the status.
//!
//! [`begin`] takes up a new wish, [`orders`] says what the stored state calls for, and [`advance`]
//! moves on by what came of that. Orders are carried out once however often they are sent.

use std::collections::BTreeMap;

use davit_api::wire_name;
use davit_resources::{
    ActionState, ActionStatus, ClusterAction, ClusterState, NodeRecycleStatus, NodeState,
    StorageCluster, StorageClusterStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::state::{Member, Roster};
use super::{recycle, settings};
use crate::agents::{CommandState, NodeCommand, STEP_LIMIT};
use crate::names;
use crate::reconcile::node::serves;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Node(NodeCommand),
    RefreshAgent,
}

/// By the names of the nodes that were sent a command.
pub type Outcomes = BTreeMap<String, CommandState>;

pub enum Verdict {
    Wait(String),
    /// Data is being copied, which takes as long as it takes.
    Outlast(String),
    /// A step is done, so the next gets its own time.
    Moved(String),
    Succeed,
    Fail(String),
}

pub fn running(status: &StorageClusterStatus) -> Option<ClusterAction> {
    let stored = status.action_status.as_ref()?;
    let action = serde_json::from_value(json!(stored.action)).ok()?;
    (stored.state == Some(ActionState::Running)).then_some(action)
}

/// The annotation that holds a [`Receipt`]. Unlike the status, it is restored from a backup.
pub const RECEIPT: &str = "davit.internal/action-taken";

/// Says that the action in the spec has been taken up.
#[derive(Serialize, Deserialize)]
struct Receipt {
    uid: Option<String>,
    action: ClusterAction,
    state: ActionState,
}

/// What the annotation is to hold, once [`begin`] has had its say.
pub fn receipt(cluster: &StorageCluster, status: &StorageClusterStatus) -> Option<String> {
    let receipt = Receipt {
        uid: cluster.uid(),
        action: cluster.spec.action?,
        state: status.action_status.as_ref()?.state?,
    };
    Some(json!(receipt).to_string())
}

/// How the action had ended when the cluster was saved, if that has been restored since.
fn earlier_run(
    cluster: &StorageCluster,
    status: &StorageClusterStatus,
) -> Option<(ActionState, String)> {
    let receipt: Receipt = serde_json::from_str(cluster.annotations().get(RECEIPT)?).ok()?;
    let is_restored = receipt.uid != cluster.uid() || status.action_status.is_none();
    let (state, how) = match receipt.state {
        ActionState::Running => (ActionState::Failed, "while this action ran"),
        ended => (ended, "after this action had ended"),
    };
    let message = format!(
        "the cluster is restored as it was {how}; to run it again, clear `action` and set it anew"
    );
    (is_restored && cluster.spec.action == Some(receipt.action)).then_some((state, message))
}

/// An edit of another field must not restart a cluster again. So an action that has ended runs anew
/// only after it was cleared, which shows as a new generation of the same spec if we missed that.
pub fn begin(
    cluster: &StorageCluster,
    status: &mut StorageClusterStatus,
    roster: &Roster,
    now: &Time,
) {
    let generation = cluster.metadata.generation;
    let digest = Some(names::tag(&[&json!(cluster.spec).to_string()]));
    let is_running = running(status).is_some();
    let Some(wish) = cluster.spec.action else {
        (status.action_status.iter_mut()).for_each(|stored| stored.spec_digest = None);
        return;
    };
    let earlier = earlier_run(cluster, status);
    if let Some(stored) = &mut status.action_status
        && earlier.is_none()
        && stored.action == Some(wire_name(wish))
    {
        let is_repeated = stored.observed_generation < generation && stored.spec_digest == digest;
        if is_running || !(stored.spec_digest.is_none() || is_repeated) {
            stored.spec_digest = digest;
            // The generation of a running action names its orders.
            if !is_running {
                stored.observed_generation = generation;
            }
            return;
        }
    }
    let recycles = wish == ClusterAction::NodeRecycle && earlier.is_none();
    let (state, message) = earlier.unzip();
    status.action_status = Some(ActionStatus {
        action: Some(wire_name(wish)),
        state: state.or(Some(ActionState::Running)),
        message,
        updated_at: Some(now.clone()),
        observed_generation: generation,
        triggered: Some(false),
        spec_digest: digest,
        ..ActionStatus::default()
    });
    status.node_recycle_status = recycles.then(|| NodeRecycleStatus {
        pending_nodes: roster.members.iter().map(|it| it.uuid.clone()).collect(),
        ..NodeRecycleStatus::default()
    });
}

/// Comes before any order, since a status from a restored etcd may be hours old.
pub fn expire(cluster: &StorageCluster, status: &mut StorageClusterStatus, now: &Time) {
    let is_late = |stored: &&mut ActionStatus| {
        stored.state == Some(ActionState::Running)
            && (stored.updated_at.as_ref()).is_some_and(|it| now.0 >= it.0 + STEP_LIMIT)
    };
    if let Some(stored) = status.action_status.as_mut().filter(is_late) {
        let wait = stored.message.take().unwrap_or_default();
        (stored.state, stored.updated_at) = (Some(ActionState::Failed), Some(now.clone()));
        stored.message = Some(format!("timed out: {wait}"));
        stored.observed_generation = cluster.metadata.generation;
    }
}

pub fn orders<'a>(status: &StorageClusterStatus, roster: &'a Roster) -> Vec<(&'a Member, Command)> {
    let all = |order, wanted: fn(&Member) -> bool| {
        let chosen = roster.members.iter().filter(|member| wanted(member));
        chosen.map(|it| (it, Command::Node(order))).collect()
    };
    let restart = NodeCommand::Restart { force: false };
    let mut orders: Vec<_> = match running(status) {
        Some(ClusterAction::Activate | ClusterAction::Start) => all(restart, |member| {
            matches!(member.state, NodeState::Offline | NodeState::Down)
        }),
        Some(ClusterAction::Shutdown) => all(NodeCommand::Shutdown { force: false }, |_| true),
        // One order, so that no node stays down if the controller ends between the halves.
        Some(ClusterAction::Restart) => all(restart, |_| true),
        Some(ClusterAction::NodeRecycle) => Vec::from_iter(recycle::order(status, roster)),
        Some(ClusterAction::Expand) | None => Vec::new(),
    };
    orders.retain(|(member, _)| !member.locked && member.held.is_none());
    orders
}

pub fn advance(
    cluster: &StorageCluster,
    status: &mut StorageClusterStatus,
    roster: &Roster,
    outcomes: &Outcomes,
    now: &Time,
) {
    let Some(action) = running(status) else {
        return;
    };
    let failure = outcomes.iter().find_map(|(node, outcome)| match outcome {
        CommandState::Failed(cause) => Some(Verdict::Fail(format!("{node}: {cause}"))),
        _ => None,
    });
    let verdict = failure.unwrap_or_else(|| judge(cluster, action, status, roster, outcomes));
    let stored = status.action_status.get_or_insert_default();
    let has_lasted = |limit| (stored.updated_at.as_ref()).is_some_and(|it| now.0 >= it.0 + limit);
    let (is_half_over, is_late) = (has_lasted(STEP_LIMIT / 2), has_lasted(STEP_LIMIT));
    if !outcomes.is_empty() {
        stored.triggered = Some(true);
    }
    let (state, message) = match verdict {
        Verdict::Wait(message) if !is_late => return stored.message = Some(message),
        Verdict::Wait(message) => (ActionState::Failed, format!("timed out: {message}")),
        Verdict::Outlast(message) if !is_half_over => return stored.message = Some(message),
        Verdict::Moved(message) | Verdict::Outlast(message) => (ActionState::Running, message),
        Verdict::Succeed => (
            ActionState::Success,
            format!("{} is done", wire_name(action)),
        ),
        Verdict::Fail(message) => (ActionState::Failed, message),
    };
    (stored.state, stored.message) = (Some(state), Some(message));
    stored.updated_at = Some(now.clone());
    if state != ActionState::Running {
        stored.observed_generation = cluster.metadata.generation;
    }
}

fn judge(
    cluster: &StorageCluster,
    action: ClusterAction,
    status: &mut StorageClusterStatus,
    roster: &Roster,
    outcomes: &Outcomes,
) -> Verdict {
    let is_done = |member: &Member| outcomes.get(&member.name) == Some(&CommandState::Done);
    let mut late = match action {
        ClusterAction::NodeRecycle => return recycle::judge(cluster, status, roster, outcomes),
        ClusterAction::Shutdown => {
            roster.names(|it| !is_done(it) || it.state != NodeState::Offline)
        }
        ClusterAction::Restart => roster.names(|it| !is_done(it) || !serves(it.state)),
        _ => roster.names(|it| !serves(it.state)),
    };
    if action == ClusterAction::Expand {
        late.extend(roster.awaited.iter().map(String::as_str));
    }
    let needs_activity = !matches!(action, ClusterAction::Shutdown | ClusterAction::Restart);
    match settings::unservable(&cluster.spec) {
        _ if !late.is_empty() => Verdict::Wait(format!("waiting for {}", late.join(", "))),
        Some(obstacle) if needs_activity => Verdict::Fail(obstacle.message),
        _ if needs_activity && status.status == Some(ClusterState::Unready) => {
            Verdict::Wait("waiting for enough nodes to activate the cluster".to_owned())
        }
        _ => Verdict::Succeed,
    }
}

#[cfg(test)]
mod tests;
