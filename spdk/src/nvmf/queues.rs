//! A reactor's TCP queues, from accept to close: who they belong to, and which of them must go.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_void};
use std::net::SocketAddr;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::admission::{self, Admission};
use super::clients::{QUEUES_PER_CLIENT, with_ledger};
use super::registry::{self, Entry, Lookup};
use super::{ClientQueue, ConnectDecision, status};
use crate::{Errno, Result, reactor, sys};

/// A queue is closed once it has failed to connect, or held buffers, for this many checks. Checks
/// are counted and not timed, so that a delay of the reactor closes no queue.
const CHECKS_TO_STALL: u32 = 10;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

const FULL_DEPTH: u16 = 128;
const SHUTDOWN_NOTIFICATION: u32 = 0b11 << 14;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

thread_local! {
    /// The oldest comes first.
    static QUEUES: RefCell<BTreeMap<u64, Rc<Queue>>> = const { RefCell::new(BTreeMap::new()) };
}

struct Queue {
    id: u64,
    /// Valid while the queue is in [`QUEUES`].
    raw: NonNull<sys::spdk_nvmf_qpair>,
    session: OnceCell<Session>,
    admission: Rc<Admission>,
    stalled_checks: Cell<u32>,
}

struct Session {
    client: ClientQueue,
    subsystem: String,
    /// Discovery has none.
    entry: Option<Arc<Entry>>,
}

static HOOKS: sys::spdk_nvmf_hooks = sys::spdk_nvmf_hooks {
    open: Some(open),
    close: Some(close),
    connect: Some(connect),
    capsule: Some(admission::capsule),
    admit: Some(admission::admit),
    release: Some(admission::release),
};

/// Called before the transport exists.
pub(super) fn install_hooks() {
    // SAFETY: no queue exists yet, so nothing reads the pointer.
    unsafe { sys::spdk_nvmf_installed_hooks = &raw const HOOKS };
}

fn matching(wanted: impl Fn(&Queue) -> bool) -> Vec<Rc<Queue>> {
    QUEUES.with_borrow(|all| all.values().filter(|it| wanted(it)).cloned().collect())
}

impl Queue {
    /// The queue must be in [`QUEUES`], and the result not be kept across a call into SPDK.
    fn qpair(&self) -> &sys::spdk_nvmf_qpair {
        // SAFETY: SPDK frees the pair only after `close`, which takes the queue off the list.
        unsafe { self.raw.as_ref() }
    }

    fn is_enabled(&self) -> bool {
        u32::from(self.qpair().state) == sys::SPDK_NVMF_QPAIR_ENABLED
    }

    fn connect_to(&self, entry: &Arc<Entry>) -> Option<&ClientQueue> {
        let session = self.session.get()?;
        Arc::ptr_eq(session.entry.as_ref()?, entry).then_some(&session.client)
    }

    /// `close` follows in a later turn, when the requests that are being executed have ended.
    fn disconnect(&self) {
        // SAFETY: the pair is live and this reactor's. SPDK ignores a second call.
        unsafe { sys::spdk_nvmf_qpair_disconnect(self.raw.as_ptr()) };
    }

    fn has_stalled(&self) -> bool {
        let qpair = self.qpair();
        // An admin queue always has a request for events outstanding.
        let waits_for_us = qpair.qid != 0 && !qpair.outstanding.tqh_first.is_null();
        let is_stuck = self.admission.is_stuck() && !waits_for_us || !self.is_enabled();
        (self.stalled_checks).update(|checks| if is_stuck { checks + 1 } else { 0 });
        self.stalled_checks.get() > CHECKS_TO_STALL
    }

    fn handle_connect(&self, is_admin: bool, subsystem: &str, host: &str) -> Result<(), u16> {
        if let Some(known) = self.session.get() {
            let is_same = (known.subsystem == subsystem && known.client.host == host)
                && known.client.is_admin == is_admin;
            return (is_same && !self.qpair().connect_received)
                .then_some(())
                .ok_or(status::COMMAND_SEQUENCE_ERROR);
        }
        let address = |get| self.address(get).ok_or(status::CONNECT_BUSY);
        let mut client = ClientQueue {
            id: NEXT_ID.fetch_add(1, Relaxed),
            host: host.to_owned(),
            is_admin,
            with_secret: false,
            local: address(sys::spdk_nvmf_qpair_get_local_trid)?,
            peer: address(sys::spdk_nvmf_qpair_get_peer_trid)?,
        };
        let is_discovery =
            sys::SPDK_NVMF_DISCOVERY_NQN.strip_suffix(b"\0") == Some(subsystem.as_bytes());
        let entry = match registry::find(subsystem) {
            Lookup::Found(entry) => Some(self.join(entry, &mut client)?),
            _ if is_discovery => self.join_discovery(&client).map(|()| None)?,
            Lookup::Deleted => {
                return Err(status::CONNECT_INVALID_PARAMETERS | status::DO_NOT_RETRY);
            }
            Lookup::Unknown => return Err(status::CONNECT_INVALID_PARAMETERS),
        };
        self.session.get_or_init(|| Session {
            client,
            subsystem: subsystem.to_owned(),
            entry,
        });
        Ok(())
    }

