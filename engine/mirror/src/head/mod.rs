//! The side that clients use. It sends each write to every leg, and mends legs that differ.

mod calls;
mod copy;
mod job;
mod link;
mod membership;
mod outlook;
mod queue;
mod roster;
mod serve;
mod upkeep;

use thiserror::Error;

use self::copy::Copy;
use self::job::Work;
use self::link::Session;
use self::membership::Membership;
use self::queue::{News, Queue};
use self::roster::{Roster, Seat};
use self::serve::{Read, Snapshot, Write};
use self::upkeep::{Seal, Sweep};
use crate::guard::Guard;
use crate::turn::Turn;
use crate::{Effect, Epoch, Extent, Fault, Moment, NodeId, SnapshotId, Standing, ToHead, ToLeg};

const COPIES_AT_ONCE: usize = 2;

/// The caller's name for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug)]
pub enum Request<D> {
    Read(Extent),
    Write {
        extent: Extent,
        data: D,
        durable: bool,
    },
    Flush,
    /// It counts once the controller has recorded it.
    Snapshot {
        serial: u128,
    },
}

#[derive(Debug)]
pub enum Outcome<D> {
    Done,
    Data(D),
    Snapshot(SnapshotId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum Failure {
    #[error("another node is the volume's head")]
    NotHead,
    #[error("the bytes lie past the volume's end")]
    PastEnd,
    #[error("the volume's legs are being made equal; try again")]
    Unsettled,
    #[error(transparent)]
    Fault(#[from] Fault),
}

pub struct Head<D> {
    roster: Roster,
    queue: Queue<D>,
    membership: Membership,
    next_repair: Moment,
    next_sweep: Moment,
    /// Until the next tick, no repair starts that clients do not wait for.
    yielding: bool,
}

impl<D: Clone> Head<D> {
    pub(crate) fn new(own: NodeId, standing: &Standing, turn: &mut Turn<D>) -> Self {
        let mut head = Self {
            roster: Roster::new(own, standing, turn),
            queue: Queue::new(),
            membership: Membership::default(),
            next_repair: turn.now,
            next_sweep: turn.now,
            yielding: false,
        };
        head.review(turn);
        head
    }

    pub fn is_serving(&self, now: Moment) -> bool {
        self.roster.is_serving(now)
    }

    /// What must be stored before it may ask for a leg to join.
    pub(crate) fn binding(&self) -> Option<(Epoch, NodeId)> {
        Some((self.roster.record.epoch, self.roster.joining?))
    }

    pub(crate) fn retire(&mut self, node: NodeId) {
        self.membership.retiring = Some(node);
    }

    pub(crate) fn give_way(&mut self) {
        self.yielding = true;
    }

    pub(crate) fn follow(&mut self, standing: &Standing, turn: &mut Turn<D>) {
        let is_new = standing.record.epoch != self.roster.record.epoch;
        if is_new {
            self.roster.follow(standing, turn);
        }
        let bound = standing.joining.is_some() && standing.joining == self.roster.joining;
        if std::mem::replace(&mut self.membership.bound, bound) != bound || is_new {
            self.review(turn);
        }
    }

    pub(crate) fn resign(self, turn: &mut Turn<D>) {
        let after = turn.token();
        for member in self.roster.record.members() {
            turn.tell_leg(member.node, ToLeg::Release { after });
        }
        for ticket in self.queue.tickets() {
            let result = Err(Failure::NotHead);
            turn.effects.push(Effect::Complete { ticket, result });
        }
    }

    pub(crate) fn submit(&mut self, ticket: Ticket, request: Request<D>, turn: &mut Turn<D>) {
        let work = match request {
            Request::Read(extent) | Request::Write { extent, .. }
                if extent.bytes().end > self.roster.record.size =>
            {
                let result = Err(Failure::PastEnd);
                return turn.effects.push(Effect::Complete { ticket, result });
            }
            Request::Read(extent) => Work::Read(Read { extent }),
            Request::Write {
                extent,
                data,
                durable,
            } => {
                self.roster.touch(extent.region());
                Work::Write(Write {
                    extent,
                    data,
                    durable,
                })
            }
            Request::Flush => Work::Flush,
            Request::Snapshot { serial } => Work::Snapshot(Snapshot { serial, id: None }),
        };
        self.queue.push(work, Some(ticket), &mut self.roster, turn);
    }

    pub(crate) fn tick(&mut self, turn: &mut Turn<D>) {
        self.yielding = false;
        self.queue.time_out(&mut self.roster, turn);
        self.review(turn);
        self.plan_sweep(turn);
    }

    pub(crate) fn receive(&mut self, from: NodeId, message: ToHead<D>, turn: &mut Turn<D>) {
        let roster = &mut self.roster;
        let Some(seat) = roster.seat(from) else {
            return;
        };
        match message {
            ToHead::Opened {
                attempt,
                session,
                marks,
                whole,
                size,
                snapshots,
            } => {
                roster.open(
                    seat,
                    attempt,
                    Session::new(session, whole, size, snapshots),
                    &marks,
                );
            }
            ToHead::Renewed { session, .. }
            | ToHead::Answered { session, .. }
            | ToHead::Closed { session }
                if !roster.is_current(seat, session) =>
            {
                return;
            }
            ToHead::Renewed { size, .. } => {
                roster
                    .session_mut(seat)
                    .into_iter()
                    .for_each(|it| it.renewed(size, turn));
            }
            ToHead::Closed { .. } => roster.close(seat, turn),
            ToHead::Answered {
                session,
                job,
                result,
            } => {
                match self
                    .queue
                    .answer((job, seat, session), result, roster, turn)
                {
                    News::None => return,
                    News::Change => {}
                    News::Setback => self.next_repair = turn.now + turn.timing.answer,
                }
            }
        }
        self.review(turn);
    }

    /// Does all that has become possible.
    fn review(&mut self, turn: &mut Turn<D>) {
        self.roster.tend(turn);
        self.queue.advance_all(&mut self.roster, turn);
        while let Some(work) = self.due_repair(turn.now) {
            self.queue.push(work, None, &mut self.roster, turn);
        }
        self.membership.tend(&mut self.roster, turn);
    }

    /// Required legs come first, since flushes wait for them.
    fn due_repair(&self, now: Moment) -> Option<Work<D>> {
        if now < self.next_repair || !self.is_serving(now) {
            return None;
        }
        let others = self.roster.sessions().filter(|_| !self.yielding);
        let mut sessions = self.roster.required_sessions().chain(others);
        sessions.find_map(|(seat, it)| self.next_seal(seat, it).or_else(|| self.next_copy(it)))
    }

    fn next_seal(&self, seat: Seat, session: &Session) -> Option<Work<D>> {
        let (token, view) = (session.token, session.view());
        let is_equal = Guard::CopyBeforeVouching.allows(session.stale.is_empty());
        let is_its_seal = |work: &Work<D>| matches!(work, Work::Seal(it) if it.session == token);
        let is_due = is_equal && !session.whole && !self.queue.works().any(is_its_seal);
        is_due.then_some(Work::Seal(Seal {
            seat,
            session: token,
            view,
        }))
    }

    fn next_copy(&self, session: &Session) -> Option<Work<D>> {
        let copies = || {
            self.queue
                .works()
                .filter(|work| matches!(work, Work::Copy(_)))
        };
        if session.stale.is_empty() || copies().count() >= COPIES_AT_ONCE {
            return None;
        }
        let is_free = |region: &_| copies().all(|copy| copy.region() != Some(*region));
        let region = session.stale.iter().find(is_free)?;
        Some(Work::Copy(Copy::new(region, session.view())))
    }

    /// Regions are picked in one round and unmarked in the next, so that busy ones keep their marks.
    fn plan_sweep(&mut self, turn: &mut Turn<D>) {
        if turn.now < self.next_sweep || !self.may_sweep() {
            return;
        }
        self.next_sweep = turn.now + turn.timing.sweep;
        if self.roster.idle.is_empty() {
            self.pick_idle();
        } else {
            self.sweep(turn);
        }
    }

    /// Both rounds at once.
    pub(crate) fn tidy(&mut self, turn: &mut Turn<D>) {
        if self.may_sweep() {
            self.pick_idle();
            if !self.roster.idle.is_empty() {
                self.sweep(turn);
            }
        }
    }

    fn may_sweep(&self) -> bool {
        let is_sweep = |work: &Work<D>| matches!(work, Work::Sweep(_));
        self.roster.is_complete() && !self.queue.works().any(is_sweep)
    }

    fn pick_idle(&mut self) {
        let idle = &mut self.roster.idle;
        idle.add(&self.roster.marked);
        let busy = self.queue.works().filter_map(Work::region);
        busy.for_each(|region| idle.remove(region));
    }

    fn sweep(&mut self, turn: &mut Turn<D>) {
        let work = Work::Sweep(Sweep::Flushing);
        self.queue.push(work, None, &mut self.roster, turn);
    }
}
