//! The head serves clients. It sends each write to every leg, and resyncs legs that differ.
//!
//! Each client request and each repair is a `job` in one `queue`, and makes `calls` to the legs.
//! The `leg_set` knows which legs count, and has a `link` to each. `change_requests` decides what
//! the head asks of the controller.

mod calls;
mod change_requests;
mod clear_bits;
mod client_io;
mod job;
mod leg_set;
mod link;
mod queue;
mod resync;

use uuid::Uuid;

use self::change_requests::ChangeRequests;
use self::clear_bits::ClearBits;
use self::client_io::Snapshot;
use self::job::Work;
use self::leg_set::{LegSet, Slot};
use self::link::Session;
use self::queue::{FollowUp, Queue};
use self::resync::{CopyRegion, FinishResync};
use crate::{
    Context, Effect, Guard, LossId, PersistedState, REGION_SIZE, Region, Request, RequestError,
    RequestId, Timestamp, ToHead, ToLeg, Write,
};

const MAX_CONCURRENT_COPIES: usize = 2;

pub struct Head<D> {
    legs: LegSet,
    queue: Queue<D>,
    change_requests: ChangeRequests,
    next_repair: Timestamp,
    next_clearing: Timestamp,
    /// Until the next tick, a repair starts only if clients wait for it.
    is_throttled: bool,
}

impl<D: Clone> Head<D> {
    pub(crate) fn new(own: Uuid, state: &PersistedState, cx: &mut Context<D>) -> Self {
        let mut head = Self {
            legs: LegSet::new(own, state, cx),
            queue: Queue::new(),
            change_requests: ChangeRequests::default(),
            next_repair: cx.now,
            next_clearing: cx.now,
            is_throttled: false,
        };
        head.poll(cx);
        head
    }

    pub fn is_serving(&self, now: Timestamp) -> bool {
        self.legs.is_serving(now)
    }

    /// The epoch and leg that must be stored before the head may request the leg's join.
    pub(crate) fn joining_leg(&self) -> Option<(u64, Uuid)> {
        Some((self.legs.membership.epoch, self.legs.joining?))
    }

    pub(crate) fn loss(&self) -> Option<LossId> {
        self.legs.loss
    }

    pub(crate) fn retire(&mut self, node: Uuid) {
        self.change_requests.retiring = Some(node);
    }

    pub(crate) fn throttle(&mut self) {
        self.is_throttled = true;
    }

    pub(crate) fn follow(&mut self, state: &PersistedState, cx: &mut Context<D>) {
        let is_new = state.membership.epoch != self.legs.membership.epoch;
        if is_new {
            self.legs.follow(state, cx);
        }
        let is_stored = state.joining.is_some() && state.joining == self.legs.joining;
        let was_stored = std::mem::replace(&mut self.change_requests.is_joining_stored, is_stored);
        let earlier_loss = std::mem::replace(&mut self.legs.own_loss, state.loss);
        if was_stored != is_stored || is_new || earlier_loss != state.loss {
            self.poll(cx);
        }
    }

    pub(crate) fn step_down(self, cx: &mut Context<D>) {
        let after = cx.token();
        for leg in self.legs.membership.legs_by_slot() {
            cx.send_to_leg(leg.node, ToLeg::Release { after });
        }
        for request_id in self.queue.request_ids() {
            let result = Err(RequestError::NotHead);
            cx.effects.push(Effect::Complete { request_id, result });
        }
    }

    pub(crate) fn submit(
        &mut self,
        request_id: RequestId,
        request: Request<D>,
        cx: &mut Context<D>,
    ) {
        let work = match request {
            Request::Read(extent) | Request::Write(Write { extent, .. })
                if extent.bytes().end > self.legs.membership.size =>
            {
                let result = Err(RequestError::PastEnd);
                return cx.effects.push(Effect::Complete { request_id, result });
            }
            Request::Read(extent) => Work::Read(extent),
            Request::Write(write) => {
                self.legs.mark_dirty(write.extent.region());
                Work::Write(write)
            }
            Request::Flush => Work::Flush,
            Request::Snapshot { uuid } => Work::Snapshot(Snapshot { uuid, id: None }),
        };
        self.queue.push(work, Some(request_id), &mut self.legs, cx);
    }

    pub(crate) fn tick(&mut self, cx: &mut Context<D>) {
        self.is_throttled = false;
        self.queue.time_out(&mut self.legs, cx);
        self.poll(cx);
        self.schedule_clearing(cx);
    }

    pub(crate) fn receive(&mut self, from: Uuid, message: ToHead<D>, cx: &mut Context<D>) {
        let legs = &mut self.legs;
        let Some(slot) = legs.slot(from) else {
            return;
        };
        match message {
            ToHead::Opened {
                attempt,
                session,
                bitmap,
                clean,
                stored,
                snapshots,
            } => {
                let session = Session::new(session, clean, stored, snapshots);
                legs.open(slot, attempt, session, &bitmap);
            }
            ToHead::Renewed { session, .. }
            | ToHead::Replied { session, .. }
            | ToHead::Closed { session }
                if !legs.is_current(slot, session) =>
            {
                return;
            }
            ToHead::Renewed { stored, .. } => {
                legs.session_mut(slot)
                    .into_iter()
                    .for_each(|it| it.renewed(stored, cx));
            }
            ToHead::Closed { .. } => legs.close(slot, cx),
            ToHead::Replied {
                session,
                job,
                result,
            } => {
                let call = (job, slot, session);
                match self.queue.note_reply(call, result, legs, cx) {
                    FollowUp::None => return,
                    FollowUp::Poll => {}
                    FollowUp::BackOff => self.next_repair = cx.now + cx.timing.reply_timeout,
                }
            }
        }
        self.poll(cx);
    }

