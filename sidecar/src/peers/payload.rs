//! An extent's content, without the chunks that hold only zeros. That keeps copies thin.

use std::sync::Arc;

use davit_format::CHUNK_SIZE;
use davit_spdk::{Errno, Result};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payload {
    /// A bit for each of the extent's chunks that is left out.
    pub holes: u8,
    pub bytes: Arc<ByteBuf>,
    /// The offsets in the volume of blocks that could not be read.
    pub damaged: Vec<u64>,
}

pub type Digest = [u8; 32];

impl Payload {
    pub fn new(holes: u8, bytes: Vec<u8>) -> Self {
        let bytes = Arc::new(bytes.into());
        Self {
            holes,
            bytes,
            damaged: Vec::new(),
        }
    }

    pub fn zeros() -> Self {
        Self::new(u8::MAX, Vec::new())
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self::new(0, bytes.to_vec())
    }

    /// No client's request is as long.
    pub fn is_copy(&self) -> bool {
        self.length() >= CHUNK_SIZE
    }

    pub fn length(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// For an extent inside one chunk.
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
}
