//! The action `node-recycle`, which restarts every node, one at a time.

use davit_api::wire_name;

use super::types::RecyclePhase::{
    Rebalancing, Restarting, ShuttingDown, SnodeRefresh, SnodeRefreshWait, Unknown,
};
use super::types::{Command, NodeRecycleStatus, Replies};
use crate::cluster::observed::{Member, ObservedCluster};
use crate::node::{CommandState, NodeCommand, NodeState};
use crate::{Outcome, Reason};

fn current<'a>(recycle: &NodeRecycleStatus, cluster: &'a ObservedCluster) -> Option<&'a Member> {
    let uuid = recycle.pending_nodes.first()?;
    cluster.members.iter().find(|member| member.uuid == *uuid)
}

pub fn command<'a>(
    recycle: &NodeRecycleStatus,
    cluster: &'a ObservedCluster,
) -> Option<(&'a Member, Command)> {
    let command = match recycle.node_phase? {
        ShuttingDown if recycle.phase_triggered == Some(true) => {
            Command::Node(NodeCommand::Shutdown { force: false })
        }
        SnodeRefresh | SnodeRefreshWait => Command::RefreshAgent,
        Restarting => Command::Node(NodeCommand::Restart { force: true }),
        ShuttingDown | Rebalancing | Unknown => return None,
    };
    Some((current(recycle, cluster)?, command))
}

pub fn advance(
    recycle: &mut NodeRecycleStatus,
    refreshes_agents: bool,
    cluster: &ObservedCluster,
    replies: &Replies,
) -> Outcome {
    if recycle.pending_nodes.is_empty() {
        return Outcome::Done;
    }
    let Some(member) = current(recycle, cluster) else {
        let gone = recycle.pending_nodes.remove(0);
        (recycle.node_phase, recycle.phase_triggered) = (None, None);
        return Outcome::progressing(format!("{gone} has left the cluster"));
    };
    let (name, reply) = (&member.name, replies.get(&member.name));
    let is_done = reply == Some(&CommandState::Done);
    let phase = *recycle.node_phase.get_or_insert(ShuttingDown);
    let describe = |phase| format!("{name}: {}", wire_name(phase));
    let wait_for_legs = |message| match cluster.redundancy.is_syncing {
        true => Outcome::Waiting(Reason::Resyncing.because(message)),
        false => Outcome::waiting(message),
    };
    let next = match phase {
        ShuttingDown if recycle.phase_triggered != Some(true) => {
            let is_unready = |it: &Member| !it.state.serves() || cluster.is_behind(it);
            let others = cluster.names(|it| it.locked || (it.name != *name && is_unready(it)));
            if !others.is_empty() {
                return wait_for_legs(format!("{name} waits for {}", others.join(", ")));
            }
            ShuttingDown
        }
        ShuttingDown if let Some(blocker) = &member.stop_blocker => {
            return wait_for_legs(format!("{name}: {blocker}"));
        }
        ShuttingDown if is_done && member.state == NodeState::Offline => match refreshes_agents {
            true => SnodeRefresh,
            false => Restarting,
        },
        SnodeRefresh if reply.is_some() => {
            // The action's time must not move, since it tells the old pod from the new.
            recycle.node_phase = Some(SnodeRefreshWait);
            return Outcome::waiting(describe(SnodeRefreshWait));
        }
        SnodeRefreshWait if is_done => Restarting,
        Restarting if is_done && member.state.serves() => Rebalancing,
        Rebalancing if cluster.is_behind(member) => return wait_for_legs(describe(phase)),
        Rebalancing => {
            let uuid = recycle.pending_nodes.remove(0);
            recycle.processed_nodes.push(uuid);
            (recycle.node_phase, recycle.phase_triggered) = (None, None);
            return Outcome::progressing(format!("{name} is back"));
        }
        Unknown => return Outcome::aborted("a later release began this action"),
        _ => return Outcome::waiting(describe(phase)),
    };
    (recycle.node_phase, recycle.phase_triggered) = (Some(next), Some(true));
    Outcome::progressing(describe(next))
}
