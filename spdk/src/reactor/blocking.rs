//! Ordinary threads for calls that block, which a reactor must never make.

use std::sync::{OnceLock, mpsc};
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

/// A thread that runs jobs in order, until this handle is dropped.
pub(crate) struct BlockingThread(mpsc::Sender<Job>);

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
        Ok(Self(sender))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.0
            .send(Box::new(move || drop(sender.send(job()))))
            .map_err(|_| Errno::ECANCELED)?;
        receiver.await.unwrap_or(Err(Errno::ECANCELED))
    }
}
