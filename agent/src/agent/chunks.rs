//! Snapshots to read and volumes to fill, as they are stored.
//!
//! These take no turn, so the node's other calls go on beside them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use davit_api::chunks::{CHUNK_SIZE, ChunkState};
use davit_api::{Code, Name, Origin, Problem, Snapshot, Volume};
use davit_sidecar_protocol::{ChunkCommand, CommandError, Response};
use uuid::Uuid;

use super::{Agent, snapshots};
use crate::sidecar::{Sidecar, SidecarError};

pub struct SnapshotChunks {
    pub snapshot: Snapshot,
    pub node: Uuid,
    pub wrapped_key: Option<String>,
    /// The snapshots that it can be compared with.
    pub neighbours: Vec<Uuid>,
    sidecar: Arc<Sidecar>,
}

pub struct VolumeChunks {
    pub volume: Volume,
    sidecar: Arc<Sidecar>,
    load: OnceLock<Uuid>,
}

impl Agent {
    pub async fn open_snapshot(&self, path: &Origin) -> Result<SnapshotChunks, Problem> {
        let (turn, snapshot) = self.take_snapshot(path).await?;
        snapshots::require_present(&snapshot)?;
        let (sidecar, state) = (turn.serving_sidecar()?, turn.state());
        let stored = state.snapshots.get(&snapshot.uuid);
        let beside = (state.snapshots.values()).filter(|it| it.drive == snapshot.drive);
        Ok(SnapshotChunks {
            node: state.view().uuid,
            wrapped_key: stored.and_then(|it| it.wrapped_key.clone()),
            neighbours: beside.map(|it| it.uuid).collect(),
            snapshot,
            sidecar,
        })
    }

    pub async fn open_volume(&self, name: &Name) -> Result<VolumeChunks, Problem> {
        let (sidecar, volume) = self.sidecar_of(name).await?;
        Ok(VolumeChunks {
            volume,
            sidecar,
            load: OnceLock::new(),
        })
    }
}

impl SnapshotChunks {
    pub async fn survey(
        &self,
        chunks: Range<u64>,
        since: Option<Uuid>,
    ) -> Result<Vec<ChunkState>, Problem> {
        let order = ChunkCommand::Diff {
            snapshot: self.snapshot.uuid,
            since,
            chunks,
        };
        match self.carry(order).await? {
            (Response::Diff(states), _) => Ok(states),
            _ => Err(SidecarError::Misunderstood.into()),
        }
    }

    pub async fn read(&self, chunk: u64) -> Result<Bytes, Problem> {
        let snapshot = self.snapshot.uuid;
        let order = ChunkCommand::Read { snapshot, chunk };
        match self.carry(order).await? {
            (Response::Chunk, bytes) => Ok(bytes.into()),
            _ => Err(SidecarError::Misunderstood.into()),
        }
    }

    async fn carry(&self, order: ChunkCommand) -> Result<(Response, Vec<u8>), Problem> {
        let outcome = self.sidecar.carry(order, &[]).await;
        outcome.map_err(|error| explain(error, self.snapshot.uuid, "snapshot", &self.snapshot.name))
    }
}

impl VolumeChunks {
    pub async fn write(&self, chunk: u64, bytes: Bytes) -> Result<(), Problem> {
        if bytes.len() != CHUNK_SIZE {
            return Err(Code::Internal.because(format!("a chunk has {} bytes", bytes.len())));
        }
        let volume = self.volume.uuid;
        (self.change(ChunkCommand::Write { volume, chunk }, &bytes)).await
    }

    pub async fn zero(&self, chunks: Range<u64>) -> Result<(), Problem> {
        let volume = self.volume.uuid;
        self.change(ChunkCommand::Zero { volume, chunks }, &[])
            .await
    }

    /// Once this has succeeded, all earlier changes are durable.
    pub async fn flush(&self) -> Result<(), Problem> {
        let volume = self.volume.uuid;
        self.change(ChunkCommand::Flush { volume }, &[]).await
    }

    async fn change(&self, order: ChunkCommand, cargo: &[u8]) -> Result<(), Problem> {
        let (Volume { uuid, name, .. }, outcome) = (&self.volume, self.sidecar.carry(order, cargo));
        let outcome = outcome
            .await
            .map_err(|it| explain(it, *uuid, "volume", name));
        let (Response::Changed { load }, _) = outcome? else {
            return Err(SidecarError::Misunderstood.into());
        };
        if *self.load.get_or_init(|| load) != load {
            return Err(Code::Interrupted.because(
                "the volume's sidecar or drive restarted while it was being filled; repeat the call",
            ));
        }
        Ok(())
    }
}

fn explain(error: SidecarError, uuid: Uuid, kind: &str, name: &str) -> Problem {
    match error {
        SidecarError::Refused(CommandError::NotFound(gone)) if gone == uuid => Code::Interrupted
            .because(format!(
                "{kind} {name} was deleted or moved meanwhile, or its drive is offline"
            )),
        error => error.into(),
    }
}
