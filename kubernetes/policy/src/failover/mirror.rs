//! One mirror as the rules in `steps` and `relocation` read it, and the steps that they can ask for.

use davit_api::mirror::Activity;
use davit_mirror::Change;
use jiff::SignedDuration;
use uuid::Uuid;

use super::inputs::{DesiredMirror, ObservedMirror};
use crate::volume::{Leg, MirrorStatus, ObservedLeg, Presence, RelocationPhase};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Change(Change),
    /// Makes the change once this node's agent has confirmed that it lacks the leg.
    ChangeIfMissing(Uuid, Change),
    /// Promotes the leg, unless the head answers at once.
    FailOver(Uuid),
    /// Promotes the leg once the clients have its path. The old head is told first.
    HandOver(Uuid),
    /// Removes a leg that is out, if another node can take its place.
    Replace(Uuid),
    /// Names the arriving leg, on this node or else on the best.
    PlaceLeg(Option<Uuid>),
    /// Has its agent make the arriving leg.
    CreateLeg,
    /// Makes the arriving leg a member.
    AddLeg,
    /// Makes the arriving leg a leftover.
    CancelLeg,
    /// Lets a move go on to copying once the clients have the path of this leg.
    Validate(Uuid),
    /// Takes a move to this phase, with a message.
    Enter(RelocationPhase, Option<String>),
}

pub struct Mirror<'a> {
    pub status: &'a MirrorStatus,
    pub desired: &'a DesiredMirror,
    pub observed: &'a ObservedMirror,
}

impl Mirror<'_> {
    pub fn head(&self) -> Option<&ObservedLeg> {
        self.observed.leg(self.status.head_leg()?.node)
    }

    /// The legs beside the head's.
    pub fn others(&self) -> impl Iterator<Item = &ObservedLeg> {
        (self.observed.legs.iter()).filter(|it| !self.status.is_head(&it.leg))
    }

    /// Only if the leg has stored the present membership.
    pub fn activity<'a>(&self, leg: &'a ObservedLeg) -> Option<&'a Activity> {
        leg.activity(self.status.epoch())
    }

    pub fn can_lead(&self, leg: &ObservedLeg) -> bool {
        let volumes = self.desired.volume.as_ref().zip(leg.volume.as_ref());
        leg.is_in_sync()
            && leg.presence == Presence::Online
            && volumes.is_none_or(|(desired, found)| desired.is_met_by(found))
    }

    pub fn time_out_of_sync(&self, leg: &Leg) -> SignedDuration {
        let now = self.observed.now;
        now.duration_since(leg.since.map_or(now, |it| it.0))
    }
}
