//! The I/O path of one volume, on whichever reactor a request arrives: fences, encryption and
//! statistics in front of the [`Backing`]. It also has the limits for which the transport holds
//! requests back.

mod limiter;
mod stats;

use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use davit_format::{BLOCK_SIZE, VolumeRecord};
use davit_spdk::bdev::{Handler, Operation, Request};
use davit_spdk::disk::Direction;
use davit_spdk::nvmf::Fence;
use davit_spdk::reactor::{self, Pool};
use davit_spdk::{Buffer, Errno, Result, Xts};
use uuid::Uuid;

pub use self::limiter::Limiter;
use self::stats::Stats;
use crate::drive::Leg;
use crate::redundancy::Backing;

const BLOCK: usize = BLOCK_SIZE as usize;
static ZERO_BLOCK: [u8; BLOCK] = [0; BLOCK];

pub struct VolumeIo {
    pub stats: Stats,
    pub backing: Backing,
    /// Tells this load of the volume from all others.
    pub load: Uuid,
    /// Empty while an encrypted volume is locked.
    cipher: Option<OnceLock<Xts>>,
    read_only: AtomicBool,
    standby: AtomicBool,
    is_written_through: AtomicBool,
    limiter: Limiter,
    pool: ArcSwapOption<Limiter>,
    /// Whether the volume has limits or a pool, so that other volumes skip all of that.
    is_limited: AtomicBool,
    /// By reactor.
    changes: Box<[ChangesInFlight]>,
}

/// Only its own reactor writes a count.
#[derive(Default)]
#[repr(align(64))]
struct ChangesInFlight(AtomicU32);

type Job = (Rc<Arc<VolumeIo>>, Request);

thread_local! {
    /// Clients' queue depths bound the pool.
    static WORKERS: Pool<Job> = Pool::new(usize::MAX, async |(io, request): Job| io.serve(request).await);
}

impl VolumeIo {
    pub fn new(leg: Arc<Leg>, record: &VolumeRecord) -> Self {
        Self {
            stats: Stats::new(reactor::all().len()),
            backing: Backing::new(leg),
            load: Uuid::new_v4(),
            cipher: record.encryption.as_ref().map(|_| OnceLock::new()),
            read_only: AtomicBool::new(true),
            standby: AtomicBool::new(record.replica.standby),
            is_written_through: AtomicBool::new(false),
            limiter: Limiter::default(),
            pool: ArcSwapOption::empty(),
            is_limited: AtomicBool::new(false),
            changes: reactor::all().iter().map(|_| Default::default()).collect(),
        }
    }

    /// Each reactor counts its own references, so that requests share no cache line.
    pub fn handler(self: Arc<Self>) -> Handler {
        let io = Rc::new(self);
        // The drive can then start while the rest of a burst is still being received.
        Box::new(move |request| {
            reactor::run_now(|| WORKERS.with(|workers| workers.submit((Rc::clone(&io), request))));
        })
    }

    /// Clients are told of a standby when the export next looks at [`Self::is_accessible`].
    pub fn configure(&self, record: &VolumeRecord, pool: Option<Arc<Limiter>>) {
        self.read_only.store(record.access.read_only, Relaxed);
        self.limiter.set(record.limits);
        self.is_limited
            .store(self.limiter.is_set() || pool.is_some(), Relaxed);
        self.pool.store(pool);
        self.standby.store(record.replica.standby, Relaxed);
    }

    /// For while a client could not be told that unflushed writes were lost.
    pub fn set_write_through(&self, is_on: bool) {
        self.is_written_through.store(is_on, Relaxed);
    }

    /// Why the volume takes no changes, if it does not.
    pub fn fence(&self) -> Option<Fence> {
        if self.standby.load(Relaxed) {
            Some(Fence::Inaccessible)
        } else {
            self.read_only.load(Relaxed).then_some(Fence::ReadOnly)
        }
    }

    /// Waits for the changes that began before [`Self::fence`] was set, for at most `limit`.
    pub async fn drain_changes(&self, limit: Duration) -> Result<()> {
        // After this every reactor sees the fence, and has counted what it began before.
        reactor::ping_all().await;
        let have_ended = || self.changes.iter().all(|it| it.0.load(Acquire) == 0);
        let drained = reactor::poll_until(limit, have_ended).await;
        drained.then_some(()).ok_or(Errno::ETIMEDOUT)
    }

    pub fn requests_per_second(&self) -> Option<u64> {
        let pool = self
            .pool
            .load_full()
            .and_then(|it| it.requests_per_second());
        self.limiter
            .requests_per_second()
            .into_iter()
            .chain(pool)
            .min()
    }

