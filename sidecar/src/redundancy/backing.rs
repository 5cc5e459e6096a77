//! Where a volume's requests go: to its mirror while it has one, and otherwise to its leg.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use arc_swap::ArcSwapOption;
use davit_spdk::{Buffer, PooledBuffer, Result};
use futures_util::future::join_all;

use super::mirror::Mirror;
use super::payload_io::write_chunk;
use crate::drive::Leg;

pub struct Backing {
    /// The leg that the volume was loaded with. After a move, this leg passes I/O on to its
    /// successor.
    leg: Arc<Leg>,
    mirror: ArcSwapOption<Mirror>,
    /// Spares volumes without a mirror the load of `mirror`.
    is_mirrored: AtomicBool,
}

impl Backing {
    pub fn new(leg: Arc<Leg>) -> Self {
        Self {
            leg,
            mirror: ArcSwapOption::empty(),
            is_mirrored: AtomicBool::new(false),
        }
    }

    pub fn mirror(&self) -> Option<Arc<Mirror>> {
        self.is_mirrored
            .load(SeqCst)
            .then(|| self.mirror.load_full())?
    }

    pub fn set_mirror(&self, mirror: Option<Arc<Mirror>>) {
        let is_mirrored = mirror.is_some();
        self.mirror.store(mirror);
        self.is_mirrored.store(is_mirrored, SeqCst);
    }

    pub async fn read<B: Buffer>(&self, mut buffer: B, offset: u64) -> (Result<()>, B) {
        if let Some(mirror) = self.mirror() {
            let result;
            (result, buffer) = mirror.read(buffer, offset).await;
            if is_final(result, &mirror) {
                return (result, buffer);
            }
        }
        self.leg.read(buffer, offset).await
    }

    pub async fn write<B: Buffer>(
        &self,
        mut buffer: B,
        offset: u64,
        durable: bool,
    ) -> (Result<()>, B) {
        if let Some(mirror) = self.mirror() {
            let result = mirror.write(buffer.bytes(), offset, durable).await;
            if is_final(result, &mirror) {
                return (result, buffer);
            }
        }
        self.leg.write(buffer, offset, durable).await
    }

    /// For bytes that are in no DMA memory.
    pub async fn write_chunk(&self, bytes: &[u8], offset: u64) -> Result<()> {
        if let Some(mirror) = self.mirror() {
            let piece = PooledBuffer::MAX_LENGTH;
            let pieces = bytes.chunks(piece).zip((offset..).step_by(piece));
            let writes = pieces.map(|(piece, offset)| mirror.write(piece, offset, false));
            let result = join_all(writes).await.into_iter().collect();
            if is_final(result, &mirror) {
                return result;
            }
        }
        write_chunk(&self.leg, offset, bytes, false).await
    }

    pub async fn zero(&self, bytes: Range<u64>) -> Result<()> {
        if let Some(mirror) = self.mirror() {
            let result = mirror.zero(bytes.clone()).await;
            if is_final(result, &mirror) {
                return result;
            }
        }
        self.leg.zero(bytes).await
    }

    pub async fn flush(&self) -> Result<()> {
        if let Some(mirror) = self.mirror() {
            let result = mirror.flush().await;
            if is_final(result, &mirror) {
                return result;
            }
        }
        self.leg.flush().await
    }
}

fn is_final(result: Result<()>, mirror: &Mirror) -> bool {
    result.is_ok() || !mirror.has_stopped_for_last_leg()
}
