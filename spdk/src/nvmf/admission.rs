//! Holds a request in the transport until its volume's limits and a [`Quota`] let it go on.
//!
//! A request that is held has nothing that others need, and ends with its queue. Data that came
//! with its command waits in ordinary memory.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::ffi::{c_int, c_void};
use std::future::poll_fn;
use std::ptr::{self, NonNull};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::quota::Quota;
use super::registry::Entry;
use super::status;
use crate::app::Buffers;
use crate::disk::Direction;
use crate::{DmaBuffer, Result, reactor, sys};

/// After this a request passes whatever the limits are, since Linux gives up on it after 30 s.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(20);

const CAPSULE_SIZE: usize = 4096;
type Capsule = [u8; CAPSULE_SIZE];

mod opcode {
    pub const FLUSH: u8 = 0;
    pub const WRITE: u8 = 1;
    pub const READ: u8 = 2;
    pub const FABRICS: u8 = 0x7f;
}

/// The kind of buffer that a request takes. A request without data counts as a capsule, which
/// bounds those requests as well.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Class {
    Capsule,
    Small,
    Large,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Stage {
    Unused,
    Arrived,
    Waiting,
    Granted,
}

/// A request's state, in the room that SPDK gives. All zeros are a valid value.
#[repr(C)]
struct RequestState {
    dma: Option<NonNull<Capsule>>,
    heap: Option<Box<Capsule>>,
    /// [`Entry::fence`] when the request arrived.
    fence: u32,
    stage: Stage,
    class: Class,
    /// Whether the request was charged to [`Pools::unconnected`].
    is_unconnected: bool,
}

const _: () = assert!(size_of::<RequestState>() <= size_of::<sys::spdk_nvmf_ticket>());

/// A request that SPDK has shown to a hook. It is valid until `release` has seen it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Request {
    raw: *mut sys::spdk_nvmf_request,
    state: *mut RequestState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Waiter {
    request: Request,
    class: Class,
    deadline: Instant,
}

/// What one volume holds on this reactor.
#[derive(Default)]
struct Account {
    held: [Cell<u32>; 3],
    waiters: RefCell<HashMap<(u64, usize), Waker>>,
}

#[derive(Default)]
struct Pools {
    quotas: [Cell<Quota>; 3],
    small_size: Cell<u32>,
    /// As many buffers as the quota for capsules has.
    capsules: RefCell<Vec<NonNull<Capsule>>>,
    /// By the address of their [`Entry`].
    accounts: RefCell<HashMap<usize, Weak<Account>>>,
    /// For discovery, and for queues that have yet to connect and authenticate.
    unconnected: Account,
    /// The waiters of accounts that hold nothing, for whom any request's end may make room.
    starved: RefCell<HashMap<(u64, usize), Waker>>,
}

thread_local! {
    static POOLS: &'static Pools = Box::leak(Box::default());
}

/// The admission state of one queue.
pub(super) struct Admission {
    pub queue: u64,
    this: Weak<Self>,
    pools: &'static Pools,
    volume: OnceCell<(Arc<Entry>, Rc<Account>)>,
    held: [Cell<u32>; 3],
    /// Reads, writes and the rest wait apart, since their limits differ.
    wait_queues: [WaitQueue; 3],
    has_progressed: Cell<bool>,
}

#[derive(Default)]
struct WaitQueue {
    waiters: RefCell<VecDeque<Waiter>>,
    has_task: Cell<bool>,
}

/// Gives this reactor its share.
pub(super) fn set_up(buffers: Buffers) -> Result<()> {
    let pools = POOLS.with(|pools| *pools);
    let memory = DmaBuffer::new(buffers.capsules as usize * CAPSULE_SIZE)?;
    let (capsules, _) = Box::leak(Box::new(memory)).as_chunks_mut();
    (pools.capsules).replace(capsules.iter_mut().map(NonNull::from).collect());
    let counts = [buffers.capsules, buffers.small, buffers.large];
    for (quota, count) in pools.quotas.iter().zip(counts) {
        quota.set(Quota::new(count, buffers.volumes));
    }
    pools.small_size.set(buffers.small_size);
    Ok(())
}

