//! A running sidecar, whether we started it or found it.

pub mod log;
mod spawn;

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use davit_api::sidecar::{
    Answer, Hello, LOCK_FILE, Launch, ORDER_SOCKET, Order, Refusal, Reply, Status, Volume,
    VolumeWish,
};
use davit_api::{Code, Problem};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

const START_LIMIT: Duration = Duration::from_secs(60);
const START_POLL: Duration = Duration::from_millis(5);
const STOP_LIMIT: Duration = Duration::from_secs(10);

pub struct Sidecar {
    pid: u32,
    pidfd: AsyncFd<OwnedFd>,
    folder: File,
}

#[derive(Debug, thiserror::Error)]
pub enum SidecarError {
    #[error("cannot start {program}: {cause}")]
    Spawn { program: String, cause: io::Error },
    #[error("the sidecar ended at once ({status}); its log ends:\n{log}")]
    Exited {
        status: std::process::ExitStatus,
        log: String,
    },
    #[error("the sidecar hung up while starting; its log ends:\n{0}")]
    HungUp(String),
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
    Refused(#[from] Refusal),
}

impl From<SidecarError> for Problem {
    fn from(error: SidecarError) -> Self {
        let (code, advice) = match &error {
            SidecarError::Refused(Refusal::CannotListen(_)) => {
                (Code::PortInUse, "choose another `nvmfPort`")
            }
            SidecarError::Refused(Refusal::DriveFull(_)) => {
                (Code::NoCapacity, "delete a volume or add a drive")
            }
            SidecarError::Refused(Refusal::TooManyVolumes(_)) => {
                (Code::NoCapacity, "raise its `maxSubsystemCount`")
            }
            SidecarError::Refused(Refusal::CannotShrink { .. }) => {
                (Code::CannotShrink, "give at least that size")
            }
            SidecarError::Pages(_) => (Code::MemoryUnavailable, "or set `hugepages` to off"),
            _ => (Code::SidecarFailed, "the call is safe to repeat"),
        };
        code.because(format!("{error}; {advice}"))
    }
}

impl Sidecar {
    /// Finds the sidecar that lives in `folder`, and waits for one that is starting or ending.
    pub async fn find(folder: &Path) -> Result<Option<Self>, SidecarError> {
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

    /// Starts a sidecar in `folder`, and waits until it takes orders.
    pub async fn start(folder: &Path, launch: &Launch) -> Result<Self, SidecarError> {
        let mut child = spawn::spawn(folder, launch)?;
        let startup = async {
            loop {
                if let Some(status) = child.try_wait()? {
                    let log = log::last_words(folder);
                    return Err(SidecarError::Exited { status, log });
                }
                if let Some(sidecar) = Self::listening_in(folder).await? {
                    return Ok(sidecar);
                }
                sleep(START_POLL).await;
            }
        };
        let started = within(START_LIMIT, startup).await;
        if started.is_err() {
            // It has no drives yet. This fails only if it has ended already.
            let _ = child.start_kill();
        }
        let pid = child.id();
        tokio::spawn(async move {
            if let Ok(status) = child.wait().await {
                tracing::info!(pid, %status, "a sidecar ended");
            }
        });
        started
    }

    async fn listening_in(folder: &Path) -> Result<Option<Self>, SidecarError> {
        let folder = File::open(folder)?;
        let Ok(stream) = connect(&folder).await else {
            return Ok(None);
        };
        let pid = stream.peer_cred()?.pid().and_then(Pid::from_raw);
        let pid = pid.ok_or_else(|| io::Error::other("it runs in another PID namespace"))?;
        let pidfd = match pidfd_open(pid, PidfdFlags::empty()) {
            Err(rustix::io::Errno::SRCH) => return Ok(None),
            pidfd => pollable(pidfd.map_err(io::Error::from)?)?,
        };
        Ok(Some(Self {
            pid: pid.as_raw_pid().cast_unsigned(),
            pidfd,
            folder,
        }))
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

    /// Lets it close its drives, and kills it if that takes too long.
    pub async fn stop(&self) -> Result<(), SidecarError> {
        for signal in [Signal::TERM, Signal::KILL] {
            // Whether or not the signal was sent, only the end of the process counts.
            let _ = pidfd_send_signal(self.pidfd.get_ref(), signal);
            if timeout(STOP_LIMIT, self.ended()).await.is_ok() {
                return Ok(());
            }
        }
        Err(SidecarError::Unkillable(self.pid))
    }

    pub async fn hello(&self) -> Result<Hello, SidecarError> {
        match self.order(&Order::Hello).await? {
            Answer::Hello(hello) => Ok(hello),
            _ => Err(SidecarError::Misunderstood),
        }
    }

    /// Gives an order that is answered with the status.
    pub async fn status_after(&self, order: &Order) -> Result<Status, SidecarError> {
        match self.order(order).await? {
            Answer::Status(status) => Ok(status),
            _ => Err(SidecarError::Misunderstood),
        }
    }

    pub async fn put_volume(&self, wish: VolumeWish) -> Result<Volume, SidecarError> {
        match self.order(&Order::PutVolume(wish)).await? {
            Answer::Volume(volume) => Ok(volume),
            _ => Err(SidecarError::Misunderstood),
        }
    }

    pub async fn order(&self, order: &Order) -> Result<Answer, SidecarError> {
        let limit = match order {
            Order::Watch { .. } => return self.exchange(order).await,
            Order::Hello | Order::Status | Order::StatusOf { .. } => Duration::from_secs(5),
            // Recovering a large drive is slow, and giving up would not make it faster.
            Order::OpenDrives { .. } => Duration::from_secs(600),
            _ => Duration::from_secs(120),
        };
        within(limit, self.exchange(order)).await
    }

    async fn exchange(&self, order: &Order) -> Result<Answer, SidecarError> {
        let mut request = serde_json::to_vec(order).map_err(io::Error::from)?;
        request.push(b'\n');
        let mut stream = connect(&self.folder).await?;
        stream.write_all(&request).await?;
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line).await?;
        if !line.ends_with('\n') {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(serde_json::from_str::<Reply>(&line).map_err(|_| SidecarError::Misunderstood)??)
    }
}

/// Goes through the descriptor, because the folder's path may not fit a socket address.
async fn connect(folder: &File) -> io::Result<UnixStream> {
    UnixStream::connect(format!(
        "/proc/self/fd/{}/{ORDER_SOCKET}",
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
fn pollable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns the descriptor and we never take it mutably, so it stays open
    // and the same for as long as it is registered.
    Ok(unsafe { AsyncFd::register(fd) }?)
}
