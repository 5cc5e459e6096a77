//! `davit launcher`, the one process of a sidecar's pod that kubelet starts.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use davit_api::{CpuSet, SidecarVersion};
use rustix::fs::Mode;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit, umask};
use rustix::thread::{self, sched_getaffinity, sched_setaffinity};
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::{Connection, Greeting, PROTOCOL_VERSION};
use crate::listen::{self, SocketError};
use crate::sidecar::{program, spawn};

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Socket(#[from] SocketError),
    #[error("cannot run the launcher: {0}")]
    Io(#[from] io::Error),
}

struct Program {
    path: PathBuf,
    version: SidecarVersion,
}

/// Serves until it is told to end, and then waits for its sidecar to close its drives.
pub fn run(socket: &Path) -> Result<(), RunError> {
    umask(Mode::RWXG | Mode::RWXO);
    // vfio and io_uring pin memory. Where this is refused, the sidecar says if it runs short.
    let unlimited = Rlimit {
        current: None,
        maximum: None,
    };
    let _ = setrlimit(Resource::Memlock, unlimited);
    let path = program::installed()?;
    let version = program::identify(&fs::read(&path)?);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(serve(socket, Arc::new(Program { path, version })))
}

async fn serve(socket: &Path, program: Arc<Program>) -> Result<(), RunError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = listen::bind_socket(socket).await?;
    tracing::info!(socket = %socket.display(), build = program.version.build, "listening");
    let ending = watch::Sender::new(false);
    loop {
        let stream = tokio::select! {
            accepted = listener.accept() => accepted?.0,
            _ = terminate.recv() => break,
        };
        // An agent that only wanted the greeting hangs up, so errors are not logged.
        tokio::spawn(serve_connection(
            stream,
            program.clone(),
            ending.subscribe(),
        ));
    }
    // Removed while it still answers, so that it cannot be a successor's.
    let _ = fs::remove_file(socket);
    drop(listener);
    ending.send_replace(true);
    ending.closed().await;
    Ok(())
}

async fn serve_connection(
    stream: UnixStream,
    program: Arc<Program>,
    mut ending: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut connection = Connection(BufReader::new(stream));
    let greeting = Greeting {
        protocol: PROTOCOL_VERSION,
        pid: std::process::id(),
        cpus: granted_cpus()?,
        program: program.version.clone(),
    };
    connection.send(&greeting).await?;
    let folder: PathBuf = tokio::select! {
        biased;
        _ = ending.changed() => return Ok(()),
        folder = connection.receive_with_timeout() => folder?,
    };
    let child = spawn::in_folder(&folder, &program.path, None);
    let started = child.as_ref().map(Child::id).map_err(ToString::to_string);
    // From here on the sidecar is ours to look after, whatever becomes of the agent.
    let _ = connection.send(&started).await;
    let mut child = child?;
    tracing::info!(pid = child.id(), folder = %folder.display(), "started a sidecar");
    let _ = connection.receive_with_timeout::<()>().await;

    let status = tokio::select! {
        status = child.wait() => status?,
        _ = ending.changed() => {
            if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                kill_process(pid, Signal::TERM)?;
            }
            child.wait().await?
        }
    };
    tracing::info!(%status, "the sidecar has ended");
    connection.send(&status.into_raw()).await
}

/// Asked for all CPUs, the kernel gives those of the cpuset, isolated ones too.
fn granted_cpus() -> io::Result<CpuSet> {
    let (possible, mut all) = (0..thread::CpuSet::MAX_CPU, thread::CpuSet::new());
    possible.clone().for_each(|cpu| all.set(cpu));
    sched_setaffinity(None, &all)?;
    let granted = sched_getaffinity(None)?;
    let granted = possible.filter(|cpu| granted.is_set(*cpu));
    Ok(granted.filter_map(|cpu| cpu.try_into().ok()).collect())
}
