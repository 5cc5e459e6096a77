//! Carries out the rules' steps on the leg and its journal.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use davit_mirror::{
    DriveError, Event, Extent, LossId, Output, PersistedState, Region, Search, Step, Task, View,
};
use davit_spdk::reactor::{self, Pool};
use davit_spdk::{Errno, Result};
use tokio::sync::Notify;

use super::journal::Journal;
use super::mirror::{Input, Mirror};
use super::node_request::{NodeRequest, NodeRequests};
use super::payload_io::{read_payload, write_payload};
use crate::drive::Leg;
use crate::peers::{Payload, RegionDigest};

thread_local! {
    /// Clients' queue depths bound the pool.
    static WORKERS: Pool<(InFlight, Task<Payload>)> = Pool::new(usize::MAX, async |(in_flight, task): (InFlight, Task<Payload>)| {
        let result = in_flight.0.execute(&task.step).await.map_err(drive_error);
        in_flight.0.mirror.post(Input::Event(Event::TaskDone { task, result }));
    });
}

pub struct LocalIo {
    mirror: Arc<Mirror>,
    journal: Journal,
    node: NodeRequests,
    /// The leg's size, as of the last membership that it stored.
    size: Cell<u64>,
    pub copied: Cell<u64>,
    tasks: Cell<usize>,
    idle: Notify,
}

/// Work that is in flight.
struct InFlight(Rc<LocalIo>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.tasks.update(|count| count - 1);
        if self.0.tasks.get() == 0 && self.0.mirror.stopping.initialized() {
            self.0.idle.notify_one();
        }
    }
}

impl LocalIo {
    pub fn open(mirror: Arc<Mirror>, journal: Journal, node: NodeRequests, size: u64) -> Rc<Self> {
        let local_io = Rc::new(Self {
            mirror,
            journal,
            node,
            size: size.into(),
            copied: Cell::new(0),
            tasks: Cell::new(0),
            idle: Notify::new(),
        });
        // A journal without a location gets one before the first write would have to wait for that.
        let in_flight = local_io.in_flight();
        reactor::spawn(async move {
            let _tried_again = in_flight.0.journal.commit().await;
        });
        local_io
    }

    pub fn run_task(self: &Rc<Self>, task: Task<Payload>) {
        reactor::stay_awake();
        WORKERS.with(|workers| workers.submit((self.in_flight(), task)));
    }

    pub fn store(self: &Rc<Self>, mut state: PersistedState) {
        // The mirror stops with this, so no head will report what its last leg has lost.
        if state.membership.legs.len() == 1 && !self.journal.is_clean() {
            state.loss = LossId(crate::drive::nonce());
        }
        let (in_flight, size) = (self.in_flight(), state.membership.size);
        reactor::spawn(async move {
            let this = &in_flight.0;
            let result = this.node.run(|done| NodeRequest::Store(state, done)).await;
            if result.is_ok() {
                this.size.set(size);
            }
            this.mirror
                .post(Input::Event(Event::Stored(result.map_err(drive_error))));
        });
    }

    pub fn digest(self: &Rc<Self>, extent: Extent, on_digest: impl FnOnce(RegionDigest) + 'static) {
        let in_flight = self.in_flight();
        reactor::spawn(async move {
            let leg = &in_flight.0.mirror.leg;
            let payload = read_payload(leg, extent, false).await;
            on_digest(RegionDigest {
                digest: payload.ok().as_ref().map(Payload::digest),
                next_used: leg.skip_unchanged(None, extent.bytes().end).await,
            });
        });
    }

    pub async fn drain(&self) {
        while self.tasks.get() > 0 {
            self.idle.notified().await;
        }
    }

    fn in_flight(self: &Rc<Self>) -> InFlight {
        self.tasks.update(|count| count + 1);
        InFlight(Rc::clone(self))
    }

    async fn execute(&self, step: &Step<Payload>) -> Result<Output<Payload>> {
        let leg = &self.mirror.leg;
        match step {
            Step::Read {
                extent,
                view,
                past_damage,
            } => {
                return Box::pin(self.read(*extent, *view, *past_damage))
                    .await
                    .map(Output::Data);
            }
            Step::FindChange(search) => {
                return Ok(Output::Change(Box::pin(self.find_change(*search)).await));
            }
            Step::Write(write) if write.extent.bytes().end > self.size.get() => Err(Errno::EINVAL),
            Step::Write(write) => match write_payload(write, leg).await {
                Ok(()) if write.durable => leg.flush().await,
                result => result,
            },
            Step::Flush => leg.flush().await,
            Step::SetBits(regions) => Box::pin(self.journal.set_bits(regions.clone())).await,
            Step::ClearBits(regions) => Box::pin(self.journal.clear_bits(regions)).await,
            Step::RecordClean => Box::pin(self.journal.record_clean()).await,
            Step::Snapshot(id) => self.node.run(|done| NodeRequest::Snapshot(*id, done)).await,
        }
        .map(|()| Output::None)
    }

    async fn open_view(&self, view: View) -> Result<Arc<Leg>> {
        match view {
            View::Live => Ok(Arc::clone(&self.mirror.leg)),
            View::Snapshot(id) => (self.node.run(|done| NodeRequest::OpenSnapshot(id, done))).await,
        }
    }

    /// A snapshot that is missing only makes the head copy more.
    async fn find_change(&self, Search { from, view, since }: Search) -> Region {
        let base = match since {
            Some(id) => self.open_view(View::Snapshot(id)).await.map(Some),
            None => Ok(None),
        };
        match (self.open_view(view).await, base) {
            (Ok(leg), Ok(base)) => {
                Region::at(leg.skip_unchanged(base.as_deref(), from.start()).await)
            }
            _ => from,
        }
    }

    async fn read(&self, extent: Extent, view: View, past_damage: bool) -> Result<Payload> {
        let payload = read_payload(&*self.open_view(view).await?, extent, past_damage).await?;
        if payload.is_copy() {
            self.copied.update(|bytes| bytes + payload.length());
        }
        Ok(payload)
    }
}

fn drive_error(errno: Errno) -> DriveError {
    match errno {
        Errno::ENOSPC => DriveError::Full,
        _ => DriveError::Io,
    }
}
