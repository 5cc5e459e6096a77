//! A leg's side of the protocol. The leg serves one head in one session, grants the lease, and sets
//! a region's bit before it writes there.

use davit_types::membership::{Membership, SnapshotId};
use uuid::Uuid;

use crate::event::Caller;
use crate::membership_store::MembershipStore;
use crate::{
    Command, Context, DriveError, Effect, Guard, Output, PersistedState, Region, RegionSet, Step,
    Task, Timestamp, ToHead, ToLeg, Token,
};

/// What a node reads from its drives when it starts.
pub struct StartupState {
    pub state: PersistedState,
    /// `None` if the bitmap is missing or damaged, and for a leg that was added.
    pub bitmap: Option<RegionSet>,
    /// Whether the drive has lost no unflushed write since the last [`Step::RecordClean`].
    pub clean: bool,
    pub snapshots: Vec<SnapshotId>,
}

#[derive(Clone, Copy)]
struct Session {
    head: Uuid,
    token: Token,
    attempt: Token,
}

struct Opening {
    head: Uuid,
    attempt: Token,
    epoch: u64,
}

/// What must be durable before the first session.
#[derive(Clone, Copy)]
enum StartupTask {
    SetAllBits,
    /// A leg with an empty bitmap had nothing in its cache. It records that before any bit is set.
    RecordClean,
}

pub struct Leg {
    session: Option<Session>,
    opening: Option<Opening>,
    leased_until: Timestamp,
    /// The attempt that opened the session which got the lease. The lease may outlast the session.
    lease_holder: Option<Token>,
    /// The bits that are surely set on the drive.
    bitmap: RegionSet,
    /// The bits that a failed step may have left set. A head must hear of them to clear them.
    uncertain_bits: RegionSet,
    clean: bool,
    snapshots: Vec<SnapshotId>,
    startup_task: Option<StartupTask>,
    tasks: usize,
}

impl Leg {
    pub fn start(startup: StartupState, a_lease_from_now: Timestamp) -> Self {
        let startup_task = match &startup.bitmap {
            None if Guard::LostBitmapMeansAllDirty.is_on() => Some(StartupTask::SetAllBits),
            Some(bitmap) if bitmap.is_empty() && !startup.clean => Some(StartupTask::RecordClean),
            _ => None,
        };
        // The leg may have granted a lease just before it stopped.
        let leased_until = Guard::WaitAfterRestart.is_on().then_some(a_lease_from_now);
        Self {
            session: None,
            opening: None,
            leased_until: leased_until.unwrap_or_default(),
            lease_holder: None,
            bitmap: startup.bitmap.unwrap_or_default(),
            uncertain_bits: RegionSet::default(),
            clean: startup.clean,
            snapshots: startup.snapshots,
            startup_task,
            tasks: 0,
        }
    }

    pub fn lease_is_over(&self, now: Timestamp) -> bool {
        now >= self.leased_until
    }

    pub fn has_granted_a_lease(&self) -> bool {
        self.lease_holder.is_some()
    }

    pub fn receive<D>(
        &mut self,
        head: Uuid,
        message: ToLeg<D>,
        store: &mut MembershipStore,
        cx: &mut Context<D>,
    ) {
        let serves = |token| {
            self.session
                .is_some_and(|it| (it.head, it.token) == (head, token))
        };
        match message {
            ToLeg::Open {
                attempt,
                membership,
            } => {
                let epoch = membership.epoch;
                self.opening = Some(Opening {
                    head,
                    attempt,
                    epoch,
                });
            }
            ToLeg::Renew { session, loss, .. } if serves(session) => {
                loss.into_iter().for_each(|it| store.set_loss(it));
                self.leased_until = cx.now + cx.timing.lease;
                self.lease_holder = self.session.map(|it| it.attempt);
                let stored = store.stored().summary();
                cx.send_to_head(head, ToHead::Renewed { session, stored });
            }
            ToLeg::Release { after } if self.lease_holder.is_some_and(|it| it.precedes(after)) => {
                (self.session, self.leased_until) = (None, cx.now);
            }
            ToLeg::Release { .. } => {}
            ToLeg::Call {
                session,
                job,
                command,
            } if Guard::RefuseOldSessions.allows(serves(session)) => {
                let (step, then) = self.steps(command);
                let caller = Some(Caller { head, session, job });
                self.work(Task { step, then, caller }, cx);
            }
            ToLeg::Renew { session, .. } | ToLeg::Call { session, .. } => {
                cx.send_to_head(head, ToHead::Closed { session });
            }
        }
    }

