//! Whether there is room for a volume, and on which nodes.

use davit_api::{DriveStatus, Node, NodeStatus, Size};
use uuid::Uuid;

use super::ledger::Load;
use super::spread::{self, Site};
use crate::volume::{MirrorStatus, Placement};
use crate::{Cause, Reason};

/// A node whose agent can be reached.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub host: String,
    pub node: Uuid,
    /// In bytes, of its online drives.
    pub capacity: u64,
    pub used: u64,
    pub provisioned: u64,
    /// Why it takes no new leg.
    pub excluded: Option<Cause>,
}

/// What the pool and the cluster may promise, in bytes. A limit of 0 is none.
#[derive(Clone, Copy, Default)]
pub struct Quota {
    pub pool_limit: u64,
    pub pool_taken: u64,
    pub critical_provisioned_percent: u32,
    /// How many legs a volume has beyond its first.
    pub parity: u64,
}

impl Candidate {
    /// `claimed` is ahead of the node's report while volumes are being made.
    pub fn new(host: &str, node: &Node, claimed: Load, critical_used_percent: u8) -> Self {
        let online = (node.drives.iter()).filter(|it| it.status == DriveStatus::Online);
        let spaces: Vec<_> = online
            .filter_map(|it| it.capacity.zip(it.free))
            .filter(|(all, _)| *all > 0)
            .map(|(all, free)| (all, all.saturating_sub(free)))
            .collect();
        let volumes: usize = node.drives.iter().map(|it| it.volumes).sum();
        let provisioned: u64 = node.drives.iter().map(|it| it.provisioned).sum();
        let is_critical =
            |&(all, used): &(u64, u64)| exceeds(used + 1, all, critical_used_percent.into());
        let excluded = if node.status != NodeStatus::Online || spaces.is_empty() {
            Some((Reason::NoCapacity, "is not online, or has no drive"))
        } else if volumes.max(claimed.volumes) >= node.spec.max_subsystem_count as usize {
            Some((Reason::NoCapacity, "has its maxSubsystemCount of volumes"))
        } else if spaces.iter().all(is_critical) {
            Some((Reason::ThresholdReached, "is past the critical threshold"))
        } else {
            None
        };
        Self {
            host: host.to_owned(),
            node: node.uuid,
            capacity: spaces.iter().map(|(all, _)| all).sum(),
            used: spaces.iter().map(|(_, used)| used).sum(),
            provisioned: provisioned.max(claimed.bytes),
            excluded: excluded
                .map(|(reason, why)| reason.because(format!("the node on {host} {why}"))),
        }
    }

    /// In millionths. Promised space counts as well as used, since new volumes are empty.
    pub fn fullness(&self, size: u64) -> u128 {
        u128::from(self.provisioned + self.used + size) * 1_000_000
            / u128::from(self.capacity.max(1))
    }
}

impl Quota {
    /// Whether the pool and the cluster can promise `more` bytes.
    pub fn admit(self, nodes: &[Candidate], more: u64) -> Result<(), Cause> {
        if self.pool_limit > 0 && self.pool_taken + more > self.pool_limit {
            let left = Size(self.pool_limit.saturating_sub(self.pool_taken));
            let more = Size(more);
            let why =
                format!("the pool has {left} left of its capacityLimit, and this needs {more}");
            return Err(Reason::PoolLimit.because(why));
        }
        let serving = || nodes.iter().filter(|it| it.capacity > 0);
        let provisioned: u64 = serving().map(|it| it.provisioned).sum();
        let capacity = serving().map(|it| it.capacity).sum();
        let percent = self.critical_provisioned_percent;
        if exceeds(provisioned + more * (1 + self.parity), capacity, percent) {
            return Err(Reason::ThresholdReached.because(format!(
                "the volumes' sizes would pass {percent} % of the cluster's {}; \
                 raise criticalThreshold.provisionedCapacity or add drives",
                Size(capacity)
            )));
        }
        Ok(())
    }
}

