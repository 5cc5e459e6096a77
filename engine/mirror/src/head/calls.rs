//! One job's calls to the legs. A call counts only while its session lasts, so a leg that comes back
//! is simply called again.

use super::link::Session;
use super::roster::{Roster, Seat};
use crate::turn::Turn;
use crate::{Command, Fault, JobId, MAX_LEGS, Moment, ToLeg, Token};

pub struct Calls {
    pub job: JobId,
    seats: [Option<(Token, Call)>; MAX_LEGS],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Sent(Moment),
    Done,
    Failed(Fault),
}

/// How a command to several legs stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tally {
    Waiting,
    Done,
    /// A leg that cannot be spared has failed.
    Failed(Fault),
}

impl Calls {
    pub fn new(job: JobId) -> Self {
        Self {
            job,
            seats: [None; MAX_LEGS],
        }
    }

    pub fn get(&self, seat: Seat, roster: &Roster) -> Option<Call> {
        let (session, call) = self.seats[seat]?;
        roster.is_current(seat, session).then_some(call)
    }

    pub fn answer(&mut self, seat: Seat, session: Token, call: Call) {
        self.seats[seat] = Some((session, call));
    }

    /// Makes room for the job's next command. None may be in flight.
    pub fn forget(&mut self) {
        self.seats = [None; MAX_LEGS];
    }

    pub fn are_in_flight(&self, roster: &Roster) -> bool {
        (0..MAX_LEGS).any(|seat| matches!(self.get(seat, roster), Some(Call::Sent(_))))
    }

    pub fn send<D>(
        &mut self,
        seat: Seat,
        command: Command<D>,
        roster: &Roster,
        turn: &mut Turn<D>,
    ) {
        let Some((node, session)) = roster.node(seat).zip(roster.session(seat)) else {
            return;
        };
        let (session, job) = (session.token, self.job);
        self.seats[seat] = Some((session, Call::Sent(turn.now)));
        turn.tell_leg(
            node,
            ToLeg::Call {
                session,
                job,
                command,
            },
        );
    }

    /// Gets a command done on each connected leg that `wanted` picks.
    pub fn fan_out<D: Clone>(
        &mut self,
        command: &Command<D>,
        wanted: impl Fn(Seat, &Session) -> bool,
        roster: &mut Roster,
        turn: &mut Turn<D>,
    ) -> Tally {
        let mut growing = false;
        for (seat, session) in roster.sessions() {
            if wanted(seat, session) && self.get(seat, roster).is_none() {
                match command {
                    Command::Write { extent, .. } if !session.covers(*extent) => {
                        growing = true;
                    }
                    _ => self.send(seat, command.clone(), roster, turn),
                }
            }
        }
        match self.tally(roster, turn) {
            _ if growing => Tally::Waiting,
            tally => tally,
        }
    }

    /// Gives up the legs that have failed, as far as they can be spared.
    fn tally<D>(&self, roster: &mut Roster, turn: &Turn<D>) -> Tally {
        let mut tally = Tally::Done;
        for seat in 0..MAX_LEGS {
            match self.get(seat, roster) {
                Some(Call::Failed(_)) if roster.can_spare(seat) => roster.give_up(seat, turn),
                Some(Call::Failed(fault)) => tally = Tally::Failed(fault),
                _ => {}
            }
        }
        if self.are_in_flight(roster) || !roster.is_serving(turn.now) {
            Tally::Waiting
        } else {
            tally
        }
    }
}
