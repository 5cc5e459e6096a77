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
            ChunkCommand::SkipUnchanged {
                snapshot,
                since,
                chunk,
            } => {
                let open = |uuid| self.leg_of(&self.snapshot(uuid)?);
                let (leg, since) = (open(snapshot)?, since.map(open).transpose()?);
                let next = leg.skip_unchanged(since.as_deref(), chunk.saturating_mul(CHUNK_BYTES));
                Ok(Response::Skipped(next.await / CHUNK_BYTES))
            }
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
        let leg = self.leg_of(&snapshot)?;
        let other = match since.map(|uuid| self.snapshot(uuid)).transpose()? {
            Some(other) if other.drive.id != snapshot.drive.id => {
                Err(CommandError::ForeignSnapshot)?
            }
            Some(other) => Some(self.leg_of(&other)?),
            None => None,
        };
        let states = chunk_states(&leg, other.as_deref(), chunks).await;
        states.map_err(unreadable(&snapshot))
    }

    async fn read_snapshot_chunk(&self, snapshot: Uuid, chunk: u64) -> CommandResult<Vec<u8>> {
        let snapshot = self.snapshot(snapshot)?;
        let start = bytes_of(&only(chunk), snapshot.record.size)?.start;
        let (leg, mut bytes) = (self.leg_of(&snapshot)?, vec![0; CHUNK_SIZE]);
        let read = read_chunk(&leg, start, &mut bytes).await;
        read.map(|()| bytes).map_err(unreadable(&snapshot))
    }

    fn leg_of(&self, Snapshot { record, drive }: &Snapshot) -> CommandResult<Arc<Leg>> {
        self.require_not_evacuating(drive)?;
        drive.leg(record.uuid).map_err(failed("open the snapshot"))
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

async fn chunk_states(
    leg: &Leg,
    other: Option<&Leg>,
    chunks: Range<u64>,
) -> Result<Vec<ChunkState>> {
    let used = leg.used_chunks(chunks.clone()).await?;
    let changed = match other {
        Some(other) => leg.changed_chunks(other, chunks.clone()).await?,
        None => used.clone(),
    };
    let mut states = Vec::new();
    for chunk in chunks {
        let is_in = |list: &[u64]| list.binary_search(&chunk).is_ok();
        let bytes = chunk * CHUNK_BYTES..(chunk + 1) * CHUNK_BYTES;
        states.push(match (is_in(&changed), is_in(&used)) {
            (true, true) if leg.differs_from(None, bytes).await? => ChunkState::Changed,
            (true, _) if other.is_some() => ChunkState::Cleared,
            (false, true) => ChunkState::Same,
            _ => ChunkState::Empty,
        });
    }
    Ok(states)
}

fn unreadable(snapshot: &Snapshot) -> impl Fn(Errno) -> CommandError {
    |errno| match errno {
        Errno::ENOENT => CommandError::NotFound(snapshot.record.uuid),
        errno => failed("read the snapshot")(errno),
    }
}