/// The nodes of a new volume, the head's first. With too few nodes up there are fewer than `count`,
/// but too little room is an error. A clone lies only on nodes that have its `origin`.
pub fn choose_legs(
    nodes: &[Candidate],
    sites: &[Site],
    placement: &Placement,
    origin: Option<&[Uuid]>,
    size: u64,
    count: usize,
) -> Result<Vec<Candidate>, Cause> {
    let mut nodes = nodes.to_vec();
    let mut first = None;
    if let Some(holders) = origin {
        nodes.retain(|it| holders.contains(&it.node));
        let is_open = |node: &Uuid| placement.node.map_or(!nodes.is_empty(), |pin| pin == *node);
        first = (holders.first().copied()).filter(|_| !holders.iter().any(is_open));
    }
    let mut chosen = vec![choose(&nodes, placement, first, size)?.clone()];
    while chosen.len() < count {
        let taken: Vec<_> = chosen.iter().map(|it| it.node).collect();
        nodes.retain(|it| it.capacity > 0 && is_apart(sites, it.node, &taken));
        if nodes.is_empty() {
            break;
        }
        chosen.push(choose(&nodes, &Placement::default(), None, size)?.clone());
    }
    Ok(chosen)
}

/// The node for one more leg: `pin` if that is given, and apart from all legs but the one `leaving`.
pub fn choose_further_leg(
    mut nodes: Vec<Candidate>,
    sites: &[Site],
    status: &MirrorStatus,
    pin: Option<Uuid>,
    leaving: Option<Uuid>,
) -> Result<Candidate, Cause> {
    let staying = status.legs.iter().map(|leg| leg.node);
    let staying: Vec<_> = staying.filter(|it| Some(*it) != leaving).collect();
    nodes.retain(|it| {
        let mut taken = status.legs.iter().chain(&status.leftovers);
        is_apart(sites, it.node, &staying) && taken.all(|leg| leg.host != it.host)
    });
    if nodes.iter().all(|it| pin.is_some_and(|pin| pin != it.node)) {
        let which = pin.map_or("no node".to_owned(), |it| {
            format!("node {it} is not one that")
        });
        let why = format!("{which} can be reached and lies apart from the volume's other legs");
        return Err(Reason::NoCapacity.because(why));
    }
    let placement = Placement {
        node: pin,
        ..Placement::default()
    };
    choose(&nodes, &placement, None, status.size.unwrap_or_default()).cloned()
}

fn is_apart(sites: &[Site], node: Uuid, others: &[Uuid]) -> bool {
    let site = sites.iter().find(|it| it.node == node);
    site.is_some_and(|site| spread::fits(sites, site, others))
}

/// A clone must lie with its `origin`.
fn choose<'a>(
    nodes: &'a [Candidate],
    placement: &Placement,
    origin: Option<Uuid>,
    size: u64,
) -> Result<&'a Candidate, Cause> {
    if (origin.zip(placement.node)).is_some_and(|(origin, pin)| origin != pin) {
        let why = "a copy lies on the node of its origin, and cannot be pinned to another";
        return Err(Reason::InvalidSpec.because(why));
    }
    let only = origin.or(placement.node);
    let rank = |it: &&Candidate| {
        let is_elsewhere = (
            placement.preferred_node != Some(it.node),
            placement.preferred_host.as_ref() != Some(&it.host),
        );
        let is_excluded = it.excluded.is_some();
        (is_excluded, is_elsewhere, it.fullness(size), it.node)
    };
    let possible = (nodes.iter()).filter(|it| only.is_none_or(|only| only == it.node));
    let why = match (possible.min_by_key(rank), only) {
        (Some(best), _) => return best.excluded.clone().map_or(Ok(best), Err),
        (None, Some(node)) => {
            format!("node {node} is not in the pool's cluster, or cannot be reached")
        }
        (None, None) => "no node of the cluster can be reached".to_owned(),
    };
    Err(Reason::NoCapacity.because(why))
}

