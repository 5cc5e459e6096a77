//! Carries out the rules' steps on the leg and its journal.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use davit_mirror::{DriveError, Event, Extent, PersistedState, Step, Task, View};
use davit_spdk::reactor::{self, Pool};
use davit_spdk::{Errno, Result};
use tokio::sync::Notify;

use super::journal::Journal;
use super::mirror::{Input, Mirror};
use super::node_request::{NodeRequest, NodeRequests};
use super::payload_io::{read_payload, write_payload};
use crate::peers::{Digest, Payload};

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

    pub fn store(self: &Rc<Self>, state: PersistedState) {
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

    pub fn digest(
        self: &Rc<Self>,
        extent: Extent,
        on_digest: impl FnOnce(Option<Digest>) + 'static,
    ) {
        let in_flight = self.in_flight();
        reactor::spawn(async move {
            let payload = read_payload(&in_flight.0.mirror.leg, extent).await;
            on_digest(payload.ok().as_ref().map(Payload::digest));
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

    async fn execute(&self, step: &Step<Payload>) -> Result<Option<Payload>> {
        let leg = &self.mirror.leg;
        match step {
            Step::Read { extent, view } => {
                return Box::pin(self.read(*extent, *view)).await.map(Some);
            }
            Step::Write(write) if write.extent.bytes().end > self.size.get() => Err(Errno::EINVAL),
            Step::Write(write) => match write_payload(&write.data, leg, write.extent).await {
                Ok(()) if write.durable => leg.flush().await,
                result => result,
            },
            Step::Flush => leg.flush().await,
            Step::SetBits(regions) => Box::pin(self.journal.set_bits(regions.clone())).await,
            Step::ClearBits(regions) => Box::pin(self.journal.clear_bits(regions)).await,
            Step::RecordBoot => Box::pin(self.journal.record_boot()).await,
            Step::Snapshot(id) => self.node.run(|done| NodeRequest::Snapshot(*id, done)).await,
        }
        .map(|()| None)
    }

    async fn read(&self, extent: Extent, view: View) -> Result<Payload> {
        let payload = match view {
            View::Live => read_payload(&self.mirror.leg, extent).await?,
            View::Snapshot(id) => {
                let leg = self.node.run(|done| NodeRequest::OpenSnapshot(id, done));
                read_payload(&*leg.await?, extent).await?
            }
        };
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
