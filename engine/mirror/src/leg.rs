//! One copy's side: it serves one head in one session, grants the lease, and marks before it writes.

use std::ops::Range;

use crate::custody::Custody;
use crate::guard::Guard;
use crate::turn::Turn;
use crate::{
    Command, Effect, Epoch, Extent, Fault, JobId, Moment, NodeId, Record, Region, Regions,
    SnapshotId, Standing, ToHead, ToLeg, Token, View,
};

/// What a node reads from its drives when it starts.
pub struct Found {
    pub standing: Standing,
    /// Nothing if they are missing or damaged, and for a leg that was added.
    pub marks: Option<Regions>,
    /// Whether the last [`Step::NoteBoot`] was in this boot of the host.
    pub same_boot: bool,
    pub snapshots: Vec<SnapshotId>,
}

/// Work for the drive. It comes back with its result in [`crate::Event::Worked`].
#[derive(Debug)]
pub struct Task<D> {
    pub step: Step<D>,
    then: Option<Step<D>>,
    /// Nobody, for the work at a start.
    caller: Option<Caller>,
}

/// All but a read and a write are durable when they end.
#[derive(Debug)]
pub enum Step<D> {
    /// What lies past a snapshot's end reads as zeros.
    Read {
        extent: Extent,
        view: View,
    },
    Write {
        extent: Extent,
        data: D,
        durable: bool,
    },
    Flush,
    Mark(Range<Region>),
    Unmark(Regions),
    NoteBoot,
    /// It includes a flush, and replaces what a failed attempt has left.
    Snapshot(SnapshotId),
}

#[derive(Clone, Copy, Debug)]
struct Caller {
    head: NodeId,
    session: Token,
    job: JobId,
}

#[derive(Clone, Copy)]
struct Session {
    head: NodeId,
    token: Token,
    attempt: Token,
}

struct Opening {
    head: NodeId,
    attempt: Token,
    epoch: Epoch,
}

/// What must be durable before the first session.
#[derive(Clone, Copy)]
enum Duty {
    MarkEverything,
    /// A leg without marks had nothing in its cache. It says so before it gets new ones.
    NoteBoot,
}

pub struct Leg {
    session: Option<Session>,
    opening: Option<Opening>,
    leased_until: Moment,
    /// The attempt behind the session that got the lease, which may outlast it.
    lessee: Option<Token>,
    /// Those that are surely on the drive.
    marks: Regions,
    /// Those that a failed step may have left there. A head must hear of them to clear them.
    stray_marks: Regions,
    whole: bool,
    snapshots: Vec<SnapshotId>,
    duty: Option<Duty>,
    tasks: usize,
}

impl Leg {
    pub fn start(found: Found, a_lease_from_now: Moment) -> Self {
        let duty = match &found.marks {
            None if Guard::LostMarksMeanEverything.is_on() => Some(Duty::MarkEverything),
            Some(marks) if marks.is_empty() && !found.same_boot => Some(Duty::NoteBoot),
            _ => None,
        };
        // It may have granted a lease just before it stopped.
        let leased_until = Guard::WaitAfterRestart.is_on().then_some(a_lease_from_now);
        Self {
            session: None,
            opening: None,
            leased_until: leased_until.unwrap_or_default(),
            lessee: None,
            marks: found.marks.unwrap_or_default(),
            stray_marks: Regions::default(),
            whole: found.same_boot,
            snapshots: found.snapshots,
            duty,
            tasks: 0,
        }
    }

    pub fn lease_is_over(&self, now: Moment) -> bool {
        now >= self.leased_until
    }

    pub fn has_granted_a_lease(&self) -> bool {
        self.lessee.is_some()
    }

    pub fn receive<D>(&mut self, head: NodeId, message: ToLeg<D>, size: u64, turn: &mut Turn<D>) {
        let serves = |token| {
            self.session
                .is_some_and(|it| (it.head, it.token) == (head, token))
        };
        match message {
            ToLeg::Open { attempt, record } => {
                let epoch = record.epoch;
                self.opening = Some(Opening {
                    head,
                    attempt,
                    epoch,
                });
            }
            ToLeg::Renew { session, .. } if serves(session) => {
                self.leased_until = turn.now + turn.timing.lease;
                self.lessee = self.session.map(|it| it.attempt);
                turn.tell_head(head, ToHead::Renewed { session, size });
            }
            ToLeg::Release { after } if self.lessee.is_some_and(|it| it.precedes(after)) => {
                (self.session, self.leased_until) = (None, turn.now);
            }
            ToLeg::Release { .. } => {}
            ToLeg::Call {
                session,
                job,
                command,
            } if Guard::RefuseOldSessions.allows(serves(session)) => {
                let (step, then) = self.steps(command);
                let caller = Some(Caller { head, session, job });
                self.work(Task { step, then, caller }, turn);
            }
            ToLeg::Renew { session, .. } | ToLeg::Call { session, .. } => {
                turn.tell_head(head, ToHead::Closed { session });
            }
        }
    }