/// Forgets unused accounts, and wakes all waiters, as other volumes may have made room.
pub(super) fn prune_accounts() {
    let pools = POOLS.with(|pools| *pools);
    wake(&pools.unconnected.waiters);
    wake(&pools.starved);
    (pools.accounts.borrow_mut())
        .retain(|_, account| account.upgrade().inspect(|it| wake(&it.waiters)).is_some());
}

fn wake(waiters: &RefCell<HashMap<(u64, usize), Waker>>) {
    let mut waiters = waiters.borrow_mut();
    if !waiters.is_empty() {
        waiters.drain().for_each(|(_, waker)| waker.wake());
    }
}

impl Request {
    /// The result must not be kept across a call into SPDK, or another call of this function.
    #[expect(clippy::mut_from_ref)]
    fn state(&self) -> &mut RequestState {
        // SAFETY: the request is valid and only this thread uses its state, which starts as zeros.
        unsafe { &mut *self.state }
    }

    fn command(&self) -> &[u8; 64] {
        // SAFETY: the request is valid, and its command does not change while it is.
        unsafe { &*(*self.raw).cmd.cast() }
    }

    fn opcode(self) -> u8 {
        self.command()[0]
    }

    /// The direction and length of a read or write.
    fn transfer(self) -> Option<(Direction, u64)> {
        let length = u32::from_le_bytes(std::array::from_fn(|index| self.command()[32 + index]));
        match self.opcode() {
            opcode::READ => Some((Direction::Read, length.into())),
            opcode::WRITE => Some((Direction::Write, length.into())),
            _ => None,
        }
    }

    fn kind(self) -> usize {
        match self.opcode() {
            opcode::READ => 0,
            opcode::WRITE => 1,
            _ => 2,
        }
    }

    /// The queue's number, and its state.
    fn queue(self) -> (u16, u32) {
        // SAFETY: a valid request has a live pair.
        let qpair = unsafe { &*(*self.raw).qpair };
        (qpair.qid, qpair.state.into())
    }

    fn is_enabled(self) -> bool {
        self.queue().1 == sys::SPDK_NVMF_QPAIR_ENABLED
    }

    fn is_io(self) -> bool {
        self.queue().0 != 0 && self.is_enabled() && self.opcode() != opcode::FABRICS
    }
}