    /// Counts a request against the limits, unless it would have to wait.
    pub fn try_charge(&self, direction: Direction, bytes: u64) -> bool {
        if !self.is_limited.load(Relaxed) {
            return true;
        }
        let pool = self.pool.load();
        let limiters = [Some(&self.limiter), pool.as_deref()].map(|it| it.filter(|it| it.is_set()));
        if limiters.iter().all(Option::is_none) {
            return true;
        }
        let (limiters, now) = (limiters.into_iter().flatten(), Instant::now());
        let is_free = limiters.clone().all(|it| it.is_free(direction, now));
        if is_free {
            limiters.for_each(|it| it.charge(direction, bytes, now));
        }
        is_free
    }

    /// The pool comes second, so that a volume held back by its own limit uses none of the pool's.
    pub async fn throttle(&self, direction: Direction, bytes: u64, deadline: Instant) {
        self.limiter.throttle(direction, bytes, deadline).await;
        if let Some(pool) = self.pool.load_full().filter(|pool| pool.is_set()) {
            pool.throttle(direction, bytes, deadline).await;
        }
    }

    /// Whether clients should use this path.
    pub fn is_accessible(&self) -> bool {
        !self.is_locked()
            && !self.standby.load(Relaxed)
            && self
                .backing
                .mirror()
                .is_none_or(|it| it.report().activity.serving)
    }

    pub fn is_locked(&self) -> bool {
        self.cipher
            .as_ref()
            .is_some_and(|cipher| cipher.get().is_none())
    }

    pub fn unlock(&self, key: Xts) {
        if let Some(cipher) = &self.cipher {
            cipher.get_or_init(|| key);
        }
    }

    async fn serve(&self, request: Request) {
        let operation = request.operation;
        let (result, request) = match operation {
            _ if self.is_locked() => (Err(Errno::ENOKEY), request),
            Operation::Read => self.read(request).await,
            Operation::Flush => (self.backing.flush().await, request),
            _ => self.change(request).await,
        };
        // A request that is sent to another path counts there.
        if result != Err(Errno::ENOLINK) {
            let (reactor, took) = (reactor::current_index(), request.age());
            self.stats
                .count(reactor, operation, request.length, took, result.is_ok());
        }
        request.complete(result);
    }

    async fn change(&self, request: Request) -> (Result<()>, Request) {
        match self.fence() {
            Some(Fence::ReadOnly) => return (Err(Errno::EROFS), request),
            Some(Fence::Inaccessible) => return (Err(Errno::ENOLINK), request),
            None => {}
        }
        let ChangesInFlight(count) = &self.changes[reactor::current_index()];
        count.store(count.load(Relaxed) + 1, Relaxed);
        let bytes = request.offset..request.offset + request.length;
        let backing = &self.backing;
        let outcome = match request.operation {
            Operation::Write { durable } => self.write(request, durable).await,
            // SPDK does not pass on the FUA bit of a write of zeros, so each is taken to have it.
            operation => match Box::pin(backing.zero(bytes)).await {
                Ok(()) if operation == Operation::WriteZeroes => (backing.flush().await, request),
                result => (result, request),
            },
        };
        count.store(count.load(Relaxed) - 1, Release);
        outcome
    }

    async fn read(&self, request: Request) -> (Result<()>, Request) {
        let offset = request.offset;
        let (result, mut request) = self.backing.read(request, offset).await;
        // What was never written, or was trimmed, is stored as plain zeros.
        let decrypt = |cipher: &Xts, number, block: &mut [u8]| {
            if *block == ZERO_BLOCK {
                Ok(())
            } else {
                cipher.decrypt(number, block)
            }
        };
        (
            result.and_then(|()| self.each_block(&mut request, decrypt)),
            request,
        )
    }

    async fn write(&self, mut request: Request, durable: bool) -> (Result<()>, Request) {
        let (offset, durable) = (
            request.offset,
            durable || self.is_written_through.load(Relaxed),
        );
        match self.each_block(&mut request, Xts::encrypt) {
            Ok(()) => self.backing.write(request, offset, durable).await,
            Err(errno) => (Err(errno), request),
        }
    }

    /// Transforms an encrypted volume's request in place.
    fn each_block(
        &self,
        request: &mut Request,
        transform: impl Fn(&Xts, u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let Some(cipher) = &self.cipher else {
            return Ok(());
        };
        let cipher = cipher.get().ok_or(Errno::ENOKEY)?;
        let numbers = request.offset / u64::from(BLOCK_SIZE)..;
        numbers
            .zip(request.bytes().chunks_mut(BLOCK))
            .try_for_each(|(number, block)| transform(cipher, number, block))
    }
}
