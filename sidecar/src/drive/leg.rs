//! One thin copy of a volume on one drive. Any reactor reads and writes it.
//!
//! I/O to a chunk that the leg has goes straight to the drive. A change of the chunk map is a
//! request to the drive, on the main reactor.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, PoisonError, RwLock};

use davit_format::CHUNK_SIZE;
use davit_spdk::blob::Blob;
use davit_spdk::disk::Direction;
use davit_spdk::{Buffer, Errno, Result, reactor};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::barrier::{IoBarrier, IoGuard};
use super::block_device::BlockDevice;
use super::map::{Chunk, ChunkMap, PhysicalChunk};
use super::span::{self, Span};

pub struct Leg {
    pub uuid: Uuid,
    pub device: Arc<BlockDevice>,
    pub(super) map: ChunkMap,
    pub(super) barrier: IoBarrier,
    pub(super) move_state: MoveState,
    /// The leg's blob is deleted, though a move that failed may still pass writes on to the leg.
    deleted: AtomicBool,
    store_start: u64,
    own_chunks: AtomicU64,
    map_requests: mpsc::UnboundedSender<MapRequest>,
}

/// The state of a leg's move to another drive. It changes only while the barrier is closed.
#[derive(Default)]
pub(super) struct MoveState {
    destination: RwLock<Option<Arc<Leg>>>,
    /// The chunks below this one have been copied, so changes to them go to the destination too.
    pub copied: AtomicU64,
    /// The destination missed a change, so it must not take over.
    pub failed: AtomicBool,
    /// The destination has taken over, and this leg only passes I/O on.
    pub done: AtomicBool,
}

/// A change to a leg's chunk map.
pub(super) enum MapChange {
    /// Makes a chunk the leg's own, without changing what it reads as.
    Allocate(u64),
    /// Makes chunks read as zeros, and releases those that it can.
    Clear(Range<u64>),
}

pub(super) struct MapRequest {
    pub leg: Arc<Leg>,
    pub change: MapChange,
    pub done: oneshot::Sender<Result<()>>,
}

/// Where a change goes.
enum Route<'a> {
    /// To this offset on the drive, for as long as the guard is held.
    Here(IoGuard<'a>, u64),
    Moved(Arc<Leg>),
}

impl Leg {
    pub(super) fn new(
        uuid: Uuid,
        device: Arc<BlockDevice>,
        store_start: u64,
        map_requests: mpsc::UnboundedSender<MapRequest>,
    ) -> Self {
        Self {
            uuid,
            device,
            map: ChunkMap::default(),
            barrier: IoBarrier::new(reactor::all().len()),
            move_state: MoveState::default(),
            deleted: AtomicBool::new(false),
            store_start,
            own_chunks: 0.into(),
            map_requests,
        }
    }

    pub fn used(&self) -> u64 {
        self.own_chunks.load(SeqCst) * CHUNK_SIZE
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted.load(SeqCst)
    }

    /// Whether the chunks of these bytes take no space.
    pub async fn is_empty(&self, bytes: Range<u64>) -> bool {
        let chunks = bytes.start / CHUNK_SIZE..bytes.end.div_ceil(CHUNK_SIZE);
        let has_data = self.has_data(chunks).await;
        match self.successor() {
            Some(destination) => Box::pin(destination.is_empty(bytes)).await,
            None => !has_data,
        }
    }

    /// Where a chunk lies on the drive, unless it takes no space.
    pub fn physical_chunk(&self, chunk: u64) -> Option<PhysicalChunk> {
        match self.map.get(chunk) {
            Chunk::Empty => None,
            Chunk::Own(physical) | Chunk::Inherited(physical) => Some(physical),
        }
    }

    /// Whether the chunk at this offset is a snapshot's.
    pub fn inherits(&self, offset: u64) -> bool {
        match self.successor() {
            Some(destination) => destination.inherits(offset),
            None => matches!(self.map.get(offset / CHUNK_SIZE), Chunk::Inherited(_)),
        }
    }

    /// The buffer must not reach into the next chunk.
    pub async fn read<B: Buffer>(&self, mut buffer: B, offset: u64) -> (Result<()>, B) {
        let guard = self.enter().await;
        if let Some(destination) = self.successor() {
            drop(guard);
            return Box::pin(destination.read(buffer, offset)).await;
        }
        match self.map.get(offset / CHUNK_SIZE) {
            Chunk::Empty => {
                buffer.bytes().fill(0);
                (Ok(()), buffer)
            }
            Chunk::Own(physical) | Chunk::Inherited(physical) => {
                self.device
                    .transfer(Direction::Read, buffer, self.locate(physical, offset))
                    .await
            }
        }
    }

    /// The buffer must not reach into the next chunk.
    pub async fn write<B: Buffer>(self: &Arc<Self>, buffer: B, offset: u64) -> (Result<()>, B) {
        let (_guard, on_drive) = match self.route(offset).await {
            Ok(Route::Here(guard, on_drive)) => (guard, on_drive),
            Ok(Route::Moved(destination)) => {
                return Box::pin(destination.write(buffer, offset)).await;
            }
            Err(errno) => return (Err(errno), buffer),
        };
        let (result, buffer) = self
            .device
            .transfer(Direction::Write, buffer, on_drive)
            .await;
        let Some(destination) = self.destination_of(offset / CHUNK_SIZE) else {
            return (result, buffer);
        };
        let (copied, buffer) = Box::pin(destination.write(buffer, offset)).await;
        self.note_copy(copied.and(result));
        (result, buffer)
    }

