//! Clients, which use whichever path says that it is accessible.

use std::time::Duration;

use davit_mirror::{Event, Extent, Node, Request, RequestError, RequestId, Response, Write};
use davit_types::membership::SnapshotId;

use crate::drive::{BLOCK, BLOCKS, Data, Value, blocks};
use crate::host::{CONTROLLER, HostId};
use crate::oracle::Stamp;
use crate::state::Pending;
use crate::violation::Violation;
use crate::world::{Action, World};

const DEPTH: usize = 6;

impl World {
    pub fn request(&mut self) {
        self.soon(self.profile.think_time, Action::Request);
        if self.clients.is_paused {
            return;
        }
        for _ in 0..self.random.usize(1..=3) {
            let first = self.random.usize(..self.profile.blocks) as u64;
            let count = if first.is_multiple_of(2) && self.random.u8(..4) == 0 {
                2
            } else {
                1
            };
            let extent = Extent::new(first * BLOCK..(first + count) * BLOCK).unwrap();
            let request = if self.random.f64() < self.profile.flushes {
                Request::Flush
            } else if self.random.bool() {
                Request::Read(extent)
            } else {
                let data = [self.oracle.stamp() as Value; 2];
                let durable = self.random.f64() < self.profile.flushes;
                Request::Write(Write {
                    extent,
                    data,
                    durable,
                    atomic: true,
                })
            };
            self.submit(request);
        }
    }

    /// What a sidecar may do beside the rules at any request: clear bits, throttle, and read
    /// locally.
    pub fn act_as_sidecar(&mut self, id: HostId, event: &Event<Data>) -> Result<(), Violation> {
        let (
            true,
            Event::Submitted {
                request_id,
                request,
            },
        ) = (self.profile.has_sidecar_shortcuts, event)
        else {
            return Ok(());
        };
        let run = self.hosts[id].run;
        match self.random.u8(..8) {
            0 => self.after(Duration::ZERO, Action::Local(id, run, Event::ClearBitmap)),
            1 => self.after(Duration::ZERO, Action::Local(id, run, Event::Throttle)),
            _ => {}
        }
        let host = &self.hosts[id];
        let head = host.node.as_ref().and_then(Node::head);
        let read_lease = head.and_then(|it| it.reads_locally_until(host.clock(self.now)));
        match (request, host.drive.content) {
            (Request::Read(extent), content) if read_lease.is_some() => {
                let values = blocks(*extent).map(|block| (block, content[block]));
                self.check_values(values, request_id.0, Some(id))
            }
            _ => Ok(()),
        }
    }

    pub fn serving(&self) -> Option<HostId> {
        self.hosts.iter().position(|host| host.is_serving(self.now))
    }

    pub fn submit(&mut self, request: Request<Data>) {
        let has_room = |head: &HostId| {
            self.clients
                .pending
                .iter()
                .filter(|it| it.head == *head)
                .count()
                < DEPTH
        };
        let Some(head) = self.serving().filter(has_room) else {
            return;
        };
        if let Request::Write(Write { extent, data, .. }) = request {
            blocks(extent).for_each(|block| self.oracle.issue(block, data[0], head));
        }
        let (issued, at, run) = (self.oracle.stamp(), self.now, self.hosts[head].run);
        let request_id = RequestId(issued);
        let event = Event::Submitted {
            request_id,
            request: request.clone(),
        };
        self.clients.pending.push(Pending {
            head,
            issued,
            at,
            request,
        });
        self.after(Duration::ZERO, Action::Local(head, run, event));
    }

    pub fn forget_requests_to(&mut self, head: HostId) {
        self.clients.pending.retain(|pending| pending.head != head);
        self.oracle.head_stopped(head);
    }

    pub fn complete(
        &mut self,
        head: HostId,
        request_id: RequestId,
        result: Result<Response<Data>, RequestError>,
    ) -> Result<(), Violation> {
        let index = self
            .clients
            .pending
            .iter()
            .position(|it| it.issued == request_id.0);
        let pending = self
            .clients
            .pending
            .swap_remove(index.ok_or(Violation::AnsweredTwice)?);
        match (pending.request, result) {
            (Request::Read(extent), Ok(Response::Data(data))) => {
                self.stats.reads += 1;
                self.check_values(blocks(extent).zip(data), pending.issued, Some(head))?;
            }
            (Request::Write(Write { data, durable, .. }), Ok(Response::Done)) => {
                self.stats.writes += 1;
                self.oracle.acknowledge(data[0], durable);
                self.clients.last_success = self.clients.last_success.max(pending.at);
            }
            (Request::Flush, Ok(Response::Done)) => self.oracle.flushed(pending.issued),
            (Request::Snapshot { .. }, Ok(Response::Snapshot(id))) => {
                self.snapshot_taken(head, id, pending.issued)?;
            }
            (_, Ok(_)) => return Err(Violation::WrongKindOfAnswer),
            (request, Err(failure)) => {
                if let Request::Write(Write { data, .. }) = request {
                    self.oracle.fail(data[0]);
                }
                self.clients.failures.push(failure);
            }
        }
        Ok(())
    }

    /// The controller names its current epoch, so only the snapshot's own epoch can stop the
    /// change.
    fn snapshot_taken(
        &mut self,
        head: HostId,
        id: SnapshotId,
        issued: Stamp,
    ) -> Result<(), Violation> {
        let content = self.hosts.iter().find_map(|host| host.drive.snapshot(id));
        if let Some(content) = content {
            self.check_values((0..BLOCKS).zip(content), issued, None)?;
            self.controller.snapshots.push((id, content));
        }
        self.send(head, CONTROLLER, Action::SnapshotTaken(id));
        Ok(())
    }
}
