//! How the agent has a sidecar started in its pod. Both share the host's PID namespace.
//!
//! Each message is a line of JSON. The launcher sends a [`Greeting`]. The agent may answer with the
//! node's folder, gets the sidecar's pid, and confirms once it holds a pidfd. If it still listens
//! when the sidecar ends, it gets the wait status. The sidecar is always the launcher's own program.

mod serve;

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use davit_api::{CpuSet, SidecarVersion};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::error::LauncherError;
pub use serve::{RunError, run};

/// Raised only when an agent could misunderstand an older launcher; additions do not count.
const PROTOCOL_VERSION: u32 = 1;
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    protocol: u32,
    pid: u32,
    /// Those that the pod was granted.
    cpus: CpuSet,
    pub program: SidecarVersion,
}

pub struct Launcher {
    connection: Connection,
    pub greeting: Greeting,
}

impl Launcher {
    pub async fn connect(socket: &Path) -> Result<Self, LauncherError> {
        let stream = UnixStream::connect(socket).await;
        let stream = stream.map_err(|_| LauncherError::Absent(socket.to_owned()))?;
        let seen_as = stream.peer_cred()?.pid().map(i32::cast_unsigned);
        let mut connection = Connection(BufReader::new(stream));
        let greeting: Greeting = connection.receive_with_timeout().await?;
        if greeting.protocol != PROTOCOL_VERSION {
            return Err(LauncherError::Incompatible(greeting.protocol));
        }
        if seen_as != Some(greeting.pid) {
            return Err(LauncherError::OtherNamespace);
        }
        Ok(Self {
            connection,
            greeting,
        })
    }

    /// The pid stays the sidecar's until [`Self::exit_status`] is asked for.
    pub async fn start(&mut self, folder: &Path) -> Result<u32, LauncherError> {
        self.connection.send(&folder).await?;
        let started: Result<u32, String> = self.connection.receive_with_timeout().await?;
        started.map_err(LauncherError::Spawn)
    }

    pub async fn exit_status(mut self) -> Option<ExitStatus> {
        self.connection.send(&()).await.ok()?;
        self.connection
            .receive()
            .await
            .ok()
            .map(ExitStatus::from_raw)
    }
}

impl Greeting {
    /// As many of the pod's CPUs as were planned, and the planned ones where it has them.
    pub fn reactor_cpus(&self, planned: &[u32]) -> Result<Vec<u32>, LauncherError> {
        let mut cpus: Vec<_> = self.cpus.iter().collect();
        if cpus.len() < planned.len() {
            return Err(LauncherError::TooFewCpus {
                granted: self.cpus.clone(),
                wanted: planned.len(),
            });
        }
        cpus.sort_by_key(|cpu| !planned.contains(cpu));
        cpus.truncate(planned.len());
        cpus.sort_unstable();
        Ok(cpus)
    }
}

struct Connection(BufReader<UnixStream>);

impl Connection {
    async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let text = serde_json::to_string(message)? + "\n";
        self.0.write_all(text.as_bytes()).await
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut text = String::new();
        self.0.read_line(&mut text).await?;
        Ok(serde_json::from_str(&text)?)
    }

    async fn receive_with_timeout<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        timeout(RESPONSE_TIMEOUT, self.receive()).await?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str =
        r#"{"protocol":1,"pid":7,"cpus":"2-3,6","program":{"version":null,"build":"0a1b"}}"#;

    #[test]
    fn reactors_take_the_granted_cores_and_keep_planned_ones() {
        let greeting: Greeting = serde_json::from_str(VERSION_1).unwrap();
        assert_eq!(serde_json::to_string(&greeting).unwrap(), VERSION_1);
        assert_eq!(greeting.reactor_cpus(&[6]).unwrap(), [6]);
        assert_eq!(greeting.reactor_cpus(&[1, 6]).unwrap(), [2, 6]);
        assert!(greeting.reactor_cpus(&[0, 1, 2, 3]).is_err());
    }
}
