//! Reading a snapshot and filling a volume, below their encryption.
//!
//! Once open, neither takes the node's lock, so the node's other calls go on beside them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use davit_api::chunks::{CHUNK_SIZE, ChunkState, MAX_DIFF_CHUNKS};
use davit_api::replication::SnapshotDiff;
use davit_api::{Name, Origin, Snapshot, Volume};
use davit_sidecar_protocol::{ChunkCommand, CommandError, Response};
use futures_util::future::try_join_all;
use uuid::Uuid;

use super::{Error, Registry, Result};
use crate::plan::volume::require_snapshot_present;
use crate::sidecar::{Payload, Sidecar, SidecarError};

pub struct SnapshotReader {
    pub snapshot: Snapshot,
    pub node: Uuid,
    pub wrapped_key: Option<String>,
    /// The snapshots on the same drive. Only those can be compared with this one.
    pub comparable: Vec<Uuid>,
    sidecar: Arc<Sidecar>,
}

/// A snapshot, compared with an older one or else with a blank volume.
pub struct DiffReader {
    reader: SnapshotReader,
    since: Option<Uuid>,
}

pub struct VolumeWriter {
    pub volume: Volume,
    sidecar: Arc<Sidecar>,
    /// The sidecar gives a new id each time that it loads the volume.
    load: OnceLock<Uuid>,
}

impl SnapshotReader {
    pub async fn open(registry: &Registry, path: &Origin) -> Result<Self> {
        let (node, snapshot) = registry.lock_snapshot(path).await?;
        require_snapshot_present(&snapshot)?;
        let (sidecar, state) = (node.serving_sidecar()?, node.state());
        let on_drive = (state.snapshots.values()).filter(|it| it.drive == snapshot.drive);
        Ok(Self {
            node: state.record.config.launch.node,
            wrapped_key: state.wrapped_key(snapshot.uuid).map(|it| it.0),
            comparable: on_drive.map(|it| it.uuid).collect(),
            snapshot,
            sidecar,
        })
    }

    pub async fn diff(&self, chunks: Range<u64>, since: Option<Uuid>) -> Result<Vec<ChunkState>> {
        let snapshot = self.snapshot.uuid;
        let command = ChunkCommand::Diff {
            snapshot,
            since,
            chunks,
        };
        Ok(Payload::of(self.send(command).await?.0)?)
    }

    /// A chunk before which, from this one on, a diff would have no change. After an error it is this
    /// one, and the diff then tells the cause.
    pub async fn skip_unchanged(&self, chunk: u64, since: Option<Uuid>) -> u64 {
        let snapshot = self.snapshot.uuid;
        let answer = self
            .send(ChunkCommand::SkipUnchanged {
                snapshot,
                since,
                chunk,
            })
            .await;
        (answer.ok().and_then(|it| Payload::of(it.0).ok())).unwrap_or(chunk)
    }

    pub async fn read(&self, chunk: u64) -> Result<Bytes> {
        let snapshot = self.snapshot.uuid;
        match self.send(ChunkCommand::Read { snapshot, chunk }).await? {
            (Response::Chunk, bytes) => Ok(bytes.into()),
            _ => Err(SidecarError::UnexpectedResponse.into()),
        }
    }

    async fn send(&self, command: ChunkCommand) -> Result<(Response, Vec<u8>)> {
        let outcome = self.sidecar.send_chunks(command, &[]).await;
        outcome.map_err(|error| explain(error, self.snapshot.uuid, "snapshot", &self.snapshot.name))
    }
}

impl DiffReader {
    pub async fn open(registry: &Registry, volume: Name, diff: SnapshotDiff) -> Result<Self> {
        let (snapshot, since) = (Name::from(diff.snapshot), diff.since);
        let reader = SnapshotReader::open(registry, &Origin { volume, snapshot }).await?;
        match since.filter(|it| !reader.comparable.contains(it)) {
            Some(since) => Err(Error::NoBaseSnapshot(since)),
            None => Ok(Self { reader, since }),
        }
    }

    pub fn size(&self) -> u64 {
        self.reader.snapshot.size
    }

    /// Covers [`MAX_DIFF_CHUNKS`] from `first` on, or as many as there are.
    pub async fn diff(&self, first: u64) -> Result<Vec<ChunkState>> {
        let end = (self.size() / CHUNK_SIZE as u64).min(first.saturating_add(MAX_DIFF_CHUNKS));
        match first < end {
            true => self.reader.diff(first..end, self.since).await,
            false => Ok(Vec::new()),
        }
    }

    pub async fn skip_unchanged(&self, chunk: u64) -> u64 {
        self.reader.skip_unchanged(chunk, self.since).await
    }

    pub async fn read(&self, chunks: &[u64]) -> Result<Vec<u8>> {
        let count = self.size() / CHUNK_SIZE as u64;
        if chunks.iter().any(|chunk| *chunk >= count) {
            return Err(Error::ChunkOutOfRange(count));
        }
        let reads = chunks.iter().map(|chunk| self.reader.read(*chunk));
        Ok(try_join_all(reads).await?.concat())
    }
}

impl VolumeWriter {
    pub async fn open(registry: &Registry, name: &Name) -> Result<Self> {
        let served = registry.served_volume(name).await?;
        Ok(Self {
            volume: served.volume,
            sidecar: served.sidecar,
            load: OnceLock::new(),
        })
    }

    pub async fn write(&self, chunk: u64, bytes: Bytes) -> Result<()> {
        if bytes.len() != CHUNK_SIZE {
            return Err(Error::ChunkSize(bytes.len()));
        }
        let volume = self.volume.uuid;
        (self.send(ChunkCommand::Write { volume, chunk }, &bytes)).await
    }

    pub async fn zero(&self, chunks: Range<u64>) -> Result<()> {
        let volume = self.volume.uuid;
        self.send(ChunkCommand::Zero { volume, chunks }, &[]).await
    }

    /// Once this has succeeded, all earlier changes are durable.
    pub async fn flush(&self) -> Result<()> {
        let volume = self.volume.uuid;
        self.send(ChunkCommand::Flush { volume }, &[]).await
    }

    async fn send(&self, command: ChunkCommand, payload: &[u8]) -> Result<()> {
        let Volume { uuid, name, .. } = &self.volume;
        match self.sidecar.send_chunks(command, payload).await {
            Ok((Response::Changed { load }, _)) if *self.load.get_or_init(|| load) == load => {
                Ok(())
            }
            Ok((Response::Changed { .. }, _)) => Err(Error::Reloaded),
            Ok(_) => Err(SidecarError::UnexpectedResponse.into()),
            Err(error) => Err(explain(error, *uuid, "volume", name)),
        }
    }
}

fn explain(error: SidecarError, uuid: Uuid, kind: &'static str, name: &str) -> Error {
    let name = name.to_owned();
    match error {
        SidecarError::Refused(CommandError::NotFound(it)) if it == uuid => {
            Error::Vanished { kind, name }
        }
        error => error.into(),
    }
}
