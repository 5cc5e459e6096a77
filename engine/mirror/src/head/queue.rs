//! A head's jobs, in the order in which they came.

use std::collections::VecDeque;

use super::calls::{Call, Calls};
use super::job::{Job, Work};
use super::leg_set::{LegSet, SLOTS, Slot};
use crate::{Context, DriveError, JobId, Output, RequestId, Token};

pub struct Queue<D> {
    jobs: VecDeque<Job<D>>,
    last: JobId,
}

/// What the rest of the head must do after a reply.
pub enum FollowUp {
    /// A client's request has gone well so far, or the reply was for no job.
    None,
    /// Other jobs, or the set of legs, may have to change.
    Poll,
    /// A repair has failed, and would fail again at once.
    BackOff,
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

    pub fn request_ids(self) -> impl Iterator<Item = RequestId> {
        self.jobs.into_iter().filter_map(|job| job.request_id)
    }

    pub fn push(
        &mut self,
        work: Work<D>,
        request_id: Option<RequestId>,
        legs: &mut LegSet,
        cx: &mut Context<D>,
    ) {
        self.last.0 += 1;
        self.jobs.push_back(Job {
            calls: Calls::new(self.last),
            work,
            is_blocked: true,
            request_id,
            data: None,
        });
        self.advance(self.jobs.len() - 1, legs, cx);
    }

    pub fn note_reply(
        &mut self,
        (job, slot, session): (JobId, Slot, Token),
        result: Result<Output<D>, DriveError>,
        legs: &mut LegSet,
        cx: &mut Context<D>,
    ) -> FollowUp {
        let Ok(index) = self.jobs.binary_search_by_key(&job, |it| it.calls.job) else {
            return FollowUp::None;
        };
        let job = &mut self.jobs[index];
        let call = result
            .as_ref()
            .map_or_else(|it| Call::Failed(*it), |_| Call::Done);
        job.calls.note_reply(slot, session, call);
        match (result, &mut job.work) {
            (Ok(Output::Data(data)), _) => job.data = Some(data),
            (Ok(Output::Change(region)), Work::Copy(copy)) => copy.note_change(slot, region),
            _ => {}
        }
        let follow_up = match (job.request_id, call) {
            (Some(_), Call::Done) => FollowUp::None,
            (None, Call::Failed(_)) => FollowUp::BackOff,
            _ => FollowUp::Poll,
        };
        if self.advance(index, legs, cx) {
            self.advance_from(index, |job| job.is_blocked, legs, cx);
        }
        follow_up
    }

    pub fn advance_all(&mut self, legs: &mut LegSet, cx: &mut Context<D>) {
        self.advance_from(0, |_| true, legs, cx);
    }

    /// Ends the sessions in which a call has gone unanswered.
    pub fn time_out(&self, legs: &mut LegSet, cx: &Context<D>) {
        let is_late =
            |call| matches!(call, Call::Sent(at) if cx.now > at + cx.timing.drive_timeout);
        for job in &self.jobs {
            for slot in 0..SLOTS {
                if job.calls.get(slot, legs).is_some_and(is_late) {
                    legs.time_out(slot, cx);
                }
            }
        }
    }

    fn advance_from(
        &mut self,
        mut index: usize,
        wanted: impl Fn(&Job<D>) -> bool,
        legs: &mut LegSet,
        cx: &mut Context<D>,
    ) {
        while let Some(job) = self.jobs.get(index) {
            if !(wanted(job) && self.advance(index, legs, cx)) {
                index += 1;
            }
        }
    }

    /// Returns whether the job has ended, and so left the queue.
    fn advance(&mut self, index: usize, legs: &mut LegSet, cx: &mut Context<D>) -> bool {
        let job = &self.jobs[index];
        let must_wait = || self.works().take(index).any(|it| job.work.waits_for(it));
        if !legs.is_serving(cx.now) || job.is_blocked && must_wait() {
            return false;
        }
        let job = &mut self.jobs[index];
        job.is_blocked = false;
        job.advance(legs, cx) && self.jobs.remove(index).is_some()
    }
}