    /// Does all that has become possible.
    fn poll(&mut self, cx: &mut Context<D>) {
        self.legs.poll(cx);
        self.queue.advance_all(&mut self.legs, cx);
        while let Some(work) = self.due_repair(cx.now) {
            self.queue.push(work, None, &mut self.legs, cx);
        }
        self.change_requests.poll(&mut self.legs, cx);
    }

    /// Required legs come first, since flushes wait for them.
    fn due_repair(&self, now: Timestamp) -> Option<Work<D>> {
        if now < self.next_repair || !self.is_serving(now) {
            return None;
        }
        let others = self.legs.sessions().filter(|_| !self.is_throttled);
        let mut sessions = self.legs.required_sessions().chain(others);
        sessions.find_map(|(slot, it)| self.next_finish(slot, it).or_else(|| self.next_copy(it)))
    }

    fn next_finish(&self, slot: Slot, session: &Session) -> Option<Work<D>> {
        let (token, view) = (session.token, session.view());
        let is_equal = Guard::CopyBeforeMarkingClean.allows(session.stale.is_empty());
        let is_finishing =
            |work: &Work<D>| matches!(work, Work::FinishResync(it) if it.session == token);
        let is_due = is_equal && !session.clean && !self.queue.works().any(is_finishing);
        is_due.then_some(Work::FinishResync(FinishResync {
            slot,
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
        if session.stale.is_empty() || copies().count() >= MAX_CONCURRENT_COPIES {
            return None;
        }
        let is_free = |region: &_| copies().all(|copy| copy.region() != Some(*region));
        let region = session.stale.iter().find(is_free)?;
        Some(Work::Copy(CopyRegion::new(region, session.view())))
    }

    /// Regions are picked in one round and cleared in the next, so that busy regions stay dirty.
    fn schedule_clearing(&mut self, cx: &mut Context<D>) {
        if cx.now < self.next_clearing || !self.may_clear_bits() {
            return;
        }
        self.next_clearing = cx.now + cx.timing.clear_delay;
        if self.legs.idle.is_empty() {
            self.pick_idle();
        } else {
            self.clear_bits(cx);
        }
    }

    /// Both rounds of [`Self::schedule_clearing`] at once.
    pub(crate) fn clear_bitmap(&mut self, cx: &mut Context<D>) {
        if self.may_clear_bits() {
            self.pick_idle();
            if !self.legs.idle.is_empty() {
                self.clear_bits(cx);
            }
        }
    }

    fn may_clear_bits(&self) -> bool {
        let is_clearing = |work: &Work<D>| matches!(work, Work::ClearBits(_));
        self.legs.is_fully_synced() && !self.queue.works().any(is_clearing)
    }

    fn pick_idle(&mut self) {
        let idle = &mut self.legs.idle;
        idle.add(&self.legs.dirty);
        let busy = self.queue.works().filter_map(Work::region);
        busy.for_each(|region| idle.remove(region));
    }

    fn clear_bits(&mut self, cx: &mut Context<D>) {
        let work = Work::ClearBits(ClearBits::Flushing);
        self.queue.push(work, None, &mut self.legs, cx);
    }
}

/// What the sidecar may ask about a head.
impl<D: Clone> Head<D> {
    /// Until then a read would go to the head's own leg at once, whatever its region.
    pub fn reads_locally_until(&self, now: Timestamp) -> Option<Timestamp> {
        let legs = &self.legs;
        let mut required = legs.required_sessions();
        let (_, own) = required.find(|(slot, _)| legs.is_own(*slot))?;
        let is_current = own.stale.is_empty() && own.stored.size >= legs.membership.size;
        let leases = legs.required_sessions().map(|(_, it)| it.leased_until);
        leases.min().filter(|_| is_current && self.is_serving(now))
    }

    /// Whether clearing the bitmap would still spare the next head some copying.
    pub fn has_bits_to_clear(&self) -> bool {
        let is_clear = self.legs.dirty.is_empty() && self.queue.works().next().is_none();
        self.legs.is_fully_synced() && !is_clear
    }

    /// In-sync legs may differ only in a dirty region.
    pub fn is_dirty(&self, region: Region) -> bool {
        self.legs.dirty.contains(region)
    }

    /// The bytes that are yet to be copied to each connected leg, at most.
    pub fn backlog(&self) -> impl Iterator<Item = (Uuid, u64)> {
        let bytes = |it: &Session| {
            let later = it.missed.len() as u64 * self.legs.dirty.len();
            (it.stale.len() + later).saturating_mul(REGION_SIZE)
        };
        let sessions = self.legs.sessions();
        sessions.filter_map(move |(slot, it)| Some((self.legs.node(slot)?, bytes(it))))
    }
}
