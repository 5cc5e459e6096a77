//! One mirror as the rules are given it, and the steps that they can ask for.

use davit_api as api;
use davit_api::membership::Membership;
use davit_api::mirror::Activity;
use davit_mirror::Change;
use jiff::{SignedDuration, Timestamp};
use uuid::Uuid;

use crate::volume::{DesiredVolume, Leg, MirrorStatus, ObservedLeg, Presence, RelocationPhase};

pub struct DesiredMirror {
    pub legs: usize,
    /// A leg that has been out for this long is replaced.
    pub rebuild_after: SignedDuration,
    /// A leg that does not meet this never becomes head, since it may admit an expelled client.
    pub volume: Option<DesiredVolume>,
}

pub struct ObservedMirror {
    /// One for each of the status's `legs`, in their order.
    pub legs: Vec<ObservedLeg>,
    pub arriving: Option<ObservedLeg>,
    /// Those that have a leg of the volume or a note on it, whether or not the status lists them.
    pub hosts: Vec<ObservedHost>,
    /// Whether the first answer of some host without a leg is still outstanding.
    pub may_have_unheard_witness: bool,
    /// When this controller began to lead, in milliseconds since 1970.
    pub leading_since_ms: u64,
    pub now: Timestamp,
}

/// What one agent has said of a volume, now or before it was lost.
#[derive(Default)]
pub struct ObservedHost {
    pub name: String,
    /// With the UUID of its node.
    pub leg: Option<(Uuid, api::Volume)>,
    /// The membership in its note, and the host that the note gives for each node.
    pub witnessed: Option<Membership>,
    pub witnessed_hosts: Vec<(Uuid, String)>,
}

impl ObservedMirror {
    pub fn leg(&self, node: Uuid) -> Option<&ObservedLeg> {
        self.legs.iter().find(|it| it.node() == node)
    }
}

impl ObservedHost {
    /// Its leg, as a status lists one that is no member.
    pub fn as_leftover(&self) -> Option<Leg> {
        Some(Leg::leftover(self.name.clone(), self.leg.as_ref()?.0))
    }
}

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
