//! Where a cluster's volumes are, and where they could go.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::placement::{self, Site};
use crate::volume::{Leg, LegState, Relocation, RelocationPhase, Route};

/// The name under which realignment begins its moves.
pub const REALIGNMENT: &str = "realignment";

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub sites: Vec<Site>,
    /// The bytes of each node that is online, healthy and not about to stop.
    pub capacities: BTreeMap<Uuid, u64>,
    /// Sorted by name.
    pub volumes: Vec<ObservedVolume>,
    /// The cluster has `enableNodeAffinity`.
    pub has_affinity: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ObservedVolume {
    pub name: String,
    pub uuid: Uuid,
    pub size: u64,
    /// It is online, and no leg is being made for it.
    pub is_online: bool,
    pub head: Option<Uuid>,
    pub legs: Vec<Leg>,
    pub latest_move: Option<Relocation>,
    pub pin: Option<Uuid>,
    pub prefers_host: bool,
    /// The last answer of [`Self::home`], since a status keeps only the latest move.
    pub recorded_home: Option<Uuid>,
}

/// With the index of its volume in [`Layout::volumes`].
pub type Move = (usize, Route);

impl ObservedVolume {
    pub fn nodes(&self) -> impl Iterator<Item = Uuid> {
        self.legs.iter().map(|leg| leg.node)
    }

    pub fn active_move(&self) -> Option<&Relocation> {
        self.latest_move.as_ref().filter(|it| !it.has_ended())
    }

    /// The node on which its head belongs, and from which a failover may have taken it. That is its
    /// pin or, with affinity, where it began or was last moved to on purpose.
    pub fn home(&self, has_affinity: bool) -> Option<Uuid> {
        let moved = (self.latest_move.as_ref())
            .filter(|it| it.lead && it.phase == RelocationPhase::Done && it.by != REALIGNMENT);
        let unpinned = (moved.map(|it| it.to)).or(self.recorded_home).or(self.head);
        (self.pin).or(unpinned.filter(|_| has_affinity || self.prefers_host))
    }
}

impl Layout {
    pub fn site(&self, node: Uuid) -> Option<&Site> {
        self.sites.iter().find(|it| it.node == node)
    }

    pub fn host(&self, node: Uuid) -> &str {
        self.site(node).map_or("a node that is gone", |it| &it.host)
    }

    /// The volumes whose head is on this node, with their indexes.
    pub fn heads(&self, node: Uuid) -> impl Iterator<Item = (usize, &ObservedVolume)> {
        (self.volumes.iter().enumerate()).filter(move |(_, it)| it.head == Some(node))
    }

    pub fn active_moves(&self) -> impl Iterator<Item = &Relocation> {
        self.volumes.iter().filter_map(ObservedVolume::active_move)
    }

    /// All its legs are in sync and at rest, so a move costs no redundancy and waits for nothing.
    pub fn can_move(&self, volume: &ObservedVolume) -> bool {
        let is_healthy =
            |it: &Leg| it.state == LegState::InSync && self.capacities.contains_key(&it.node);
        volume.is_online && volume.active_move().is_none() && volume.legs.iter().all(is_healthy)
    }

    /// The nodes that could take the volume's leg on `from`, the emptiest first.
    pub fn destinations(&self, volume: &ObservedVolume, from: Uuid) -> Vec<Uuid> {
        let sites = placement::destinations(&self.sites, &volume.legs, from);
        let is_healthy = |node: &Uuid| self.capacities.contains_key(node);
        sites.iter().map(|it| it.node).filter(is_healthy).collect()
    }
}

#[cfg(test)]
pub mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::Time;

    pub fn id(index: usize) -> Uuid {
        Uuid::from_u128(index as u128)
    }

    pub fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Node `i` is in `domains[i]`. A volume is given by the nodes of its legs, the head's first.
    pub fn layout(domains: &[i32], volumes: &[&[usize]]) -> Layout {
        let site = |(index, domain): (usize, &i32)| Site {
            node: id(index),
            host: format!("w{index}"),
            domain: Some(*domain),
            is_open: true,
            fullness: 0,
        };
        let leg = |node: &usize| Leg::new(format!("w{node}"), id(*node), LegState::InSync);
        let volume = |(index, nodes): (usize, &&[usize])| ObservedVolume {
            name: format!("v{index}"),
            uuid: id(index),
            size: 10,
            is_online: true,
            head: Some(id(nodes[0])),
            legs: nodes.iter().map(leg).collect(),
            ..ObservedVolume::default()
        };
        Layout {
            sites: domains.iter().enumerate().map(site).collect(),
            capacities: (0..domains.len()).map(|index| (id(index), 100)).collect(),
            volumes: volumes.iter().enumerate().map(volume).collect(),
            has_affinity: false,
        }
    }

    pub fn move_head(volume: usize, from: usize, to: usize) -> Move {
        let (from, to, lead) = (id(from), id(to), true);
        (volume, Route { from, to, lead })
    }

    impl Layout {
        /// As the volume's reconciler would, at the start of time.
        pub fn carry_out(&mut self, by: &str, (index, step): Move) {
            let leg = Leg::new(self.host(step.to).to_owned(), step.to, LegState::InSync);
            let volume = &mut self.volumes[index];
            if volume.nodes().all(|it| it != step.to) {
                volume.legs.retain(|it| it.node != step.from);
                volume.legs.push(leg);
            }
            volume.head = step.lead.then_some(step.to).or(volume.head);
            volume.latest_move = Some(Relocation {
                by: by.to_owned(),
                from: Some(step.from),
                to: step.to,
                lead: step.lead,
                abort: None,
                phase: RelocationPhase::Done,
                since: Time(at(0)),
                message: None,
            });
        }
    }

    #[test]
    fn a_home_follows_a_pin_or_a_migration_and_no_failover() {
        let mut layout = layout(&[0, 1, 2], &[&[0, 1]]);
        assert_eq!(layout.volumes[0].home(false), None);
        assert_eq!(layout.volumes[0].home(true), Some(id(0)));
        layout.volumes[0].recorded_home = Some(id(1));
        for (by, home) in [(REALIGNMENT, 1), ("VolumeMigration/x", 2)] {
            layout.carry_out(by, move_head(0, 0, 2));
            assert_eq!(layout.volumes[0].home(true), Some(id(home)));
        }
        layout.volumes[0].pin = Some(id(0));
        assert_eq!(layout.volumes[0].home(false), Some(id(0)));
    }
}
