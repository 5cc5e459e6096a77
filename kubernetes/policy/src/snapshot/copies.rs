//! The copies of a snapshot whose volume is gone: which count, which are surplus, and where a
//! further one can go.

use std::cmp::Reverse;

use davit_api as api;
use jiff::SignedDuration;
use uuid::Uuid;

use crate::Time;
use crate::placement::{self, Site};
use crate::volume::{Leg, LegState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyState {
    Online,
    /// It can be read, but its node is being removed or migrated.
    Leaving,
    /// Its host, node or drive is down, and may return.
    Away,
    /// It has been away for `rebuildAfter`, or its node is being removed.
    Overdue,
    /// Its drive has been removed or replaced.
    Lost,
}

pub struct SnapshotCopy {
    pub leg: Leg,
    pub state: CopyState,
}

pub struct Copies {
    pub all: Vec<SnapshotCopy>,
    pub desired: usize,
    sites: Vec<Site>,
    /// The nodes that have other snapshots of its volume, with which a copy can share space.
    pub with_siblings: Vec<Uuid>,
}

/// A node that has a copy, or could get one.
#[derive(Default)]
pub struct ObservedNode {
    pub host: String,
    pub node: Uuid,
    pub is_serving: bool,
    pub is_being_removed: bool,
    pub is_migrating: bool,
    /// Whether its agent still has the snapshot's volume.
    pub has_volume: bool,
    pub copy: Option<CopyState>,
}

impl CopyState {
    pub fn of(snapshot: &api::Snapshot, node: &api::Node) -> Self {
        match snapshot.status {
            api::VolumeStatus::Online => Self::Online,
            api::VolumeStatus::Lost if !node.has_drive(snapshot.drive) => Self::Lost,
            _ => Self::Away,
        }
    }
}

impl Copies {
    /// `listed` are the copies in its status. `None` while a leg still carries the snapshot, whose
    /// Volume is then yet to be restored, or is just being deleted.
    pub fn new(
        listed: &[Leg],
        nodes: Vec<ObservedNode>,
        mut sites: Vec<Site>,
        desired: usize,
        rebuild_after: SignedDuration,
        now: Time,
    ) -> Option<Self> {
        let mut all = Vec::new();
        for node in nodes {
            if node.has_volume && node.copy == Some(CopyState::Online) {
                return None;
            }
            let is_leaving = node.is_being_removed || node.is_migrating;
            if let Some(site) = sites.iter_mut().find(|it| it.node == node.node) {
                site.is_open &= !is_leaving && !node.has_volume;
            }
            let listed = listed.iter().find(|it| it.node == node.node);
            let mut state = match node.copy {
                Some(CopyState::Online) if is_leaving => CopyState::Leaving,
                Some(state) => state,
                None if listed.is_some() && !node.is_serving => CopyState::Away,
                None => continue,
            };
            let mut leg = Leg::new(node.host, node.node, LegState::InSync);
            if matches!(state, CopyState::Away | CopyState::Lost) {
                let since = listed.and_then(|it| it.since).unwrap_or(now);
                let timeout = match node.is_being_removed {
                    true => SignedDuration::ZERO,
                    false => rebuild_after,
                };
                if state == CopyState::Away && now.0.duration_since(since.0) >= timeout {
                    state = CopyState::Overdue;
                }
                (leg.state, leg.since) = (LegState::Out, Some(since));
            }
            all.push(SnapshotCopy { leg, state });
        }
        all.sort_by(|a, b| a.leg.host.cmp(&b.leg.host));
        Some(Self {
            all,
            desired,
            sites,
            with_siblings: Vec::new(),
        })
    }

    pub fn nodes(&self, states: &[CopyState]) -> Vec<Uuid> {
        let those = self.all.iter().filter(|it| states.contains(&it.state));
        those.map(|it| it.leg.node).collect()
    }

    /// The best copy to read from.
    pub fn source(&self) -> Option<&Leg> {
        let first = |state| self.all.iter().find(|it| it.state == state);
        let best = first(CopyState::Online).or_else(|| first(CopyState::Leaving));
        best.map(|it| &it.leg)
    }

    /// The copy to delete next. The last one is never deleted, even if it is lost.
    pub fn surplus(&self) -> Option<&Leg> {
        self.source()?;
        let online = self.nodes(&[CopyState::Online]);
        let is_crowded = |copy: &SnapshotCopy| {
            let others = Vec::from_iter(online.iter().copied().filter(|it| *it != copy.leg.node));
            let site = self.sites.iter().find(|it| it.node == copy.leg.node);
            site.is_some_and(|site| !placement::fits(&self.sites, site, &others))
        };
        let extra = || {
            let all = self.all.iter().filter(|it| it.state == CopyState::Online);
            (all.max_by_key(|it| is_crowded(it))).filter(|_| online.len() > self.desired)
        };
        let lost = self.all.iter().find(|it| it.state == CopyState::Lost);
        lost.or_else(extra).map(|it| &it.leg)
    }

    /// Where a further copy can go, the best first. None if it needs none, or none can be made.
    pub fn targets(&self) -> Vec<&Site> {
        let staying = self.nodes(&[CopyState::Online, CopyState::Away]);
        if staying.len() >= self.desired || self.source().is_none() {
            return Vec::new();
        }
        let is_fit = |site: &&Site| {
            site.is_open
                && placement::fits(&self.sites, site, &staying)
                && self.all.iter().all(|it| it.leg.host != site.host)
        };
        let mut found: Vec<_> = self.sites.iter().filter(is_fit).collect();
        found.sort_by_key(|it| (Reverse(self.with_siblings.contains(&it.node)), it.fullness));
        found
    }
}

#[cfg(test)]
mod tests {
    use CopyState::{Away, Leaving, Lost, Online, Overdue};

    use super::*;

    /// On the first of four nodes, which lie in the domains 0, 1, 0 and 1. It must have two.
    fn copies(states: &[CopyState]) -> Copies {
        let site = |index: u8| Site {
            node: Uuid::from_u128(index.into()),
            host: format!("w{index}"),
            domain: Some((index % 2).into()),
            is_open: true,
            fullness: 0,
        };
        let sites = Vec::from([0, 1, 2, 3].map(site));
        let copy = |(site, state): (&Site, &CopyState)| SnapshotCopy {
            leg: Leg::new(site.host.clone(), site.node, LegState::InSync),
            state: *state,
        };
        Copies {
            all: sites.iter().zip(states).map(copy).collect(),
            desired: 2,
            sites,
            with_siblings: Vec::new(),
        }
    }

    #[test]
    fn a_copy_is_replaced_in_its_domain_once_it_is_not_expected_back() {
        let targets =
            |states| Vec::from_iter(copies(states).targets().iter().map(|it| it.host.clone()));
        assert_eq!(targets(&[Online, Online]), [""; 0]);
        assert_eq!(targets(&[Online, Away]), [""; 0]);
        assert_eq!(targets(&[Online, Overdue]), ["w3"]);
        assert_eq!(targets(&[Leaving, Online]), ["w2"]);
        assert_eq!(targets(&[Overdue, Lost]), [""; 0]);
    }

    #[test]
    fn only_a_copy_that_others_make_up_for_is_deleted() {
        let surplus = |states| copies(states).surplus().map(|it| it.host.clone());
        assert_eq!(surplus(&[Online, Online, Away]), None);
        assert_eq!(surplus(&[Away, Lost]), None);
        assert_eq!(surplus(&[Online, Lost]).unwrap(), "w1");
        assert_eq!(surplus(&[Online, Online, Overdue, Online]).unwrap(), "w3");
        assert_eq!(surplus(&[Online, Online, Online]).unwrap(), "w2");
    }
}
