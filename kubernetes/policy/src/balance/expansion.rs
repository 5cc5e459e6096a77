//! Gives a node that has joined an active cluster its share of the legs, one leg at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::{Layout, Move, ObservedVolume};
use crate::volume::{RelocationPhase, Route};

/// Each failed move costs minutes, and others may succeed.
const AFTER_FAILURE: Duration = Duration::from_hours(1);

pub enum Step {
    Move(Move),
    /// The node, or a volume that should move to it, is not ready.
    Wait,
    Done,
}

/// Takes a leg of the fullest node, if `to` is then still emptier than that was. So the moves end.
pub fn next_step(layout: &Layout, to: Uuid, now: Timestamp) -> Step {
    if !layout.capacities.contains_key(&to) || layout.active_moves().any(|it| it.to == to) {
        return Step::Wait;
    }
    let provisioned = provisioned(layout);
    let share = |node: Uuid, more: u64| {
        let capacity = u128::from(*layout.capacities.get(&node)?).max(1);
        let bytes = provisioned.get(&node).copied().unwrap_or_default() + u128::from(more);
        Some(bytes * 1_000_000_000 / capacity)
    };
    let has_failed = |volume: &ObservedVolume| {
        (volume.latest_move.as_ref()).is_some_and(|it| {
            it.phase == RelocationPhase::Failed && it.since.age(now) < AFTER_FAILURE
        })
    };
    let volumes = (layout.volumes.iter().enumerate()).filter(|(_, it)| !has_failed(it));
    let legs = volumes.flat_map(|(index, it)| it.nodes().map(move |from| (index, it, from)));
    let useful = legs.filter(|(_, volume, from)| {
        share(to, volume.size) < share(*from, 0)
            // A pin or a pod holds a leg. The cluster's affinity must not, or single legs would never move.
            && volume.home(false) != Some(*from)
            && layout.destinations(volume, *from).contains(&to)
    });
    match useful.max_by_key(|(_, it, from)| (layout.can_move(it), share(*from, 0), it.size)) {
        None => Step::Done,
        Some((_, volume, _)) if !layout.can_move(volume) => Step::Wait,
        Some((index, volume, from)) => {
            let lead = volume.head == Some(from);
            Step::Move((index, Route { from, to, lead }))
        }
    }
}

/// The sizes of each node's legs, once the moves that are under way have ended.
fn provisioned(layout: &Layout) -> BTreeMap<Uuid, u128> {
    let mut sums = BTreeMap::new();
    for volume in &layout.volumes {
        let moving = volume.active_move();
        let stays = |leg: &Uuid| moving.is_none_or(|it| it.from != Some(*leg) && it.to != *leg);
        for node in volume.nodes().filter(stays).chain(moving.map(|it| it.to)) {
            *sums.entry(node).or_default() += u128::from(volume.size);
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::super::layout::tests::{at, id, layout};
    use super::*;

    /// Gives each node's count of legs.
    fn fill(layout: &mut Layout, to: usize) -> Vec<u128> {
        while let Step::Move(step) = next_step(layout, id(to), at(0)) {
            layout.carry_out("expansion", step);
        }
        provisioned(layout).values().map(|it| it / 10).collect()
    }

    #[test]
    fn a_new_node_gets_its_share_by_capacity() {
        let mirrors = [&[0, 1][..]; 6];
        assert_eq!(fill(&mut layout(&[0, 1, 2], &mirrors), 2), [4, 4, 4]);
        let mut large = layout(&[0, 1, 2], &mirrors);
        large.capacities.insert(id(2), 200);
        assert_eq!(fill(&mut large, 2), [3, 3, 6]);
    }

    #[test]
    fn domains_and_pins_hold() {
        let mirrors = [&[0, 1][..]; 6];
        assert_eq!(fill(&mut layout(&[0, 1, 1], &mirrors), 2), [6, 3, 3]);
        let mut pinned = layout(&[0, 1, 0], &mirrors);
        for volume in &mut pinned.volumes[..5] {
            volume.pin = Some(id(0));
        }
        assert_eq!(fill(&mut pinned, 2), [5, 6, 1]);
    }

    #[test]
    fn it_waits_for_volumes_that_are_degraded() {
        let mut layout = layout(&[0, 1, 2], &[&[0, 1][..]; 2]);
        layout.capacities.remove(&id(1));
        assert!(matches!(next_step(&layout, id(2), at(0)), Step::Wait));
    }
}
