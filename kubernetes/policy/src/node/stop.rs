//! When a node may be stopped on purpose.
//!
//! A stop has three steps. An object asks for it. The node's reconciler marks the node as stopping
//! if [`may_mark`](ObservedStop::may_mark) allows that, and its mirrors then hand their heads over
//! and go on without it. The stop itself waits until there is no [`blocker`](ObservedStop::blocker).

use uuid::Uuid;

use crate::volume::{Leg, LegState, MirrorStatus};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopKind {
    /// An operation, a drain, or a pod that is ending.
    Planned,
    /// A restart that nobody waits for: a recycle, an edit or an upgrade. It also waits until the
    /// nodes that share its mirrors have restarted and resynced.
    Rolling,
    /// Mirrors whose every leg goes, as with a whole set, have nobody to hand over to.
    Deletion,
    /// Its drives will be erased, so no mirror may count on them even if the node is down.
    Erase,
}

pub struct ObservedStop<'a> {
    pub node: Uuid,
    pub kind: StopKind,
    /// A node that is down has nothing to hand over.
    pub may_serve: bool,
    pub is_stopping: bool,
    /// In a cluster with parity, a volume that is down to one leg still counts as a mirror.
    pub has_parity: bool,
    /// The volumes with a leg on it, with their names.
    pub volumes: Vec<(&'a str, &'a MirrorStatus)>,
    /// The nodes of their other legs.
    pub peers: Vec<Peer>,
}

pub struct Peer {
    pub node: Uuid,
    pub name: String,
    pub is_stopping: bool,
    /// It serves, and has a leg that is yet to catch up.
    pub is_behind: bool,
    /// Neither it nor its set is being deleted.
    pub stays: bool,
}

impl ObservedStop<'_> {
    /// Mirrors that are deleted with all their nodes keep their legs in sync to the end.
    pub fn may_mark(&self) -> bool {
        let is_needless = self.kind == StopKind::Deletion && self.mirrors().next().is_none();
        !is_needless && self.refusal().is_none()
    }

    /// Why the node must not be marked as stopping. Its mirrors then keep all their legs.
    fn refusal(&self) -> Option<String> {
        if self.kind == StopKind::Rolling && !self.is_stopping {
            for peer in &self.peers {
                if peer.is_behind {
                    return Some(format!("waiting for the legs on {} to resync", peer.name));
                } else if peer.is_stopping {
                    return Some(format!("waiting for {} to restart", peer.name));
                }
            }
        }
        let is_stopping = |node| self.peer(node).is_some_and(|it| it.is_stopping);
        let (name, _) =
            (self.mirrors()).find(|it| is_last_leg(&it.1.legs, self.node, is_stopping))?;
        Some(last_leg(name))
    }

    /// What is in the way of stopping the node now.
    pub fn blocker(&self) -> Option<String> {
        if !self.may_serve && self.kind != StopKind::Erase || self.mirrors().next().is_none() {
            return None;
        }
        let handover = || {
            self.mirrors()
                .find_map(|(name, it)| self.handover(name, it))
        };
        // Without the mark, a leg that is out could return at any moment.
        let unmarked = || "waiting for the node to be marked as stopping".to_owned();
        (self.refusal().or_else(handover)).or((!self.is_stopping).then(unmarked))
    }

    fn handover(&self, name: &str, mirror: &MirrorStatus) -> Option<String> {
        let own = mirror.leg(self.node)?;
        if mirror.legs.len() == 1 || own.state == LegState::Out && !mirror.is_head(own) {
            None
        } else if mirror.in_sync().all(|leg| leg.node == self.node) {
            Some(last_leg(name))
        } else if mirror.is_head(own) {
            Some(format!(
                "waiting for {name} to hand its head over to a leg that its clients reach"
            ))
        } else {
            Some(format!("waiting for {name} to go on without its leg"))
        }
    }

    fn mirrors(&self) -> impl Iterator<Item = (&str, &MirrorStatus)> {
        let stays = |leg: &Leg| self.peer(leg.node).is_some_and(|it| it.stays);
        self.volumes
            .iter()
            .copied()
            .filter(move |(_, it)| match self.kind {
                StopKind::Deletion => it.legs.iter().any(stays),
                _ => self.has_parity || it.legs.len() > 1,
            })
    }

    fn peer(&self, node: Uuid) -> Option<&Peer> {
        self.peers.iter().find(|it| it.node == node)
    }
}

fn last_leg(volume: &str) -> String {
    format!("it has the last leg of {volume} that is in sync")
}

