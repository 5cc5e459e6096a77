//! Runs the rules of `davit_mirror` for a volume with several legs.
//!
//! ```text
//!  head, on any reactor ── Mirror ──> engine, on one reactor ── peers ──> other nodes
//!                                       ├── workshop ──> leg, journal
//!  node, on the main reactor <── errands┘
//! ```

mod buffer;
mod cipher;
mod engine;
mod errand;
mod frame;
mod journal;
mod line;
mod payload;
mod peers;
mod permit;
mod reporter;
mod scrub;
mod switchboard;
mod workshop;
mod x25519;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, PoisonError};

use davit_mirror::{
    DriveError, Extent, PersistedState, REGION_SIZE, Request, RequestError, Response,
};
use davit_spdk::{Buffer, Errno, Result, reactor};
use davit_types::membership::{Membership, SnapshotId};
use davit_types::mirror::Activity;
use futures_util::future::join_all;
use tokio::sync::{SetOnce, mpsc, oneshot, watch};
use uuid::Uuid;

use engine::{Engine, Input, Reply};
pub use errand::{Errand, Home};
use payload::Payload;
pub use payload::{read_cluster, write_cluster};
use permit::Permit;
pub use switchboard::{Switchboard, peer_protocol};

use crate::drive::Leg;

/// Each may wait for its mark, and they share the journal's flush.
const REGIONS_ZEROED_AT_ONCE: usize = 64;

pub type Secret = [u8; 32];

pub struct Mirror {
    volume: Uuid,
    secret: Mutex<Option<Secret>>,
    leg: Arc<Leg>,
    inbox: mpsc::UnboundedSender<Input>,
    permit: Permit,
    /// Whether a client has come since the last tick.
    is_busy: AtomicBool,
    report: watch::Sender<Report>,
    stopping: SetOnce<Ending>,
    stopped: SetOnce<()>,
}

pub struct Setup {
    pub volume: Uuid,
    pub node: Uuid,
    /// Without one it neither calls its peers nor answers them.
    pub secret: Option<Secret>,
    pub leg: Arc<Leg>,
    pub standing: PersistedState,
    pub peers: BTreeMap<Uuid, SocketAddr>,
    pub snapshots: Vec<SnapshotId>,
    pub past: Past,
}

/// What is known of a leg's writes before its mirror starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Past {
    /// It is equal to the other in-sync legs, and has lost nothing.
    Clean,
    Journalled,
    /// Its drive has been away, and may have lost its cache.
    Interrupted,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Its leg goes on alone, and serves the requests that are left.
    Alone,
    Gone,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Report {
    /// The one that `activity` is about. It is stored.
    pub membership: Arc<Membership>,
    pub activity: Activity,
}

impl Mirror {
    /// The caller runs the errands.
    pub fn start(
        setup: Setup,
        switchboard: &Arc<Switchboard>,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Errand>) {
        let (inbox, inputs) = mpsc::unbounded_channel();
        let (for_node, errands) = mpsc::unbounded_channel();
        let mirror = Arc::new(Self {
            volume: setup.volume,
            secret: Mutex::new(setup.secret),
            leg: Arc::clone(&setup.leg),
            inbox,
            permit: Permit::default(),
            is_busy: AtomicBool::new(false),
            report: watch::Sender::new(Report {
                membership: Arc::clone(&setup.standing.membership),
                activity: Activity::default(),
            }),
            stopping: SetOnce::new(),
            stopped: SetOnce::new(),
        });
        switchboard.admit_peers_of(&mirror);
        let (shared, switchboard) = (Arc::clone(&mirror), Arc::clone(switchboard));
        let home = usize::from(setup.volume.as_bytes()[0]) % reactor::all().len();
        reactor::all()[home].post(move || {
            reactor::spawn(Engine::run(
                shared,
                setup,
                switchboard,
                for_node.into(),
                inputs,
            ));
        });
        (mirror, errands)
    }

    pub fn report(&self) -> Report {
        self.report.borrow().clone()
    }

    pub fn reports(&self) -> watch::Receiver<Report> {
        self.report.subscribe()
    }

    pub fn tell(
        &self,
        membership: Membership,
        peers: BTreeMap<Uuid, SocketAddr>,
        retire: Option<Uuid>,
    ) {
        let membership = Arc::new(membership);
        self.post(Input::Told {
            membership,
            peers,
            retire,
        });
    }

    /// Connections that were made under another secret end within two seconds.
    pub fn set_secret(&self, secret: Secret) {
        *self.secret.lock().unwrap_or_else(PoisonError::into_inner) = Some(secret);
    }

    fn secret(&self) -> Option<Secret> {
        *self.secret.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Afterwards it has no I/O in flight. Errands are of no use from the moment of the call.
    pub async fn stop(&self, ending: Ending) {
        let _earlier = self.stopping.set(ending);
        self.post(Input::Stop);
        self.stopped.wait().await;
    }

    pub async fn stopping(&self) {
        self.stopping.wait().await;
    }

    /// Whether a request that it has failed is to go straight to the leg.
    pub fn has_left_leg_alone(&self) -> bool {
        self.stopped.initialized() && self.stopping.get() == Some(&Ending::Alone)
    }

    pub async fn read<B: Buffer>(&self, mut buffer: B, offset: u64) -> (Result<()>, B) {
        self.note_client();
        if let Some(term) = self.permit.term() {
            let result;
            (result, buffer) = self.leg.read(buffer, offset).await;
            if result.is_ok() && self.permit.has_lasted(term) {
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
        let extent = extent(offset..offset + bytes.len() as u64)?;
        let data = Payload::of(bytes);
        self.change(Request::Write {
            extent,
            data,
            durable,
        })
        .await
    }

    /// A new file system trims the whole volume, which must not mark all of it.
    pub async fn zero(&self, bytes: Range<u64>) -> Result<()> {
        let mut regions = crate::drive::cut(bytes, REGION_SIZE).peekable();
        while regions.peek().is_some() {
            let batch = regions.by_ref().take(REGIONS_ZEROED_AT_ONCE);
            let results = join_all(batch.map(|it| self.zero_region(it))).await;
            results.into_iter().collect::<Result<()>>()?;
            reactor::yield_now().await;
        }
        Ok(())
    }

    async fn zero_region(&self, bytes: Range<u64>) -> Result<()> {
        if let Some(term) = self.permit.term()
            && self.leg.is_empty(bytes.clone()).await
            && self.permit.has_lasted(term)
        {
            return Ok(());
        }
        let (extent, data, durable) = (extent(bytes)?, Payload::zeros(), false);
        self.change(Request::Write {
            extent,
            data,
            durable,
        })
        .await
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

    fn post(&self, input: Input) {
        let _stopped = self.inbox.send(input);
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
