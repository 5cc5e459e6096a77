//! The blobstore's way to the drive. It adds the flushes that the blobstore never sends, and reads
//! metadata ahead for a recovery that would fetch it a page at a time.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use davit_format::{CLUSTER_SIZE, DataArea, Extent};
use davit_spdk::blob::{BLOCK_SIZE, DeviceOperation, DeviceRequest};
use davit_spdk::disk::Direction;
use davit_spdk::reactor::Pool;
use davit_spdk::{Buffer, Result};

use super::scan::scan;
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

    async fn serve(&self, mut request: DeviceRequest) {
        let bytes = request.offset..request.offset + request.length;
        let on_drive = self.start + bytes.start;
        let operation = request.operation;
        if operation == DeviceOperation::Read {
            if self.recall(&bytes, request.bytes()) {
                return request.complete(Ok(()));
            }
            let (result, request) = self
                .medium
                .transfer(Direction::Read, request, on_drive)
                .await;
            return request.complete(result);
        }
        // The blobstore orders its steps by waiting for each, which a volatile cache undoes. So
        // all that came before is flushed ahead of a change to metadata, or of a discard.
        let ordered = bytes.start < self.metadata_end || operation == DeviceOperation::Discard;
        if ordered && let Err(errno) = self.flush().await {
            return request.complete(Err(errno));
        }
        if operation == DeviceOperation::Discard {
            self.medium.discard(on_drive, request.length).await;
            return request.complete(Ok(()));
        }
        self.remember(&bytes, request.bytes());
        let (result, request) = match operation {
            DeviceOperation::Write => {
                self.medium
                    .transfer(Direction::Write, request, on_drive)
                    .await
            }
            _ => (
                self.medium.write_zeroes(on_drive, request.length).await,
                request,
            ),
        };
        self.writes_done.set(self.writes_done.get() + 1);
        request.complete(result);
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
