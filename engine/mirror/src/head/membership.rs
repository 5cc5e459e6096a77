//! What the head asks of the controller: that a leg leave the in-sync set, or join it.

use super::link::Session;
use super::roster::Roster;
use crate::guard::Guard;
use crate::turn::Turn;
use crate::{Change, Effect, Epoch, MAX_LEGS, Moment, NodeId};

#[derive(Default)]
pub struct Membership {
    pub retiring: Option<NodeId>,
    /// Whether the drive has the roster's joining leg.
    pub bound: bool,
    last_ask: Option<(Epoch, Change, Moment)>,
}

impl Membership {
    pub fn tend<D>(&mut self, roster: &mut Roster, turn: &mut Turn<D>) {
        self.retiring = self.retiring.filter(|node| roster.seat(*node).is_some());
        if roster.joining.is_none() {
            let is_ready = |(seat, session): (_, &Session)| {
                let is_equal =
                    session.whole && Guard::CopyBeforeVouching.allows(session.stale.is_empty());
                (is_equal && !roster.is_required(seat)).then(|| roster.node(seat))?
            };
            let ready = roster.sessions().find_map(is_ready);
            roster.joining = ready;
        }
        let Some(change) = self.wish(roster, turn.now) else {
            return;
        };
        let seen = roster.record.epoch;
        let is_recent = |(epoch, asked, at)| {
            (epoch, asked) == (seen, change) && turn.now < at + turn.timing.answer
        };
        if !self.last_ask.is_some_and(is_recent) {
            self.last_ask = Some((seen, change, turn.now));
            turn.effects.push(Effect::Ask { seen, change });
        }
    }

    fn wish(&self, roster: &Roster, now: Moment) -> Option<Change> {
        let is_unwanted = |seat| roster.is_overdue(seat, now) || roster.node(seat) == self.retiring;
        let spare = (0..MAX_LEGS).filter(|seat| is_unwanted(*seat) && roster.can_spare(*seat));
        let leaving = spare.filter_map(|seat| roster.node(seat)).next();
        let joining = roster
            .joining
            .filter(|_| Guard::BindDurably.allows(self.bound));
        leaving.map(Change::Drop).or(joining.map(Change::Join))
    }
}
