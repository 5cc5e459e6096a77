//! The handle of a running mirror. Any reactor may use it, and it passes work on to the engine.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};

use davit_mirror::{
    DriveError, Event, Extent, PersistedState, REGION_SIZE, Region, Report, Request, RequestError,
    Response, Write,
};
use davit_spdk::{Buffer, Errno, Result, lock, reactor};
use davit_types::membership::SnapshotId;
use davit_types::mirror::{Activity, MirrorSpec};
use futures_util::future::join_all;
use tokio::sync::{SetOnce, mpsc, oneshot, watch};
use uuid::Uuid;

use super::compare::Comparison;
use super::journal::LegCondition;
use super::read_lease::ReadLease;
use crate::drive::Leg;
use crate::peers::{Endpoint, Frame, Payload, PeerEvent, Secret};

/// Each region may wait for its bit, and they share the journal's flush.
const ZEROED_AT_ONCE: u64 = 64 * REGION_SIZE;

pub struct Mirror {
    volume: Uuid,
    secret: Mutex<Option<Secret>>,
    pub(super) leg: Arc<Leg>,
    inbox: mpsc::UnboundedSender<Input>,
    pub(super) read_lease: ReadLease,
    /// Whether a client has come since the last tick.
    pub(super) is_busy: AtomicBool,
    pub(super) report: watch::Sender<Report>,
    pub(super) stopping: SetOnce<StopReason>,
    pub(super) stopped: SetOnce<()>,
}

pub struct Setup {
    pub volume: Uuid,
    pub node: Uuid,
    /// Without a secret, the mirror neither calls its peers nor answers them.
    pub secret: Option<Secret>,
    pub leg: Arc<Leg>,
    pub state: PersistedState,
    pub peers: BTreeMap<Uuid, SocketAddr>,
    pub snapshots: Vec<SnapshotId>,
    pub condition: LegCondition,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StopReason {
    /// The local leg goes on alone, and serves the requests that are left.
    LastLeg,
    Unloaded,
}

pub type Reply = Result<Response<Payload>, RequestError>;

pub enum Input {
    Event(Event<Payload>),
    Request(Request<Payload>, oneshot::Sender<Reply>),
    Update(Box<MirrorSpec>),
    Peer(PeerEvent),
    Compare(Extent, oneshot::Sender<Comparison>),
    /// The digest that a head, which may be this one, has asked for.
    SendDigest(Uuid, Frame),
    Stop,
}

impl Mirror {
    pub(super) fn new(setup: &Setup, inbox: mpsc::UnboundedSender<Input>) -> Self {
        Self {
            volume: setup.volume,
            secret: Mutex::new(setup.secret),
            leg: Arc::clone(&setup.leg),
            inbox,
            read_lease: ReadLease::default(),
            is_busy: AtomicBool::new(false),
            report: watch::Sender::new(Report {
                membership: Arc::clone(&setup.state.membership),
                activity: Activity::default(),
            }),
            stopping: SetOnce::new(),
            stopped: SetOnce::new(),
        }
    }

    pub fn report(&self) -> Report {
        self.report.borrow().clone()
    }

    pub fn reports(&self) -> watch::Receiver<Report> {
        self.report.subscribe()
    }

    pub fn update(&self, spec: MirrorSpec) {
        self.post(Input::Update(spec.into()));
    }

    /// Connections that were made under another secret end within two seconds.
    pub fn set_secret(&self, secret: Secret) {
        *lock(&self.secret) = Some(secret);
    }

    /// Afterwards the mirror has no I/O in flight. Its requests to the node need no answer from the
    /// moment of the call.
    pub async fn stop(&self, reason: StopReason) {
        let _earlier = self.stopping.set(reason);
        self.post(Input::Stop);
        self.stopped.wait().await;
    }

    pub async fn stopping(&self) {
        self.stopping.wait().await;
    }

    /// Whether a request that the mirror has failed must go straight to the leg.
    pub fn has_stopped_for_last_leg(&self) -> bool {
        self.stopped.initialized() && self.stopping.get() == Some(&StopReason::LastLeg)
    }

