//! Serves the blobstore's I/O.
//!
//! This adds the flushes that the blobstore never sends. It also keeps the metadata in memory, for
//! two reasons. Recovery would read the metadata a page at a time. And the blobstore overlooks some
//! failures of metadata I/O and cannot be unloaded after others, so it never sees any: the device
//! fails instead, and the blobstore goes on in memory.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use davit_format::{CHUNK_SIZE, DataArea, Extent};
use davit_spdk::blob::{BLOCK_SIZE, DeviceOperation, DeviceRequest, Store};
use davit_spdk::reactor::Pool;
use davit_spdk::{Errno, Result};
use futures_util::{StreamExt, stream};

use super::block_device::{BlockDevice, DeviceFailure};
use super::map::PhysicalChunk;
use super::scan::scan;

const PAGE: usize = BLOCK_SIZE as usize;
static ZERO_PAGE: [u8; PAGE] = [0; PAGE];

/// Deleting a scattered volume discards each of its chunks at once.
const REQUESTS_AT_ONCE: usize = 64;

pub struct StoreIo {
    device: Arc<BlockDevice>,
    start: u64,
    /// The offset in the store at which data starts. Until the store has loaded it is a bound.
    metadata_end: Cell<u64>,
    /// The metadata pages that are not zeros, by offset.
    pages: RefCell<BTreeMap<u64, Box<[u8]>>>,
    writes_done: Cell<u64>,
    writes_flushed: Cell<u64>,
    /// The store turns every failure into `EIO`.
    data_error: Cell<Option<Errno>>,
    /// Free chunks that are known to hold zeros, durably.
    cleared: RefCell<HashSet<PhysicalChunk>>,
}

impl StoreIo {
    /// Makes an empty store.
    pub async fn format(device: Arc<BlockDevice>, area: &DataArea) -> Result<()> {
        let io = Self::new(device, area);
        let cluster_size = u32::try_from(CHUNK_SIZE).map_err(|_| Errno::EINVAL)?;
        let store = Store::create(
            area.blobstore.length,
            cluster_size,
            area.metadata_pages,
            io.handler(),
        );
        store.await?.unload().await?;
        io.flush().await
    }

    pub async fn load(device: Arc<BlockDevice>, area: &DataArea) -> Result<(Rc<Self>, Store)> {
        let io = Self::new(device, area);
        let metadata = Extent {
            start: io.start,
            length: io.metadata_end.get(),
        };
        scan(&io.device, metadata, PAGE, |offset, page| {
            if page != ZERO_PAGE {
                io.pages.borrow_mut().insert(offset, page.into());
            }
        })
        .await?;
        let store = Store::load(area.blobstore.length, io.handler()).await?;
        io.metadata_end
            .set(area.blobstore.length - store.data_clusters() * CHUNK_SIZE);
        io.pages.borrow_mut().split_off(&io.metadata_end.get());
        Ok((io, store))
    }

    fn new(device: Arc<BlockDevice>, area: &DataArea) -> Rc<Self> {
        // The pages follow a super block and three bitmaps, of chunks or of pages.
        let pages = u64::from(area.metadata_pages);
        let bitmaps = 3 * (pages + area.blobstore.length / CHUNK_SIZE) / 8;
        let metadata_end =
            ((pages + 8) * u64::from(BLOCK_SIZE) + bitmaps).next_multiple_of(CHUNK_SIZE);
        Rc::new(Self {
            device,
            start: area.blobstore.start,
            metadata_end: metadata_end.into(),
            pages: RefCell::default(),
            // A killed sidecar may have left writes in the drive's cache.
            writes_done: Cell::new(1),
            writes_flushed: Cell::new(0),
            data_error: Cell::new(None),
            cleared: RefCell::default(),
        })
    }

