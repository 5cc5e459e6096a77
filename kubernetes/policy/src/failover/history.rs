//! Checking the stored membership against what the hosts know, since Kubernetes can go back in time.

use davit_api as api;
use davit_api::membership::Membership;
use davit_mirror::history::{self, Freshness, HostView};
use davit_mirror::{Change, ChangeError};
use jiff::Timestamp;
use uuid::Uuid;

use super::change;
use super::mirror::{ObservedHost, ObservedMirror};
use crate::Time;
use crate::volume::{MirrorStatus, ObservedLeg, stored_membership};

/// Epochs skip to the time in milliseconds, and this far if the clock is behind.
const LEAST_SKIP: u64 = 10_000;

pub fn freshness(status: &MirrorStatus, observed: &ObservedMirror) -> Freshness {
    let Some(membership) = status.membership() else {
        return Freshness::Current;
    };
    let mut hosts: Vec<_> = observed.hosts.iter().map(view).collect();
    // One leg's word is the last resort, and a witness may be about to answer.
    if let [only] = &mut hosts[..] {
        only.is_confirmed &= !observed.may_have_unheard_witness;
    }
    let is_gone = |node| observed.leg(node).is_some_and(|it| it.presence.is_gone());
    history::freshness(&membership, &hosts, has_skipped(status, observed), is_gone)
}

/// Makes a change that the mirror's rules allow, unless the stored membership may be an old one.
///
/// `is_everyone_heard` says that this controller has reached every host that could know of a newer
/// one. It must be read before `observed`: an agent that is reached in between must not count.
pub fn commit(
    status: &mut MirrorStatus,
    change: Change,
    is_everyone_heard: bool,
    observed: &ObservedMirror,
) -> Result<(), ChangeError> {
    let must_skip = !has_skipped(status, observed) && !is_everyone_heard;
    if freshness(status, observed) != Freshness::Current {
        return Err(ChangeError::Outdated);
    }
    change::apply(status, change, Time::new(observed.now))?;
    let refuses_gaps = |leg: &ObservedLeg| {
        status.leg(leg.node()).is_some() && leg.presence.runs() && !leg.is_past_first_protocol()
    };
    let mut legs = observed.legs.iter().chain(&observed.arriving);
    if must_skip && !legs.any(refuses_gaps) {
        change::skip_to(status, now_ms(observed).max(status.epoch() + LEAST_SKIP));
    }
    Ok(())
}

/// Takes over a membership from the hosts. Whatever else lies on them becomes a leftover.
/// `registered_host` gives the worker of a node's StorageNode.
pub fn adopt(
    status: &mut MirrorStatus,
    membership: &Membership,
    hosts: &[ObservedHost],
    registered_host: impl Fn(Uuid) -> Option<String>,
    now: Timestamp,
) {
    let leftovers = || hosts.iter().filter_map(ObservedHost::as_leftover);
    let host_of = |node| {
        let mut witnessed = hosts.iter().flat_map(|it| &it.witnessed_hosts);
        (leftovers().find(|it| it.node == node).map(|it| it.host))
            .or_else(|| registered_host(node))
            .or_else(|| Some(witnessed.find(|it| it.0 == node)?.1.clone()))
    };
    change::replace(status, membership, host_of, Time::new(now));
    leftovers().for_each(|leg| status.leave_behind(leg));
}

/// For a volume that has lost its status.
pub fn newest_membership(hosts: &[ObservedHost]) -> Option<Membership> {
    let views = hosts.iter().map(view);
    let known = views.flat_map(|it| it.witnessed.into_iter().chain(it.leg.map(|leg| leg.1)));
    let mut newest = known.max_by_key(|it| it.epoch)?;
    // A volume with one leg grows without its membership.
    let legs = hosts.iter().filter_map(|it| it.leg.as_ref());
    let members = legs.filter(|(node, _)| newest.state(*node).is_some());
    newest.size = members.fold(newest.size, |size, (_, it)| size.max(it.size));
    Some(newest)
}

fn view(host: &ObservedHost) -> HostView {
    let is_confirmed = |(_, it): &(Uuid, api::Volume)| {
        it.status == api::VolumeStatus::Online
            && it.mirror.as_ref().is_none_or(|it| !it.activity.unconfirmed)
    };
    HostView {
        leg: (host.leg.as_ref()).map(|(node, it)| (*node, stored_membership(*node, it))),
        is_confirmed: host.leg.as_ref().is_some_and(is_confirmed),
        witnessed: host.witnessed.clone(),
    }
}

/// Whether this controller has already gone on without the word of some host.
fn has_skipped(status: &MirrorStatus, observed: &ObservedMirror) -> bool {
    let term = observed.leading_since_ms..=now_ms(observed);
    (status.gaps.last()).is_some_and(|gap| term.contains(&gap.before))
}

fn now_ms(observed: &ObservedMirror) -> u64 {
    observed.now.as_millisecond().try_into().unwrap_or_default()
}
