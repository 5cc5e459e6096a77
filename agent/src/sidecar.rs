//! A running sidecar, whether we started it or found it.

pub mod cgroup;
mod death;
pub mod log;
pub mod program;
pub mod spawn;
pub mod spdk_rpc;
pub mod workdir;

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use davit_api::chunks::CHUNK_SIZE;
use davit_api::{Code, Problem};
use davit_sidecar_protocol::{
    COMMAND_SOCKET, ChunkCommand, Command, CommandError, Hello, LOCK_FILE, Reply, Response, Status,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::hooks::HookFailed;
use crate::pods::launcher::{Launcher, LauncherError};
use crate::store::StoreError;
pub use death::Death;
use death::{Cause, LimitHits};
use program::Executable;
use workdir::Workdir;

const START_LIMIT: Duration = Duration::from_secs(60);
const START_POLL: Duration = Duration::from_millis(5);
const ORDER_LIMIT: Duration = Duration::from_secs(120);
const KILL_LIMIT: Duration = Duration::from_secs(10);
/// Loading is slow on large drives and memory, and giving up would not make it faster.
const LOAD_LIMIT: Duration = Duration::from_secs(600);

pub struct Sidecar {
    pid: u32,
    pidfd: AsyncFd<OwnedFd>,
    folder: File,
    /// How it ended. `None` unless we started it.
    exit: Option<watch::Receiver<Option<ExitStatus>>>,
    limit_hits: LimitHits,
    has_answered: AtomicBool,
    killed_as_hung: AtomicBool,
    serving_since: OnceLock<Instant>,
}

#[derive(Debug, thiserror::Error)]
pub enum SidecarError {
    #[error("cannot start {program}: {cause}")]
    Spawn { program: String, cause: io::Error },
    #[error("the node's program, {0}, is missing or damaged")]
    DamagedProgram(PathBuf),
    #[error("cannot write the sidecar's files to {0}")]
    NoWorkdir(String),
    /// With its own code and advice.
    #[error(transparent)]
    Listen(Problem),
    #[error(transparent)]
    Launcher(#[from] LauncherError),
    #[error(transparent)]
    Died(#[from] Death),
    #[error("this agent cannot drive a sidecar of version {0}")]
    Incompatible(String),
    #[error(transparent)]
    Hook(#[from] HookFailed),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("lost touch with the sidecar: {0}")]
    Connection(#[from] io::Error),
    #[error("the sidecar did not answer within {0:?}")]
    Silent(Duration),
    #[error("the sidecar's answer does not fit the order")]
    Misunderstood,
    #[error("the sidecar, process {0}, does not end even when killed; a drive may be stuck")]
    Unkillable(u32),
    #[error("cannot provide the node's hugepages: {0}")]
    Pages(#[from] davit_hugepages::Error),
    #[error(transparent)]
    Refused(#[from] CommandError),
}

impl From<SidecarError> for Problem {
    fn from(error: SidecarError) -> Self {
        let (code, advice) = match &error {
            SidecarError::Listen(problem) => return problem.clone(),
            SidecarError::Refused(CommandError::CannotListen(_)) => {
                (Code::SidecarFailed, "`davit node logs` has the cause")
            }
            SidecarError::NoWorkdir(_) => (Code::Internal, "make one of them writable"),
            SidecarError::Refused(CommandError::DriveFull(_) | CommandError::NoSpace(_)) => {
                (Code::NoCapacity, "delete a volume or add a drive")
            }
            SidecarError::Refused(CommandError::TooManyVolumes(_)) => {
                (Code::NoCapacity, "raise its `maxSubsystemCount`")
            }
            SidecarError::Refused(CommandError::CannotShrink { .. }) => {
                (Code::CannotShrink, "give at least that size")
            }
            SidecarError::Hook(failure) => return Code::HookFailed.because(failure),
            SidecarError::Incompatible(_) | SidecarError::DamagedProgram(_) => {
                (Code::SidecarFailed, "upgrade the node")
            }
            SidecarError::Refused(CommandError::Malformed(_)) => (
                Code::SidecarFailed,
                "upgrade the node, if it is older than the agent",
            ),
            SidecarError::Refused(CommandError::Busy(_)) => (Code::Busy, "try again afterwards"),
            SidecarError::Refused(CommandError::Connected) => {
                (Code::VolumeInUse, "detach it there first, or use force")
            }
            SidecarError::Refused(CommandError::Reconnecting(_)) => (
                Code::VolumeInUse,
                "attach and detach it there, or use force if that host will not return",
            ),
            SidecarError::Refused(CommandError::Differs) => {
                (Code::NameExists, "choose another name")
            }
            SidecarError::Refused(CommandError::InheritedMode) => {
                (Code::InvalidField, "give the clone an `accessMode`")
            }
            SidecarError::Refused(CommandError::NoSecretsKey) => (
                Code::KeyUnavailable,
                "see that the agent can write to its key folder",
            ),
            SidecarError::Refused(CommandError::SecretUnreadable) => (
                Code::KeyUnavailable,
                "import the keys of the host that had the drive, or give new secrets",
            ),
            SidecarError::Refused(CommandError::ForeignSnapshot) => {
                (Code::ForeignSnapshot, "clone it instead")
            }
            SidecarError::Refused(CommandError::Mirrored) => {
                (Code::Mirrored, "change its object in Kubernetes")
            }
            SidecarError::Refused(CommandError::NotHead) => {
                (Code::NotHead, "ask the agent of its head")
            }
            SidecarError::Refused(CommandError::Resyncing) => (Code::Busy, "try again afterwards"),
            SidecarError::Refused(CommandError::ForeignRecord(_)) => {
                (Code::InvalidField, "leave mirrors to the controller")
            }
            SidecarError::Refused(CommandError::NoRoom { .. }) => (Code::NoCapacity, "add a drive"),
            SidecarError::Refused(CommandError::Cancelled) => {
                (Code::Cancelled, "what has moved stays moved")
            }
            SidecarError::Pages(_) => (Code::MemoryUnavailable, "or set `hugepages` to off"),
            _ => (Code::SidecarFailed, "the call is safe to repeat"),
        };
        code.because(format!("{error}; {advice}"))
    }
}

impl Sidecar {
    /// Finds the sidecar that lives in `folder`, and waits for one that is starting or ending.
    async fn find(folder: &Path) -> Result<Option<Self>, SidecarError> {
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
        within(START_LIMIT, search).await
    }

    /// `folder` holds the launch file. `cgroup` is the entrance of the one to run in.
    pub fn start(
        folder: &Path,
        program: &Path,
        cgroup: Option<File>,
    ) -> Result<Self, SidecarError> {
        let handle = File::open(folder)?;
        let child =
            Executable::open(program).and_then(|it| spawn::in_folder(folder, &it.path, cgroup));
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

    pub async fn start_through(
        mut launcher: Launcher,
        folder: &Path,
    ) -> Result<Self, SidecarError> {
        let pid = Pid::from_raw(launcher.start(folder).await?.cast_signed());
        let pid = pid.ok_or(SidecarError::Misunderstood)?;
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
            serving_since: OnceLock::new(),
        })
    }

    /// Waits until a sidecar that was just started takes orders.
    pub async fn await_socket(&self) -> Result<(), SidecarError> {
        let listening = async {
            while let Err(error) = connect(&self.folder).await {
                if timeout(START_POLL, self.ended()).await.is_ok() {
                    return Err(error.into());
                }
            }
            Ok(())
        };
        within(START_LIMIT, listening).await
    }

    async fn listening_in(folder: &Path) -> Result<Option<Self>, SidecarError> {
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

    /// Returns whether that is news.
    pub fn note_serving(&self) -> bool {
        self.serving_since.set(Instant::now()).is_ok()
    }

    pub fn time_served(&self) -> Option<Duration> {
        self.serving_since.get().map(Instant::elapsed)
    }

    /// Why it has ended.
    pub async fn death(&self, node_folder: &Path) -> Death {
        let status = async { *self.exit.clone()?.wait_for(Option::is_some).await.ok()? };
        let cause = if self.killed_as_hung.load(Ordering::Relaxed) {
            Cause::Hung
        } else {
            self.limit_hits.explain(status.await)
        };
        Death {
            cause,
            log: log::last_words(Workdir::of(node_folder).current()),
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
    pub async fn stop(&self, grace: Duration) -> Result<(), SidecarError> {
        if !grace.is_zero() {
            self.signal(Signal::TERM);
            let _ = timeout(grace, self.ended()).await;
        }
        self.kill();
        let ended = timeout(KILL_LIMIT, self.ended()).await;
        ended.map_err(|_| SidecarError::Unkillable(self.pid))
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    pub fn kill_as_hung(&self) {
        self.killed_as_hung.store(true, Ordering::Relaxed);
        self.kill();
    }

    fn signal(&self, signal: Signal) {
        // Whether or not it was sent, only the end of the process counts.
        let _ = pidfd_send_signal(self.pidfd.get_ref(), signal);
    }

    /// Like [`Self::hello`], with time for SPDK to start.
    pub async fn first_hello(&self) -> Result<Hello, SidecarError> {
        within(LOAD_LIMIT, self.exchange(&Command::Hello)).await?;
        self.hello().await
    }

    pub async fn hello(&self) -> Result<Hello, SidecarError> {
        match self.order(&Command::Hello).await? {
            Response::Hello(hello) => Ok(hello),
            _ => Err(SidecarError::Misunderstood),
        }
    }

    /// Gives an order that is answered with the status.
    pub async fn status_after(&self, order: &Command) -> Result<Status, SidecarError> {
        match self.order(order).await? {
            Response::Status(status) => Ok(status),
            _ => Err(SidecarError::Misunderstood),
        }
    }

    pub async fn order(&self, order: &Command) -> Result<Response, SidecarError> {
        let limit = match order {
            Command::Watch { .. } | Command::Evacuate { .. } => return self.exchange(order).await,
            Command::Hello | Command::Status | Command::StatusOf { .. } => Duration::from_secs(5),
            Command::OpenDrives { .. } => LOAD_LIMIT,
            _ => ORDER_LIMIT,
        };
        within(limit, self.exchange(order)).await
    }

    /// Has no time limit.
    pub async fn exchange(&self, order: &Command) -> Result<Response, SidecarError> {
        Ok(self.converse(order, &[]).await?.0)
    }

    /// Sends `cargo` after the order, and gives the bytes that follow the answer.
    pub async fn carry(
        &self,
        order: ChunkCommand,
        cargo: &[u8],
    ) -> Result<(Response, Vec<u8>), SidecarError> {
        within(ORDER_LIMIT, self.converse(&Command::Chunks(order), cargo)).await
    }

    async fn converse(
        &self,
        order: &Command,
        cargo: &[u8],
    ) -> Result<(Response, Vec<u8>), SidecarError> {
        let mut request = serde_json::to_vec(order).map_err(io::Error::from)?;
        request.push(b'\n');
        let mut stream = BufReader::new(connect(&self.folder).await?);
        stream.write_all(&request).await?;
        stream.write_all(cargo).await?;
        let mut line = String::new();
        stream.read_line(&mut line).await?;
        if !line.ends_with('\n') {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        self.has_answered.store(true, Ordering::Relaxed);
        let reply = serde_json::from_str::<Reply>(&line);
        let answer = reply.map_err(|_| SidecarError::Misunderstood)??;
        let mut bytes = Vec::new();
        if answer == Response::Chunk {
            bytes = vec![0; CHUNK_SIZE];
            stream.read_exact(&mut bytes).await?;
        }
        Ok((answer, bytes))
    }
}

/// Goes through the descriptor, because the folder's path may not fit a socket address.
async fn connect(folder: &File) -> io::Result<UnixStream> {
    UnixStream::connect(format!(
        "/proc/self/fd/{}/{COMMAND_SOCKET}",
        folder.as_raw_fd()
    ))
    .await
}

fn is_locked(path: &Path) -> bool {
    let attempt = |file: File| file.try_lock().map(|()| file.unlock());
    matches!(
        File::open(path).map(attempt),
        Ok(Err(TryLockError::WouldBlock))
    )
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, SidecarError>>,
) -> Result<T, SidecarError> {
    timeout(limit, work)
        .await
        .map_err(|_| SidecarError::Silent(limit))?
}

#[expect(unsafe_code)]
pub fn pollable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns the descriptor and we never take it mutably, so it stays open
    // and the same for as long as it is registered.
    Ok(unsafe { AsyncFd::register(fd) }?)
}
