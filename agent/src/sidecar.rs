//! A running sidecar process, whether this agent started it or found it.
//!
//! `program` keeps a node's copies of the executable, and [`workdir`] prepares the folder to run in.
//! `spawn` then starts the process in its `cgroup`, or a [`launcher`] starts it in its pod.
//! `commands` talks to it, [`log`] rotates its output, and `exit` explains how it ended.

pub(crate) mod cgroup;
mod commands;
mod error;
mod exit;
pub mod launcher;
pub mod log;
pub(crate) mod program;
mod spawn;
pub mod spdk_rpc;
pub mod workdir;

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use davit_sidecar_protocol::{COMMAND_SOCKET, LOCK_FILE};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub(crate) use commands::Payload;
pub use error::SidecarError;
pub use exit::Exit;
use exit::{ExitCause, LimitHits};
use launcher::Launcher;
use workdir::Workdir;

type Result<T, E = SidecarError> = std::result::Result<T, E>;

const START_TIMEOUT: Duration = Duration::from_secs(60);
const START_POLL: Duration = Duration::from_millis(5);
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Sidecar {
    pid: u32,
    pidfd: AsyncFd<OwnedFd>,
    folder: File,
    /// How it ended. `None` unless we started it.
    exit: Option<watch::Receiver<Option<ExitStatus>>>,
    limit_hits: LimitHits,
    has_answered: AtomicBool,
    killed_as_hung: AtomicBool,
    killed_on_request: AtomicBool,
    serving_since: OnceLock<Instant>,
}

impl Sidecar {
    /// Finds the sidecar that lives in `folder`, and waits for one that is starting or ending.
    async fn find(folder: &Path) -> Result<Option<Self>> {
        let search = async {
            loop {
                if let Some(sidecar) = Self::listening_in(folder).await? {
                    return Ok(Some(sidecar));
                }
                if !is_locked(&folder.join(LOCK_FILE)) {
                    return Ok(None);
                }
                sleep(START_POLL).await;
            }
        };
        within(START_TIMEOUT, search).await
    }

    /// `folder` holds the launch file. `cgroup` is the `cgroup.procs` of the one to run in.
    pub fn start(folder: &Path, program: &Path, cgroup: Option<File>) -> Result<Self> {
        let handle = File::open(folder)?;
        let child = program::with_executable(program, |it| spawn::in_folder(folder, it, cgroup));
        let mut child = child.map_err(|cause| SidecarError::Spawn {
            program: program.display().to_string(),
            cause,
        })?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let (report, exit) = watch::channel(None);
        // Opened before the child can be reaped, so the id is still its own.
        let sidecar = pid.ok_or(rustix::io::Errno::SRCH.into());
        let sidecar = sidecar.and_then(|pid| Self::open(pid, handle, Some(exit)));
        tokio::spawn(async move { report.send(child.wait().await.ok()) });
        Ok(sidecar?)
    }

    pub async fn start_through(mut launcher: Launcher, folder: &Path) -> Result<Self> {
        let pid = Pid::from_raw(launcher.start(folder).await?.cast_signed());
        let pid = pid.ok_or(SidecarError::UnexpectedResponse)?;
        let (report, exit) = watch::channel(None);
        let sidecar = Self::open(pid, File::open(folder)?, Some(exit))?;
        tokio::spawn(async move { report.send(launcher.exit_status().await) });
        Ok(sidecar)
    }

    fn open(
        pid: Pid,
        folder: File,
        exit: Option<watch::Receiver<Option<ExitStatus>>>,
    ) -> io::Result<Self> {
        let pidfd = pollable(pidfd_open(pid, PidfdFlags::empty())?)?;
        let pid = pid.as_raw_pid().cast_unsigned();
        Ok(Self {
            pid,
            pidfd,
            folder,
            exit,
            limit_hits: LimitHits::of(pid),
            has_answered: AtomicBool::default(),
            killed_as_hung: AtomicBool::default(),
            killed_on_request: AtomicBool::default(),
            serving_since: OnceLock::new(),
        })
    }

    /// Waits until a sidecar that was just started takes commands.
    pub async fn await_socket(&self) -> Result<()> {
        let listening = async {
            while let Err(error) = connect(&self.folder).await {
                if timeout(START_POLL, self.ended()).await.is_ok() {
                    return Err(error.into());
                }
            }
            Ok(())
        };
        within(START_TIMEOUT, listening).await
    }

