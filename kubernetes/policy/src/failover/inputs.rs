//! What the failover policy is given, beside the stored status.

use davit_api as api;
use davit_api::membership::Membership;
use jiff::{SignedDuration, Timestamp};
use uuid::Uuid;

use crate::volume::{DesiredVolume, Leg, ObservedLeg};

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
