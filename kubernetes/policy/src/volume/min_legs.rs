//! A new volume admits no client until it has had enough legs in sync.

use super::{LegState, MirrorStatus, ObservedLeg};
use crate::{Cause, Reason};

/// `given` is the `minLegs` of the volume or its pool. A standby is itself a further copy, so one
/// leg of it is better than none.
pub fn least(given: Option<u8>, desired: usize, is_standby: bool) -> usize {
    match is_standby {
        true => 1,
        false => given.map_or(desired, |it| desired.min(it.into())),
    }
}

/// Whether a volume that awaits its legs can admit clients from now on.
pub fn are_reached(status: &MirrorStatus, legs: &[ObservedLeg], least: usize) -> bool {
    let Some(head) = legs.iter().find(|it| status.is_head(&it.leg)) else {
        return false;
    };
    // The status is then from a backup.
    let is_open = head.volume.iter().any(|it| !it.allowed_hosts.is_empty());
    // A head serves only once its legs have answered it.
    let serves = head.activity(status.epoch()).is_some_and(|it| it.serving);
    is_open || least == 1 || serves && running(legs) >= least
}

/// Why a volume still awaits its legs.
pub fn cause(
    status: &MirrorStatus,
    legs: &[ObservedLeg],
    least: usize,
    no_further_leg: Option<&str>,
) -> Cause {
    let syncing = legs.iter().filter(|it| it.leg.state == LegState::Syncing);
    if running(legs) + syncing.count() + status.arriving.iter().count() >= least {
        return Reason::SourceNotReady.because("it is being copied to its other legs");
    }
    let why = no_further_leg.unwrap_or("a leg's node is down");
    too_few(running(legs), least, why)
}

pub fn too_few(have: usize, least: usize, why: &str) -> Cause {
    Reason::TooFewLegs.because(format!(
        "it has {have} of the {least} legs that a new volume needs: {why}. To start with fewer, \
         set min_legs in its class, or minLegs in its Volume or pool"
    ))
}

fn running(legs: &[ObservedLeg]) -> usize {
    let in_sync = legs.iter().filter(|it| it.is_in_sync());
    in_sync.filter(|it| it.presence.runs()).count()
}
