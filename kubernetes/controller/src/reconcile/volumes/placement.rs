//! Whether there is room for a volume, and on which node. Nothing here looks beyond its arguments.

use davit_api::{DriveStatus, Node, NodeStatus, Size};
use davit_resources::{Placement, Reason as Obstacle};
use uuid::Uuid;

use super::hitch::{Hitch, hitch};
use super::ledger::Load;
use super::spread::{self, Site};

#[derive(Clone, Debug)]
pub struct Candidate {
    pub host: String,
    pub node: Uuid,
    /// Bytes, of its online drives.
    pub capacity: u64,
    pub used: u64,
    pub provisioned: u64,
    /// What keeps new volumes off it.
    pub bar: Option<Hitch>,
}

/// In bytes. A limit of 0 is none.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub pool_limit: u64,
    pub pool_taken: u64,
    pub critical_provisioned_percent: u32,
    /// How many legs a volume has beyond its first.
    pub parity: u64,
}

impl Candidate {
    /// `claimed` is ahead of the node's report while volumes are being made.
    pub fn new(host: &str, node: &Node, claimed: Load, critical_used_percent: u8) -> Self {
        let online = node
            .drives
            .iter()
            .filter(|it| it.status == DriveStatus::Online);
        let spaces = online.filter_map(|it| it.capacity.zip(it.free));
        let spaces: Vec<_> = spaces
            .filter(|(all, _)| *all > 0)
            .map(|(all, free)| (all, all.saturating_sub(free)))
            .collect();
        let volumes = claimed
            .volumes
            .max(node.drives.iter().map(|it| it.volumes).sum());
        let is_critical =
            |&(all, used): &(u64, u64)| passes(used + 1, all, critical_used_percent.into());
        let bar = if node.status != NodeStatus::Online || spaces.is_empty() {
            Some((Obstacle::NoCapacity, "is not online, or has no drive"))
        } else if volumes >= node.spec.max_subsystem_count as usize {
            Some((Obstacle::NoCapacity, "has its maxSubsystemCount of volumes"))
        } else if spaces.iter().all(is_critical) {
            Some((Obstacle::ThresholdReached, "is past the critical threshold"))
        } else {
            None
        };
        Self {
            host: host.to_owned(),
            node: node.uuid,
            capacity: spaces.iter().map(|(all, _)| all).sum(),
            used: spaces.iter().map(|(_, used)| used).sum(),
            provisioned: claimed
                .bytes
                .max(node.drives.iter().map(|it| it.provisioned).sum()),
            bar: bar.map(|(obstacle, why)| hitch(obstacle, format!("the node on {host} {why}"))),
        }
    }

    /// In millionths. Promised space counts as well as used, since new volumes are empty.
    pub fn fullness(&self, size: u64) -> u128 {
        u128::from(self.provisioned + self.used + size) * 1_000_000
            / u128::from(self.capacity.max(1))
    }
}

/// Whether the pool and the cluster can promise `more` bytes.
pub fn admit(room: Room, nodes: &[Candidate], more: u64) -> Result<(), Hitch> {
    let Room {
        pool_limit,
        pool_taken,
        critical_provisioned_percent: percent,
        parity,
    } = room;
    if pool_limit > 0 && pool_taken + more > pool_limit {
        let (left, more) = (Size(pool_limit.saturating_sub(pool_taken)), Size(more));
        return Err(hitch(
            Obstacle::PoolLimit,
            format!("the pool has {left} left of its capacityLimit, and this needs {more}"),
        ));
    }
    let serving = nodes.iter().filter(|it| it.capacity > 0);
    let (provisioned, capacity) = serving.fold((0, 0), |sum, it| {
        (sum.0 + it.provisioned, sum.1 + it.capacity)
    });
    if passes(provisioned + more * (1 + parity), capacity, percent) {
        return Err(hitch(
            Obstacle::ThresholdReached,
            format!(
                "the volumes' sizes would pass {percent} % of the cluster's {}; raise criticalThreshold.provisionedCapacity or add drives",
                Size(capacity)
            ),
        ));
    }
    Ok(())
}

