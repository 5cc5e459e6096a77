//! The head: what clients see of a volume. It runs on whichever reactor a request arrives.
//!
//! I/O to a cluster that the volume has goes straight to the drive. Anything that changes the
//! cluster map is a chore for the drive, on the main reactor.

mod gate;
mod map;
mod meter;
mod span;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use davit_format::CLUSTER_SIZE;
use davit_spdk::bdev::{Handler, Operation, Request};
use davit_spdk::disk::Direction;
use davit_spdk::reactor::{self, Pool};
use davit_spdk::{Buffer, Result};

pub use gate::Gate;
use gate::Pass;
pub use map::{Cluster, ClusterMap, Place};
pub use meter::Meter;
use span::Span;

use crate::drive::{Chore, Leg};

pub struct Head {
    leg: Arc<Leg>,
}

thread_local! {
    /// Clients' queue depths bound it.
    static WORKERS: Pool<(Rc<Head>, Request)> =
        Pool::new(usize::MAX, async |(head, request): (Rc<Head>, Request)| head.serve(request).await);
}

impl Head {
    /// Each reactor has a head of its own, so that requests share no reference count.
    pub fn handler(leg: Arc<Leg>) -> Handler {
        let head = Rc::new(Self { leg });
        Box::new(move |request| WORKERS.with(|workers| workers.submit((Rc::clone(&head), request))))
    }

    async fn serve(&self, request: Request) {
        let operation = request.operation();
        let bytes = request.offset()..request.offset() + request.length();
        let (mut result, request) = match operation {
            Operation::Read => self.read(request).await,
            Operation::Write { .. } => self.write(request).await,
            Operation::Trim | Operation::WriteZeroes => (Box::pin(self.zero(bytes)).await, request),
            Operation::Flush => (Ok(()), request),
        };
        // SPDK does not pass on the FUA bit of a write of zeros, so each is taken to have it.
        let durable = matches!(
            operation,
            Operation::Write { durable: true } | Operation::WriteZeroes | Operation::Flush
        );
        if durable && result.is_ok() {
            result = self.leg.medium.flush().await;
        }
        let took = request.age();
        self.leg.meter.count(
            reactor::current_index(),
            operation,
            request.length(),
            took,
            result.is_ok(),
        );
        request.complete(result);
    }

    async fn read(&self, mut request: Request) -> (Result<()>, Request) {
        let offset = request.offset();
        let _pass = self.enter().await;
        match self.leg.map.get(offset / CLUSTER_SIZE) {
            Cluster::Empty => {
                request.bytes().fill(0);
                (Ok(()), request)
            }
            Cluster::Own(place) | Cluster::Inherited(place) => {
                self.leg
                    .medium
                    .transfer(Direction::Read, request, self.locate(place, offset))
                    .await
            }
        }
    }

    async fn write(&self, request: Request) -> (Result<()>, Request) {
        match self.own(request.offset()).await {
            Ok((_pass, on_drive)) => {
                self.leg
                    .medium
                    .transfer(Direction::Write, request, on_drive)
                    .await
            }
            Err(errno) => (Err(errno), request),
        }
    }

    async fn zero(&self, bytes: Range<u64>) -> Result<()> {
        let has_data = |cluster| self.leg.map.get(cluster) != Cluster::Empty;
        for span in span::split(bytes) {
            match span {
                Span::Whole(clusters) if clusters.clone().any(has_data) => {
                    self.leg.ask(Chore::Clear(clusters)).await?;
                }
                Span::Part(bytes) if has_data(bytes.start / CLUSTER_SIZE) => {
                    let (_pass, on_drive) = self.own(bytes.start).await?;
                    self.leg
                        .medium
                        .write_zeroes(on_drive, bytes.end - bytes.start)
                        .await?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Says where `offset` may be written on the drive, for as long as the pass is held.
    async fn own(&self, offset: u64) -> Result<(Pass<'_>, u64)> {
        let cluster = offset / CLUSTER_SIZE;
        loop {
            let pass = self.enter().await;
            if let Cluster::Own(place) = self.leg.map.get(cluster) {
                return Ok((pass, self.locate(place, offset)));
            }
            // The drive may be waiting to close the gate.
            drop(pass);
            self.leg.ask(Chore::Allocate(cluster)).await?;
        }
    }

    async fn enter(&self) -> Pass<'_> {
        self.leg.gate.enter(reactor::current_index()).await
    }

    fn locate(&self, place: Place, offset: u64) -> u64 {
        self.leg.start_of(place) + offset % CLUSTER_SIZE
    }
}