    fn join(&self, entry: Arc<Entry>, client: &mut ClientQueue) -> Result<Arc<Entry>, u16> {
        client.with_secret = match entry.policy.check_connect(client) {
            ConnectDecision::Accept { with_secret } => with_secret,
            ConnectDecision::TryLater => return Err(status::CONNECT_BUSY),
            ConnectDecision::DoNotRetry => {
                return Err(status::CONNECT_INVALID_HOST | status::DO_NOT_RETRY);
            }
        };
        if client.is_admin && !entry.add_client() {
            return Err(status::CONNECT_BUSY);
        }
        entry.policy.connected(client);
        let depth = entry.policy.requests_per_second().map_or(0, depth_for);
        // SAFETY: the pair is live, and SPDK only reads this field, later and on this thread.
        unsafe { (*self.raw.as_ptr()).offered_depth = depth };
        self.admission.attach_to(&entry);
        Ok(entry)
    }

    fn join_discovery(&self, client: &ClientQueue) -> Result<(), u16> {
        if !with_ledger(|ledger| ledger.add_discovery()) {
            return Err(status::CONNECT_BUSY);
        }
        let is_trusted = client.local.ip().is_loopback() && client.is_from_own_user() == Ok(true);
        // SAFETY: the pair is live, and SPDK reads this field only for later commands.
        unsafe { (*self.raw.as_ptr()).listed_only = !is_trusted };
        Ok(())
    }

    fn address(
        &self,
        get: unsafe extern "C" fn(
            *mut sys::spdk_nvmf_qpair,
            *mut sys::spdk_nvme_transport_id,
        ) -> c_int,
    ) -> Option<SocketAddr> {
        let mut id = sys::spdk_nvme_transport_id::default();
        // SAFETY: the pair is live, and SPDK leaves a C string in both fields.
        let [ip, port] = unsafe {
            get(self.raw.as_ptr(), &raw mut id);
            [id.traddr.as_ptr(), id.trsvcid.as_ptr()].map(|text| CStr::from_ptr(text).to_str())
        };
        Some(SocketAddr::new(
            ip.ok()?.parse().ok()?,
            port.ok()?.parse().ok()?,
        ))
    }

    fn handle_close(&self) {
        let Some(Session { client, entry, .. }) = self.session.get() else {
            return;
        };
        let Some(entry) = entry else {
            return with_ledger(|ledger| ledger.remove_discovery());
        };
        if !client.is_admin {
            return;
        }
        let controller = NonNull::new(self.qpair().ctrlr);
        // SAFETY: a controller outlives its admin queue, and the register is a dword.
        let configuration = |it: NonNull<_>| unsafe {
            (&raw const (*sys::spdk_nvmf_ctrlr_get_regs(it.as_ptr())).cc)
                .cast::<u32>()
                .read()
        };
        let shut_down = controller.map_or(0, configuration) & SHUTDOWN_NOTIFICATION != 0;
        entry.policy.disconnected(client, shut_down);
        entry.remove_client();
        if let Some(controller) = controller {
            disconnect_io_queues(controller.addr().get());
        }
    }
}

/// SPDK would let them go on without their admin queue, as a client that nothing counts.
fn disconnect_io_queues(controller: usize) {
    // A later controller may get the same address.
    let now = NEXT_ID.load(Relaxed);
    let is_orphan = move |queue: &Queue| {
        queue.qpair().ctrlr.addr() == controller
            && queue.session.get().is_some_and(|it| it.client.id < now)
    };
    for reactor in reactor::all() {
        reactor.post(move || matching(is_orphan).iter().for_each(|it| it.disconnect()));
    }
}