    fn steps<D>(&mut self, command: Command<D>) -> (Step<D>, Option<Step<D>>) {
        match command {
            Command::Read {
                extent,
                view,
                past_damage,
            } => (
                Step::Read {
                    extent,
                    view,
                    past_damage,
                },
                None,
            ),
            Command::Write(write) => {
                let (region, write) = (write.extent.region(), Step::Write(write));
                let set_bit = Step::SetBits(region.as_range());
                if self.bitmap.contains(region) {
                    (write, None)
                } else if Guard::SetBitBeforeWriting.is_on() {
                    (set_bit, Some(write))
                } else {
                    (write, Some(set_bit))
                }
            }
            Command::Flush => (Step::Flush, None),
            Command::MarkClean if Guard::FlushBeforeMarkingClean.is_on() => {
                (Step::Flush, Some(Step::RecordClean))
            }
            Command::MarkClean => (Step::RecordClean, None),
            Command::ClearBits(regions) => {
                self.bitmap.subtract(&regions);
                self.uncertain_bits.subtract(&regions);
                (Step::ClearBits(regions), None)
            }
            Command::Snapshot(id) => (Step::Snapshot(id), None),
            Command::FindChange(search) => (Step::FindChange(search), None),
        }
    }

    fn work<D>(&mut self, task: Task<D>, cx: &mut Context<D>) {
        self.tasks += 1;
        cx.effects.push(Effect::Run(task));
    }

    pub fn task_done<D>(
        &mut self,
        task: Task<D>,
        result: Result<Output<D>, DriveError>,
        cx: &mut Context<D>,
    ) {
        self.tasks -= 1;
        let Task { step, then, caller } = task;
        match (step, &result) {
            (Step::SetBits(regions), Ok(_)) => self.bitmap.insert_all(regions),
            (Step::SetBits(regions), Err(_)) => self.uncertain_bits.insert_all(regions),
            (Step::ClearBits(regions), Err(_)) => self.uncertain_bits.add(&regions),
            (Step::RecordClean, Ok(_)) => self.clean = true,
            (Step::Snapshot(id), Ok(_)) => self.snapshots.push(id),
            _ => {}
        }
        match (then, caller) {
            (Some(step), _) if result.is_ok() => {
                let then = None;
                self.work(Task { step, then, caller }, cx);
            }
            (_, Some(Caller { head, session, job })) => {
                cx.send_to_head(
                    head,
                    ToHead::Replied {
                        session,
                        job,
                        result,
                    },
                );
            }
            (_, None) if result.is_ok() => self.startup_task = None,
            (_, None) => {}
        }
    }

    pub fn tick<D>(&mut self, membership: &Membership, cx: &mut Context<D>) {
        let step = match self.startup_task.filter(|_| self.tasks == 0) {
            Some(StartupTask::SetAllBits) => Step::SetBits(Region::all(membership.size)),
            Some(StartupTask::RecordClean) => Step::RecordClean,
            None => return,
        };
        let (then, caller) = (None, None);
        self.work(Task { step, then, caller }, cx);
    }

    /// Cuts off a former head, and opens a session for the current one once no task is in flight.
    pub fn follow<D>(&mut self, store: &MembershipStore, cx: &mut Context<D>) {
        let is_head = |node| Guard::RefuseOtherHeads.allows(store.head() == Some(node));
        let membership = &store.stored().membership;
        let is_authorized =
            |opening: &Opening| is_head(opening.head) && opening.epoch <= membership.epoch;
        let replaced = self.opening.as_ref().is_some_and(is_authorized);
        if let Some(ended) = self.session.take_if(|it| replaced || !is_head(it.head)) {
            let session = ended.token;
            cx.send_to_head(ended.head, ToHead::Closed { session });
        }
        let quiet =
            self.startup_task.is_none() && Guard::DrainBeforeOpening.allows(self.tasks == 0);
        if let Some(Opening { head, attempt, .. }) = self.opening.take_if(|_| replaced && quiet) {
            let session = cx.token();
            self.session = Some(Session {
                head,
                token: session,
                attempt,
            });
            let is_obsolete = membership.obsolete_snapshots();
            self.snapshots.retain(|id| !is_obsolete(*id));
            let mut bitmap = self.bitmap.clone();
            bitmap.add(&self.uncertain_bits);
            let opened = ToHead::Opened {
                attempt,
                session,
                bitmap,
                clean: self.clean,
                stored: store.stored().summary(),
                snapshots: self.snapshots.clone(),
            };
            cx.send_to_head(head, opened);
        }
    }
}
