//! What is known of one leg now, from its agent's report.

use std::time::Duration;

use davit_api as api;
use davit_api::membership::Membership;
use davit_api::mirror::{Activity, Mirror};
use davit_mirror::guard::Guard;
use uuid::Uuid;

use super::{Leg, LegState, MirrorStatus};

/// A head whose agent stays away this long is replaced, since its requests would go unheard.
const LONG_ABSENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// Its agent has not been asked yet.
    Unknown,
    Unreachable {
        for_long: bool,
    },
    /// Its node is not online, or its drive is away.
    Down,
    /// Its node is online without it, or without the drive that had it.
    Missing,
    /// Its node has been removed, or the user has given it up.
    Abandoned,
    Locked,
    Online,
}

#[derive(Clone, Debug)]
pub struct ObservedLeg {
    /// As the status lists it.
    pub leg: Leg,
    pub presence: Presence,
    /// As its agent reports it, if that is connected.
    pub volume: Option<api::Volume>,
    /// The version of its node's protocol between legs.
    pub protocol: Option<u32>,
    /// Whether its node is about to be stopped.
    pub is_stopping: bool,
}

impl Presence {
    /// Of a leg whose agent is not connected. `None` if the first attempt has not ended.
    pub fn disconnected(lost_for: Option<Duration>) -> Self {
        lost_for.map_or(Self::Unknown, |time| Self::Unreachable {
            for_long: time > LONG_ABSENCE,
        })
    }

    /// Of a leg whose agent is connected, and has its node.
    pub fn on(node: &api::Node, is_serving: bool, volume: Option<&api::Volume>) -> Self {
        let held =
            volume.filter(|it| it.status != api::VolumeStatus::Lost || node.has_drive(it.drive));
        match held.map(|it| it.status) {
            Some(api::VolumeStatus::Online) => Self::Online,
            Some(api::VolumeStatus::Locked) => Self::Locked,
            None if is_serving => Self::Missing,
            _ => Self::Down,
        }
    }

    pub fn or_abandoned(self, is_given_up: bool, is_node_removed: impl FnOnce() -> bool) -> Self {
        // A node that is back without the leg must be able to get a new one.
        match !self.runs() && (is_given_up && self != Self::Missing || is_node_removed()) {
            true => Self::Abandoned,
            false => self,
        }
    }

    pub fn runs(self) -> bool {
        matches!(self, Self::Online | Self::Locked)
    }

    pub fn is_gone(self) -> bool {
        matches!(self, Self::Missing | Self::Abandoned)
    }
}

impl ObservedLeg {
    pub fn node(&self) -> Uuid {
        self.leg.node
    }

    pub fn is_in_sync(&self) -> bool {
        self.leg.state == LegState::InSync
    }

    pub fn running(&self) -> Option<&api::Volume> {
        self.volume.as_ref().filter(|_| self.presence.runs())
    }

    pub fn mirror(&self) -> Option<&Mirror> {
        self.volume.as_ref()?.mirror.as_deref()
    }

    /// What it does, if it has stored the membership of this epoch.
    pub fn activity(&self, epoch: u64) -> Option<&Activity> {
        let mirror = self.running()?.mirror.as_ref()?;
        Guard::CompareEpoch
            .allows(mirror.membership.epoch == epoch)
            .then_some(&mirror.activity)
    }

    pub fn secret_id(&self) -> Option<&str> {
        self.mirror()?.secret_id.as_deref()
    }

    /// A sidecar of release 0.1.0 knows neither gaps nor the replacing of secrets.
    pub fn is_past_first_protocol(&self) -> bool {
        self.protocol > Some(1)
    }

    /// Whether both have the same secret and protocol, without which a resync can only fail.
    pub fn can_pair_with(&self, other: &Self) -> bool {
        (self.protocol, self.secret_id()) == (other.protocol, other.secret_id())
    }

    /// Whether it has been a leg of the volume, and so has a write-intent bitmap of its own.
    pub fn has_served(&self) -> bool {
        (self.mirror()).is_none_or(|it| it.membership.state(self.node()).is_some())
    }
}

/// The membership on the drive of this node's leg. A volume that was never mirrored has epoch 1.
pub fn stored_membership(node: Uuid, volume: &api::Volume) -> Membership {
    match &volume.mirror {
        Some(mirror) => mirror.membership.clone(),
        None => Membership::new(node, &[], volume.size),
    }
}

/// Takes paths, the progress of resyncs and the size into the status. `legs` has one entry for each
/// of its legs, and then for the one that is arriving.
pub fn follow_reports(status: &mut MirrorStatus, legs: &[ObservedLeg]) {
    let head = legs.iter().find(|it| status.is_head(&it.leg));
    let activity = head.and_then(|it| it.activity(status.epoch()));
    for (leg, observed) in status.legs.iter_mut().chain(&mut status.arriving).zip(legs) {
        if let Some(found) = &observed.volume {
            leg.set_paths(found);
        }
        leg.remaining = activity.map_or(leg.remaining, |it| it.remaining.get(&leg.node).copied());
    }
    // A client that takes only one path should take the head's.
    let mut in_order: Vec<_> = status.legs_and_arriving().collect();
    in_order.sort_by_key(|leg| !status.is_head(leg));
    if in_order.iter().any(|leg| leg.paths().next().is_some()) {
        status.connections = in_order.into_iter().flat_map(Leg::paths).cloned().collect();
    }
    // A volume with one leg grows without its membership.
    if let (Some(found), 1) = (head.and_then(ObservedLeg::running), status.legs.len()) {
        status.size = status.size.max(Some(found.size));
    }
}