    pub async fn zero(self: &Arc<Self>, bytes: Range<u64>) -> Result<()> {
        for span in span::split(bytes) {
            match span {
                Span::Whole(chunks) => self.clear(chunks).await?,
                Span::Part(bytes) => self.zero_part(bytes).await?,
            }
        }
        Ok(())
    }

    /// Once the destination has taken over, it has every earlier write, durably.
    pub async fn flush(&self) -> Result<()> {
        match self.successor() {
            Some(destination) => Box::pin(destination.flush()).await,
            None => self.device.flush().await,
        }
    }

    async fn clear(self: &Arc<Self>, chunks: Range<u64>) -> Result<()> {
        let cleared = if self.has_data(chunks.clone()).await {
            self.request(MapChange::Clear(chunks.clone())).await
        } else {
            Ok(())
        };
        // Either the drive cleared the destination's chunks too, or the destination had taken over
        // by then.
        match self.successor() {
            Some(destination) => Box::pin(destination.clear(chunks)).await,
            None => cleared,
        }
    }

    async fn zero_part(self: &Arc<Self>, bytes: Range<u64>) -> Result<()> {
        let chunk = bytes.start / CHUNK_SIZE;
        if !self.has_data(chunk..chunk + 1).await && self.successor().is_none() {
            return Ok(());
        }
        match self.route(bytes.start).await? {
            Route::Moved(destination) => Box::pin(destination.zero_part(bytes)).await,
            Route::Here(_guard, on_drive) => {
                let result = self
                    .device
                    .write_zeroes(on_drive, bytes.end - bytes.start)
                    .await;
                if let Some(destination) = self.destination_of(chunk) {
                    self.note_copy(Box::pin(destination.zero_part(bytes)).await.and(result));
                }
                result
            }
        }
    }

    async fn route(self: &Arc<Self>, offset: u64) -> Result<Route<'_>> {
        let chunk = offset / CHUNK_SIZE;
        let mut allocated = Ok(());
        loop {
            let guard = self.enter().await;
            if let Some(destination) = self.successor() {
                return Ok(Route::Moved(destination));
            }
            allocated?;
            if self.deleted.load(SeqCst) {
                return Err(Errno::ENOENT);
            }
            if let Chunk::Own(physical) = self.map.get(chunk) {
                return Ok(Route::Here(guard, self.locate(physical, offset)));
            }
            // The drive may be waiting to close the barrier.
            drop(guard);
            allocated = self.request(MapChange::Allocate(chunk)).await;
        }
    }

    async fn request(self: &Arc<Self>, change: MapChange) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        let leg = Arc::clone(self);
        let sent = self.map_requests.send(MapRequest { leg, change, done });
        sent.map_err(|_| Errno::ENODEV)?;
        outcome.await.unwrap_or(Err(Errno::ENODEV))
    }

    async fn enter(&self) -> IoGuard<'_> {
        self.barrier.enter(reactor::current_index()).await
    }

    pub(super) fn locate(&self, physical: PhysicalChunk, offset: u64) -> u64 {
        self.store_start + physical * CHUNK_SIZE + offset % CHUNK_SIZE
    }

    /// The leg that has taken over from this one.
    pub fn successor(&self) -> Option<Arc<Self>> {
        (self.move_state.done.load(SeqCst)).then(|| self.destination())?
    }

    /// The leg that has a copy of this chunk.
    pub(super) fn destination_of(&self, chunk: u64) -> Option<Arc<Self>> {
        (chunk < self.move_state.copied.load(SeqCst)).then(|| self.destination())?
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
    pub(super) fn note_copy(&self, result: Result<()>) {
        self.move_state.failed.fetch_or(result.is_err(), SeqCst);
    }

    /// Afterwards nothing writes to the leg's chunks.
    pub(super) async fn mark_deleted(&self) {
        let _closed = self.barrier.close().await;
        self.deleted.store(true, SeqCst);
    }

    /// Waits at the barrier, which a release keeps closed until the drive has been told.
    async fn has_data(&self, mut chunks: Range<u64>) -> bool {
        let _guard = self.enter().await;
        chunks.any(|chunk| self.map.get(chunk) != Chunk::Empty)
    }

    /// Brings the map in line with the blob.
    pub(super) fn update_map(&self, blob: &Blob, chunks: Range<u64>) {
        let has_parent = blob.parent().is_some();
        for chunk in chunks {
            let inherited = || {
                has_parent
                    .then(|| blob.inherited_cluster(chunk))?
                    .map(Chunk::Inherited)
            };
            let state = blob
                .physical_cluster(chunk)
                .map(Chunk::Own)
                .or_else(inherited);
            self.map.set(chunk, state.unwrap_or(Chunk::Empty));
        }
        self.own_chunks.store(blob.own_clusters(), SeqCst);
    }
}
