//! One job's calls to the legs. A call counts only while its session lasts, so a leg that comes back
//! is simply called again.

use super::leg_set::{LegSet, SLOTS, Slot};
use super::link::Session;
use crate::{Command, Context, DriveError, JobId, Timestamp, ToLeg, Token};

pub struct Calls {
    pub job: JobId,
    slots: [Option<(Token, Call)>; SLOTS],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Sent(Timestamp),
    Done,
    Failed(DriveError),
}

/// The state of a command to several legs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Waiting,
    Done,
    /// A leg that cannot be dropped has failed.
    Failed(DriveError),
}

impl Calls {
    pub fn new(job: JobId) -> Self {
        Self {
            job,
            slots: [None; SLOTS],
        }
    }

    pub fn get(&self, slot: Slot, legs: &LegSet) -> Option<Call> {
        let (session, call) = self.slots[slot]?;
        legs.is_current(slot, session).then_some(call)
    }

    pub fn note_reply(&mut self, slot: Slot, session: Token, call: Call) {
        self.slots[slot] = Some((session, call));
    }

    /// Makes room for the job's next command. No call may be in flight.
    pub fn reset(&mut self) {
        self.slots = [None; SLOTS];
    }

    pub fn are_in_flight(&self, legs: &LegSet) -> bool {
        (0..SLOTS).any(|slot| matches!(self.get(slot, legs), Some(Call::Sent(_))))
    }

    pub fn send<D>(&mut self, slot: Slot, command: Command<D>, legs: &LegSet, cx: &mut Context<D>) {
        let Some((node, session)) = legs.node(slot).zip(legs.session(slot)) else {
            return;
        };
        let (session, job) = (session.token, self.job);
        self.slots[slot] = Some((session, Call::Sent(cx.now)));
        let call = ToLeg::Call {
            session,
            job,
            command,
        };
        cx.send_to_leg(node, call);
    }

    /// Gets a command done on each connected leg that `wanted` picks.
    pub fn fan_out<D: Clone>(
        &mut self,
        command: &Command<D>,
        wanted: impl Fn(Slot, &Session) -> bool,
        legs: &mut LegSet,
        cx: &mut Context<D>,
    ) -> Progress {
        let mut growing = false;
        for (slot, session) in legs.sessions() {
            if wanted(slot, session) && self.get(slot, legs).is_none() {
                match command {
                    Command::Write(write) if !session.covers(write.extent) => growing = true,
                    _ => self.send(slot, command.clone(), legs, cx),
                }
            }
        }
        match self.progress(legs, cx) {
            _ if growing => Progress::Waiting,
            progress => progress,
        }
    }

    /// Fails the legs whose call has failed, as far as they can be dropped.
    fn progress<D>(&self, legs: &mut LegSet, cx: &Context<D>) -> Progress {
        let mut progress = Progress::Done;
        for slot in 0..SLOTS {
            match self.get(slot, legs) {
                Some(Call::Failed(_)) if legs.can_drop(slot) => legs.fail(slot, cx),
                Some(Call::Failed(fault)) => progress = Progress::Failed(fault),
                _ => {}
            }
        }
        if self.are_in_flight(legs) || !legs.is_serving(cx.now) {
            Progress::Waiting
        } else {
            progress
        }
    }
}
