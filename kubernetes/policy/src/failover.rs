//! What happens next to a mirror's membership: who is head, which legs are in, and who is told.
//!
//! The controller, and the mirror simulator too, repeat this loop:
//!
//! 1. Observe the legs and hosts, and call [`plan`].
//! 2. Leave the membership with the witnesses, and then send it to the legs, as the plan says.
//! 3. Take the first of its steps that turns out to be possible. A change of membership goes through
//!    [`commit`], with a fresh observation, and is stored before any host hears of it.
//!
//! | Module | Decides |
//! |---|---|
//! | `steps` | Failover and handover; dropping, resyncing, replacing and adding legs |
//! | `relocation` | The phases of a move |
//! | `history` | Whether the stored membership is out of date, as after a restore of Kubernetes |
//! | `change` | What a change, or a newer membership, does to the status |
//! | [`divergence`] | What happens to legs that have gone on in a lost history |
//! | [`secret`] | Sharing and replacing the secret between the legs |
//! | [`witnesses`] | Which hosts keep a volume's note, and whose answer is awaited |

mod change;
pub mod divergence;
mod history;
mod mirror;
mod relocation;
pub mod secret;
mod steps;
#[cfg(test)]
mod tests;
pub mod witnesses;

use davit_api::membership::Membership;
use davit_api::mirror::MirrorSpec;
use davit_mirror::history::Freshness;
use uuid::Uuid;

use crate::volume::{LegState, MirrorStatus};
pub use history::{adopt, commit, freshness, newest_membership};
use mirror::Mirror;
pub use mirror::{DesiredMirror, ObservedHost, ObservedMirror, Step};
pub use steps::{emptied_node, has_vacancy};

#[derive(Debug, PartialEq, Eq)]
pub enum Plan {
    /// A host has this newer membership. [`adopt`] and store it, and plan again.
    Recover(Membership),
    /// A leg has grown in a lost history, and refuses any smaller membership. Commit this size,
    /// whatever the pool allows, and plan again.
    Grow(u64),
    Proceed(Actions),
}

/// In the order in which they are carried out.
#[derive(Debug, PartialEq, Eq)]
pub struct Actions {
    pub witnesses: Witnesses,
    /// What to send to each node whose leg does not have it yet. Nobody waits for the answers.
    pub updates: Vec<(Uuid, MirrorSpec)>,
    /// The most urgent first. Only the first that is possible is taken.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witnesses {
    /// Some leg may have a newer membership, and a witness would vouch for the old one.
    Skip,
    Inform,
    /// The head must not go on without a leg before another host knows of that, if any can.
    InformAndWait,
}

pub fn plan(status: &MirrorStatus, desired: &DesiredMirror, observed: &ObservedMirror) -> Plan {
    let mirror = Mirror {
        status,
        desired,
        observed,
    };
    let witnesses = match (freshness(status, observed), size_of_larger_leg(&mirror)) {
        (Freshness::Superseded(newer), _) => return Plan::Recover(newer),
        (Freshness::Awaits(_), _) => Witnesses::Skip,
        (Freshness::Current, Some(size)) => return Plan::Grow(size),
        (Freshness::Current, None) if head_counts_on_a_dropped_leg(&mirror) => {
            Witnesses::InformAndWait
        }
        (Freshness::Current, None) => Witnesses::Inform,
    };
    Plan::Proceed(Actions {
        witnesses,
        updates: updates(&mirror),
        steps: steps::next(&mirror),
    })
}

/// A volume with one leg grows without its membership.
fn size_of_larger_leg(mirror: &Mirror) -> Option<u64> {
    let legs = &mirror.observed.legs;
    let largest = legs.iter().filter_map(|it| Some(it.running()?.size)).max();
    largest.filter(|_| legs.len() > 1 && largest > mirror.status.size)
}

fn head_counts_on_a_dropped_leg(mirror: &Mirror) -> bool {
    let is_dropped = |node| (mirror.status.leg(node)).is_none_or(|it| it.state != LegState::InSync);
    let stored = mirror.head().and_then(|it| it.mirror());
    stored.is_some_and(|it| it.membership.in_sync().any(is_dropped))
}

/// A leg's report shows that it has heard. Until then it is told again.
fn updates(mirror: &Mirror) -> Vec<(Uuid, MirrorSpec)> {
    let Some(spec) = mirror.status.spec() else {
        return Vec::new();
    };
    let retiring = steps::retiring(mirror);
    let each = mirror.observed.legs.iter().filter_map(|leg| {
        let stored = leg.running()?.mirror.as_ref()?;
        let retire = retiring.filter(|_| leg.node() == spec.membership.head);
        let has_it = stored.membership.epoch == spec.membership.epoch
            && (spec.peers.iter()).all(|(node, address)| stored.peers.get(node) == Some(address))
            && stored.activity.retiring == retire;
        let spec = || MirrorSpec {
            retire,
            ..spec.clone()
        };
        (!has_it).then(|| (leg.node(), spec()))
    });
    each.collect()
}
