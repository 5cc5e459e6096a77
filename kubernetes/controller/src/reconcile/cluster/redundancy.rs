//! What the legs of a cluster's volumes add up to.

use std::collections::BTreeSet;
use std::sync::Arc;

use davit_policy::{Cause, Reason};
use davit_resources::{Leg, LegState, Volume};
use kube::ResourceExt;
use uuid::Uuid;

use crate::reconcile::volumes::relocation;

pub const REDUNDANT: &str = "Redundant";

#[derive(Clone, Debug, Default)]
pub struct Redundancy {
    /// The volumes with fewer good legs than the stripe asks for.
    pub short: BTreeSet<String>,
    /// The good legs of the volume that has the fewest.
    pub fewest: Option<usize>,
    /// The nodes that serve, and have a leg that is yet to catch up.
    pub behind: BTreeSet<Uuid>,
    pub is_syncing: bool,
    pub is_moving: bool,
}

impl Redundancy {
    /// A leg is good if it is in sync and its node is among `serving`.
    pub fn of(volumes: &[Arc<Volume>], serving: &BTreeSet<Uuid>, wanted: usize) -> Self {
        let mut sum = Self::default();
        for (volume, status) in volumes
            .iter()
            .filter_map(|it| Some((it, it.status.as_ref()?)))
        {
            let present = status.legs.iter().filter(|leg| serving.contains(&leg.node));
            let (good, late): (Vec<&Leg>, Vec<_>) =
                present.partition(|leg| leg.state == LegState::InSync);
            if good.len() < wanted {
                sum.short.insert(volume.name_any());
                sum.behind.extend(late.iter().map(|leg| leg.node));
            }
            sum.fewest = Some(sum.fewest.unwrap_or(usize::MAX).min(good.len()));
            sum.is_syncing |= late.iter().any(|leg| leg.state == LegState::Syncing);
            sum.is_moving |= status.arriving.is_some() || relocation::underway(volume).is_some();
        }
        sum
    }

    pub fn is_rebalancing(&self) -> bool {
        self.is_syncing || self.is_moving || !self.behind.is_empty()
    }

    pub fn obstacle(&self) -> Option<Cause> {
        let names = davit_policy::some_of(self.short.iter().map(String::as_str))?;
        let message = format!("too few legs are in sync on nodes that serve: {names}");
        Some(Reason::Degraded.because(message))
    }
}

/// All that [`Redundancy::of`] reads of a volume, so that a copy's progress wakes nobody.
pub fn essence(volume: &Volume) -> (Vec<(Uuid, LegState)>, bool) {
    let status = volume.status.as_ref();
    let legs = status.iter().flat_map(|it| &it.legs);
    let is_arriving = status.is_some_and(|it| it.arriving.is_some());
    (
        legs.map(|leg| (leg.node, leg.state)).collect(),
        is_arriving || relocation::underway(volume).is_some(),
    )
}

#[cfg(test)]
mod tests {
    use LegState::{InSync, Out, Syncing};
    use davit_resources::VolumeStatus;

    use super::*;

    /// Leg `i` of each volume lies on node `i`.
    fn sum(volumes: &[&[LegState]], serving: u128) -> Redundancy {
        let volume = |(index, states): (usize, &&[LegState])| {
            let leg = |(state, node): (&LegState, u128)| {
                Leg::new(format!("w{node}"), Uuid::from_u128(node), *state)
            };
            let mut volume = Volume::new(&format!("v{index}"), Default::default());
            volume.status = Some(VolumeStatus {
                mirror: davit_resources::MirrorStatus {
                    legs: states.iter().zip(0..).map(leg).collect(),
                    ..Default::default()
                },
                ..VolumeStatus::default()
            });
            Arc::new(volume)
        };
        let volumes: Vec<_> = volumes.iter().enumerate().map(volume).collect();
        Redundancy::of(&volumes, &(0..serving).map(Uuid::from_u128).collect(), 2)
    }

    #[test]
    fn a_leg_on_a_node_that_is_down_does_not_count_whatever_its_record_says() {
        let found = sum(&[&[InSync, InSync]], 1);
        assert_eq!((found.fewest, found.short.len()), (Some(1), 1));
        assert!(!found.is_rebalancing());
    }

    #[test]
    fn the_weakest_volume_counts() {
        let found = sum(&[&[InSync, InSync], &[InSync, Out]], 2);
        assert_eq!(found.fewest, Some(1));
        assert!(found.obstacle().unwrap().message.ends_with(": v1"));
        assert!(found.is_rebalancing() && found.behind == [Uuid::from_u128(1)].into());
    }

    #[test]
    fn the_extra_leg_of_a_move_is_no_shortage() {
        let found = sum(&[&[InSync, InSync, Syncing]], 3);
        assert!(found.obstacle().is_none() && found.behind.is_empty());
        assert!(found.is_rebalancing());
    }
}
