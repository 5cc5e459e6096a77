//! An extent's content, without the clusters that hold only zeros. That keeps copies thin.

use std::ops::Range;
use std::sync::Arc;

use davit_format::CLUSTER_SIZE;
use davit_mirror::Extent;
use davit_spdk::{Buffer, Errno, Result, Scratch};
use futures_util::future::join_all;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::drive::{Leg, cut};

const PIECE: u64 = Scratch::LONGEST as u64;
static ZERO_PIECE: [u8; Scratch::LONGEST] = [0; Scratch::LONGEST];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payload {
    /// A bit for each of the extent's clusters that is left out.
    holes: u8,
    bytes: Arc<ByteBuf>,
}

pub type Digest = [u8; 32];

impl Payload {
    fn new(holes: u8, bytes: Vec<u8>) -> Self {
        let bytes = Arc::new(bytes.into());
        Self { holes, bytes }
    }

    pub fn zeros() -> Self {
        Self::new(u8::MAX, Vec::new())
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self::new(0, bytes.to_vec())
    }

    /// No client's request is as long.
    pub fn is_copy(&self) -> bool {
        self.weight() >= CLUSTER_SIZE
    }

    pub fn weight(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// For an extent inside one cluster.
    pub fn copy_to(&self, target: &mut [u8]) -> Result<()> {
        match self.holes & 1 {
            0 if self.bytes.len() == target.len() => target.copy_from_slice(&self.bytes),
            0 => return Err(Errno::EBADMSG),
            _ => target.fill(0),
        }
        Ok(())
    }

    pub fn digest(&self) -> Digest {
        let mut context = Context::new(&SHA256);
        context.update(&[self.holes]);
        context.update(&self.bytes);
        context.finish().as_ref().try_into().unwrap_or_default()
    }

    pub async fn read(leg: &Leg, extent: Extent) -> Result<Self> {
        let (mut holes, mut bytes) = (0, Vec::new());
        for (index, cluster) in cut(extent.bytes(), CLUSTER_SIZE).enumerate() {
            let before = bytes.len();
            if !leg.is_empty(cluster.clone()).await {
                bytes.resize(before + length(&cluster), 0);
                read_cluster(leg, cluster.start, &mut bytes[before..]).await?;
            }
            let is_zero = |piece: &[u8]| *piece == ZERO_PIECE[..piece.len()];
            if bytes[before..].chunks(Scratch::LONGEST).all(is_zero) {
                bytes.truncate(before);
                holes |= 1 << index;
            }
        }
        Ok(Self::new(holes, bytes))
    }

    pub async fn write(&self, leg: &Arc<Leg>, extent: Extent) -> Result<()> {
        let mut rest = &self.bytes[..];
        for (index, cluster) in cut(extent.bytes(), CLUSTER_SIZE).enumerate() {
            if self.holes >> index & 1 == 1 {
                Box::pin(leg.zero(cluster)).await?;
                continue;
            }
            match rest.split_off(..length(&cluster)).ok_or(Errno::EBADMSG)? {
                piece if piece.len() <= Scratch::LONGEST => {
                    write_piece(leg, cluster.start, piece).await?
                }
                bytes => Box::pin(write_cluster(leg, cluster.start, bytes)).await?,
            }
        }
        Ok(())
    }
}

fn length(bytes: &Range<u64>) -> usize {
    usize::try_from(bytes.end - bytes.start).unwrap_or(usize::MAX)
}

pub async fn read_cluster(leg: &Leg, start: u64, bytes: &mut [u8]) -> Result<()> {
    let read = async |(piece, index): (&mut [u8], u64)| {
        let scratch = Scratch::borrow(piece.len()).await?;
        let (result, mut scratch) = leg.read(scratch, start + index * PIECE).await;
        result.map(|()| piece.copy_from_slice(scratch.bytes()))
    };
    let pieces = bytes.chunks_mut(Scratch::LONGEST).zip(0..);
    join_all(pieces.map(read)).await.into_iter().collect()
}

/// What the leg shares with a snapshot stays shared if it is equal.
pub async fn write_cluster(leg: &Arc<Leg>, start: u64, bytes: &[u8]) -> Result<()> {
    if leg.inherits(start) {
        let mut present = vec![0; bytes.len()];
        if read_cluster(leg, start, &mut present).await.is_ok() && present == bytes {
            return Ok(());
        }
    }
    let pieces = bytes.chunks(Scratch::LONGEST).zip(0..);
    let writes = pieces.map(|(piece, index)| write_piece(leg, start + index * PIECE, piece));
    join_all(writes).await.into_iter().collect()
}

async fn write_piece(leg: &Arc<Leg>, offset: u64, piece: &[u8]) -> Result<()> {
    let mut scratch = Scratch::borrow(piece.len()).await?;
    scratch.bytes().copy_from_slice(piece);
    leg.write(scratch, offset).await.0
}
