//! Sending commands to a sidecar. Each has a connection of its own.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use davit_api::chunks::{CHUNK_SIZE, ChunkState};
use davit_api::membership::SnapshotId;
use davit_api::mirror::{Clients, Scrub};
use davit_sidecar_protocol::{
    ChunkCommand, Command, Hello, Reply, Response, SmartLog, Snapshot, Status, Traffic, Volume,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::{Result, Sidecar, SidecarError, connect, within};

const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
/// Loading is slow on large drives and memory, and giving up would not make it faster.
const LOAD_TIMEOUT: Duration = Duration::from_secs(600);

/// What one variant of [`Response`] carries.
pub trait Payload: Sized {
    fn of(response: Response) -> Result<Self>;
}

macro_rules! payloads {
    ($($variant:ident($type:ty),)*) => {$(
        impl Payload for $type {
            fn of(response: Response) -> Result<Self> {
                match response {
                    Response::$variant(payload) => Ok(payload),
                    _ => Err(SidecarError::UnexpectedResponse),
                }
            }
        }
    )*};
}

payloads! {
    Hello(Hello), Status(Status), Volume(Volume), Snapshot(Snapshot), Traffic(Vec<Traffic>),
    Secret([u8; 32]), MirrorSnapshot(SnapshotId), Scrub(Scrub), Clients(Clients),
    Diff(Vec<ChunkState>), Skipped(u64), Health(Option<SmartLog>),
}

impl Sidecar {
    /// Waits as long as SPDK may take to start.
    pub async fn first_hello(&self) -> Result<Hello> {
        within(LOAD_TIMEOUT, self.send_without_timeout(&Command::Hello)).await?;
        self.ask(&Command::Hello).await
    }

    /// A status without volumes, which is quick however many exist.
    pub async fn brief_status(&self) -> Result<Status> {
        let volumes = Vec::new();
        self.ask(&Command::StatusOf { volumes }).await
    }

    /// Like [`Self::send`], for a command whose response carries a `T`.
    pub async fn ask<T: Payload>(&self, command: &Command) -> Result<T> {
        T::of(self.send(command).await?)
    }

    pub async fn send(&self, command: &Command) -> Result<Response> {
        let response = self.send_without_timeout(command);
        let limit = match command {
            Command::Watch { .. } | Command::Evacuate { .. } => return response.await,
            Command::Hello | Command::Status | Command::StatusOf { .. } => STATUS_TIMEOUT,
            Command::OpenDrives { .. } | Command::TryConversion { .. } => LOAD_TIMEOUT,
            _ => COMMAND_TIMEOUT,
        };
        within(limit, response).await
    }

    pub async fn send_without_timeout(&self, command: &Command) -> Result<Response> {
        Ok(self.round_trip(command, &[]).await?.0)
    }

    /// Sends `payload` after the command, and gives the bytes that follow the response.
    pub async fn send_chunks(
        &self,
        command: ChunkCommand,
        payload: &[u8],
    ) -> Result<(Response, Vec<u8>)> {
        let command = Command::Chunks(command);
        within(COMMAND_TIMEOUT, self.round_trip(&command, payload)).await
    }

    async fn round_trip(&self, command: &Command, payload: &[u8]) -> Result<(Response, Vec<u8>)> {
        let mut request = serde_json::to_vec(command).map_err(io::Error::from)?;
        request.push(b'\n');
        let mut stream = BufReader::new(connect(&self.folder).await?);
        stream.write_all(&request).await?;
        stream.write_all(payload).await?;
        let mut line = String::new();
        stream.read_line(&mut line).await?;
        if !line.ends_with('\n') {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        self.has_answered.store(true, Ordering::Relaxed);
        let reply = serde_json::from_str::<Reply>(&line);
        let response = reply.map_err(|_| SidecarError::UnexpectedResponse)??;
        let mut bytes = Vec::new();
        if response == Response::Chunk {
            bytes = vec![0; CHUNK_SIZE];
            stream.read_exact(&mut bytes).await?;
        }
        Ok((response, bytes))
    }
}
