//! One node's part in one volume: always a leg, and the head while the record says so.

use std::sync::Arc;

use crate::custody::Custody;
use crate::guard::Guard;
use crate::head::Head;
use crate::leg::Leg;
use crate::turn::Turn;
use crate::{
    Change, Epoch, Failure, Fault, Found, Message, Moment, NodeId, Outcome, Record, Request,
    Standing, Task, Ticket, Timing, ToLeg, Token,
};

#[derive(Debug)]
pub enum Event<D> {
    /// It should come several times within the shortest [`Timing`].
    Tick,
    Recorded(Arc<Record>),
    Received {
        from: NodeId,
        message: Message<D>,
    },
    Worked {
        task: Task<D>,
        result: Result<Option<D>, Fault>,
    },
    Stored(Result<(), Fault>),
    Submitted {
        ticket: Ticket,
        request: Request<D>,
    },
    /// The head is to ask for this leg to be dropped, as soon as the others can do without it.
    Retire(NodeId),
    /// The head is to clear all the marks that it can, now.
    Tidy,
    /// The head is to start no copy before the next tick, unless flushes wait for it.
    Yield,
}

#[derive(Debug)]
pub enum Effect<D> {
    Send {
        to: NodeId,
        message: Message<D>,
    },
    Work(Task<D>),
    /// Grow the leg to the record's size, store this durably, and then answer with
    /// [`Event::Stored`]. Snapshots that the record disowns may be deleted afterwards.
    Store(Standing),
    /// For the controller. It is repeated until the record changes.
    Ask {
        seen: Epoch,
        change: Change,
    },
    Complete {
        ticket: Ticket,
        result: Result<Outcome<D>, Failure>,
    },
}

pub struct Node<D> {
    timing: Timing,
    last_token: Token,
    is_confirmed: bool,
    parts: Parts<D>,
}

struct Parts<D> {
    id: NodeId,
    custody: Custody,
    leg: Leg,
    head: Option<Head<D>>,
}

impl<D: Clone> Node<D> {
    /// `run` must differ at each start, as a random number does. The first event should be a tick.
    pub fn start(id: NodeId, timing: Timing, run: u64, found: Found, now: Moment) -> Self {
        let parts = Parts {
            id,
            custody: Custody::new(id, found.standing.clone()),
            leg: Leg::start(found, now + timing.lease),
            head: None,
        };
        Self {
            timing,
            last_token: Token { run, serial: 0 },
            is_confirmed: false,
            parts,
        }
    }

    /// Whether clients' requests are carried out here now. A head that is not serving holds them.
    pub fn is_serving(&self, now: Moment) -> bool {
        (self.parts.head.as_ref()).is_some_and(|head| head.is_serving(now))
    }

    /// Whether it has been part of the mirror since it started. Until then, it may have been
    /// dropped while it was away.
    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    pub fn head(&self) -> Option<&Head<D>> {
        self.parts.head.as_ref()
    }

    /// The one that it has stored.
    pub fn record(&self) -> &Arc<Record> {
        &self.parts.custody.stored().record
    }

    /// `now` must have been read after the event came about.
    pub fn handle(&mut self, now: Moment, event: Event<D>, effects: &mut Vec<Effect<D>>) {
        if !self.is_confirmed {
            let is_led =
                self.record().head != self.parts.id && self.parts.leg.has_granted_a_lease();
            self.is_confirmed = is_led || self.is_serving(now);
        }
        let turn = &mut Turn {
            now,
            timing: &self.timing,
            last_token: &mut self.last_token,
            effects,
        };
        let may_store = !matches!(event, Event::Stored(Err(_)));
        self.parts.dispatch(event, turn);
        self.parts.follow(turn);
        if may_store {
            self.parts.store(turn);
        }
    }
}

impl<D: Clone> Parts<D> {
    fn dispatch(&mut self, event: Event<D>, turn: &mut Turn<D>) {
        match (event, &mut self.head) {
            (Event::Tick, head) => {
                self.leg.tick(&self.custody.stored().record, turn);
                head.iter_mut().for_each(|head| head.tick(turn));
            }
            (Event::Recorded(record), _) => self.custody.learn(&record),
            (Event::Received { from, message }, head) => match (message, head) {
                (Message::Recorded(record), _) => self.custody.learn(&record),
                (Message::ToLeg(message), _) => self.pass_to_leg(from, message, turn),
                (Message::ToHead(message), Some(head)) => head.receive(from, message, turn),
                (Message::ToHead(_), None) => {}
            },
            (Event::Worked { task, result }, _) => self.leg.worked(task, result, turn),
            (Event::Stored(result), _) => self.custody.end_store(result),
            (Event::Submitted { ticket, request }, Some(head)) => {
                head.submit(ticket, request, turn)
            }
            (Event::Submitted { ticket, .. }, None) => {
                let result = Err(Failure::NotHead);
                turn.effects.push(Effect::Complete { ticket, result });
            }
            (Event::Retire(node), Some(head)) => head.retire(node),
            (Event::Tidy, Some(head)) => head.tidy(turn),
            (Event::Yield, Some(head)) => head.give_way(),
            (Event::Retire(_) | Event::Tidy | Event::Yield, None) => {}
        }
    }

    /// Heads and legs pass records on, so that all learn of one which the controller told to any.
    fn pass_to_leg(&mut self, from: NodeId, message: ToLeg<D>, turn: &mut Turn<D>) {
        if let ToLeg::Open { record, .. } | ToLeg::Renew { record, .. } = &message {
            self.custody.learn(record);
            if record.epoch < self.custody.newest().epoch {
                let message = Message::Recorded(Arc::clone(self.custody.newest()));
                turn.effects.push(Effect::Send { to: from, message });
            }
        }
        let size = self.custody.stored().record.size;
        self.leg.receive(from, message, size, turn);
    }

    fn follow(&mut self, turn: &mut Turn<D>) {
        let standing = self.custody.for_head();
        if self.custody.head() != Some(self.id) {
            self.head
                .take()
                .into_iter()
                .for_each(|head| head.resign(turn));
        } else if let Some(head) = &mut self.head {
            head.follow(standing, turn);
        } else if self.custody.is_settled() {
            // Not earlier: a store on its way may bind a leg that this head would not know of.
            self.head = Some(Head::new(self.id, standing, turn));
        }
        self.leg.follow(&self.custody, turn);
    }

    fn store(&mut self, turn: &mut Turn<D>) {
        let binding = self.head.as_ref().and_then(Head::binding);
        if let Some((epoch, joining)) = binding.filter(|_| Guard::BindDurably.is_on()) {
            self.custody.bind(epoch, joining);
        }
        let due = self.custody.begin_store(self.leg.lease_is_over(turn.now));
        turn.effects.extend(due.map(Effect::Store));
    }
}
