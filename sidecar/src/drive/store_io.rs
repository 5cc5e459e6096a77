//! The blobstore's way to the drive. It adds the flushes that the blobstore never sends, and reads
//! metadata ahead for a recovery that would fetch it a page at a time.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use davit_format::{CLUSTER_SIZE, DataArea, Extent};
use davit_spdk::Result;
use davit_spdk::blob::{BLOCK_SIZE, DeviceOperation, DeviceRequest};
use davit_spdk::reactor::Pool;
use futures_util::{StreamExt, stream};

use super::scan::scan;
use crate::head::Place;
use crate::medium::Medium;

const PAGE: usize = BLOCK_SIZE as usize;
static ZERO_PAGE: [u8; PAGE] = [0; PAGE];

/// Deleting a scattered volume discards each of its clusters at once.
const REQUESTS_AT_ONCE: usize = 64;

pub struct StoreIo {
    medium: Arc<Medium>,
    start: u64,
    /// All metadata lies below this offset in the store, and perhaps a little data.
    metadata_end: u64,
    writes_done: Cell<u64>,
    writes_flushed: Cell<u64>,
    /// Free clusters that are known to hold zeros, durably.
    cleared: RefCell<HashSet<Place>>,
    /// While the store loads: all its metadata pages that are not zeros, by offset.
    pages: RefCell<Option<HashMap<u64, Box<[u8]>>>>,
}

impl StoreIo {
    pub fn new(medium: Arc<Medium>, area: &DataArea) -> Rc<Self> {
        // The pages follow a super block and three bitmaps, of clusters or of pages.
        let pages = u64::from(area.metadata_pages);
        let bitmaps = 3 * (pages + area.blobstore.length / CLUSTER_SIZE) / 8;
        let metadata_end =
            ((pages + 8) * u64::from(BLOCK_SIZE) + bitmaps).next_multiple_of(CLUSTER_SIZE);
        Rc::new(Self {
            medium,
            start: area.blobstore.start,
            metadata_end,
            // A killed sidecar may have left writes in the drive's cache.
            writes_done: Cell::new(1),
            writes_flushed: Cell::new(0),
            cleared: RefCell::default(),
            pages: RefCell::new(None),
        })
    }

    pub fn handler(self: &Rc<Self>) -> impl Fn(DeviceRequest) + 'static {
        let io = Rc::clone(self);
        let workers = Pool::new(REQUESTS_AT_ONCE, async move |request| {
            io.serve(request).await
        });
        move |request| workers.submit(request)
    }

    /// Serves the metadata reads of `load` from memory.
    pub async fn read_ahead_for<T, E: From<davit_spdk::Errno>>(
        &self,
        load: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let mut pages = HashMap::new();
        let metadata = Extent {
            start: self.start,
            length: self.metadata_end,
        };
        scan(&self.medium, metadata, PAGE, |offset, page| {
            if page != ZERO_PAGE {
                pages.insert(offset, page.into());
            }
        })
        .await?;
        self.pages.replace(Some(pages));
        let result = load.await;
        self.pages.replace(None);
        result
    }

    /// Makes the store's completed writes durable.
    pub async fn flush(&self) -> Result<()> {
        let done = self.writes_done.get();
        if self.writes_flushed.get() < done {
            self.medium.flush().await?;
            self.writes_flushed.set(done.max(self.writes_flushed.get()));
        }
        Ok(())
    }

    /// Says that the store's next step does not depend on any earlier one being durable.
    pub fn start_afresh(&self) {
        self.writes_flushed.set(self.writes_done.get());
    }

    pub fn is_cleared(&self, place: Place) -> bool {
        self.cleared.borrow().contains(&place)
    }

    /// Clears free clusters ahead of their allocation, with one flush for all of them.
    pub async fn clear(&self, mut places: Vec<Place>) -> Result<()> {
        places.retain(|place| !self.is_cleared(*place));
        for run in runs(&places) {
            self.medium
                .write_zeroes(self.start + run.start, run.length)
                .await?;
        }
        self.medium.flush().await?;
        self.cleared.borrow_mut().extend(places);
        Ok(())
    }

    /// Tells the drive of clusters that have become free.
    pub async fn discard(&self, mut places: Vec<Place>) {
        places.sort_unstable();
        let discard = |run: Extent| self.medium.discard(self.start + run.start, run.length);
        stream::iter(runs(&places))
            .for_each_concurrent(REQUESTS_AT_ONCE, discard)
            .await;
    }

    async fn serve(&self, mut request: DeviceRequest) {
        let bytes = request.offset..request.offset + request.length;
        let result = match request.operation {
            DeviceOperation::Read => self.read(bytes, request.bytes()).await,
            operation => self.change(operation, bytes, request.bytes()).await,
        };
        request.complete(result);
    }

    async fn read(&self, bytes: Range<u64>, into: &mut [u8]) -> Result<()> {
        if !self.recall(&bytes, into) {
            into.copy_from_slice(
                &self
                    .medium
                    .read(self.start + bytes.start, bytes.end - bytes.start)
                    .await?,
            );
        }
        Ok(())
    }

    async fn change(
        &self,
        operation: DeviceOperation,
        bytes: Range<u64>,
        data: &[u8],
    ) -> Result<()> {
        let (offset, length) = (self.start + bytes.start, bytes.end - bytes.start);
        // The store's first write to a free cluster is the one that allocates it.
        let was_cleared = self
            .cleared
            .borrow_mut()
            .remove(&(bytes.start / CLUSTER_SIZE));
        if was_cleared && operation == DeviceOperation::WriteZeroes && length == CLUSTER_SIZE {
            return Ok(());
        }
        // The blobstore orders its steps by waiting for each, which a volatile cache undoes. So
        // all that came before is flushed ahead of a change to metadata, or of a discard.
        if bytes.start < self.metadata_end || operation == DeviceOperation::Discard {
            self.flush().await?;
        }
        match operation {
            DeviceOperation::Write => self.medium.write(offset, data).await?,
            DeviceOperation::WriteZeroes => self.medium.write_zeroes(offset, length).await?,
            _ => {
                self.medium.discard(offset, length).await;
                return Ok(());
            }
        }
        self.remember(&bytes, data);
        self.writes_done.set(self.writes_done.get() + 1);
        Ok(())
    }

    fn recall(&self, bytes: &Range<u64>, into: &mut [u8]) -> bool {
        let pages = self.pages.borrow();
        let Some(pages) = pages.as_ref().filter(|_| bytes.end <= self.metadata_end) else {
            return false;
        };
        for (offset, page) in bytes.clone().step_by(PAGE).zip(into.chunks_mut(PAGE)) {
            page.copy_from_slice(pages.get(&offset).map_or(&ZERO_PAGE[..], |known| known));
        }
        true
    }

    /// `data` is empty for a write of zeros.
    fn remember(&self, bytes: &Range<u64>, data: &[u8]) {
        if let Some(pages) = self.pages.borrow_mut().as_mut() {
            let mut data = data.chunks(PAGE);
            for offset in bytes.clone().step_by(PAGE) {
                pages.insert(offset, data.next().unwrap_or(&ZERO_PAGE).into());
            }
        }
    }
}

/// Joins neighbours among sorted clusters.
fn runs(places: &[Place]) -> impl Iterator<Item = Extent> {
    let extent = |run: &[Place]| Extent {
        start: run[0] * CLUSTER_SIZE,
        length: run.len() as u64 * CLUSTER_SIZE,
    };
    places
        .chunk_by(|place, next| place + 1 == *next)
        .map(extent)
}
