//! One node's part in one volume: always a leg, and the head while the membership says so.

use std::sync::Arc;

use davit_types::membership::Membership;
use uuid::Uuid;

use crate::leg::Leg;
use crate::membership_store::MembershipStore;
use crate::{
    Context, Effect, Event, Guard, Head, Message, RequestError, StartupState, Timestamp, Timing,
    ToLeg, Token,
};

pub struct Node<D> {
    timing: Timing,
    last_token: Token,
    is_confirmed: bool,
    id: Uuid,
    store: MembershipStore,
    leg: Leg,
    head: Option<Head<D>>,
}

impl<D: Clone> Node<D> {
    /// `run` must differ at each start, as a random number does. The first event should be a tick.
    pub fn start(
        id: Uuid,
        timing: Timing,
        run: u64,
        startup: StartupState,
        now: Timestamp,
    ) -> Self {
        Self {
            timing,
            last_token: Token { run, serial: 0 },
            is_confirmed: false,
            id,
            store: MembershipStore::new(id, startup.state.clone()),
            leg: Leg::start(startup, now + timing.lease),
            head: None,
        }
    }

    /// Whether clients' requests are carried out here now. A head that is not serving holds them.
    pub fn is_serving(&self, now: Timestamp) -> bool {
        self.head().is_some_and(|head| head.is_serving(now))
    }

    /// Whether the node has been part of the mirror since it started. Until then, its leg may have
    /// been dropped while it was down.
    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    pub fn head(&self) -> Option<&Head<D>> {
        self.head.as_ref()
    }

    /// The membership that the node has stored.
    pub fn membership(&self) -> &Arc<Membership> {
        &self.store.stored().membership
    }

    /// `now` must have been read after the event came about.
    pub fn handle(&mut self, now: Timestamp, event: Event<D>, effects: &mut Vec<Effect<D>>) {
        if !self.is_confirmed {
            let follows_a_head =
                self.membership().head != self.id && self.leg.has_granted_a_lease();
            self.is_confirmed = follows_a_head || self.is_serving(now);
        }
        let cx = &mut Context {
            now,
            timing: self.timing,
            last_token: self.last_token,
            effects,
        };
        let may_store = !matches!(event, Event::Stored(Err(_)));
        self.dispatch(event, cx);
        self.follow(cx);
        if may_store {
            self.store(cx);
        }
        self.last_token = cx.last_token;
    }

    fn dispatch(&mut self, event: Event<D>, cx: &mut Context<D>) {
        match (event, &mut self.head) {
            (Event::Tick, head) => {
                self.leg.tick(&self.store.stored().membership, cx);
                head.iter_mut().for_each(|head| head.tick(cx));
            }
            (Event::NewMembership(membership), _) => self.store.update(&membership),
            (Event::Received { from, message }, head) => match (message, head) {
                (Message::NewMembership(membership), _) => self.store.update(&membership),
                (Message::ToLeg(message), _) => self.pass_to_leg(from, message, cx),
                (Message::ToHead(message), Some(head)) => head.receive(from, message, cx),
                (Message::ToHead(_), None) => {}
            },
            (Event::TaskDone { task, result }, _) => self.leg.task_done(task, result, cx),
            (Event::Stored(result), _) => self.store.end_store(result),
            (
                Event::Submitted {
                    request_id,
                    request,
                },
                Some(head),
            ) => head.submit(request_id, request, cx),
            (Event::Submitted { request_id, .. }, None) => {
                let result = Err(RequestError::NotHead);
                cx.effects.push(Effect::Complete { request_id, result });
            }
            (Event::Retire(node), Some(head)) => head.retire(node),
            (Event::ClearBitmap, Some(head)) => head.clear_bitmap(cx),
            (Event::Throttle, Some(head)) => head.throttle(),
            (Event::Retire(_) | Event::ClearBitmap | Event::Throttle, None) => {}
        }
    }

    /// Heads and legs pass memberships on, so the controller need only reach one of them.
    fn pass_to_leg(&mut self, from: Uuid, message: ToLeg<D>, cx: &mut Context<D>) {
        let shown = match &message {
            ToLeg::Open { membership, .. } => Some((membership.epoch, Some(membership))),
            ToLeg::Renew {
                epoch, membership, ..
            } => Some((*epoch, membership.as_ref())),
            ToLeg::Release { .. } | ToLeg::Call { .. } => None,
        };
        if let Some((epoch, membership)) = shown {
            membership.into_iter().for_each(|it| self.store.update(it));
            if epoch < self.store.newest().epoch {
                let message = Message::NewMembership(Arc::clone(self.store.newest()));
                cx.effects.push(Effect::Send { to: from, message });
            }
        }
        self.leg.receive(from, message, &mut self.store, cx);
    }

    fn follow(&mut self, cx: &mut Context<D>) {
        let state = self.store.for_head();
        if self.store.head() != Some(self.id) {
            self.head
                .take()
                .into_iter()
                .for_each(|head| head.step_down(cx));
        } else if let Some(head) = &mut self.head {
            head.follow(state, cx);
        } else if self.store.is_persisted() {
            // Not earlier: a store in flight may name a joining leg unknown to this head.
            self.head = Some(Head::new(self.id, state, cx));
        }
        self.leg.follow(&self.store, cx);
    }

    fn store(&mut self, cx: &mut Context<D>) {
        let joining_leg = self.head.as_ref().and_then(Head::joining_leg);
        if let Some((epoch, joining)) = joining_leg.filter(|_| Guard::StoreJoiningLeg.is_on()) {
            self.store.set_joining(epoch, joining);
        }
        if let Some(loss) = self.head.as_ref().and_then(Head::loss) {
            self.store.set_loss(loss);
        }
        let due = self.store.begin_store(self.leg.lease_is_over(cx.now));
        cx.effects.extend(due.map(Effect::Store));
    }
}