    async fn listening_in(folder: &Path) -> Result<Option<Self>> {
        let folder = File::open(folder)?;
        let Ok(stream) = connect(&folder).await else {
            return Ok(None);
        };
        let pid = stream.peer_cred()?.pid().and_then(Pid::from_raw);
        let pid = pid.ok_or_else(|| io::Error::other("it runs in another PID namespace"))?;
        match Self::open(pid, folder, None) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
            sidecar => Ok(Some(sidecar?)),
        }
    }

    pub fn is_our_child(&self) -> bool {
        self.exit.is_some()
    }

    /// Whether it is known to be past the start of SPDK, during which it cannot answer.
    pub fn is_up(&self) -> bool {
        self.has_answered.load(Ordering::Relaxed)
    }

    /// The CPU time that it has used, in user and kernel mode.
    pub fn cpu_ticks(&self) -> Option<u64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid)).ok()?;
        let after_name = stat.rsplit_once(") ")?.1.split(' ');
        let times = after_name.skip(11).take(2);
        times.map(|ticks| ticks.parse::<u64>().ok()).sum()
    }

    /// Returns whether it was not known to serve before.
    pub fn mark_serving(&self) -> bool {
        self.serving_since.set(Instant::now()).is_ok()
    }

    pub fn time_served(&self) -> Option<Duration> {
        self.serving_since.get().map(Instant::elapsed)
    }

    /// How and why it has ended.
    pub async fn exit(&self, node_folder: &Path) -> Exit {
        let status = async { *self.exit.clone()?.wait_for(Option::is_some).await.ok()? };
        let cause = if self.killed_as_hung.load(Ordering::Relaxed) {
            ExitCause::Hung
        } else {
            self.limit_hits.explain(status.await)
        };
        Exit {
            cause,
            log: log::last_lines(Workdir::of(node_folder).current()),
        }
    }

    /// `None` from the moment that it has ended.
    pub fn pid(&self) -> Option<u32> {
        let mut ended = [PollFd::new(self.pidfd.get_ref(), PollFlags::IN)];
        (poll(&mut ended, Some(&Timespec::default())) != Ok(1)).then_some(self.pid)
    }

    pub async fn ended(&self) {
        // This fails only while the runtime shuts down.
        let _ = self.pidfd.readable().await;
    }

    /// Gives it `grace` to close its drives, and then kills it.
    pub async fn stop(&self, grace: Duration) -> Result<()> {
        if !grace.is_zero() {
            self.signal(Signal::TERM);
            let _ = timeout(grace, self.ended()).await;
        }
        self.kill();
        let ended = timeout(KILL_TIMEOUT, self.ended()).await;
        ended.map_err(|_| SidecarError::Unkillable(self.pid))
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    pub fn kill_on_request(&self) {
        self.killed_on_request.store(true, Ordering::Relaxed);
        self.kill();
    }

    pub fn was_killed_on_request(&self) -> bool {
        self.killed_on_request.load(Ordering::Relaxed)
    }

    pub fn kill_as_hung(&self) {
        self.killed_as_hung.store(true, Ordering::Relaxed);
        self.kill();
    }

    fn signal(&self, signal: Signal) {
        // Whether or not it was sent, only the end of the process counts.
        let _ = pidfd_send_signal(self.pidfd.get_ref(), signal);
    }
}

/// Goes through the descriptor, because the folder's path may not fit a socket address.
async fn connect(folder: &File) -> io::Result<UnixStream> {
    let fd = folder.as_raw_fd();
    UnixStream::connect(format!("/proc/self/fd/{fd}/{COMMAND_SOCKET}")).await
}

fn is_locked(path: &Path) -> bool {
    let attempt = |file: File| file.try_lock().map(|()| file.unlock());
    matches!(
        File::open(path).map(attempt),
        Ok(Err(TryLockError::WouldBlock))
    )
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work)
        .await
        .map_err(|_| SidecarError::Timeout(limit))?
}

#[expect(unsafe_code)]
pub(crate) fn pollable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns the descriptor and we never take it mutably, so it stays open
    // and the same for as long as it is registered.
    Ok(unsafe { AsyncFd::register(fd) }?)
}