impl Admission {
    pub fn new(queue: u64) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            queue,
            this: this.clone(),
            pools: POOLS.with(|pools| *pools),
            volume: OnceCell::new(),
            held: Default::default(),
            wait_queues: Default::default(),
            has_progressed: Cell::new(false),
        })
    }

    /// # Safety
    ///
    /// The pair is live and this reactor's, and its context is an admission that outlives `'a`.
    pub unsafe fn of<'a>(qpair: *mut sys::spdk_nvmf_qpair) -> &'a Self {
        // SAFETY: as the caller promises.
        unsafe { &*(*qpair).hook_ctx.cast() }
    }

    pub fn attach_to(&self, entry: &Arc<Entry>) {
        let mut accounts = self.pools.accounts.borrow_mut();
        let known = accounts.entry(Arc::as_ptr(entry).addr()).or_default();
        let account = known.upgrade().unwrap_or_default();
        *known = Rc::downgrade(&account);
        self.volume.get_or_init(|| (Arc::clone(entry), account));
    }

    /// Whether the queue holds buffers, and has given none back since the last call.
    pub fn is_stuck(&self) -> bool {
        !self.has_progressed.replace(false) && self.held.iter().any(|held| held.get() > 0)
    }

    /// No request may be touched after this.
    pub fn close(&self) {
        self.wait_queues
            .iter()
            .for_each(|kind| drop(kind.waiters.take()));
    }

    fn entry(&self) -> Option<&Arc<Entry>> {
        self.volume.get().map(|(entry, _)| entry)
    }

    fn is_unconnected(&self, request: Request) -> bool {
        self.volume.get().is_none() || !request.is_enabled()
    }

    fn account(&self, is_unconnected: bool) -> &Account {
        match self.volume.get() {
            Some((_, account)) if !is_unconnected => account,
            _ => &self.pools.unconnected,
        }
    }

    fn note_arrival(&self, request: Request) {
        let state = request.state();
        if state.stage == Stage::Unused {
            state.stage = Stage::Arrived;
            state.fence = self.entry().map_or(0, |entry| entry.fence());
        }
    }

    fn has_room(&self, request: Request, class: Class) -> bool {
        let (is_unconnected, class) = (self.is_unconnected(request), class as usize);
        let (volume, queue) = (
            self.account(is_unconnected).held[class].get(),
            self.held[class].get(),
        );
        self.pools.quotas[class].get().allows(volume, queue) && !(is_unconnected && queue > 0)
    }

    /// The limits that apply to a request, with what it asks of them.
    fn limits(&self, request: Request) -> Option<(&Arc<Entry>, (Direction, u64))> {
        self.entry()
            .filter(|_| request.is_io())
            .zip(request.transfer())
    }

    fn try_grant(&self, request: Request, class: Class) -> bool {
        let is_granted = self.wait_queues[request.kind()].waiters.borrow().is_empty()
            && self.has_room(request, class)
            && (self.limits(request)).is_none_or(|(entry, (direction, bytes))| {
                entry.policy.try_charge(direction, bytes)
            });
        if is_granted {
            self.grant(request, class);
        }
        is_granted
    }

    fn grant(&self, request: Request, class: Class) {
        let (is_unconnected, index) = (self.is_unconnected(request), class as usize);
        let mut quota = self.pools.quotas[index].get();
        quota.take();
        self.pools.quotas[index].set(quota);
        self.account(is_unconnected).held[index].update(|held| held + 1);
        self.held[index].update(|held| held + 1);
        let state = request.state();
        (state.stage, state.class, state.is_unconnected) = (Stage::Granted, class, is_unconnected);
        if class == Class::Capsule {
            state.dma = self.pools.capsules.borrow_mut().pop();
        }
        if let Some(dma) = state.dma
            && let Some(data) = state.heap.take()
        {
            // SAFETY: the capsule is this request's alone. Its data has arrived, and SPDK looks at
            // the vector again only when it executes the request.
            unsafe {
                ptr::copy_nonoverlapping(&raw const *data, dma.as_ptr(), 1);
                (*request.raw).iov[0].iov_base = dma.as_ptr().cast();
            }
        }
    }

    fn return_buffer(&self, state: &RequestState) {
        let (account, index) = (self.account(state.is_unconnected), state.class as usize);
        let mut quota = self.pools.quotas[index].get();
        quota.give_back();
        self.pools.quotas[index].set(quota);
        account.held[index].update(|held| held - 1);
        self.held[index].update(|held| held - 1);
        self.pools.capsules.borrow_mut().extend(state.dma);
        self.has_progressed.set(true);
        wake(&account.waiters);
        wake(&self.pools.starved);
    }

    fn hold(&self, request: Request, class: Class) {
        request.state().stage = Stage::Waiting;
        let kind = request.kind();
        self.wait_queues[kind]
            .waiters
            .borrow_mut()
            .push_back(Waiter {
                request,
                class,
                deadline: Instant::now() + MAX_WAIT,
            });
        if let Some(this) = self.this.upgrade()
            && !self.wait_queues[kind].has_task.replace(true)
        {
            reactor::spawn(async move { this.serve_waiters(kind).await });
        }
    }

    /// Only the first waiter is charged to the limits, so a queue that ends leaves no debt.
    async fn serve_waiters(&self, kind: usize) {
        let WaitQueue { waiters, has_task } = &self.wait_queues[kind];
        let first = || waiters.borrow().front().copied();
        while let Some(waiter) = first() {
            if let Some((entry, (direction, bytes))) = self.limits(waiter.request) {
                let policy = Arc::clone(&entry.policy);
                policy.throttle(direction, bytes, waiter.deadline).await;
            }
            let is_still_there = poll_fn(|context| match first() == Some(waiter) {
                true => self.poll_room(waiter, kind, context.waker()).map(|()| true),
                false => Poll::Ready(false),
            });
            if is_still_there.await {
                waiters.borrow_mut().pop_front();
                self.grant(waiter.request, waiter.class);
                // SAFETY: the request is still valid, since `release` would have taken it out of
                // the wait queue.
                unsafe { sys::spdk_nvmf_tcp_request_resume(waiter.request.raw) };
            }
        }
        has_task.set(false);
    }

    fn poll_room(&self, waiter: Waiter, kind: usize, waker: &Waker) -> Poll<()> {
        if self.has_room(waiter.request, waiter.class) {
            return Poll::Ready(());
        }
        let account = self.account(self.is_unconnected(waiter.request));
        let waiters = match account.held[waiter.class as usize].get() {
            0 => &self.pools.starved,
            _ => &account.waiters,
        };
        waiters
            .borrow_mut()
            .insert((self.queue, kind), waker.clone());
        Poll::Pending
    }

    /// The status with which a request ends instead of being executed.
    fn rejection(&self, request: Request) -> Option<u16> {
        match (request.opcode(), request.queue()) {
            (opcode::FABRICS, _) => None,
            // A paused subsystem would keep the request, and execute it later without admission.
            (_, (_, sys::SPDK_NVMF_QPAIR_CONNECTING)) => Some(status::COMMAND_SEQUENCE_ERROR),
            (_, (_, sys::SPDK_NVMF_QPAIR_AUTHENTICATING)) => Some(status::AUTHENTICATION_REQUIRED),
            (opcode::READ | opcode::FLUSH, _) | (_, (0, _)) => None,
            _ => self.entry()?.fenced_since(request.state().fence),
        }
    }
}