    pub async fn read<B: Buffer>(&self, mut buffer: B, offset: u64) -> (Result<()>, B) {
        self.note_client();
        if let Some(generation) = self.read_lease.generation() {
            let result;
            (result, buffer) = self.leg.read(buffer, offset).await;
            if result.is_ok() && self.read_lease.is_still_valid(generation) {
                return (result, buffer);
            }
        }
        (
            Box::pin(self.read_any_leg(buffer.bytes(), offset)).await,
            buffer,
        )
    }

    async fn read_any_leg(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        let extent = extent(offset..offset + bytes.len() as u64)?;
        match self.submit(Request::Read(extent)).await.map_err(errno)? {
            Response::Data(payload) => payload.copy_to(bytes),
            _ => Err(Errno::EIO),
        }
    }

    pub async fn write(&self, bytes: &[u8], offset: u64, durable: bool) -> Result<()> {
        let write = Write {
            extent: extent(offset..offset + bytes.len() as u64)?,
            data: Payload::of(bytes),
            durable,
            atomic: true,
        };
        self.change(Request::Write(write)).await
    }

    /// A new file system trims the whole volume, which must not make all of it dirty.
    pub async fn zero(&self, Range { mut start, end }: Range<u64>) -> Result<()> {
        while start < end {
            if let Some(generation) = self.read_lease.generation() {
                let used = self.leg.skip_unchanged(None, start).await;
                if self.read_lease.is_still_valid(generation) {
                    start = used.min(end);
                }
            }
            let batch = start..end.min(Region::at(start).start() + ZEROED_AT_ONCE);
            start = batch.end;
            let regions = crate::drive::cut(batch, REGION_SIZE);
            let results = join_all(regions.map(|it| self.zero_region(it))).await;
            results.into_iter().collect::<Result<()>>()?;
            reactor::yield_now().await;
        }
        Ok(())
    }

    async fn zero_region(&self, bytes: Range<u64>) -> Result<()> {
        if let Some(generation) = self.read_lease.generation()
            && self.leg.is_empty(bytes.clone()).await
            && self.read_lease.is_still_valid(generation)
        {
            return Ok(());
        }
        let write = Write {
            extent: extent(bytes)?,
            data: Payload::zeros(),
            durable: false,
            atomic: true,
        };
        self.change(Request::Write(write)).await
    }

    pub async fn flush(&self) -> Result<()> {
        self.change(Request::Flush).await
    }

    pub async fn snapshot(&self, uuid: Uuid) -> Result<SnapshotId, RequestError> {
        match self.submit(Request::Snapshot { uuid }).await? {
            Response::Snapshot(id) => Ok(id),
            _ => Err(DriveError::Io.into()),
        }
    }

    /// Compares the digests of an extent on all in-sync legs.
    pub async fn compare(&self, extent: Extent) -> Result<Comparison, RequestError> {
        let (reply, result) = oneshot::channel();
        self.post(Input::Compare(extent, reply));
        result.await.map_err(|_| RequestError::Resyncing)
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    async fn change(&self, request: Request<Payload>) -> Result<()> {
        self.note_client();
        self.submit(request).await.map(drop).map_err(errno)
    }

    async fn submit(&self, request: Request<Payload>) -> Reply {
        let (reply, answer) = oneshot::channel();
        self.post(Input::Request(request, reply));
        answer.await.unwrap_or(Err(RequestError::NotHead))
    }

    fn note_client(&self) {
        if !self.is_busy.load(Relaxed) {
            self.is_busy.store(true, SeqCst);
        }
    }

    pub(super) fn post(&self, input: Input) {
        let _stopped = self.inbox.send(input);
    }
}

impl Endpoint for Mirror {
    fn volume(&self) -> Uuid {
        self.volume
    }

    fn secret(&self) -> Option<Secret> {
        *lock(&self.secret)
    }

    fn is_serving(&self) -> bool {
        self.report().activity.serving
    }

    fn deliver(&self, event: PeerEvent) {
        self.post(Input::Peer(event));
    }
}

fn extent(bytes: Range<u64>) -> Result<Extent> {
    Extent::new(bytes).ok_or(Errno::EINVAL)
}

fn errno(failure: RequestError) -> Errno {
    match failure {
        RequestError::Drive(DriveError::Full) => Errno::ENOSPC,
        RequestError::Drive(DriveError::Io) => Errno::EIO,
        // A client may hear of growth a moment before the head does.
        RequestError::NotHead | RequestError::PastEnd | RequestError::Resyncing => Errno::ENOLINK,
    }
}
