//! Reactors: one SPDK thread per core, each with an executor for futures.

mod blocking;
mod executor;
pub(crate) mod gather;
mod idle;
pub(crate) mod nvme_queue;
mod pending;
mod pool;
mod socket;
mod timer;
pub(crate) mod uring;

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};

use tokio::sync::oneshot;

pub use blocking::leave_reactor_cpus;
pub(crate) use blocking::{BlockingThread, choose_other_cpus};
pub use executor::{run_now, spawn, yield_now};
pub use idle::stay_awake;
pub use pool::Pool;
pub use socket::Socket;
pub use timer::{poll_until, since_boot, sleep};

use crate::{Errno, Result, c_string, lock, sys};

type Job = Box<dyn FnOnce() + Send>;

/// A handle by which any thread gives work to one reactor.
pub struct Reactor {
    index: usize,
    always_poll: bool,
    jobs: Mutex<Vec<Job>>,
    has_jobs: AtomicBool,
    thread: OnceLock<Thread>,
}

static REACTORS: OnceLock<Box<[Reactor]>> = OnceLock::new();

thread_local! {
    static CURRENT: Cell<Option<&'static Reactor>> = const { Cell::new(None) };
}

/// All reactors, the main one first. There are none before SPDK has started.
pub fn all() -> &'static [Reactor] {
    REACTORS.get().map_or(&[], |reactors| reactors)
}

pub fn current() -> Option<&'static Reactor> {
    CURRENT.get()
}

/// The index of this thread's reactor in [`all`].
pub fn current_index() -> usize {
    current().map_or(0, |reactor| reactor.index)
}

/// SPDK wants most things that are not I/O done on the main reactor.
pub(crate) fn require_main() -> Result<()> {
    current()
        .filter(|reactor| reactor.index == 0)
        .map(drop)
        .ok_or(Errno::EPERM)
}

/// Wakes every parked reactor, ahead of work for which SPDK sends messages among them.
pub fn wake_all() {
    for reactor in all() {
        reactor.post(stay_awake);
    }
}

/// Returns once every other reactor has shown that it runs.
pub async fn ping_all() {
    for reactor in all().iter().filter(|it| it.index != current_index()) {
        let _answered = reactor.run(async || ()).await;
    }
}

impl Reactor {
    /// Runs `job` on this reactor.
    pub fn post(&self, job: impl FnOnce() + Send + 'static) {
        lock(&self.jobs).push(Box::new(job));
        self.has_jobs.store(true, Ordering::Release);
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }

    /// Runs `work` on this reactor and waits for its result. The work goes on if the caller is
    /// dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.post(|| spawn(async { drop(sender.send(work().await)) }));
        receiver.await.map_err(|_| Errno::ECANCELED)
    }

    fn run_jobs(&self) -> bool {
        let any =
            self.has_jobs.load(Ordering::Relaxed) && self.has_jobs.swap(false, Ordering::Acquire);
        if any {
            let jobs = mem::take(&mut *lock(&self.jobs));
            jobs.into_iter().for_each(|job| job());
        }
        any
    }

    fn turn(&self) -> bool {
        socket::poll();
        let mut worked = self.run_jobs() | timer::wake_due() | executor::run_ready();
        if poll_drives() {
            worked |= executor::run_ready();
        }
        if !self.always_poll {
            idle::park_if_idle(worked);
        }
        worked
    }
}

/// Submits this reactor's queued I/O and collects what has completed. Returns whether any I/O had
/// been in flight.
fn poll_drives() -> bool {
    let busy = pending::count() > 0;
    if busy {
        uring::poll();
        nvme_queue::poll();
        pending::age();
    }
    busy
}

/// Gives each core one SPDK thread. The main core uses the app thread, so that a node with one
/// core never sends itself a message to get anything done.
pub(crate) fn start_all(always_poll: bool) -> Result<()> {
    // SAFETY: the environment is initialised before the app's start function runs.
    let count = unsafe { sys::spdk_env_get_core_count() };
    let new = |index| Reactor {
        index,
        always_poll,
        jobs: Mutex::default(),
        has_jobs: AtomicBool::new(false),
        thread: OnceLock::new(),
    };
    let reactors = REACTORS.get_or_init(|| (0..count as usize).map(new).collect());
    for (core, reactor) in (0..count).zip(reactors) {
        let context = std::ptr::from_ref(reactor).cast_mut().cast();
        if core == 0 {
            // SAFETY: the context is a static reactor, and this is an SPDK thread.
            unsafe { attach(context) };
            // SPDK has named this thread, and with it the process, `reactor_0`.
            nix::sys::prctl::set_name(c"davit-sidecar")?;
            continue;
        }
        let name = c_string(format!("davit_{core}"))?;
        let mut cores = sys::spdk_cpuset::default();
        // SAFETY: the set is initialised and `core` is below SPDK's limit.
        unsafe { sys::spdk_cpuset_set_cpu(&raw mut cores, core, true) };
        // SAFETY: SPDK copies the name and the set.
        let thread = unsafe { sys::spdk_thread_create(name.as_ptr(), &raw const cores) };
        if thread.is_null() {
            return Err(Errno::ENOMEM);
        }
        // SAFETY: the thread is ours and never exits. Bound, no scheduler moves it to another core.
        unsafe { sys::spdk_thread_bind(thread, true) };
        // SAFETY: as above, and the context is a static reactor.
        unsafe { sys::spdk_thread_send_msg(thread, Some(attach), context) };
    }
    Ok(())
}

unsafe extern "C" fn attach(context: *mut c_void) {
    // SAFETY: `start_all` passes a static reactor.
    let reactor = unsafe { &*context.cast::<Reactor>() };
    CURRENT.set(Some(reactor));
    reactor.thread.get_or_init(thread::current);
    // SAFETY: this is an SPDK thread, and the poller's context is static.
    unsafe { sys::spdk_poller_register_named(Some(poll), context, 0, c"davit".as_ptr()) };
}

unsafe extern "C" fn poll(context: *mut c_void) -> c_int {
    // SAFETY: `attach` registered a static reactor.
    unsafe { &*context.cast::<Reactor>() }.turn().into()
}
