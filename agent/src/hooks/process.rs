//! Running one hook, with bounds on its time and its output.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use davit_api::HookRun;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::{Environment, Hook};

const KEPT_OUTPUT: usize = 4 << 10;
const PIPE_CAPACITY: usize = 64 << 10;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("it cannot be run: {0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Ended(ExitStatus),
    #[error("it was killed after {0:?}")]
    TooSlow(Duration),
}

pub(super) async fn run(hook: &Hook, environment: &Environment) -> HookRun {
    let (mut attempts, mut output) = (0, Vec::new());
    let failure = loop {
        attempts += 1;
        match attempt(hook, environment, &mut output).await {
            Err(_) if attempts <= hook.retries.into() => sleep(RETRY_PAUSE).await,
            outcome => break outcome.err(),
        }
    };
    HookRun {
        name: hook.name.clone(),
        at: hook.at,
        attempts,
        failure: failure.map(|failure| failure.to_string()),
        output: String::from_utf8_lossy(&output).into_owned(),
    }
}

async fn attempt(
    hook: &Hook,
    environment: &Environment,
    output: &mut Vec<u8>,
) -> Result<(), Failure> {
    let (reader, writer) = io::pipe()?;
    let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let mut child = Command::new(&hook.command.program)
        .args(&hook.command.arguments)
        .env_clear()
        .env("PATH", PATH)
        .envs(environment.iter().cloned())
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));

    let mut keep = |bytes: &[u8]| {
        output.extend_from_slice(bytes);
        output.drain(..output.len().saturating_sub(KEPT_OUTPUT));
    };
    let mut buffer = vec![0; PIPE_CAPACITY];
    // The hook's end counts, not the pipe's, which something that it started may hold open.
    let follow = async {
        loop {
            tokio::select! {
                status = child.wait() => return status,
                Ok(length @ 1..) = reader.read(&mut buffer) => keep(&buffer[..length]),
            }
        }
    };
    let limit = Duration::from_secs(hook.timeout_seconds.get().into());
    let ended = timeout(limit, follow).await;
    if let (Err(_), Some(group)) = (&ended, group) {
        // The hook is not reaped yet, so the id is still its group's.
        let _ = kill_process_group(group, Signal::KILL);
        tokio::spawn(async move { child.wait().await });
    }
    if let Ok(length) = rustix::io::read(&reader, &mut buffer[..]) {
        keep(&buffer[..length]);
    }
    match ended.map_err(|_| Failure::TooSlow(limit))?? {
        status if status.success() => Ok(()),
        status => Err(Failure::Ended(status)),
    }
}
