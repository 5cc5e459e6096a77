//! The life of the agent's process. It may end at any moment; its sidecars go on.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::Mode;
use rustix::process::umask;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};

use crate::agent::Agent;
use crate::http;
use crate::store::{self, StoreError};

/// An agent that has just been killed holds its lock until the kernel has cleared it away.
const HANDOVER_LIMIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("another agent is using {0}; stop it or choose another --state-dir")]
    StateInUse(PathBuf),
    #[error("another process is listening on {0}; stop it or choose another --socket")]
    SocketInUse(PathBuf),
    #[error("{0} exists and is not a socket; choose another --socket")]
    NotASocket(PathBuf),
    #[error("cannot listen on {0}: {1}")]
    Listen(PathBuf, io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot run the agent: {0}")]
    Io(#[from] io::Error),
}

pub fn run(state_dir: &Path, socket: &Path) -> Result<(), DaemonError> {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    // All that the agent and its sidecars make is private from its first moment, sockets too.
    umask(Mode::RWXG | Mode::RWXO);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()?;
    let state_dir = std::path::absolute(state_dir)?;
    store::create_folder(&state_dir)?;
    let state_dir = state_dir.canonicalize()?;
    // Kept to the end of the process, since tasks write to the folder until then.
    std::mem::forget(lock_state(&state_dir)?);
    let outcome = runtime.block_on(serve(&state_dir, socket));
    runtime.shutdown_background();
    outcome
}

async fn serve(state_dir: &Path, socket: &Path) -> Result<(), DaemonError> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let listener = listen(socket).await?;
    let agent = Arc::new(Agent::load(state_dir).await?);
    tracing::info!(socket = %socket.display(), "listening");
    let server = tokio::spawn(axum::serve(listener, http::router(agent)).into_future());
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    // Removed while it still answers, so that it cannot be a successor's.
    let _ = fs::remove_file(socket);
    server.abort();
    Ok(())
}

fn lock_state(state_dir: &Path) -> Result<File, DaemonError> {
    let file = File::create(state_dir.join("agent.lock"))?;
    let deadline = Instant::now() + HANDOVER_LIMIT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5))
            }
            Err(TryLockError::WouldBlock) => {
                return Err(DaemonError::StateInUse(state_dir.to_owned()));
            }
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
}

async fn listen(socket: &Path) -> Result<UnixListener, DaemonError> {
    let failed = |error| DaemonError::Listen(socket.to_owned(), error);
    if let Ok(existing) = fs::symlink_metadata(socket) {
        if !existing.file_type().is_socket() {
            return Err(DaemonError::NotASocket(socket.to_owned()));
        }
        match UnixStream::connect(socket).await {
            Ok(_) => return Err(DaemonError::SocketInUse(socket.to_owned())),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                fs::remove_file(socket).map_err(failed)?
            }
            Err(error) => return Err(failed(error)),
        }
    }
    socket
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .map_err(failed)?;
    let listener = UnixListener::bind(socket).map_err(failed)?;
    fs::set_permissions(socket, Permissions::from_mode(0o600)).map_err(failed)?;
    Ok(listener)
}