/// Whether the volume is lost without `node` and all nodes that `is_leaving` names.
pub fn is_last_leg(legs: &[Leg], node: Uuid, is_leaving: impl Fn(Uuid) -> bool) -> bool {
    let mut in_sync = legs.iter().filter(|leg| leg.state == LegState::InSync);
    in_sync.clone().any(|leg| leg.node == node)
        && in_sync.all(|leg| leg.node == node || is_leaving(leg.node))
}

#[cfg(test)]
pub(crate) mod tests {
    use LegState::{InSync, Out, Syncing};
    use StopKind::{Deletion, Erase, Planned, Rolling};

    use super::*;

    /// Leg `i` lies on node `i`, and the last leg is the head.
    pub fn mirror(states: &[LegState]) -> MirrorStatus {
        let leg = |(at, state): (_, &_)| Leg::new(format!("w{at}"), Uuid::from_u128(at), *state);
        MirrorStatus {
            legs: (0..).zip(states).map(leg).collect(),
            head: Some(format!("w{}", states.len() - 1)),
            ..MirrorStatus::default()
        }
    }

    /// That of node 0.
    fn stop(kind: StopKind, mirror: &MirrorStatus) -> ObservedStop<'_> {
        let peer = |leg: &Leg| Peer {
            node: leg.node,
            name: leg.host.clone(),
            is_stopping: false,
            is_behind: leg.state != InSync,
            stays: true,
        };
        ObservedStop {
            node: Uuid::nil(),
            kind,
            may_serve: true,
            is_stopping: false,
            has_parity: true,
            volumes: vec![("v", mirror)],
            peers: mirror.legs[1..].iter().map(peer).collect(),
        }
    }

    #[test]
    fn a_leg_is_the_last_unless_another_is_in_sync_and_stays() {
        let is_last = |states: &[LegState], leaving| {
            is_last_leg(&mirror(states).legs, Uuid::nil(), |it| {
                it.as_u128() == leaving
            })
        };
        assert!(!is_last(&[InSync, InSync], 0));
        assert!(is_last(&[InSync, InSync], 1));
        assert!(!is_last(&[InSync, InSync, InSync], 1));
        assert!(is_last(&[InSync, Syncing, Out], 9));
        assert!(!is_last(&[Out, InSync], 1));
    }

    #[test]
    fn a_node_stops_only_once_it_is_marked_and_its_leg_is_out() {
        let may_stop = |own, is_stopping| {
            let mirror = mirror(&[own, InSync]);
            let mut stop = stop(Planned, &mirror);
            stop.is_stopping = is_stopping;
            assert_eq!(stop.refusal(), None);
            stop.blocker().is_none()
        };
        assert!(may_stop(Out, true) && !may_stop(Out, false) && !may_stop(InSync, true));
    }

    #[test]
    fn the_second_of_two_nodes_is_not_marked_and_only_a_rolling_restart_waits_with_a_third() {
        let is_refused = |kind, states: &[LegState], other_is_stopping| {
            let mirror = mirror(states);
            let mut stop = stop(kind, &mirror);
            stop.peers[0].is_stopping = other_is_stopping;
            stop.refusal().is_some()
        };
        assert!(is_refused(Planned, &[InSync; 2], true));
        assert!(!is_refused(Planned, &[InSync; 3], true));
        assert!(is_refused(Rolling, &[InSync; 3], true));
        assert!(is_refused(Rolling, &[InSync, Syncing, InSync], false));
        assert!(!is_refused(Rolling, &[InSync; 3], false));
    }

    #[test]
    fn a_node_that_is_down_waits_only_if_its_drives_will_be_erased() {
        let mirror = mirror(&[InSync; 2]);
        for (kind, waits) in [(Planned, false), (Erase, true)] {
            let mut stop = stop(kind, &mirror);
            stop.may_serve = false;
            assert_eq!(stop.blocker().is_some(), waits);
        }
    }

    #[test]
    fn nothing_is_handed_over_without_parity_or_if_every_leg_is_deleted() {
        let (one, two) = (mirror(&[InSync]), mirror(&[InSync; 2]));
        let (mut lone, mut deleted) = (stop(Planned, &one), stop(Deletion, &two));
        assert!(lone.blocker().is_some() && deleted.blocker().is_some());
        assert!(!lone.may_mark() && deleted.may_mark());
        (lone.has_parity, deleted.peers[0].stays) = (false, false);
        assert!(lone.may_mark() && !deleted.may_mark());
        assert!(lone.blocker().is_none() && deleted.blocker().is_none());
    }
}
