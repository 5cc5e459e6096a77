//! A head's jobs, in the order in which they came.

use std::collections::VecDeque;

use super::Ticket;
use super::calls::{Call, Calls};
use super::job::{Job, Work};
use super::roster::{Roster, Seat};
use crate::turn::Turn;
use crate::{Fault, JobId, MAX_LEGS, Token};

pub struct Queue<D> {
    jobs: VecDeque<Job<D>>,
    last: JobId,
}

/// What an answer means to the rest of the head.
pub enum News {
    /// A client's request has gone well so far, or the answer was for no job.
    None,
    /// Other jobs, or the set of legs, may have to change.
    Change,
    /// A repair has failed, and would fail again at once.
    Setback,
}

impl<D: Clone> Queue<D> {
    pub fn new() -> Self {
        Self {
            jobs: VecDeque::new(),
            last: JobId(0),
        }
    }

    pub fn works(&self) -> impl Iterator<Item = &Work<D>> {
        self.jobs.iter().map(|job| &job.work)
    }

    pub fn tickets(self) -> impl Iterator<Item = Ticket> {
        self.jobs.into_iter().filter_map(|job| job.ticket)
    }

    pub fn push(
        &mut self,
        work: Work<D>,
        ticket: Option<Ticket>,
        roster: &mut Roster,
        turn: &mut Turn<D>,
    ) {
        self.last.0 += 1;
        self.jobs.push_back(Job {
            calls: Calls::new(self.last),
            work,
            held: true,
            ticket,
            data: None,
        });
        self.advance(self.jobs.len() - 1, roster, turn);
    }

    pub fn answer(
        &mut self,
        (job, seat, session): (JobId, Seat, Token),
        result: Result<Option<D>, Fault>,
        roster: &mut Roster,
        turn: &mut Turn<D>,
    ) -> News {
        let Ok(index) = self.jobs.binary_search_by_key(&job, |it| it.calls.job) else {
            return News::None;
        };
        let job = &mut self.jobs[index];
        let call = result
            .as_ref()
            .map_or_else(|it| Call::Failed(*it), |_| Call::Done);
        job.calls.answer(seat, session, call);
        if let Ok(Some(data)) = result {
            job.data = Some(data);
        }
        let news = match (job.ticket, call) {
            (Some(_), Call::Done) => News::None,
            (None, Call::Failed(_)) => News::Setback,
            _ => News::Change,
        };
        if self.advance(index, roster, turn) {
            self.advance_from(index, |job| job.held, roster, turn);
        }
        news
    }

    pub fn advance_all(&mut self, roster: &mut Roster, turn: &mut Turn<D>) {
        self.advance_from(0, |_| true, roster, turn);
    }

    /// Ends the sessions in which a call has gone unanswered.
    pub fn time_out(&self, roster: &mut Roster, turn: &Turn<D>) {
        for (job, seat) in self
            .jobs
            .iter()
            .flat_map(|job| (0..MAX_LEGS).map(move |it| (job, it)))
        {
            if matches!(job.calls.get(seat, roster), Some(Call::Sent(at)) if turn.now > at + turn.timing.drive)
            {
                roster.time_out(seat, turn);
            }
        }
    }

    fn advance_from(
        &mut self,
        mut index: usize,
        wanted: impl Fn(&Job<D>) -> bool,
        roster: &mut Roster,
        turn: &mut Turn<D>,
    ) {
        while let Some(job) = self.jobs.get(index) {
            if !(wanted(job) && self.advance(index, roster, turn)) {
                index += 1;
            }
        }
    }

    /// Returns whether the job has ended, and so left the queue.
    fn advance(&mut self, index: usize, roster: &mut Roster, turn: &mut Turn<D>) -> bool {
        let job = &self.jobs[index];
        let is_blocked = || self.works().take(index).any(|it| job.work.waits_for(it));
        if !roster.is_serving(turn.now) || job.held && is_blocked() {
            return false;
        }
        let job = &mut self.jobs[index];
        job.held = false;
        job.advance(roster, turn) && self.jobs.remove(index).is_some()
    }
}