    fn handler(self: &Rc<Self>) -> impl Fn(DeviceRequest) + 'static {
        let io = Rc::clone(self);
        let workers = Pool::new(REQUESTS_AT_ONCE, async move |request| {
            io.serve(request).await
        });
        move |request| workers.submit(request)
    }

    /// Makes the store's completed writes durable, and fails if any of them failed.
    pub async fn flush(&self) -> Result<()> {
        let done = self.writes_done.get();
        if self.writes_flushed.get() < done || self.device.has_failed() {
            self.device.flush().await?;
            self.writes_flushed.set(done.max(self.writes_flushed.get()));
        }
        Ok(())
    }

    /// Says that the store's next step does not depend on any earlier one being durable.
    pub fn skip_next_flush(&self) {
        self.writes_flushed.set(self.writes_done.get());
    }

    /// Why the last allocation could not fill its chunk.
    pub fn take_data_error(&self) -> Option<Errno> {
        self.data_error.take()
    }

    pub fn is_cleared(&self, physical: PhysicalChunk) -> bool {
        self.cleared.borrow().contains(&physical)
    }

    /// Clears free chunks ahead of their allocation, with one flush for all of them.
    pub async fn clear(&self, mut physical_chunks: Vec<PhysicalChunk>) -> Result<()> {
        physical_chunks.retain(|physical| !self.is_cleared(*physical));
        for run in runs(&physical_chunks) {
            self.device
                .write_zeroes(self.start + run.start, run.length)
                .await?;
        }
        self.device.flush().await?;
        self.cleared.borrow_mut().extend(physical_chunks);
        Ok(())
    }

    /// Tells the drive of chunks that have become free.
    pub async fn discard(&self, mut physical_chunks: Vec<PhysicalChunk>) {
        physical_chunks.sort_unstable();
        let discard = |run: Extent| self.device.discard(self.start + run.start, run.length);
        stream::iter(runs(&physical_chunks))
            .for_each_concurrent(REQUESTS_AT_ONCE, discard)
            .await;
    }

    async fn serve(&self, mut request: DeviceRequest) {
        let bytes = request.offset..request.offset + request.length;
        let is_metadata = bytes.start < self.metadata_end.get();
        let result = match request.operation {
            DeviceOperation::Read if is_metadata => return self.read_cached(request),
            DeviceOperation::Read => self.read(bytes, request.bytes()).await,
            DeviceOperation::Discard => {
                // A discarded chunk may read as anything, so its mapping must be gone for good.
                if self.flush().await.is_ok() {
                    self.device
                        .discard(self.start + bytes.start, request.length)
                        .await;
                }
                Ok(())
            }
            _ if is_metadata => {
                self.write_metadata(bytes, request.bytes()).await;
                Ok(())
            }
            _ => self.fill_new_chunk(bytes, request.bytes()).await,
        };
        self.data_error.update(|earlier| earlier.or(result.err()));
        request.complete(result);
    }

    async fn read(&self, bytes: Range<u64>, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(
            &self
                .device
                .read(self.start + bytes.start, bytes.end - bytes.start)
                .await?,
        );
        Ok(())
    }

    fn read_cached(&self, mut request: DeviceRequest) {
        for (offset, page) in (request.offset..)
            .step_by(PAGE)
            .zip(request.bytes().chunks_mut(PAGE))
        {
            page.copy_from_slice(
                self.pages
                    .borrow()
                    .get(&offset)
                    .map_or(&ZERO_PAGE[..], |known| known),
            );
        }
        request.complete(Ok(()));
    }

    /// The blobstore orders its steps by waiting for each, which a volatile cache undoes. So all
    /// that came before is flushed first.
    async fn write_metadata(&self, bytes: Range<u64>, data: &[u8]) {
        self.pages
            .borrow_mut()
            .extract_if(bytes.clone(), |_, _| true)
            .for_each(drop);
        self.pages.borrow_mut().extend(
            bytes
                .clone()
                .step_by(PAGE)
                .zip(data.chunks(PAGE).map(Box::from)),
        );
        let write = async {
            self.flush().await?;
            self.write(bytes, data).await
        };
        if let Err(errno) = write.await {
            self.device.fail(DeviceFailure::Metadata(errno));
        }
    }

    /// The store writes data only to a chunk that it is allocating.
    async fn fill_new_chunk(&self, bytes: Range<u64>, data: &[u8]) -> Result<()> {
        let was_cleared = self
            .cleared
            .borrow_mut()
            .remove(&(bytes.start / CHUNK_SIZE));
        if was_cleared && data.is_empty() {
            Ok(())
        } else {
            self.write(bytes, data).await
        }
    }

    /// Without data it writes zeros.
    async fn write(&self, bytes: Range<u64>, data: &[u8]) -> Result<()> {
        match data {
            [] => {
                self.device
                    .write_zeroes(self.start + bytes.start, bytes.end - bytes.start)
                    .await?
            }
            _ => self.device.write(self.start + bytes.start, data).await?,
        }
        self.writes_done.update(|done| done + 1);
        Ok(())
    }
}

/// Joins neighbours among sorted chunks.
fn runs(physical_chunks: &[PhysicalChunk]) -> impl Iterator<Item = Extent> {
    let extent = |run: &[PhysicalChunk]| Extent {
        start: run[0] * CHUNK_SIZE,
        length: run.len() as u64 * CHUNK_SIZE,
    };
    physical_chunks
        .chunk_by(|physical, next| physical + 1 == *next)
        .map(extent)
}
