//! What a cluster's nodes add up to.

use std::collections::BTreeSet;

use davit_policy::{Cause, Reason};
use davit_resources::{ClusterState, NodeState};

use super::redundancy::Redundancy;
use crate::reconcile::node::serves;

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
    pub redundancy: Redundancy,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub uuid: String,
    pub worker: String,
    /// Only in a cluster that has them.
    pub domain: Option<i32>,
    pub state: NodeState,
    pub healthy: bool,
    /// A StorageNodeOps has it.
    pub locked: bool,
    /// What its mirrors have against its being stopped, if they were asked.
    pub held: Option<String>,
}

impl Roster {
    pub fn names(&self, wanted: impl Fn(&Member) -> bool) -> Vec<&str> {
        let chosen = self.members.iter().filter(|member| wanted(member));
        chosen.map(|member| member.name.as_str()).collect()
    }

    pub fn is_behind(&self, member: &Member) -> bool {
        (member.uuid.parse()).is_ok_and(|uuid| self.redundancy.behind.contains(&uuid))
    }

    /// How many legs a new volume could have: the hosts that serve, or their failure domains.
    fn places(&self) -> usize {
        let serving = self.members.iter().filter(|member| serves(member.state));
        BTreeSet::from_iter(serving.map(|it| it.domain.ok_or(&it.worker))).len()
    }

    /// How many more nodes the weakest volume can lose, or a new one if there is none.
    pub fn fault_tolerance(&self, legs: usize) -> usize {
        let fewest = self.redundancy.fewest.unwrap_or_else(|| self.places());
        fewest.min(legs).saturating_sub(1)
    }

    /// `forced` activates without waiting for a whole set.
    pub fn state(
        &self,
        before: Option<ClusterState>,
        needed_hosts: usize,
        forced: bool,
    ) -> (ClusterState, Option<Cause>) {
        let hosts = self.places();
        let was_activated = before.is_some_and(|it| it != ClusterState::Unready);
        let activates = hosts >= needed_hosts && (forced || self.has_whole_set);
        let ailing = self.names(|member| !member.healthy);
        let because = |reason: Reason, message: &str| Some(reason.because(message));
        if self.members.is_empty() || !(was_activated || activates) {
            let message = match self.has_whole_set {
                true => &format!(
                    "the stripe needs {needed_hosts} hosts or failure domains, and there are {hosts}"
                ),
                false => "waiting until all nodes of a StorageNodeSet are online",
            };
            (
                ClusterState::Unready,
                because(Reason::NotActivated, message),
            )
        } else if hosts == 0 {
            (
                ClusterState::Suspended,
                because(Reason::Suspended, "no node is online"),
            )
        } else if !ailing.is_empty() {
            let message = format!("not healthy: {}", ailing.join(", "));
            (ClusterState::Degraded, because(Reason::Degraded, &message))
        } else if let Some(obstacle) = self.redundancy.obstacle() {
            (ClusterState::Degraded, Some(obstacle))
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
            domain: None,
            locked: false,
            held: None,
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
    fn hosts_of_one_failure_domain_count_as_one() {
        let mut two = roster(&[Online, Online]);
        assert_eq!(
            (two.state(None, 2, true).0, two.fault_tolerance(2)),
            (Active, 1)
        );
        two.members.iter_mut().for_each(|it| it.domain = Some(7));
        assert_eq!(
            (two.state(None, 2, true).0, two.fault_tolerance(2)),
            (Unready, 0)
        );
    }

    #[test]
    fn a_volume_that_lacks_a_leg_degrades_a_cluster_of_healthy_nodes() {
        let mut three = roster(&[Online; 3]);
        three.redundancy.short.insert("v".to_owned());
        three.redundancy.fewest = Some(2);
        assert_eq!(three.state(Some(Active), 3, false).0, Degraded);
        assert_eq!(three.fault_tolerance(3), 1);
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
