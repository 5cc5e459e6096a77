//! What the head asks of the controller: that a leg leave the in-sync set, or join it.

use uuid::Uuid;

use super::leg_set::{LegSet, SLOTS};
use super::link::Session;
use crate::{Change, Context, Effect, Guard, Timestamp};

#[derive(Default)]
pub struct ChangeRequests {
    pub retiring: Option<Uuid>,
    /// Whether the drive has stored [`LegSet::joining`].
    pub is_joining_stored: bool,
    last_request: Option<(u64, Change, Timestamp)>,
}

impl ChangeRequests {
    pub fn poll<D>(&mut self, legs: &mut LegSet, cx: &mut Context<D>) {
        self.retiring = self.retiring.filter(|node| legs.slot(*node).is_some());
        if legs.joining.is_none() {
            let is_ready = |(slot, session): (_, &Session)| {
                let is_equal =
                    session.clean && Guard::CopyBeforeMarkingClean.allows(session.stale.is_empty());
                let knows_loss =
                    Guard::StoreLossFirst.allows(legs.loss == Some(session.stored.loss));
                (is_equal && knows_loss && !legs.is_required(slot)).then(|| legs.node(slot))?
            };
            let ready = legs.sessions().find_map(is_ready);
            legs.joining = ready;
        }
        let Some(change) = self.desired_change(legs, cx.now) else {
            return;
        };
        let seen = legs.membership.epoch;
        let is_recent = |(epoch, asked, at)| {
            (epoch, asked) == (seen, change) && cx.now < at + cx.timing.reply_timeout
        };
        if !self.last_request.is_some_and(is_recent) {
            self.last_request = Some((seen, change, cx.now));
            cx.effects.push(Effect::RequestChange { seen, change });
        }
    }

    fn desired_change(&self, legs: &LegSet, now: Timestamp) -> Option<Change> {
        let is_unwanted = |slot| legs.is_overdue(slot, now) || legs.node(slot) == self.retiring;
        let spare = (0..SLOTS).filter(|slot| is_unwanted(*slot) && legs.can_drop(*slot));
        let leaving = spare.filter_map(|slot| legs.node(slot)).next();
        let joining = legs
            .joining
            .filter(|_| Guard::StoreJoiningLeg.allows(self.is_joining_stored));
        leaving.map(Change::Drop).or(joining.map(Change::Join))
    }
}
