//! Reads and writes a leg from ordinary memory, through the reactor's DMA buffers.

use std::ops::Range;

use davit_format::{BLOCK_SIZE, CHUNK_SIZE};
use davit_mirror::{Extent, Write};
use davit_spdk::{Buffer, Errno, PooledBuffer, Result};
use futures_util::future::join_all;

use crate::drive::{Leg, cut};
use crate::peers::Payload;

const BLOCK: usize = BLOCK_SIZE as usize;
const PIECE_LENGTH: usize = PooledBuffer::MAX_LENGTH;
const PIECE: u64 = PIECE_LENGTH as u64;
static ZERO_PIECE: [u8; PIECE_LENGTH] = [0; PIECE_LENGTH];

pub async fn read_payload(leg: &Leg, extent: Extent, past_damage: bool) -> Result<Payload> {
    let (mut holes, mut bytes, mut damaged) = (0, Vec::new(), Vec::new());
    for (index, chunk) in cut(extent.bytes(), CHUNK_SIZE).enumerate() {
        let before = bytes.len();
        if !leg.is_empty(chunk.clone()).await {
            bytes.resize(before + length(&chunk), 0);
            let target = &mut bytes[before..];
            match read_chunk(leg, chunk.start, target).await {
                Err(Errno::ENODATA) if past_damage => {
                    damaged.extend(read_singly(leg, chunk.start, target).await?)
                }
                result => result?,
            }
        }
        let is_zero = |piece: &[u8]| *piece == ZERO_PIECE[..piece.len()];
        if bytes[before..].chunks(PIECE_LENGTH).all(is_zero) {
            bytes.truncate(before);
            holes |= 1 << index;
        }
    }
    Ok(Payload {
        damaged,
        ..Payload::new(holes, bytes)
    })
}

/// Returns the offsets of the damaged blocks.
async fn read_singly(leg: &Leg, start: u64, bytes: &mut [u8]) -> Result<Vec<u64>> {
    let mut damaged = Vec::new();
    for (block, offset) in bytes.chunks_mut(BLOCK).zip((start..).step_by(BLOCK)) {
        match read_chunk(leg, offset, block).await {
            Err(Errno::ENODATA) => damaged.push(offset),
            result => result?,
        }
    }
    Ok(damaged)
}

pub async fn write_payload(write: &Write<Payload>, leg: &Leg) -> Result<()> {
    let mut rest = &write.data.bytes[..];
    for (index, chunk) in cut(write.extent.bytes(), CHUNK_SIZE).enumerate() {
        if write.data.holes >> index & 1 == 1 {
            Box::pin(leg.zero(chunk)).await?;
            continue;
        }
        match rest.split_off(..length(&chunk)).ok_or(Errno::EBADMSG)? {
            piece if piece.len() <= PIECE_LENGTH => write_piece(leg, chunk.start, piece).await?,
            bytes => Box::pin(write_chunk(leg, chunk.start, bytes, write.atomic)).await?,
        }
    }
    for offset in &write.data.damaged {
        let is_inside = write.extent.bytes().contains(offset);
        is_inside.then_some(()).ok_or(Errno::EBADMSG)?;
        Box::pin(leg.mark_damaged(*offset)).await?;
    }
    Ok(())
}

fn length(bytes: &Range<u64>) -> usize {
    usize::try_from(bytes.end - bytes.start).unwrap_or(usize::MAX)
}

pub async fn read_chunk(leg: &Leg, start: u64, bytes: &mut [u8]) -> Result<()> {
    let read = async |(piece, index): (&mut [u8], u64)| {
        let buffer = PooledBuffer::borrow(piece.len()).await?;
        let (result, mut buffer) = leg.read(buffer, start + index * PIECE).await;
        result.map(|()| piece.copy_from_slice(buffer.bytes()))
    };
    let pieces = bytes.chunks_mut(PIECE_LENGTH).zip(0..);
    join_all(pieces.map(read)).await.into_iter().collect()
}

/// Writes only the blocks that differ, and trims those of zeros. So the copy of a volume takes no
/// more space than the volume, and shares as much with its snapshots. An `atomic` write changes
/// each piece in one step, and so also takes the blocks between two that differ.
pub async fn write_chunk(leg: &Leg, start: u64, bytes: &[u8], atomic: bool) -> Result<()> {
    let mut present = vec![0; bytes.len()];
    let is_known = read_chunk(leg, start, &mut present).await.is_ok();
    let action = |(new, old): (&[u8], &[u8])| match new {
        _ if is_known && new == old => Action::Keep,
        _ if *new == ZERO_PIECE[..new.len()] => Action::Trim,
        _ => Action::Write,
    };
    let actions = bytes.chunks(BLOCK).zip(present.chunks(BLOCK)).map(action);
    let (mut actions, mut rest) = (Vec::from_iter(actions), bytes);
    if atomic {
        actions.chunks_mut(PIECE_LENGTH / BLOCK).for_each(join_runs);
    }
    let pieces = actions.chunks(PIECE_LENGTH / BLOCK);
    let apply = pieces.flat_map(|it| it.chunk_by(Action::eq)).map(|run| {
        let offset = start + (bytes.len() - rest.len()) as u64;
        let piece = rest.split_off(..run.len() * BLOCK);
        async move {
            match (run[0], piece.ok_or(Errno::EINVAL)?) {
                (Action::Keep, _) => Ok(()),
                (Action::Trim, piece) => leg.zero(offset..offset + piece.len() as u64).await,
                (Action::Write, piece) => write_piece(leg, offset, piece).await,
            }
        }
    });
    join_all(apply).await.into_iter().collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Keep,
    Trim,
    Write,
}

/// Leaves at most one run that changes anything.
fn join_runs(actions: &mut [Action]) {
    let is_change = |it: &Action| *it != Action::Keep;
    let ends = (actions.iter().position(is_change)).zip(actions.iter().rposition(is_change));
    if let Some(span) = ends.map(|(first, last)| &mut actions[first..=last])
        && span.iter().any(|it| *it != Action::Trim)
    {
        span.fill(Action::Write);
    }
}

async fn write_piece(leg: &Leg, offset: u64, piece: &[u8]) -> Result<()> {
    let mut buffer = PooledBuffer::borrow(piece.len()).await?;
    buffer.bytes().copy_from_slice(piece);
    leg.write(buffer, offset, false).await.0
}

#[cfg(test)]
mod tests {
    use super::Action::{Keep, Trim, Write};
    use super::*;

    #[test]
    fn an_atomic_piece_is_one_write_or_one_trim() {
        for (mut actions, wanted) in [
            ([Keep, Write, Keep, Trim], [Keep, Write, Write, Write]),
            ([Trim, Keep, Trim, Keep], [Write, Write, Write, Keep]),
            ([Keep, Trim, Trim, Keep], [Keep, Trim, Trim, Keep]),
            ([Keep; 4], [Keep; 4]),
        ] {
            join_runs(&mut actions);
            assert_eq!(actions, wanted);
        }
    }
}
