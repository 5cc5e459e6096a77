//! The next steps for a mirror's head and legs.

use davit_api::mirror::ChangeRequest;
use davit_mirror::Change;
use uuid::Uuid;

use super::change::LONGEST_PAUSE;
use super::mirror::{Mirror, Step};
use super::relocation;
use crate::volume::{LegState, MirrorStatus, ObservedLeg, Presence, RelocationPhase};

/// The most urgent first. Some may turn out to be impossible for now.
pub fn next(mirror: &Mirror) -> Vec<Step> {
    let Some(head) = mirror.head() else {
        return Vec::new();
    };
    let request = mirror.activity(head).and_then(|it| it.request);
    let mut steps = Vec::from_iter(request.map(|request| match request {
        ChangeRequest::Drop(node) => without_leg(mirror, node, Change::Drop),
        ChangeRequest::Join(node) => Step::Change(Change::Join(node)),
    }));
    steps.extend(change_of_head(mirror, head));
    if head.presence.runs() {
        steps.extend(mirror.others().filter_map(|leg| repair(mirror, leg, head)));
        steps.extend(add_leg(mirror));
    }
    steps.extend(relocation::step(mirror));
    steps
}

/// The leg that the head must ask to drop, once it can do without it.
pub fn retiring(mirror: &Mirror) -> Option<Uuid> {
    let active = || mirror.others().filter(|it| it.leg.state != LegState::Out);
    let unwanted = active().find(|it| it.is_stopping || relocation::gives_up(mirror, it.node()));
    let surplus = || active().last().filter(|_| has_spare_legs(mirror, 1));
    unwanted.or_else(surplus).map(ObservedLeg::node)
}

/// Whether it has too few legs, and neither an arriving leg nor a move will change that.
pub fn has_vacancy(status: &MirrorStatus, desired: usize) -> bool {
    status.legs.len() < desired && status.arriving.is_none() && status.active_move().is_none()
}

/// The leftover whose node is online without it, as after its drive was replaced. That node is the
/// first choice for the next leg. One whose agent has not been asked yet may turn out to be so.
pub fn emptied_node(leftovers: &[ObservedLeg]) -> Option<&ObservedLeg> {
    (leftovers.iter()).find(|it| matches!(it.presence, Presence::Missing | Presence::Unknown))
}

fn has_spare_legs(mirror: &Mirror, spare: usize) -> bool {
    let status = mirror.status;
    status.active_move().is_none() && status.in_sync().count() >= mirror.desired.legs + spare
}

/// A report shows a node that has come online before it shows the node's volumes.
fn without_leg(mirror: &Mirror, node: Uuid, change: fn(Uuid) -> Change) -> Step {
    match mirror.observed.leg(node).map(|it| it.presence) {
        Some(Presence::Missing) => Step::ChangeIfMissing(node, change(node)),
        _ => Step::Change(change(node)),
    }
}

fn change_of_head(mirror: &Mirror, head: &ObservedLeg) -> Vec<Step> {
    let mut candidates: Vec<_> = mirror.others().filter(|it| mirror.can_lead(it)).collect();
    candidates.sort_by_key(|it| it.is_stopping);
    let promote = |leg: &&ObservedLeg| Step::Change(Change::Promote(leg.node()));
    let headless = (candidates.iter()).find(|it| mirror.activity(it).is_some_and(|it| it.headless));
    let forced = match head.presence {
        _ if !head.is_in_sync() => candidates.first().map(promote),
        Presence::Locked | Presence::Abandoned | Presence::Unreachable { for_long: true } => {
            candidates.first().map(promote)
        }
        Presence::Online => headless.map(|it| Step::FailOver(it.node())),
        _ => headless.map(promote),
    };
    let planned = (candidates.iter()).filter(|it| head.is_stopping && !it.is_stopping);
    let planned = planned.map(|it| Step::HandOver(it.node()));
    forced.into_iter().chain(planned).collect()
}

fn repair(mirror: &Mirror, observed: &ObservedLeg, head: &ObservedLeg) -> Option<Step> {
    let (leg, node, presence) = (&observed.leg, observed.node(), observed.presence);
    if leg.state != LegState::Out {
        // A head that has lost power waits for its partner, which will never come.
        let is_stuck =
            (mirror.activity(head)).is_some_and(|it| !it.serving && it.request.is_none());
        return (presence.is_gone() && is_stuck).then(|| without_leg(mirror, node, Change::Drop));
    }
    let is_back = mirror.activity(observed).is_some()
        && head.can_pair_with(observed)
        && !observed.is_stopping;
    let is_due = leg.retry_at.is_none_or(|it| it.0 <= mirror.observed.now);
    let has_failed = match is_back {
        true => !is_due && leg.resync_pause() >= LONGEST_PAUSE,
        false => {
            !presence.runs()
                && presence != Presence::Unknown
                && mirror.time_out_of_sync(leg) >= mirror.desired.rebuild_after
        }
    };
    if presence.is_gone() || has_spare_legs(mirror, 0) || relocation::gives_up(mirror, node) {
        Some(without_leg(mirror, node, Change::Remove))
    } else if has_failed {
        Some(Step::Replace(node))
    } else {
        (is_back && is_due).then_some(Step::Change(Change::Resync(node)))
    }
}

fn add_leg(mirror: &Mirror) -> Option<Step> {
    let Some(arriving) = &mirror.observed.arriving else {
        return has_vacancy(mirror.status, mirror.desired.legs).then_some(Step::PlaceLeg(None));
    };
    let own_move = (mirror.status.active_move()).filter(|it| it.to == arriving.node());
    match (arriving.presence, own_move.map(|it| it.phase)) {
        (Presence::Unknown, _) => None,
        (_, Some(RelocationPhase::Undoing)) => Some(Step::CancelLeg),
        (Presence::Missing, _) => Some(Step::CreateLeg),
        (presence, _) if !presence.runs() || arriving.has_served() => Some(Step::CancelLeg),
        (_, None | Some(RelocationPhase::Copying)) => Some(Step::AddLeg),
        (_, Some(_)) => None,
    }
}