fn exceeds(part: u64, whole: u64, percent: u32) -> bool {
    percent > 0 && whole > 0 && u128::from(part) * 100 > u128::from(whole) * u128::from(percent)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(capacities: &[u64]) -> Vec<Candidate> {
        let node = |(&capacity, index)| Candidate {
            host: format!("w{index}"),
            node: Uuid::from_u128(index),
            capacity,
            used: 0,
            provisioned: 0,
            excluded: None,
        };
        capacities.iter().zip(0..).map(node).collect()
    }

    fn chosen(
        nodes: &[Candidate],
        placement: &Placement,
        origin: Option<u128>,
    ) -> Result<u128, Reason> {
        let best = choose(nodes, placement, origin.map(Uuid::from_u128), 10);
        best.map(|it| it.node.as_u128()).map_err(|it| it.reason)
    }

    #[test]
    fn nodes_fill_in_proportion_to_their_capacity() {
        let mut nodes = nodes(&[100, 200, 300]);
        for _ in 0..60 {
            let index = chosen(&nodes, &Placement::default(), None).unwrap();
            nodes[usize::try_from(index).unwrap()].provisioned += 10;
        }
        assert!(nodes.iter().all(|it| it.provisioned == it.capacity));
    }

    #[test]
    fn legs_lie_apart_and_are_fewer_only_while_nodes_are_down() {
        let site = |it: &Candidate| Site {
            node: it.node,
            host: it.host.clone(),
            domain: Some((it.node.as_u128() / 2).try_into().unwrap()),
            is_open: true,
            fullness: 0,
        };
        let legs = |nodes: &[Candidate], origin: Option<&[Uuid]>| {
            let sites: Vec<_> = nodes.iter().map(site).collect();
            let all = choose_legs(nodes, &sites, &Placement::default(), origin, 10, 2);
            all.map(|all| all.iter().map(|it| it.node.as_u128()).collect::<Vec<_>>())
                .map_err(|it| it.reason)
        };
        let mut nodes = nodes(&[900, 800, 100]);
        assert_eq!(legs(&nodes, None), Ok(vec![0, 2]));
        assert_eq!(
            legs(&nodes, Some(&[2, 1].map(Uuid::from_u128))),
            Ok(vec![1, 2])
        );
        nodes[2].excluded = Some(Reason::ThresholdReached.because(""));
        assert_eq!(legs(&nodes, None), Err(Reason::ThresholdReached));
        nodes[2].capacity = 0;
        assert_eq!(legs(&nodes, None), Ok(vec![0]));
    }

    #[test]
    fn a_preference_yields_to_an_exclusion_and_a_pin_does_not() {
        let (mut nodes, id) = (nodes(&[100, 100, 900]), |it| Some(Uuid::from_u128(it)));
        let mut placement = Placement {
            node: None,
            preferred_node: id(0),
            preferred_host: Some("w1".to_owned()),
        };
        for index in 0..3_u8 {
            assert_eq!(chosen(&nodes, &placement, None), Ok(index.into()));
            assert_eq!(chosen(&nodes, &placement, Some(2)), Ok(2));
            nodes[usize::from(index)].excluded = Some(Reason::ThresholdReached.because(""));
        }
        assert_eq!(
            chosen(&nodes, &placement, None),
            Err(Reason::ThresholdReached)
        );
        (nodes[2].excluded, placement.node) = (None, id(0));
        assert_eq!(
            chosen(&nodes, &placement, None),
            Err(Reason::ThresholdReached)
        );
        assert_eq!(
            chosen(&nodes, &placement, Some(2)),
            Err(Reason::InvalidSpec)
        );
        placement.node = id(7);
        assert_eq!(chosen(&nodes, &placement, None), Err(Reason::NoCapacity));
    }

    #[test]
    fn a_limit_may_be_reached_but_not_passed() {
        let admit = |quota: Quota, more| {
            quota
                .admit(&nodes(&[100, 100, 0]), more)
                .map_err(|it| it.reason)
        };
        let pool = Quota {
            pool_limit: 50,
            pool_taken: 40,
            ..Quota::default()
        };
        let cluster = Quota {
            critical_provisioned_percent: 190,
            ..Quota::default()
        };
        assert_eq!(
            [admit(pool, 10), admit(pool, 11)],
            [Ok(()), Err(Reason::PoolLimit)]
        );
        assert_eq!(
            [admit(cluster, 380), admit(cluster, 381)],
            [Ok(()), Err(Reason::ThresholdReached)]
        );
    }
}
