//! What is observed of a cluster, and the state that follows.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::redundancy::Redundancy;
use crate::node::NodeState;
use crate::{Cause, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterState {
    Unready,
    InActivation,
    Active,
    Degraded,
    ReadOnly,
    Suspended,
    Inactive,
    InExpansion,
    InShrink,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct ObservedCluster {
    /// How many hosts or failure domains its stripe spans.
    pub width: usize,
    /// Why its spec can never be served.
    pub unservable: Option<Cause>,
    /// The nodes that have been added.
    pub members: Vec<Member>,
    /// The workers with a node that is yet to be added.
    pub awaited: BTreeSet<String>,
    /// Some of those nodes are marked `expand`.
    pub expanding: bool,
    /// All the nodes of some set are healthy.
    pub has_healthy_set: bool,
    pub redundancy: Redundancy,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub uuid: String,
    pub worker: String,
    /// Only in a cluster that has failure domains.
    pub domain: Option<i32>,
    pub state: NodeState,
    pub healthy: bool,
    /// A StorageNodeOps has its lock.
    pub locked: bool,
    /// Why it cannot be stopped yet. Only known for the node that a recycle is about to stop.
    pub stop_blocker: Option<String>,
}

impl ObservedCluster {
    pub fn names(&self, wanted: impl Fn(&Member) -> bool) -> Vec<&str> {
        let chosen = self.members.iter().filter(|member| wanted(member));
        chosen.map(|member| member.name.as_str()).collect()
    }

    pub fn is_behind(&self, member: &Member) -> bool {
        (member.uuid.parse()).is_ok_and(|uuid| self.redundancy.behind.contains(&uuid))
    }

    /// How many legs a new volume could have: the hosts that serve, or their failure domains.
    fn serving_domains(&self) -> usize {
        let serving = self.members.iter().filter(|member| member.state.serves());
        BTreeSet::from_iter(serving.map(|it| it.domain.ok_or(&it.worker))).len()
    }

    /// How many more nodes the weakest volume can lose, or a new one if there is none.
    pub fn fault_tolerance(&self) -> usize {
        let fewest = self.redundancy.fewest.unwrap_or(self.serving_domains());
        fewest.min(self.width).saturating_sub(1)
    }

    /// With the cause for which it is not ready. `forced` activates without a healthy set.
    pub fn state(
        &self,
        before: Option<ClusterState>,
        forced: bool,
    ) -> (ClusterState, Option<Cause>) {
        use ClusterState::{Active, Degraded, InExpansion, Suspended, Unready};
        let (hosts, width) = (self.serving_domains(), self.width);
        let was_activated = before.is_some_and(|it| it != Unready);
        let activates = hosts >= width && (forced || self.has_healthy_set);
        let unhealthy = self.names(|member| !member.healthy);
        if self.unservable.is_some() {
            (Unready, self.unservable.clone())
        } else if self.members.is_empty() || !(was_activated || activates) {
            let message = match self.has_healthy_set {
                true => &format!(
                    "the stripe needs {width} hosts or failure domains, and there are {hosts}"
                ),
                false => "waiting until all nodes of a StorageNodeSet are online",
            };
            (Unready, Some(Reason::NotActivated.because(message)))
        } else if hosts == 0 {
            let cause = Reason::Suspended.because("no node is online");
            (Suspended, Some(cause))
        } else if !unhealthy.is_empty() {
            let message = format!("not healthy: {}", unhealthy.join(", "));
            (Degraded, Some(Reason::Degraded.because(message)))
        } else if let Some(cause) = self.redundancy.shortage() {
            (Degraded, Some(cause))
        } else if self.expanding {
            (InExpansion, None)
        } else {
            (Active, None)
        }
    }
}

#[cfg(test)]
pub mod tests {
    use ClusterState::{Active, Degraded, InExpansion, Suspended, Unready};
    use NodeState::{Offline, Online};

    use super::*;

    /// The nodes are `n0`, `n1` and so on, which is also their UUID.
    pub fn cluster(states: &[NodeState]) -> ObservedCluster {
        let member = |(index, &state)| Member {
            name: format!("n{index}"),
            uuid: format!("n{index}"),
            worker: format!("w{index}"),
            state,
            healthy: state.serves(),
            domain: None,
            locked: false,
            stop_blocker: None,
        };
        ObservedCluster {
            width: 1,
            members: states.iter().enumerate().map(member).collect(),
            ..ObservedCluster::default()
        }
    }

    #[test]
    fn activation_needs_enough_hosts_and_a_healthy_set_or_the_action() {
        let mut one = cluster(&[Online]);
        assert_eq!(one.state(None, false).0, Unready);
        assert_eq!(one.state(None, true).0, Active);
        one.has_healthy_set = true;
        assert_eq!(one.state(Some(Unready), false).0, Active);
        one.width = 2;
        assert_eq!(one.state(Some(Unready), true).0, Unready);
    }

    #[test]
    fn hosts_of_one_failure_domain_count_as_one() {
        let mut two = cluster(&[Online, Online]);
        two.width = 2;
        assert_eq!(
            (two.state(None, true).0, two.fault_tolerance()),
            (Active, 1)
        );
        two.members.iter_mut().for_each(|it| it.domain = Some(7));
        assert_eq!(
            (two.state(None, true).0, two.fault_tolerance()),
            (Unready, 0)
        );
    }

    #[test]
    fn a_volume_that_lacks_a_leg_degrades_a_cluster_of_healthy_nodes() {
        let mut three = cluster(&[Online; 3]);
        three.width = 3;
        three.redundancy.degraded.insert("v".to_owned());
        three.redundancy.fewest = Some(2);
        assert_eq!(three.state(Some(Active), false).0, Degraded);
        assert_eq!(three.fault_tolerance(), 1);
    }

    #[test]
    fn an_activated_cluster_follows_its_nodes() {
        let state = |cluster: &ObservedCluster| cluster.state(Some(Active), false).0;
        assert_eq!(state(&cluster(&[Online, NodeState::Suspended])), Active);
        assert_eq!(state(&cluster(&[Online, Offline])), Degraded);
        assert_eq!(state(&cluster(&[Offline, Offline])), Suspended);
        assert_eq!(state(&cluster(&[])), Unready);
        let mut growing = cluster(&[Online]);
        growing.expanding = true;
        assert_eq!(state(&growing), InExpansion);
    }
}
