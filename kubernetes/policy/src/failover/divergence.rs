//! Legs that have gone on in a lost history. They are kept, and serve no one, until the user chooses.

use davit_api::membership::Membership;
use davit_mirror::history;

use crate::volume::{KEEP_LEG, Leg, MirrorStatus, ObservedLeg, Presence, stored_membership};
use crate::{Cause, Reason};

/// A volume's history, and the user's choice among its sides.
pub struct Divergence<'a> {
    pub status: &'a MirrorStatus,
    /// The host or node that the annotation [`KEEP_LEG`] names.
    pub choice: Option<&'a str>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Plan {
    /// The user has chosen this membership's only leg. Fence all the others, and adopt it.
    Keep(Membership),
    /// Fence each of these legs, remove it from the membership, and list it as a leftover.
    Isolate(Vec<Leg>),
}

impl Divergence<'_> {
    /// `on_hosts` are the volume's legs on all hosts, whether or not the status lists them.
    pub fn plan(&self, on_hosts: &[ObservedLeg]) -> Plan {
        let diverged =
            || (on_hosts.iter()).filter_map(|it| Some((&it.leg, self.lost_history(it)?)));
        let chosen = diverged().find(|(leg, _)| self.is_chosen(leg));
        let Some(((leg, lost), present)) = chosen.zip(self.status.membership()) else {
            return Plan::Isolate(diverged().map(|(leg, _)| leg.clone()).collect());
        };
        // Every other leg may have writes of the present history, so all are made anew.
        let mut next = history::continue_from(&present, &lost);
        next.head = leg.node;
        next.legs.retain(|it| it.node == leg.node);
        Plan::Keep(next)
    }

    /// Whether a leftover may have writes that the volume lacks. What an agent remembers of a leg
    /// that is not running can be older than what its drive holds.
    pub fn must_keep(&self, leg: &ObservedLeg) -> bool {
        let is_read = leg.presence.runs() || leg.presence == Presence::Missing;
        self.awaited_choice(leg).is_some()
            || leg.mirror().map(|it| it.membership.epoch) > Some(self.status.epoch())
            || !self.status.gaps.is_empty() && !is_read
    }

    /// What the user must be told, if the leg has diverged and the present side was not chosen.
    pub fn awaited_choice(&self, leg: &ObservedLeg) -> Option<Cause> {
        self.lost_history(leg)?;
        let host = &leg.leg.host;
        let head = self.status.head.as_deref().unwrap_or_default();
        (!self.status.in_sync().any(|it| self.is_chosen(it))).then(|| {
            Reason::Diverged.because(format!(
                "{host} has writes that the volume on {head} lacks; annotate the volume with \
                 {KEEP_LEG}={host} or {KEEP_LEG}={head}, which deletes the other"
            ))
        })
    }

    fn lost_history(&self, leg: &ObservedLeg) -> Option<Membership> {
        let found = (leg.volume.as_ref()).filter(|_| leg.presence != Presence::Missing)?;
        let stored = stored_membership(leg.node(), found);
        history::has_diverged(&self.status.membership()?, leg.node(), &stored).then_some(stored)
    }

    fn is_chosen(&self, leg: &Leg) -> bool {
        self.choice.is_some_and(|name| leg.is_named(name.trim()))
    }
}
