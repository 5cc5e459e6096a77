//! The action that restarts every node, one at a time.

use davit_api::wire_name;
use davit_resources::ClusterAction::NodeRecycle;
use davit_resources::RecyclePhase::{
    Rebalancing, Restarting, ShuttingDown, SnodeRefresh, SnodeRefreshWait, Unknown,
};
use davit_resources::{NodeRecycleStatus, NodeState, StorageCluster, StorageClusterStatus};

use super::action::{Command, Outcomes, Verdict, running};
use super::state::{Member, Roster};
use crate::agents::{CommandState, NodeCommand};
use crate::reconcile::node::serves;

const SHUT_DOWN: Command = Command::Node(NodeCommand::Shutdown { force: false });

fn current<'a>(progress: &NodeRecycleStatus, roster: &'a Roster) -> Option<&'a Member> {
    let uuid = progress.pending_nodes.first()?;
    roster.members.iter().find(|member| member.uuid == *uuid)
}

/// The node whose turn it is to stop. Its mirrors must be asked before each order.
pub fn leaving<'a>(
    status: &StorageClusterStatus,
    roster: &'a mut Roster,
) -> Option<&'a mut Member> {
    let (member, command) =
        order(status, roster).filter(|_| running(status) == Some(NodeRecycle))?;
    let name = (command == SHUT_DOWN).then(|| member.name.clone())?;
    roster.members.iter_mut().find(|it| it.name == name)
}

pub fn order<'a>(
    status: &StorageClusterStatus,
    roster: &'a Roster,
) -> Option<(&'a Member, Command)> {
    let progress = status.node_recycle_status.as_ref()?;
    let command = match progress.node_phase? {
        ShuttingDown if progress.phase_triggered == Some(true) => SHUT_DOWN,
        SnodeRefresh | SnodeRefreshWait => Command::RefreshAgent,
        Restarting => Command::Node(NodeCommand::Restart { force: true }),
        ShuttingDown | Rebalancing | Unknown => return None,
    };
    Some((current(progress, roster)?, command))
}

pub fn judge(
    cluster: &StorageCluster,
    status: &mut StorageClusterStatus,
    roster: &Roster,
    outcomes: &Outcomes,
) -> Verdict {
    let progress = status.node_recycle_status.get_or_insert_default();
    if progress.pending_nodes.is_empty() {
        return Verdict::Succeed;
    }
    let Some(member) = current(progress, roster) else {
        let gone = progress.pending_nodes.remove(0);
        (progress.node_phase, progress.phase_triggered) = (None, None);
        return Verdict::Moved(format!("{gone} has left the cluster"));
    };
    let options = cluster.spec.node_recycle.as_ref();
    let refreshes = options.is_some_and(|it| it.refresh_snode_api == Some(true));
    let (name, outcome) = (&member.name, outcomes.get(&member.name));
    let is_done = outcome == Some(&CommandState::Done);
    let phase = *progress.node_phase.get_or_insert(ShuttingDown);
    let wait = |message| match roster.redundancy.is_syncing {
        true => Verdict::Outlast(message),
        false => Verdict::Wait(message),
    };
    let next = match phase {
        ShuttingDown if progress.phase_triggered != Some(true) => {
            let is_unwell = |it: &Member| !serves(it.state) || roster.is_behind(it);
            let others = roster.names(|it| it.locked || (it.name != *name && is_unwell(it)));
            if !others.is_empty() {
                return wait(format!("{name} waits for {}", others.join(", ")));
            }
            ShuttingDown
        }
        ShuttingDown if let Some(obstacle) = &member.held => {
            return wait(format!("{name}: {obstacle}"));
        }
        ShuttingDown if is_done && member.state == NodeState::Offline => match refreshes {
            true => SnodeRefresh,
            false => Restarting,
        },
        SnodeRefresh if outcome.is_some() => {
            // Not a move: the action's time tells the old pod from the new.
            progress.node_phase = Some(SnodeRefreshWait);
            return Verdict::Wait(format!("{name}: {}", wire_name(SnodeRefreshWait)));
        }
        SnodeRefreshWait if is_done => Restarting,
        Restarting if is_done && serves(member.state) => Rebalancing,
        Rebalancing if roster.is_behind(member) => {
            return wait(format!("{name}: {}", wire_name(phase)));
        }
        Rebalancing => {
            let uuid = progress.pending_nodes.remove(0);
            progress.processed_nodes.push(uuid);
            (progress.node_phase, progress.phase_triggered) = (None, None);
            return Verdict::Moved(format!("{name} is back"));
        }
        Unknown => return Verdict::Fail("a later release began this action".to_owned()),
        _ => return Verdict::Wait(format!("{name}: {}", wire_name(phase))),
    };
    (progress.node_phase, progress.phase_triggered) = (Some(next), Some(true));
    Verdict::Moved(format!("{name}: {}", wire_name(next)))
}