/// # Safety
///
/// The arguments are those that SPDK gave to a hook.
unsafe fn parts<'a>(
    raw: *mut sys::spdk_nvmf_request,
    state: *mut sys::spdk_nvmf_ticket,
) -> (&'a Admission, Request) {
    let state = state.cast();
    // SAFETY: SPDK calls these hooks only for pairs with a context, and not after `close`.
    (
        unsafe { Admission::of((*raw).qpair) },
        Request { raw, state },
    )
}

pub(super) unsafe extern "C" fn capsule(
    raw: *mut sys::spdk_nvmf_request,
    state: *mut sys::spdk_nvmf_ticket,
) -> *mut c_void {
    // SAFETY: these are SPDK's arguments.
    let (admission, request) = unsafe { parts(raw, state) };
    admission.note_arrival(request);
    if request.is_io() {
        admission.try_grant(request, Class::Capsule);
    }
    let state = request.state();
    match state.dma {
        Some(dma) => dma.as_ptr().cast(),
        None => state.heap.insert(Box::new([0; _])).as_mut_ptr().cast(),
    }
}

pub(super) unsafe extern "C" fn admit(
    raw: *mut sys::spdk_nvmf_request,
    state: *mut sys::spdk_nvmf_ticket,
    length: u32,
) -> c_int {
    // SAFETY: these are SPDK's arguments.
    let (admission, request) = unsafe { parts(raw, state) };
    admission.note_arrival(request);
    if length == 0
        && request.state().stage != Stage::Waiting
        && let Some(status) = admission.rejection(request)
    {
        return status.into();
    }
    let class = match length {
        0 => Class::Capsule,
        _ if length <= admission.pools.small_size.get() => Class::Small,
        _ => Class::Large,
    };
    let stage = request.state().stage;
    let proceeds = stage == Stage::Granted
        || length == 0 && !request.is_io()
        || stage == Stage::Arrived && admission.try_grant(request, class);
    if proceeds {
        return status::SUCCESS.into();
    }
    if stage == Stage::Arrived {
        admission.hold(request, class);
    }
    sys::SPDK_NVMF_HOOK_HOLD
}

pub(super) unsafe extern "C" fn release(
    raw: *mut sys::spdk_nvmf_request,
    state: *mut sys::spdk_nvmf_ticket,
) {
    // SAFETY: these are SPDK's arguments.
    let (admission, request) = unsafe { parts(raw, state) };
    // SAFETY: the request is valid. Its state is moved out, and zeros are a valid state.
    let state = unsafe { request.state.replace(std::mem::zeroed()) };
    match state.stage {
        Stage::Granted => admission.return_buffer(&state),
        Stage::Waiting => {
            let mut waiters = admission.wait_queues[request.kind()].waiters.borrow_mut();
            waiters.retain(|waiter| waiter.request != request);
        }
        _ => {}
    }
}
