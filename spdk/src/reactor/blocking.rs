//! Ordinary threads for calls that block, which a reactor must never make.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use tokio::sync::oneshot;

use super::Job;
use crate::{Errno, Result};

static OTHER_CPUS: OnceLock<CpuSet> = OnceLock::new();

/// Chooses the CPUs for other threads: those that no reactor has, if there are any.
pub(crate) fn choose_other_cpus(reactor_cpus: &[u32]) -> Result<()> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    let mut spare = allowed;
    for cpu in reactor_cpus {
        spare.unset(*cpu as usize)?;
    }
    OTHER_CPUS.get_or_init(|| {
        if spare == CpuSet::new() {
            allowed
        } else {
            spare
        }
    });
    Ok(())
}

/// A thread inherits its parent's CPUs, so one that a reactor starts calls this first.
pub fn leave_reactor_cpus() {
    if let Some(cpus) = OTHER_CPUS.get() {
        // This fails only if the cpuset has shrunk since. The thread then shares a reactor's core.
        let _ = sched_setaffinity(Pid::from_raw(0), cpus);
    }
}

/// A thread that runs jobs in order, until this handle is dropped. It knows when a job does not
/// return.
pub(crate) struct BlockingThread {
    jobs: mpsc::Sender<Job>,
    call: Arc<Call>,
}

#[derive(Default)]
struct Call {
    is_running: AtomicBool,
    age: AtomicU32,
}

impl BlockingThread {
    pub fn start(name: &str) -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        let work = move || {
            leave_reactor_cpus();
            jobs.into_iter().for_each(|job| job());
        };
        thread::Builder::new()
            .name(name.to_owned())
            .spawn(work)
            .map_err(|_| Errno::EAGAIN)?;
        Ok(Self {
            jobs: sender,
            call: Arc::default(),
        })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        let call = Arc::clone(&self.call);
        let timed = move || {
            call.age.store(0, Relaxed);
            call.is_running.store(true, Relaxed);
            let result = job();
            call.is_running.store(false, Relaxed);
            drop(sender.send(result));
        };
        self.jobs
            .send(Box::new(timed))
            .map_err(|_| Errno::ECANCELED)?;
        receiver.await.unwrap_or(Err(Errno::ECANCELED))
    }

    /// Counts a second against the job that is running, and returns how many it has had.
    pub fn age(&self) -> u32 {
        match self.call.is_running.load(Relaxed) {
            true => self.call.age.fetch_add(1, Relaxed),
            false => 0,
        }
    }
}
