//! What is to be done next about a volume's head and legs. Nothing here looks beyond its arguments.

use davit_api::mirror::{Activity, ChangeRequest};
use davit_mirror::Change;
use davit_resources::{Leg, LegState, RelocationPhase, VolumeStatus};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use uuid::Uuid;

use super::moving;
use super::record::{self, LONGEST_PAUSE};
use super::sight::Presence;

pub struct Scene<'a> {
    pub status: &'a VolumeStatus,
    pub legs: Vec<Seen<'a>>,
    pub arriving: Option<Seen<'a>>,
    /// How many legs it is to have.
    pub wanted: usize,
    pub rebuild_after: SignedDuration,
    pub now: Timestamp,
}

#[derive(Clone)]
pub struct Seen<'a> {
    pub leg: &'a Leg,
    pub presence: Presence,
    /// Only if it has stored the present record.
    pub activity: Option<&'a Activity>,
    /// Whether it admits just the clients that it should.
    pub is_adjusted: bool,
    /// Whether it has the head's secret and protocol, without which a resync can only fail.
    pub can_pair: bool,
    /// Whether it has been a leg of the volume, and so has marks of its own.
    pub has_served: bool,
    pub is_departing: bool,
    /// As above, or nobody has had the time to say so yet.
    pub may_depart: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Change(Change),
    /// Promotes the leg, unless the head answers at once.
    FailOver(Uuid),
    /// Promotes the leg once the clients have its path.
    HandOver(Uuid),
    /// Removes a leg that is out, if another node can take its place.
    Replace(Uuid),
    /// Names the leg that is arriving, on this node or on the best.
    Recruit(Option<Uuid>),
    /// These are about the one that is arriving.
    Build,
    Admit,
    Dismiss,
    /// Lets a move go on to copying once the clients have the path of this leg.
    Validate(Uuid),
    Enter(RelocationPhase, Option<String>),
}

impl Seen<'_> {
    pub fn node(&self) -> Uuid {
        self.leg.node
    }

    pub fn is_in_sync(&self) -> bool {
        self.leg.state == LegState::InSync
    }

    pub fn can_lead(&self) -> bool {
        self.is_in_sync() && self.presence == Presence::Online && self.is_adjusted
    }
}

impl Scene<'_> {
    /// The most urgent first. Some may turn out to be impossible for now.
    pub fn steps(&self) -> Vec<Step> {
        let Some(head) = self.head() else {
            return Vec::new();
        };
        let granted = head
            .activity
            .and_then(|it| it.request)
            .map(|ask| match ask {
                ChangeRequest::Drop(node) => Step::Change(Change::Drop(node)),
                ChangeRequest::Join(node) => Step::Change(Change::Join(node)),
            });
        let mut steps: Vec<_> = granted.into_iter().chain(self.succession(head)).collect();
        if head.presence.runs() {
            steps.extend(self.others().filter_map(|it| self.mending(it, head)));
            steps.extend(self.reinforcement());
        }
        steps.extend(moving::step(self));
        steps
    }

    /// The leg that the head is to do without.
    pub fn retiring(&self) -> Option<Uuid> {
        let active = || self.others().filter(|it| it.leg.state != LegState::Out);
        let unwanted = active().find(|it| it.is_departing || moving::gives_up(self, it.node()));
        let surplus = || active().last().filter(|_| self.has_enough(1));
        unwanted.or_else(surplus).map(Seen::node)
    }

    pub fn head(&self) -> Option<&Seen<'_>> {
        self.seen(record::head(self.status)?.node)
    }

    pub fn seen(&self, node: Uuid) -> Option<&Seen<'_>> {
        self.legs.iter().find(|it| it.node() == node)
    }

    pub fn time_out(&self, leg: &Leg) -> SignedDuration {
        let since = leg.since.as_ref().map_or(self.now, |it| it.0);
        self.now.duration_since(since)
    }

    fn others(&self) -> impl Iterator<Item = &Seen<'_>> {
        self.legs
            .iter()
            .filter(|it| self.status.head.as_ref() != Some(&it.leg.host))
    }

    /// Whether it has this many in-sync legs to spare.
    fn has_enough(&self, spare: usize) -> bool {
        moving::underway(self.status).is_none()
            && record::in_sync(self.status).count() >= self.wanted + spare
    }

    fn succession(&self, head: &Seen) -> Vec<Step> {
        let mut heirs: Vec<_> = self.others().filter(|it| it.can_lead()).collect();
        heirs.sort_by_key(|it| it.is_departing);
        let promote = |heir: &&Seen| Step::Change(Change::Promote(heir.node()));
        let orphan = heirs
            .iter()
            .find(|it| it.activity.is_some_and(|it| it.headless));
        let forced = match head.presence {
            _ if !head.is_in_sync() => heirs.first().map(promote),
            Presence::Locked | Presence::Abandoned | Presence::Unreachable { for_long: true } => {
                heirs.first().map(promote)
            }
            Presence::Online => orphan.map(|it| Step::FailOver(it.node())),
            _ => orphan.map(promote),
        };
        let planned = heirs
            .iter()
            .filter(|it| head.is_departing && !it.is_departing);
        forced
            .into_iter()
            .chain(planned.map(|it| Step::HandOver(it.node())))
            .collect()
    }

    fn mending(&self, seen: &Seen, head: &Seen) -> Option<Step> {
        let (leg, node) = (seen.leg, seen.node());
        if leg.state != LegState::Out {
            // A head that has lost power waits for its partner, who will never come.
            let is_stuck = head
                .activity
                .is_some_and(|it| !it.serving && it.request.is_none());
            return (seen.presence.is_gone() && is_stuck)
                .then_some(Step::Change(Change::Drop(node)));
        }
        let is_back = seen.activity.is_some() && seen.can_pair && !seen.may_depart;
        let is_due = leg.retry_at.as_ref().is_none_or(|it| it.0 <= self.now);
        let is_hopeless = match is_back {
            true => !is_due && record::pause(leg) >= LONGEST_PAUSE,
            false => {
                !seen.presence.runs()
                    && seen.presence != Presence::Unknown
                    && self.time_out(leg) >= self.rebuild_after
            }
        };
        if seen.presence.is_gone() || self.has_enough(0) || moving::gives_up(self, seen.node()) {
            Some(Step::Change(Change::Remove(node)))
        } else if is_hopeless {
            Some(Step::Replace(seen.node()))
        } else {
            (is_back && is_due).then_some(Step::Change(Change::Resync(node)))
        }
    }

    fn reinforcement(&self) -> Option<Step> {
        let Some(arriving) = &self.arriving else {
            return has_vacancy(self.status, self.wanted).then_some(Step::Recruit(None));
        };
        let own = moving::underway(self.status).filter(|it| it.to == arriving.node());
        match (arriving.presence, own.map(|it| it.phase)) {
            (Presence::Unknown, _) => None,
            (_, Some(RelocationPhase::Undoing)) => Some(Step::Dismiss),
            (Presence::Missing, _) => Some(Step::Build),
            (presence, _) if !presence.runs() || arriving.has_served => Some(Step::Dismiss),
            (_, None | Some(RelocationPhase::Copying)) => Some(Step::Admit),
            (_, Some(_)) => None,
        }
    }
}

/// Whether it has too few legs, and neither an arriving one nor a move is seeing to that.
pub fn has_vacancy(status: &VolumeStatus, wanted: usize) -> bool {
    status.legs.len() < wanted && status.arriving.is_none() && moving::underway(status).is_none()
}

#[cfg(test)]
pub mod tests;
