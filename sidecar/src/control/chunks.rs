//! Commands that read snapshots and fill volumes, below the encryption.

use std::ops::Range;
use std::sync::Arc;

use davit_format::CHUNK_SIZE as CHUNK_BYTES;
use davit_sidecar_protocol::{ChunkCommand, CommandError, Reply, Response};
use davit_spdk::{Errno, Result};
use davit_types::chunks::{CHUNK_SIZE, ChunkState, MAX_DIFF_CHUNKS};
use uuid::Uuid;

use crate::drive::Leg;
use crate::node::{CommandResult, Node, Snapshot, failed};
use crate::redundancy::{Backing, read_chunk};

const _: () = assert!(CHUNK_SIZE as u64 == CHUNK_BYTES);

impl Node {
    pub(super) async fn handle_chunks(
        &self,
        command: ChunkCommand,
        payload: &mut Vec<u8>,
    ) -> Reply {
        match command {
            ChunkCommand::Diff {
                snapshot,
                since,
                chunks,
            } => (self.diff(snapshot, since, chunks).await).map(Response::Diff),
            ChunkCommand::Read { snapshot, chunk } => {
                *payload = self.read_snapshot_chunk(snapshot, chunk).await?;
                Ok(Response::Chunk)
            }
            ChunkCommand::Write { volume, chunk } => {
                let content = std::mem::take(payload);
                let write = async |backing: &Backing, bytes: Range<u64>| {
                    backing.write_chunk(&content, bytes.start).await
                };
                self.change_chunks(volume, only(chunk), write).await
            }
            ChunkCommand::Zero { volume, chunks } => {
                self.change_chunks(volume, chunks, Backing::zero).await
            }
            ChunkCommand::Flush { volume } => {
                let flush = async |backing: &Backing, _| backing.flush().await;
                self.change_chunks(volume, 0..0, flush).await
            }
        }
    }

    async fn diff(
        &self,
        snapshot: Uuid,
        since: Option<Uuid>,
        chunks: Range<u64>,
    ) -> CommandResult<Vec<ChunkState>> {
        let snapshot = self.snapshot(snapshot)?;
        bytes_of(&chunks, snapshot.record.size)?;
        if chunks.end - chunks.start > MAX_DIFF_CHUNKS {
            return Err(CommandError::Malformed("the diff is too long".to_owned()));
        }
        let leg = self.leg_of(&snapshot).await?;
        let other = match since.map(|uuid| self.snapshot(uuid)).transpose()? {
            Some(other) if other.drive.id != snapshot.drive.id => {
                Err(CommandError::ForeignSnapshot)?
            }
            Some(other) => Some(self.leg_of(&other).await?),
            None => None,
        };
        // Nothing is awaited from here on, so neither can be deleted or moved meanwhile.
        (other.iter().chain([&leg])).try_for_each(|it| require_current(it))?;
        let state = |chunk| match (
            leg.physical_chunk(chunk),
            other.as_ref().and_then(|it| it.physical_chunk(chunk)),
        ) {
            (None, None) => ChunkState::Empty,
            (None, Some(_)) => ChunkState::Cleared,
            (ours, theirs) if ours == theirs => ChunkState::Same,
            _ => ChunkState::Changed,
        };
        Ok(chunks.map(state).collect())
    }

    async fn read_snapshot_chunk(&self, snapshot: Uuid, chunk: u64) -> CommandResult<Vec<u8>> {
        let snapshot = self.snapshot(snapshot)?;
        let start = bytes_of(&only(chunk), snapshot.record.size)?.start;
        let (leg, mut bytes) = (self.leg_of(&snapshot).await?, vec![0; CHUNK_SIZE]);
        (read_chunk(&leg, start, &mut bytes).await).map_err(failed("read the snapshot"))?;
        // If the snapshot has gone meanwhile, the chunk may be another volume's by now.
        require_current(&leg).map(|()| bytes)
    }

    async fn leg_of(&self, Snapshot { record, drive }: &Snapshot) -> CommandResult<Arc<Leg>> {
        self.require_not_evacuating(drive)?;
        (drive.known_leg(record.uuid).await).map_err(failed("open the snapshot"))
    }

    async fn change_chunks(
        &self,
        uuid: Uuid,
        chunks: Range<u64>,
        change: impl AsyncFnOnce(&Backing, Range<u64>) -> Result<()>,
    ) -> Reply {
        let volume = self.volume(uuid)?;
        let (bytes, load) = (bytes_of(&chunks, volume.record.size)?, volume.io.load);
        match change(&volume.io.backing, bytes).await {
            Ok(()) => Ok(Response::Changed { load }),
            Err(Errno::ENOSPC) => Err(CommandError::NoSpace(volume.drive.id)),
            Err(Errno::ENOLINK) => Err(CommandError::NotHead),
            Err(errno) => Err(failed("write the volume")(errno)),
        }
    }
}

fn only(chunk: u64) -> Range<u64> {
    chunk..chunk.saturating_add(1)
}

fn bytes_of(chunks: &Range<u64>, size: u64) -> CommandResult<Range<u64>> {
    if chunks.start > chunks.end || chunks.end > size / CHUNK_BYTES {
        let reason = format!("chunks {chunks:?} do not lie within {size} bytes");
        return Err(CommandError::Malformed(reason));
    }
    Ok(chunks.start * CHUNK_BYTES..chunks.end * CHUNK_BYTES)
}

fn require_current(leg: &Leg) -> CommandResult<()> {
    match leg.is_deleted() || leg.successor().is_some() {
        true => Err(CommandError::NotFound(leg.uuid)),
        false => Ok(()),
    }
}