    fn steps<D>(&mut self, command: Command<D>) -> (Step<D>, Option<Step<D>>) {
        match command {
            Command::Read { extent, view } => (Step::Read { extent, view }, None),
            Command::Write {
                extent,
                data,
                durable,
            } => {
                let (region, write) = (
                    extent.region(),
                    Step::Write {
                        extent,
                        data,
                        durable,
                    },
                );
                let mark = Step::Mark(region.alone());
                if self.marks.contains(region) {
                    (write, None)
                } else if Guard::MarkBeforeWriting.is_on() {
                    (mark, Some(write))
                } else {
                    (write, Some(mark))
                }
            }
            Command::Flush => (Step::Flush, None),
            Command::Vouch if Guard::FlushBeforeVouching.is_on() => {
                (Step::Flush, Some(Step::NoteBoot))
            }
            Command::Vouch => (Step::NoteBoot, None),
            Command::Unmark(regions) => {
                self.marks.subtract(&regions);
                self.stray_marks.subtract(&regions);
                (Step::Unmark(regions), None)
            }
            Command::Snapshot(id) => (Step::Snapshot(id), None),
        }
    }

    fn work<D>(&mut self, task: Task<D>, turn: &mut Turn<D>) {
        self.tasks += 1;
        turn.effects.push(Effect::Work(task));
    }

    pub fn worked<D>(
        &mut self,
        task: Task<D>,
        result: Result<Option<D>, Fault>,
        turn: &mut Turn<D>,
    ) {
        self.tasks -= 1;
        let Task { step, then, caller } = task;
        match (step, &result) {
            (Step::Mark(regions), Ok(_)) => self.marks.insert_all(regions),
            (Step::Mark(regions), Err(_)) => self.stray_marks.insert_all(regions),
            (Step::Unmark(regions), Err(_)) => self.stray_marks.add(&regions),
            (Step::NoteBoot, Ok(_)) => self.whole = true,
            (Step::Snapshot(id), Ok(_)) => self.snapshots.push(id),
            _ => {}
        }
        match (then, caller) {
            (Some(step), _) if result.is_ok() => {
                let then = None;
                self.work(Task { step, then, caller }, turn);
            }
            (_, Some(Caller { head, session, job })) => {
                turn.tell_head(
                    head,
                    ToHead::Answered {
                        session,
                        job,
                        result,
                    },
                );
            }
            (_, None) if result.is_ok() => self.duty = None,
            (_, None) => {}
        }
    }

    pub fn tick<D>(&mut self, record: &Record, turn: &mut Turn<D>) {
        let step = match self.duty.filter(|_| self.tasks == 0) {
            Some(Duty::MarkEverything) => Step::Mark(Region::all(record.size)),
            Some(Duty::NoteBoot) => Step::NoteBoot,
            None => return,
        };
        let (then, caller) = (None, None);
        self.work(Task { step, then, caller }, turn);
    }

    /// Cuts off a head that is no longer the one, and lets the right one in once all is quiet.
    pub fn follow<D>(&mut self, custody: &Custody, turn: &mut Turn<D>) {
        let is_head = |node| Guard::RefuseOtherHeads.allows(custody.head() == Some(node));
        let record = &custody.stored().record;
        let entitled = |opening: &Opening| is_head(opening.head) && opening.epoch <= record.epoch;
        let replaced = self.opening.as_ref().is_some_and(entitled);
        if let Some(ended) = self.session.take_if(|it| replaced || !is_head(it.head)) {
            let session = ended.token;
            turn.tell_head(ended.head, ToHead::Closed { session });
        }
        let quiet = self.duty.is_none() && Guard::DrainBeforeOpening.allows(self.tasks == 0);
        if let Some(Opening { head, attempt, .. }) = self.opening.take_if(|_| replaced && quiet) {
            let session = turn.token();
            self.session = Some(Session {
                head,
                token: session,
                attempt,
            });
            self.snapshots.retain(|id| !record.disowns(*id));
            let mut marks = self.marks.clone();
            marks.add(&self.stray_marks);
            let opened = ToHead::Opened {
                attempt,
                session,
                marks,
                whole: self.whole,
                size: record.size,
                snapshots: self.snapshots.clone(),
            };
            turn.tell_head(head, opened);
        }
    }
}
