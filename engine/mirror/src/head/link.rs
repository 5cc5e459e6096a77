//! The head's line to one leg: opening it, the lease, and what the leg lacks.

use std::sync::Arc;

use crate::guard::Guard;
use crate::turn::Turn;
use crate::{Extent, Moment, NodeId, Record, Region, Regions, SnapshotId, ToLeg, Token, View};

pub struct Link {
    pub node: NodeId,
    state: State,
}

enum State {
    Down {
        /// From then on the head would rather do without the leg.
        overdue: Moment,
        next_try: Moment,
        attempt: Option<Token>,
    },
    Up(Session),
}

pub struct Session {
    pub token: Token,
    /// Whether the leg is known to have every acknowledged write.
    pub whole: bool,
    /// Where the leg may differ from the source's `view`.
    pub stale: Regions,
    /// The recorded snapshots that the leg has yet to take, oldest first.
    pub missed: Vec<SnapshotId>,
    pub snapshots: Vec<SnapshotId>,
    pub size: u64,
    pub leased_until: Moment,
    renewal: Renewal,
    /// Since when it has been smaller than the volume.
    small_since: Option<Moment>,
}

#[derive(Clone, Copy)]
enum Renewal {
    Due(Moment),
    Asked(Moment),
}

impl Link {
    pub fn new<D>(node: NodeId, turn: &Turn<D>) -> Self {
        let state = State::Down {
            overdue: turn.now + turn.timing.patience,
            next_try: turn.now,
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

    pub fn is_overdue(&self, now: Moment) -> bool {
        matches!(self.state, State::Down { overdue, .. } if now >= overdue)
    }

    pub fn awaits(&self, answered: Token) -> bool {
        matches!(self.state, State::Down { attempt, .. } if attempt == Some(answered))
    }

    pub fn open(&mut self, session: Session) {
        self.state = State::Up(session);
    }

    /// For a leg that has failed. It is tried again, in case the record does not change.
    pub fn give_up<D>(&mut self, turn: &Turn<D>) {
        self.state = State::Down {
            overdue: turn.now,
            next_try: turn.now + turn.timing.patience,
            attempt: None,
        };
    }

    pub fn is_silent<D>(&self, turn: &Turn<D>) -> bool {
        let renewal = self.session().map(|session| session.renewal);
        matches!(renewal, Some(Renewal::Asked(asked)) if turn.now > asked + turn.timing.answer)
    }

    /// Asks for a session or for the lease, if that is due.
    pub fn tend<D>(&mut self, record: &Arc<Record>, turn: &mut Turn<D>) {
        let message = match &mut self.state {
            State::Down {
                next_try, attempt, ..
            } if turn.now >= *next_try => {
                *next_try = turn.now + turn.timing.answer;
                ToLeg::Open {
                    attempt: *attempt.insert(turn.token()),
                    record: Arc::clone(record),
                }
            }
            State::Up(session) if matches!(session.renewal, Renewal::Due(due) if turn.now >= due) =>
            {
                session.renewal = Renewal::Asked(turn.now);
                ToLeg::Renew {
                    session: session.token,
                    record: Arc::clone(record),
                }
            }
            _ => return,
        };
        turn.tell_leg(self.node, message);
    }
}

impl Session {
    pub fn new(token: Token, whole: bool, size: u64, snapshots: Vec<SnapshotId>) -> Self {
        Self {
            token,
            whole,
            stale: Regions::default(),
            missed: Vec::new(),
            snapshots,
            size,
            leased_until: Moment::ZERO,
            renewal: Renewal::Due(Moment::ZERO),
            small_since: None,
        }
    }

    pub fn renewed<D>(&mut self, size: u64, turn: &Turn<D>) {
        let Renewal::Asked(asked) = self.renewal else {
            return;
        };
        let from = if Guard::CountFromAsking.is_on() {
            asked
        } else {
            turn.now
        };
        self.leased_until = from + turn.timing.lease_for_head();
        self.renewal = Renewal::Due(asked + turn.timing.renewal());
        self.size = size;
    }

    /// Whether its drive has had its time to grow, and has not.
    pub fn fails_to_grow<D>(&mut self, size: u64, turn: &Turn<D>) -> bool {
        self.small_since = (self.size < size).then(|| self.small_since.unwrap_or(turn.now));
        // Its size comes with a renewal.
        let allowed = turn.timing.drive + turn.timing.lease;
        self.small_since
            .is_some_and(|since| turn.now > since + allowed)
    }

    pub fn is_leased(&self, now: Moment) -> bool {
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
        Guard::GrowFirst.allows(extent.bytes().end <= self.size)
    }

    pub fn missed_from(&self, record: &Record) -> Vec<SnapshotId> {
        let recorded = record.snapshots.iter().copied();
        let is_missed = |id: &_| Guard::TakeMissedSnapshots.objects(!self.snapshots.contains(id));
        recorded.filter(is_missed).collect()
    }
}
