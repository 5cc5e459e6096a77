//! One copy of a volume or snapshot on one drive. Any reactor reads and writes it, also while it
//! moves to another drive.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, PoisonError, RwLock};

use davit_format::CHUNK_SIZE;
use davit_spdk::{Buffer, Errno, Result, reactor};
use davit_store::{Diff, Error, ImageId, Scope};
use davit_types::Damage;
use tokio::sync::Notify;
use uuid::Uuid;

use super::barrier::{IoBarrier, IoGuard};
use super::damage::DamageMap;
use super::store_device::{BLOCK, Bytes, Store, errno};

pub struct Leg {
    pub uuid: Uuid,
    pub(super) store: Arc<Store>,
    pub(super) image: ImageId,
    pub(super) barrier: IoBarrier,
    pub(super) move_state: MoveState,
    damage: DamageMap,
    damage_changed: Arc<Notify>,
}

/// One step of a scrub, in bytes.
pub struct ScrubStep {
    pub damaged: Vec<Range<u64>>,
    /// Where the next step starts.
    pub end: u64,
}

/// The state of a leg's move to another drive. It changes only while the barrier is closed.
#[derive(Default)]
pub(super) struct MoveState {
    destination: RwLock<Option<Arc<Leg>>>,
    /// The bytes below this one have been copied, so changes to them go to the destination too. It
    /// is a multiple of a chunk.
    pub copied: AtomicU64,
    /// The destination missed a change, so it must not take over.
    pub failed: AtomicBool,
    /// The destination has taken over, and this leg only passes I/O on.
    pub done: AtomicBool,
}

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// What the leg has and its parent does not.
    pub own: u64,
    /// What deleting it would free.
    pub exclusive: u64,
}

impl Leg {
    pub(super) fn new(
        uuid: Uuid,
        store: &Arc<Store>,
        image: ImageId,
        changed: &Arc<Notify>,
    ) -> Self {
        Self {
            uuid,
            store: Arc::clone(store),
            image,
            barrier: IoBarrier::new(reactor::all().len()),
            move_state: MoveState::default(),
            damage: DamageMap::default(),
            damage_changed: Arc::clone(changed),
        }
    }

    pub fn usage(&self) -> Usage {
        let in_bytes = |it: davit_store::Usage| Usage {
            own: it.own * BLOCK,
            exclusive: it.exclusive * BLOCK,
        };
        (self.store.usage(self.image).map(in_bytes)).unwrap_or_default()
    }

    /// Whether these bytes are known to take no space.
    pub async fn is_empty(&self, bytes: Range<u64>) -> bool {
        let has_data = self.differs_from(None, bytes.clone()).await;
        match self.successor() {
            Some(destination) => Box::pin(destination.is_empty(bytes)).await,
            None => has_data == Ok(false),
        }
    }

    /// Whether any of these blocks is not shared with the other leg, or without one, takes space.
    pub async fn differs_from(&self, other: Option<&Self>, mut bytes: Range<u64>) -> Result<bool> {
        while !bytes.is_empty() {
            let diff = self.diff(other, bytes.clone()).await?;
            if !diff.extents.is_empty() {
                return Ok(true);
            }
            bytes.start = diff.end * BLOCK;
        }
        Ok(false)
    }

    /// Compares the start of these bytes. The result counts blocks.
    pub(super) async fn diff(&self, since: Option<&Self>, bytes: Range<u64>) -> Result<Diff> {
        if since.is_some_and(|it| !Arc::ptr_eq(&it.store, &self.store)) {
            return Err(Errno::EXDEV);
        }
        let (since, blocks) = (since.map(|it| it.image), blocks(bytes));
        (self.store.diff(self.image, since, blocks).await).map_err(errno)
    }

    /// A byte before which, from this one on, all is shared with the other leg, or without one,
    /// takes no space. After an error, it is the byte that was given.
    pub async fn skip_unchanged(&self, since: Option<&Self>, from: u64) -> u64 {
        let skip = async |leg: &Self, since| {
            leg.store
                .skip_unchanged(leg.image, since, from / BLOCK)
                .await
                .ok()
        };
        let next = match since {
            // In the middle of a move, they are known to be equal only where both are empty.
            Some(it) if !Arc::ptr_eq(&it.store, &self.store) => {
                skip(self, None).await.min(skip(it, None).await)
            }
            since => skip(self, since.map(|it| it.image)).await,
        };
        match self.successor() {
            Some(destination) => Box::pin(destination.skip_unchanged(since, from)).await,
            None => next.map_or(from, |block| from.max(block * BLOCK)),
        }
    }

    /// Those of these chunks in which any block is not shared with the other leg, in rising order.
    pub async fn changed_chunks(&self, other: &Self, chunks: Range<u64>) -> Result<Vec<u64>> {
        let (mut bytes, mut found) = (chunks.start * CHUNK_SIZE..chunks.end * CHUNK_SIZE, vec![]);
        while !bytes.is_empty() {
            let diff = self.diff(Some(other), bytes.clone()).await?;
            for (blocks, _) in diff.extents {
                let end = (blocks.end * BLOCK).div_ceil(CHUNK_SIZE);
                found.extend(blocks.start * BLOCK / CHUNK_SIZE..end);
            }
            bytes.start = diff.end * BLOCK;
        }
        found.dedup();
        Ok(found)
    }

    /// Those that have data, and some that have just been trimmed. It reads none of their maps.
    pub async fn used_chunks(&self, chunks: Range<u64>) -> Result<Vec<u64>> {
        (self.store.used_leaves(self.image, chunks).await).map_err(errno)
    }

