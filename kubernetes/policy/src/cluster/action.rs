//! A cluster's actions, as a state machine whose whole state is in the status.
//!
//! [`ActionProgress::begin`] takes up a new action, [`ActionProgress::commands`] says what the
//! stored state calls for, and [`ActionProgress::advance`] moves on by what came of that. A command
//! is carried out once, however often it is sent.

mod recycle;
mod types;

use davit_api::wire_name;

use super::observed::{ClusterState, Member, ObservedCluster};
use crate::node::{CommandState, NodeCommand, NodeState, STEP_LIMIT, is_overdue};
use crate::{Outcome, Reason, Time};
pub use types::*;

/// What a cluster's spec and metadata ask for.
#[derive(Clone, Default)]
pub struct DesiredAction {
    pub action: Option<ClusterAction>,
    /// Whether a recycle replaces each worker's agent.
    pub refreshes_agents: bool,
    pub uid: Option<String>,
    pub generation: Option<i64>,
    pub spec_digest: String,
    pub receipt: Option<Receipt>,
}

impl ActionProgress {
    /// An edit of another field must not restart a cluster again. So an action that has ended runs
    /// anew only after it was cleared. If we missed that, it shows as a new generation of the same spec.
    pub fn begin(&mut self, desired: &DesiredAction, cluster: &ObservedCluster, now: Time) {
        let (generation, digest) = (desired.generation, Some(desired.spec_digest.clone()));
        let is_running = self.running().is_some();
        let Some(action) = desired.action else {
            (self.action_status.iter_mut()).for_each(|stored| stored.spec_digest = None);
            return;
        };
        let earlier = self.earlier_run(desired);
        if let Some(stored) = &mut self.action_status
            && earlier.is_none()
            && stored.action == Some(wire_name(action))
        {
            let is_repeated =
                stored.observed_generation < generation && stored.spec_digest == digest;
            if is_running || !(stored.spec_digest.is_none() || is_repeated) {
                stored.spec_digest = digest;
                // The generation of a running action names its commands.
                if !is_running {
                    stored.observed_generation = generation;
                }
                return;
            }
        }
        let recycles = action == ClusterAction::NodeRecycle && earlier.is_none();
        let (state, message) = earlier.unzip();
        self.action_status = Some(ActionStatus {
            action: Some(wire_name(action)),
            state: state.or(Some(ActionState::Running)),
            message,
            updated_at: Some(now),
            observed_generation: generation,
            triggered: Some(false),
            spec_digest: digest,
            ..ActionStatus::default()
        });
        self.node_recycle_status = recycles.then(|| NodeRecycleStatus {
            pending_nodes: cluster.members.iter().map(|it| it.uuid.clone()).collect(),
            ..NodeRecycleStatus::default()
        });
    }

    /// How the action had ended when the cluster was saved, if the cluster has been restored since.
    fn earlier_run(&self, desired: &DesiredAction) -> Option<(ActionState, String)> {
        let receipt = desired.receipt.as_ref()?;
        let is_restored = receipt.uid != desired.uid || self.action_status.is_none();
        let (state, how) = match receipt.state {
            ActionState::Running => (ActionState::Failed, "while this action ran"),
            ended => (ended, "after this action had ended"),
        };
        let message = format!(
            "the cluster is restored as it was {how}; to run it again, clear `action` and set it anew"
        );
        (is_restored && desired.action == Some(receipt.action)).then_some((state, message))
    }

    /// What the annotation must hold after [`Self::begin`].
    pub fn receipt(&self, desired: &DesiredAction) -> Option<Receipt> {
        Some(Receipt {
            uid: desired.uid.clone(),
            action: desired.action?,
            state: self.action_status.as_ref()?.state?,
        })
    }

    /// Comes before any command, since a status from a restored etcd may be hours old.
    pub fn expire(&mut self, desired: &DesiredAction, now: Time) {
        if let Some(stored) = &mut self.action_status
            && stored.state == Some(ActionState::Running)
            && is_overdue(stored.updated_at.map(|it| it.0), now.0)
        {
            let wait = stored.message.take().unwrap_or_default();
            (stored.state, stored.updated_at) = (Some(ActionState::Failed), Some(now));
            stored.message = Some(format!("timed out: {wait}"));
            stored.observed_generation = desired.generation;
        }
    }