/// The depth at which a client's full queues pass its limit before the oldest request is due.
fn depth_for(requests_per_second: u64) -> u16 {
    let seconds = admission::MAX_WAIT.as_secs() * 4 / 5;
    let depth = requests_per_second.saturating_mul(seconds) / u64::from(QUEUES_PER_CLIENT - 1);
    // One entry stays empty, and Linux keeps another for its own commands.
    u16::try_from(depth).map_or(FULL_DEPTH, |depth| depth.clamp(3, FULL_DEPTH))
}

pub(super) async fn close_stalled_queues() {
    loop {
        reactor::sleep(CHECK_INTERVAL).await;
        for queue in matching(Queue::has_stalled) {
            queue.disconnect();
        }
        admission::prune_accounts();
    }
}

/// Disconnects the subsystem's queues for which `stay` is false, and waits until they have no
/// request left. Fails after `limit`.
pub(super) async fn disconnect(
    entry: &Arc<Entry>,
    stay: Arc<dyn Fn(&ClientQueue) -> bool + Send + Sync>,
    limit: Duration,
) -> Result<()> {
    let mut leaving = Vec::new();
    for reactor in reactor::all() {
        let (entry, stay) = (Arc::clone(entry), Arc::clone(&stay));
        let start = async move || {
            let queues = matching(|it| it.connect_to(&entry).is_some_and(|client| !stay(client)));
            queues.iter().for_each(|it| it.disconnect());
            queues.iter().map(|it| it.id).collect::<Vec<_>>()
        };
        leaving.push((reactor, reactor.run(start).await?));
    }
    for (reactor, ids) in leaving {
        let are_closed =
            move || QUEUES.with_borrow(|all| !ids.iter().any(|id| all.contains_key(id)));
        let wait = async move || reactor::poll_until(limit, are_closed).await;
        if !reactor.run(wait).await? {
            return Err(Errno::ETIMEDOUT);
        }
    }
    Ok(())
}

/// Makes room at the cost of the socket that has had the most time to connect.
fn evict() -> bool {
    let is_waiting = |it: &&Rc<Queue>| !it.is_enabled() && !it.qpair().disconnect_started;
    let oldest = QUEUES.with_borrow(|all| all.values().find(is_waiting).cloned());
    oldest.inspect(|queue| queue.disconnect()).is_some()
}

fn queue_of(qpair: *mut sys::spdk_nvmf_qpair) -> Option<Rc<Queue>> {
    // SAFETY: SPDK passes its hooks a live pair whose context `open` has set.
    let id = unsafe { Admission::of(qpair) }.queue;
    QUEUES.with_borrow(|all| all.get(&id).cloned())
}

unsafe extern "C" fn open(qpair: *mut sys::spdk_nvmf_qpair) {
    let Some(raw) = NonNull::new(qpair) else {
        return;
    };
    if !with_ledger(|ledger| ledger.add_socket()) && !evict() {
        return with_ledger(|ledger| {
            ledger.remove_socket();
            ledger.refuse();
        });
    }
    let id = NEXT_ID.fetch_add(1, Relaxed);
    let queue = Rc::new(Queue {
        id,
        raw,
        session: OnceCell::new(),
        admission: Admission::new(id),
        stalled_checks: Cell::new(0),
    });
    // SAFETY: the pair is live, and the list keeps the admission until `close`.
    unsafe { (*qpair).hook_ctx = Rc::as_ptr(&queue.admission).cast_mut().cast() };
    QUEUES.with_borrow_mut(|all| all.insert(id, queue));
}

unsafe extern "C" fn close(qpair: *mut sys::spdk_nvmf_qpair) {
    if let Some(queue) = queue_of(qpair) {
        queue.handle_close();
        queue.admission.close();
        QUEUES.with_borrow_mut(|all| all.remove(&queue.id));
        with_ledger(|ledger| ledger.remove_socket());
    }
}

unsafe extern "C" fn connect(
    qpair: *mut sys::spdk_nvmf_qpair,
    number: u16,
    data: *const c_void,
) -> c_int {
    // SAFETY: SPDK has checked that the command brought this much.
    let [_, subsystem, host, _] = unsafe { &*data.cast::<[[u8; 256]; 4]>() };
    let [subsystem, host] =
        [subsystem, host].map(|field| CStr::from_bytes_until_nul(field).map(CStr::to_string_lossy));
    let outcome = match (queue_of(qpair), subsystem, host) {
        (Some(queue), Ok(subsystem), Ok(host)) => {
            queue.handle_connect(number == 0, &subsystem, &host)
        }
        _ => Err(status::CONNECT_INVALID_PARAMETERS),
    };
    outcome.err().unwrap_or(status::SUCCESS).into()
}