    /// The buffer must not reach into the next chunk.
    pub async fn read<B: Buffer>(&self, buffer: B, offset: u64) -> (Result<()>, B) {
        let guard = self.enter().await;
        if let Some(destination) = self.successor() {
            drop(guard);
            return Box::pin(destination.read(buffer, offset)).await;
        }
        let read = self.store.read(self.image, offset / BLOCK, Bytes(buffer));
        let (result, Bytes(buffer)) = read.await;
        if let Err(Error::Damaged(block)) = result {
            self.note_damage(block * BLOCK..(block + 1) * BLOCK);
        }
        (result.map_err(errno), buffer)
    }

    /// The buffer must not reach into the next chunk. A crash leaves all of the write or none.
    pub async fn write<B: Buffer>(&self, buffer: B, offset: u64, durable: bool) -> (Result<()>, B) {
        let guard = self.enter().await;
        if let Some(destination) = self.successor() {
            drop(guard);
            return Box::pin(destination.write(buffer, offset, durable)).await;
        }
        let write = self
            .store
            .write(self.image, offset / BLOCK, Bytes(buffer), durable);
        let (result, Bytes(mut buffer)) = write.await;
        if result.is_ok() {
            self.note_replaced(offset..offset + buffer.bytes().len() as u64);
        }
        match self.destination_of(offset).filter(|_| result.is_ok()) {
            Some(destination) => {
                let (copied, buffer) = Box::pin(destination.write(buffer, offset, false)).await;
                self.note_copy(copied);
                (Ok(()), buffer)
            }
            None => (result.map_err(errno), buffer),
        }
    }

    pub async fn zero(&self, bytes: Range<u64>) -> Result<()> {
        let guard = self.enter().await;
        if let Some(destination) = self.successor() {
            drop(guard);
            return Box::pin(destination.zero(bytes)).await;
        }
        let trimmed = self.store.trim(self.image, blocks(bytes.clone())).await;
        let trimmed = trimmed
            .map(|()| self.note_replaced(bytes.clone()))
            .map_err(errno);
        if let Some(destination) = self.destination_of(bytes.start) {
            let copied = bytes.start..bytes.end.min(self.move_state.copied.load(SeqCst));
            self.note_copy(Box::pin(destination.zero(copied)).await.and(trimmed));
        }
        trimmed
    }

    /// Once the destination has taken over, it has every earlier write, durably.
    pub async fn flush(&self) -> Result<()> {
        let guard = self.enter().await;
        if let Some(destination) = self.successor() {
            drop(guard);
            return Box::pin(destination.flush()).await;
        }
        self.store.flush(self.image).await.map_err(errno)
    }

    /// Reads a few MiB from this byte on, which starts a chunk.
    pub async fn scrub(&self, scope: Scope, from: u64) -> Result<ScrubStep> {
        let step = (self.store.scrub(self.image, scope, from / BLOCK).await).map_err(errno)?;
        let in_bytes = |blocks: Range<u64>| blocks.start * BLOCK..blocks.end * BLOCK;
        let damaged: Vec<_> = step.damaged.into_iter().map(in_bytes).collect();
        damaged.iter().for_each(|it| self.note_damage(it.clone()));
        let end = step.end * BLOCK;
        Ok(ScrubStep { damaged, end })
    }

    /// For the copy of a damaged block.
    pub async fn mark_damaged(&self, offset: u64) -> Result<()> {
        let guard = self.enter().await;
        if let Some(destination) = self.successor() {
            drop(guard);
            return Box::pin(destination.mark_damaged(offset)).await;
        }
        if let Some(destination) = self.destination_of(offset) {
            self.note_copy(Box::pin(destination.mark_damaged(offset)).await);
        }
        (self.store.mark_damaged(self.image, offset / BLOCK).await).map_err(errno)?;
        self.note_damage(offset..offset + BLOCK);
        Ok(())
    }

    /// For the leg that takes another's place.
    pub(super) fn with_damage_of(mut self, other: &Self) -> Self {
        self.damage = other.damage.copy();
        self
    }

    pub fn damage(&self) -> Damage {
        self.damage.describe()
    }

    fn note_damage(&self, bytes: Range<u64>) {
        if self.damage.add(bytes.clone()) {
            tracing::error!("bytes {bytes:?} of {} are damaged", self.uuid);
            self.damage_changed.notify_one();
        }
    }

    pub(super) fn note_replaced(&self, bytes: Range<u64>) {
        if self.damage.remove(bytes) {
            self.damage_changed.notify_one();
        }
    }

    async fn enter(&self) -> IoGuard<'_> {
        self.barrier.enter(reactor::current_index()).await
    }

    /// The leg that has taken over from this one.
    pub fn successor(&self) -> Option<Arc<Self>> {
        (self.move_state.done.load(SeqCst)).then(|| self.destination())?
    }

    /// The leg that has a copy of the chunk at this offset.
    fn destination_of(&self, offset: u64) -> Option<Arc<Self>> {
        (offset < self.move_state.copied.load(SeqCst)).then(|| self.destination())?
    }

    fn destination(&self) -> Option<Arc<Self>> {
        let destination = self.move_state.destination.read();
        destination.unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn set_destination(&self, leg: Option<Arc<Self>>) {
        let destination = self.move_state.destination.write();
        *destination.unwrap_or_else(PoisonError::into_inner) = leg;
    }

    /// A failure of the copy fails the move, and not the client's request.
    fn note_copy(&self, result: Result<()>) {
        self.move_state.failed.fetch_or(result.is_err(), SeqCst);
    }
}

fn blocks(bytes: Range<u64>) -> Range<u64> {
    bytes.start / BLOCK..bytes.end / BLOCK
}