    pub fn commands<'a>(&self, cluster: &'a ObservedCluster) -> Vec<(&'a Member, Command)> {
        let all = |command, wanted: fn(&Member) -> bool| {
            let chosen = cluster.members.iter().filter(|member| wanted(member));
            chosen.map(|it| (it, Command::Node(command))).collect()
        };
        let restart = NodeCommand::Restart { force: false };
        let mut commands: Vec<_> = match self.running() {
            Some(ClusterAction::Activate | ClusterAction::Start) => all(restart, |member| {
                matches!(member.state, NodeState::Offline | NodeState::Down)
            }),
            Some(ClusterAction::Shutdown) => all(NodeCommand::Shutdown { force: false }, |_| true),
            // One command, so that no node stays down if the controller ends between the halves.
            Some(ClusterAction::Restart) => all(restart, |_| true),
            Some(ClusterAction::NodeRecycle) => {
                let recycle = self.node_recycle_status.as_ref();
                Vec::from_iter(recycle.and_then(|it| recycle::command(it, cluster)))
            }
            Some(ClusterAction::Expand) | None => Vec::new(),
        };
        commands.retain(|(member, _)| !member.locked && member.stop_blocker.is_none());
        commands
    }

    /// `state` is that of the cluster.
    pub fn advance(
        &mut self,
        desired: &DesiredAction,
        (cluster, state): (&ObservedCluster, Option<ClusterState>),
        replies: &Replies,
        now: Time,
    ) {
        let Some(action) = self.running() else {
            return;
        };
        let failure = replies.iter().find_map(|(node, reply)| match reply {
            CommandState::Failed(cause) => Some(Outcome::aborted(format!("{node}: {cause}"))),
            _ => None,
        });
        let outcome = failure.unwrap_or_else(|| match action {
            ClusterAction::NodeRecycle => {
                let recycle = self.node_recycle_status.get_or_insert_default();
                recycle::advance(recycle, desired.refreshes_agents, cluster, replies)
            }
            _ => progress_of_all(action, cluster, state, replies),
        });
        let stored = self.action_status.get_or_insert_default();
        if !replies.is_empty() {
            stored.triggered = Some(true);
        }
        let has_lasted = |limit| stored.updated_at.is_some_and(|it| now.0 >= it.0 + limit);
        let (state, message) = match outcome {
            Outcome::Requeue(_) => return,
            Outcome::Done => (
                ActionState::Success,
                format!("{} is done", wire_name(action)),
            ),
            Outcome::Failed(cause) => (ActionState::Failed, cause.message),
            Outcome::Waiting(cause) | Outcome::Blocked(cause) => match cause.reason {
                // A step is done, so the next gets its own time.
                Reason::Progressing => (ActionState::Running, cause.message),
                // A resync has no time limit, so the time is renewed before it runs out.
                Reason::Resyncing if has_lasted(STEP_LIMIT / 2) => {
                    (ActionState::Running, cause.message)
                }
                _ if has_lasted(STEP_LIMIT) => {
                    (ActionState::Failed, format!("timed out: {}", cause.message))
                }
                _ => return stored.message = Some(cause.message),
            },
        };
        (stored.state, stored.message, stored.updated_at) = (Some(state), Some(message), Some(now));
        if state != ActionState::Running {
            stored.observed_generation = desired.generation;
        }
    }
}

/// For the actions that take all nodes at once.
fn progress_of_all(
    action: ClusterAction,
    cluster: &ObservedCluster,
    state: Option<ClusterState>,
    replies: &Replies,
) -> Outcome {
    let is_done = |member: &Member| replies.get(&member.name) == Some(&CommandState::Done);
    let mut late = cluster.names(|it| match action {
        ClusterAction::Shutdown => !is_done(it) || it.state != NodeState::Offline,
        ClusterAction::Restart => !is_done(it) || !it.state.serves(),
        _ => !it.state.serves(),
    });
    if action == ClusterAction::Expand {
        late.extend(cluster.awaited.iter().map(String::as_str));
    }
    if !late.is_empty() {
        Outcome::waiting(format!("waiting for {}", late.join(", ")))
    } else if matches!(action, ClusterAction::Shutdown | ClusterAction::Restart) {
        Outcome::Done
    } else if let Some(cause) = &cluster.unservable {
        Outcome::Failed(cause.clone())
    } else if state == Some(ClusterState::Unready) {
        Outcome::waiting("waiting for enough nodes to activate the cluster")
    } else {
        Outcome::Done
    }
}

#[cfg(test)]
mod tests;
