//! Carries out the rules' steps on the leg and its journal.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use davit_mirror::{DriveError, Event, Extent, PersistedState, Step, Task, View};
use davit_spdk::reactor::{self, Pool};
use davit_spdk::{Errno, Result};
use davit_types::membership::SnapshotId;
use tokio::sync::Notify;

use super::Mirror;
use super::engine::Input;
use super::errand::{Errand, Errands};
use super::journal::Journal;
use super::payload::{Digest, Payload};
use crate::drive::Leg;

thread_local! {
    /// Clients' queue depths bound it.
    static WORKERS: Pool<(Shift, Task<Payload>)> = Pool::new(usize::MAX, async |(shift, task): (Shift, Task<Payload>)| {
        let result = shift.0.carry_out(&task.step).await.map_err(fault);
        shift.0.mirror.post(Input::Event(Event::TaskDone { task, result }));
    });
}

pub struct Workshop {
    mirror: Arc<Mirror>,
    journal: Journal,
    errands: Errands,
    /// The bytes that the leg has, as of the last record that it stored.
    size: Cell<u64>,
    /// The last that was read. Opening one takes as long as the volume is large.
    snapshot: RefCell<Option<(SnapshotId, Arc<Leg>)>>,
    pub copied: Cell<u64>,
    shifts: Cell<usize>,
    idle: Notify,
}

/// Work that is in flight.
struct Shift(Rc<Workshop>);

impl Drop for Shift {
    fn drop(&mut self) {
        self.0.shifts.update(|count| count - 1);
        if self.0.shifts.get() == 0 && self.0.mirror.stopping.initialized() {
            self.0.idle.notify_one();
        }
    }
}

impl Workshop {
    pub fn open(mirror: Arc<Mirror>, journal: Journal, errands: Errands, size: u64) -> Rc<Self> {
        let workshop = Rc::new(Self {
            mirror,
            journal,
            errands,
            size: size.into(),
            snapshot: RefCell::default(),
            copied: Cell::new(0),
            shifts: Cell::new(0),
            idle: Notify::new(),
        });
        // A journal without a home gets one before the first write would have to wait for that.
        let shift = workshop.shift();
        reactor::spawn(async move {
            let _tried_again = shift.0.journal.commit().await;
        });
        workshop
    }

    pub fn work(self: &Rc<Self>, task: Task<Payload>) {
        reactor::stay_awake();
        WORKERS.with(|workers| workers.submit((self.shift(), task)));
    }

    pub fn store(self: &Rc<Self>, standing: PersistedState) {
        let (shift, size) = (self.shift(), standing.membership.size);
        reactor::spawn(async move {
            let this = &shift.0;
            let result = this.errands.run(|done| Errand::Store(standing, done)).await;
            if result.is_ok() {
                this.size.set(size);
            }
            this.mirror
                .post(Input::Event(Event::Stored(result.map_err(fault))));
        });
    }

    pub fn fingerprint(
        self: &Rc<Self>,
        extent: Extent,
        tell: impl FnOnce(Option<Digest>) + 'static,
    ) {
        let shift = self.shift();
        reactor::spawn(async move {
            let payload = Payload::read(&shift.0.mirror.leg, extent).await;
            tell(payload.ok().as_ref().map(Payload::digest));
        });
    }

    pub async fn drain(&self) {
        while self.shifts.get() > 0 {
            self.idle.notified().await;
        }
    }

    fn shift(self: &Rc<Self>) -> Shift {
        self.shifts.update(|count| count + 1);
        Shift(Rc::clone(self))
    }

    async fn carry_out(&self, step: &Step<Payload>) -> Result<Option<Payload>> {
        let leg = &self.mirror.leg;
        match step {
            Step::Read { extent, view } => {
                return Box::pin(self.read(*extent, *view)).await.map(Some);
            }
            Step::Write { extent, .. } if extent.bytes().end > self.size.get() => {
                Err(Errno::EINVAL)
            }
            Step::Write {
                extent,
                data,
                durable,
            } => match data.write(leg, *extent).await {
                Ok(()) if *durable => leg.flush().await,
                result => result,
            },
            Step::Flush => leg.flush().await,
            Step::SetBits(regions) => Box::pin(self.journal.mark(regions.clone())).await,
            Step::ClearBits(regions) => Box::pin(self.journal.unmark(regions)).await,
            Step::RecordBoot => Box::pin(self.journal.note_boot()).await,
            Step::Snapshot(id) => self.errands.run(|done| Errand::Snapshot(*id, done)).await,
        }
        .map(|()| None)
    }

    async fn read(&self, extent: Extent, view: View) -> Result<Payload> {
        let payload = match view {
            View::Live => Payload::read(&self.mirror.leg, extent).await?,
            View::Snapshot(id) => {
                let leg = self.open_snapshot(id).await?;
                let payload = Payload::read(&leg, extent).await?;
                // Its clusters may be another's by now.
                (!leg.is_deleted())
                    .then_some(payload)
                    .ok_or(Errno::ENOENT)?
            }
        };
        if payload.is_copy() {
            self.copied.update(|bytes| bytes + payload.weight());
        }
        Ok(payload)
    }

    async fn open_snapshot(&self, id: SnapshotId) -> Result<Arc<Leg>> {
        let known = self.snapshot.borrow().clone();
        if let Some((_, leg)) = known.filter(|(known, leg)| *known == id && !leg.is_deleted()) {
            return Ok(leg);
        }
        let leg = self
            .errands
            .run(|done| Errand::OpenSnapshot(id, done))
            .await?;
        self.snapshot.replace(Some((id, Arc::clone(&leg))));
        Ok(leg)
    }
}

fn fault(errno: Errno) -> DriveError {
    match errno {
        Errno::ENOSPC => DriveError::Full,
        _ => DriveError::Io,
    }
}
