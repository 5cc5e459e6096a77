//! The head's link to one leg: the session, the lease, and what the leg lacks.

use std::collections::BTreeSet;
use std::sync::Arc;

use davit_types::membership::{Membership, SnapshotId};
use uuid::Uuid;

use crate::{
    Context, Extent, Guard, LossId, Region, RegionSet, Stored, Timestamp, ToLeg, Token, View,
};

pub struct Link {
    pub node: Uuid,
    state: State,
}

enum State {
    Down {
        /// From then on the head wants the leg dropped.
        overdue: Timestamp,
        next_try: Timestamp,
        attempt: Option<Token>,
    },
    Up(Session),
}

pub struct Session {
    pub token: Token,
    /// Whether the leg is known to have every acknowledged write.
    pub clean: bool,
    /// Where the leg may differ from the source's `view`.
    pub stale: RegionSet,
    /// The membership's snapshots that the leg has yet to take, oldest first.
    pub missed: Vec<SnapshotId>,
    pub snapshots: Vec<SnapshotId>,
    pub stored: Stored,
    pub leased_until: Timestamp,
    renewal: Renewal,
    /// Since when the leg has been smaller than the volume, or has lacked its last loss.
    behind_since: Option<Timestamp>,
}

#[derive(Clone, Copy)]
enum Renewal {
    Due(Timestamp),
    Asked(Timestamp),
}

impl Link {
    pub fn new<D>(node: Uuid, cx: &Context<D>) -> Self {
        let state = State::Down {
            overdue: cx.now + cx.timing.drop_after,
            next_try: cx.now,
            attempt: None,
        };
        Self { node, state }
    }

    pub fn session(&self) -> Option<&Session> {
        match &self.state {
            State::Up(session) => Some(session),
            State::Down { .. } => None,
        }
    }

    pub fn session_mut(&mut self) -> Option<&mut Session> {
        match &mut self.state {
            State::Up(session) => Some(session),
            State::Down { .. } => None,
        }
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        matches!(self.state, State::Down { overdue, .. } if now >= overdue)
    }

    pub fn awaits(&self, replied: Token) -> bool {
        matches!(self.state, State::Down { attempt, .. } if attempt == Some(replied))
    }

    pub fn open(&mut self, session: Session) {
        self.state = State::Up(session);
    }

    /// A failed leg is tried again later, in case the membership does not change.
    pub fn fail<D>(&mut self, cx: &Context<D>) {
        self.state = State::Down {
            overdue: cx.now,
            next_try: cx.now + cx.timing.drop_after,
            attempt: None,
        };
    }

    pub fn is_unresponsive<D>(&self, cx: &Context<D>) -> bool {
        let renewal = self.session().map(|session| session.renewal);
        matches!(renewal, Some(Renewal::Asked(asked)) if cx.now > asked + cx.timing.reply_timeout)
    }

    /// Asks for a session or for the lease, if that is due.
    pub fn poll<D>(
        &mut self,
        membership: &Arc<Membership>,
        loss: Option<LossId>,
        cx: &mut Context<D>,
    ) {
        let message = match &mut self.state {
            State::Down {
                next_try, attempt, ..
            } if cx.now >= *next_try => {
                *next_try = cx.now + cx.timing.reply_timeout;
                ToLeg::Open {
                    attempt: *attempt.insert(cx.token()),
                    membership: Arc::clone(membership),
                }
            }
            State::Up(session) if matches!(session.renewal, Renewal::Due(due) if cx.now >= due) => {
                session.renewal = Renewal::Asked(cx.now);
                ToLeg::Renew {
                    session: session.token,
                    epoch: membership.epoch,
                    membership: (session.stored.epoch < membership.epoch)
                        .then(|| Arc::clone(membership)),
                    loss,
                }
            }
            _ => return,
        };
        cx.send_to_leg(self.node, message);
    }
}

impl Session {
    pub fn new(token: Token, clean: bool, stored: Stored, snapshots: Vec<SnapshotId>) -> Self {
        Self {
            token,
            clean,
            stale: RegionSet::default(),
            missed: Vec::new(),
            snapshots,
            stored,
            leased_until: Timestamp::ZERO,
            renewal: Renewal::Due(Timestamp::ZERO),
            behind_since: None,
        }
    }

    pub fn renewed<D>(&mut self, stored: Stored, cx: &Context<D>) {
        let Renewal::Asked(asked) = self.renewal else {
            return;
        };
        let from = if Guard::CountFromAsking.is_on() {
            asked
        } else {
            cx.now
        };
        self.leased_until = from + cx.timing.lease_for_head();
        self.renewal = Renewal::Due(asked + cx.timing.renewal());
        self.stored = stored;
    }

    /// Whether the leg's drive has had its time to store the size and the loss, and has not.
    pub fn fails_to_store<D>(&mut self, size: u64, loss: Option<LossId>, cx: &Context<D>) -> bool {
        let is_behind = self.stored.size < size || loss.is_some_and(|it| it != self.stored.loss);
        self.behind_since = is_behind.then(|| self.behind_since.unwrap_or(cx.now));
        // The head hears of it with a renewal.
        let allowed = cx.timing.drive_timeout + cx.timing.lease;
        self.behind_since
            .is_some_and(|since| cx.now > since + allowed)
    }

    pub fn is_leased(&self, now: Timestamp) -> bool {
        now < self.leased_until
    }

    /// What the leg is being made equal to.
    pub fn view(&self) -> View {
        self.missed
            .first()
            .map_or(View::Live, |id| View::Snapshot(*id))
    }

    pub fn lacks(&self, region: Region, view: View) -> bool {
        self.view() == view && self.stale.contains(region)
    }

    pub fn covers(&self, extent: Extent) -> bool {
        Guard::GrowFirst.allows(extent.bytes().end <= self.stored.size)
    }

    pub fn missed_from(&self, membership: &Membership) -> Vec<SnapshotId> {
        let (recorded, held) = (
            membership.snapshots.iter().copied(),
            BTreeSet::from_iter(&self.snapshots),
        );
        let is_missed = |id: &_| Guard::TakeMissedSnapshots.applies(!held.contains(id));
        recorded.filter(is_missed).collect()
    }
}