/// The head's node first. With too few nodes up there are fewer than `count`, but not with too
/// little room. A copy lies only on nodes that have its `origin`.
pub fn choose_legs(
    (nodes, sites): (&[Candidate], &[Site]),
    wish: &Placement,
    origin: Option<&[Uuid]>,
    (size, count): (u64, usize),
) -> Result<Vec<Candidate>, Hitch> {
    let mut nodes = nodes.to_vec();
    let mut first = None;
    if let Some(holders) = origin {
        nodes.retain(|it| holders.contains(&it.node));
        let is_open = |node: &Uuid| wish.node.map_or(!nodes.is_empty(), |pin| pin == *node);
        first = holders
            .first()
            .copied()
            .filter(|_| !holders.iter().any(is_open));
    }
    let mut chosen = vec![choose(&nodes, wish, first, size)?.clone()];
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

pub fn is_apart(sites: &[Site], node: Uuid, others: &[Uuid]) -> bool {
    let site = sites.iter().find(|it| it.node == node);
    site.is_some_and(|site| spread::fits(sites, site, others))
}

/// A copy must lie with its `origin`.
pub fn choose<'a>(
    nodes: &'a [Candidate],
    wish: &Placement,
    origin: Option<Uuid>,
    size: u64,
) -> Result<&'a Candidate, Hitch> {
    if origin
        .zip(wish.node)
        .is_some_and(|(origin, pin)| origin != pin)
    {
        return Err(hitch(
            Obstacle::InvalidSpec,
            "a copy lies on the node of its origin, and cannot be pinned to another",
        ));
    }
    let only = origin.or(wish.node);
    let rank = |it: &&Candidate| {
        let is_elsewhere = (
            wish.preferred_node != Some(it.node),
            wish.preferred_host.as_ref() != Some(&it.host),
        );
        (it.bar.is_some(), is_elsewhere, it.fullness(size), it.node)
    };
    let possible = nodes
        .iter()
        .filter(|it| only.is_none_or(|only| only == it.node));
    match (possible.min_by_key(rank), only) {
        (Some(best), _) => best.bar.clone().map_or(Ok(best), Err),
        (None, Some(node)) => Err(hitch(
            Obstacle::NoCapacity,
            format!("node {node} is not in the pool's cluster, or cannot be reached"),
        )),
        (None, None) => Err(hitch(
            Obstacle::NoCapacity,
            "no node of the cluster can be reached",
        )),
    }
}

fn passes(part: u64, whole: u64, percent: u32) -> bool {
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
            bar: None,
        };
        capacities.iter().zip(0..).map(node).collect()
    }

    fn chosen(
        nodes: &[Candidate],
        wish: &Placement,
        origin: Option<u128>,
    ) -> Result<u128, Obstacle> {
        let best = choose(nodes, wish, origin.map(Uuid::from_u128), 10);
        best.map(|it| it.node.as_u128()).map_err(|it| it.0)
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
            let all = choose_legs((nodes, &sites), &Placement::default(), origin, (10, 2));
            all.map(|all| all.iter().map(|it| it.node.as_u128()).collect::<Vec<_>>())
                .map_err(|it| it.0)
        };
        let mut nodes = nodes(&[900, 800, 100]);
        assert_eq!(legs(&nodes, None), Ok(vec![0, 2]));
        assert_eq!(
            legs(&nodes, Some(&[2, 1].map(Uuid::from_u128))),
            Ok(vec![1, 2])
        );
        nodes[2].bar = Some(hitch(Obstacle::ThresholdReached, ""));
        assert_eq!(legs(&nodes, None), Err(Obstacle::ThresholdReached));
        nodes[2].capacity = 0;
        assert_eq!(legs(&nodes, None), Ok(vec![0]));
    }

    #[test]
    fn a_preference_yields_to_a_bar_and_a_pin_does_not() {
        let (mut nodes, id) = (nodes(&[100, 100, 900]), |it| Some(Uuid::from_u128(it)));
        let mut wish = Placement {
            node: None,
            preferred_node: id(0),
            preferred_host: Some("w1".to_owned()),
        };
        for index in 0..3_u8 {
            assert_eq!(chosen(&nodes, &wish, None), Ok(index.into()));
            assert_eq!(chosen(&nodes, &wish, Some(2)), Ok(2));
            nodes[usize::from(index)].bar = Some(hitch(Obstacle::ThresholdReached, ""));
        }
        assert_eq!(chosen(&nodes, &wish, None), Err(Obstacle::ThresholdReached));
        (nodes[2].bar, wish.node) = (None, id(0));
        assert_eq!(chosen(&nodes, &wish, None), Err(Obstacle::ThresholdReached));
        assert_eq!(chosen(&nodes, &wish, Some(2)), Err(Obstacle::InvalidSpec));
        wish.node = id(7);
        assert_eq!(chosen(&nodes, &wish, None), Err(Obstacle::NoCapacity));
    }

    #[test]
    fn a_limit_may_be_reached_but_not_passed() {
        let verdict = |room, more| admit(room, &nodes(&[100, 100, 0]), more).map_err(|it| it.0);
        let pool = Room {
            pool_limit: 50,
            pool_taken: 40,
            ..Room::default()
        };
        let cluster = Room {
            critical_provisioned_percent: 190,
            ..Room::default()
        };
        assert_eq!(
            [verdict(pool, 10), verdict(pool, 11)],
            [Ok(()), Err(Obstacle::PoolLimit)]
        );
        assert_eq!(
            [verdict(cluster, 380), verdict(cluster, 381)],
            [Ok(()), Err(Obstacle::ThresholdReached)]
        );
    }
}
