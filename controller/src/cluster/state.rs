//! What a cluster's nodes add up to.

use std::collections::BTreeSet;

use davit_resources::{ClusterState, NodeState};

use crate::conditions::Obstacle;
use crate::node::serves;

#[derive(Clone, Debug, Default)]
pub struct Roster {
    /// The nodes that have been added.
    pub members: Vec<Member>,
    /// The workers with a node that is yet to be.
    pub awaited: BTreeSet<String>,
    /// Some of those are marked `expand`.
    pub expanding: bool,
    /// All the nodes of some set are well.
    pub has_whole_set: bool,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub uuid: String,
    pub worker: String,
    pub state: NodeState,
    pub healthy: bool,
    /// A StorageNodeOps has it.
    pub locked: bool,
}

impl Roster {
    pub fn names(&self, wanted: impl Fn(&Member) -> bool) -> Vec<&str> {
        let chosen = self.members.iter().filter(|member| wanted(member));
        chosen.map(|member| member.name.as_str()).collect()
    }

    /// `forced` activates without waiting for a whole set.
    pub fn state(
        &self,
        before: Option<ClusterState>,
        needed_hosts: usize,
        forced: bool,
    ) -> (ClusterState, Option<Obstacle>) {
        let serving = self.members.iter().filter(|member| serves(member.state));
        let hosts = BTreeSet::from_iter(serving.map(|member| &member.worker)).len();
        let was_activated = before.is_some_and(|it| it != ClusterState::Unready);
        let activates = hosts >= needed_hosts && (forced || self.has_whole_set);
        let ailing = self.names(|member| !member.healthy);
        let because = |reason, message: &str| Some(Obstacle::new(reason, message));
        if self.members.is_empty() || !(was_activated || activates) {
            let message = "waiting until all nodes of a StorageNodeSet are online";
            (ClusterState::Unready, because("NotActivated", message))
        } else if hosts == 0 {
            (
                ClusterState::Suspended,
                because("Suspended", "no node is online"),
            )
        } else if !ailing.is_empty() {
            let message = format!("not healthy: {}", ailing.join(", "));
            (ClusterState::Degraded, because("Degraded", &message))
        } else if self.expanding {
            (ClusterState::InExpansion, None)
        } else {
            (ClusterState::Active, None)
        }
    }
}

#[cfg(test)]
pub mod tests {
    use ClusterState::{Active, Degraded, InExpansion, Suspended, Unready};
    use NodeState::{Offline, Online};

    use super::*;

    /// The nodes are `n0`, `n1` and so on, which is also their UUID.
    pub fn roster(states: &[NodeState]) -> Roster {
        let member = |(index, &state)| Member {
            name: format!("n{index}"),
            uuid: format!("n{index}"),
            worker: format!("w{index}"),
            state,
            healthy: serves(state),
            locked: false,
        };
        Roster {
            members: states.iter().enumerate().map(member).collect(),
            ..Roster::default()
        }
    }

    #[test]
    fn activation_needs_enough_hosts_and_a_whole_set_or_an_order() {
        let mut one = roster(&[Online]);
        assert_eq!(one.state(None, 1, false).0, Unready);
        assert_eq!(one.state(None, 1, true).0, Active);
        one.has_whole_set = true;
        assert_eq!(one.state(Some(Unready), 1, false).0, Active);
        assert_eq!(one.state(Some(Unready), 2, true).0, Unready);
    }

    #[test]
    fn an_activated_cluster_follows_its_nodes() {
        let state = |roster: &Roster| roster.state(Some(Active), 1, false).0;
        assert_eq!(state(&roster(&[Online, NodeState::Suspended])), Active);
        assert_eq!(state(&roster(&[Online, Offline])), Degraded);
        assert_eq!(state(&roster(&[Offline, Offline])), Suspended);
        assert_eq!(state(&roster(&[])), Unready);
        let mut growing = roster(&[Online]);
        growing.expanding = true;
        assert_eq!(state(&growing), InExpansion);
    }
}
