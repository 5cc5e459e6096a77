//! What the legs of a cluster's volumes add up to.

use std::collections::BTreeSet;

use uuid::Uuid;

use crate::volume::{Leg, LegState, MirrorStatus};
use crate::{Cause, Reason, some_of};

#[derive(Clone, Debug, Default)]
pub struct Redundancy {
    /// The volumes with fewer good legs than the stripe asks for.
    pub degraded: BTreeSet<String>,
    /// The good legs of the volume that has the fewest.
    pub fewest: Option<usize>,
    /// The nodes that serve, and have a leg that is yet to catch up.
    pub behind: BTreeSet<Uuid>,
    pub is_syncing: bool,
    pub is_moving: bool,
}

impl Redundancy {
    /// A leg is good if it is in sync and its node is among `serving`.
    pub fn of(volumes: &[(&str, &MirrorStatus)], serving: &BTreeSet<Uuid>, desired: usize) -> Self {
        let mut sum = Self::default();
        for (name, mirror) in volumes {
            let present = mirror.legs.iter().filter(|leg| serving.contains(&leg.node));
            let (good, late): (Vec<&Leg>, Vec<_>) =
                present.partition(|leg| leg.state == LegState::InSync);
            if good.len() < desired {
                sum.degraded.insert(name.to_string());
                sum.behind.extend(late.iter().map(|leg| leg.node));
            }
            sum.fewest = Some(sum.fewest.unwrap_or(usize::MAX).min(good.len()));
            sum.is_syncing |= late.iter().any(|leg| leg.state == LegState::Syncing);
            sum.is_moving |= is_moving(mirror);
        }
        sum
    }

    pub fn is_rebalancing(&self) -> bool {
        self.is_syncing || self.is_moving || !self.behind.is_empty()
    }

    pub fn shortage(&self) -> Option<Cause> {
        let names = some_of(self.degraded.iter().map(String::as_str))?;
        let message = format!("too few legs are in sync on nodes that serve: {names}");
        Some(Reason::Degraded.because(message))
    }
}

/// All that [`Redundancy::of`] reads of a volume, so that a copy's progress triggers nothing.
pub fn inputs(mirror: &MirrorStatus) -> (Vec<(Uuid, LegState)>, bool) {
    let legs = mirror.legs.iter().map(|leg| (leg.node, leg.state));
    (legs.collect(), is_moving(mirror))
}

fn is_moving(mirror: &MirrorStatus) -> bool {
    mirror.arriving.is_some() || mirror.active_move().is_some()
}

#[cfg(test)]
mod tests {
    use LegState::{InSync, Out, Syncing};

    use super::*;
    use crate::node::stop::tests::mirror;

    fn sum(volumes: &[&[LegState]], serving: u128) -> Redundancy {
        let mirrors: Vec<_> = volumes.iter().map(|it| mirror(it)).collect();
        let volumes: Vec<_> = ["v0", "v1"].into_iter().zip(&mirrors).collect();
        Redundancy::of(&volumes, &(0..serving).map(Uuid::from_u128).collect(), 2)
    }

    #[test]
    fn a_leg_on_a_node_that_is_down_does_not_count_whatever_its_membership_says() {
        let found = sum(&[&[InSync, InSync]], 1);
        assert_eq!((found.fewest, found.degraded.len()), (Some(1), 1));
        assert!(!found.is_rebalancing());
    }

    #[test]
    fn the_weakest_volume_counts() {
        let found = sum(&[&[InSync, InSync], &[InSync, Out]], 2);
        assert_eq!(found.fewest, Some(1));
        assert!(found.shortage().unwrap().message.ends_with(": v1"));
        assert!(found.is_rebalancing() && found.behind == [Uuid::from_u128(1)].into());
    }

    #[test]
    fn the_extra_leg_of_a_move_is_no_shortage() {
        let found = sum(&[&[InSync, InSync, Syncing]], 3);
        assert!(found.shortage().is_none() && found.behind.is_empty());
        assert!(found.is_rebalancing());
    }
}
