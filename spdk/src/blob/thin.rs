//! An open thin blob.

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use super::{BLOCK_SIZE, BlobId, Store};
use crate::callback::{finish_status, holding};
use crate::{Errno, Result, check, sys};

pub struct Blob {
    /// Every operation in flight holds a count, and `close` needs the last.
    raw: Rc<NonNull<sys::spdk_blob>>,
    store: Store,
    blocks_per_cluster: u64,
}

impl Blob {
    pub(super) fn new(raw: *mut sys::spdk_blob, store: &Store) -> Result<Self> {
        // SAFETY: the store is loaded.
        let cluster_size = unsafe { sys::spdk_bs_get_cluster_size(store.raw()) };
        Ok(Self {
            raw: Rc::new(NonNull::new(raw).ok_or(Errno::EIO)?),
            store: Store(Rc::clone(&store.0)),
            blocks_per_cluster: cluster_size / u64::from(BLOCK_SIZE),
        })
    }

    pub fn id(&self) -> BlobId {
        // SAFETY: the blob is open.
        BlobId(unsafe { sys::spdk_blob_get_id(self.raw()) })
    }

    pub fn clusters(&self) -> u64 {
        // SAFETY: the blob is open.
        unsafe { sys::spdk_blob_get_num_clusters(self.raw()) }
    }

    pub fn own_clusters(&self) -> u64 {
        // SAFETY: the blob is open.
        unsafe { sys::spdk_blob_get_num_allocated_clusters(self.raw()) }
    }

    pub fn is_snapshot(&self) -> bool {
        // SAFETY: the blob is open.
        unsafe { sys::spdk_blob_is_read_only(self.raw()) }
    }

    pub fn parent(&self) -> Option<BlobId> {
        // SAFETY: the store is loaded.
        let parent = unsafe { sys::spdk_blob_get_parent_snapshot(self.store.raw(), self.id().0) };
        (parent != u64::MAX).then_some(BlobId(parent))
    }

    pub fn children(&self) -> usize {
        let mut count = 0;
        // SAFETY: the store is loaded. Without a list to fill, the call only counts.
        unsafe {
            sys::spdk_blob_get_clones(
                self.store.raw(),
                self.id().0,
                ptr::null_mut(),
                &raw mut count,
            )
        };
        count
    }

    pub fn attribute(&self, name: &CStr) -> Option<Vec<u8>> {
        let (mut value, mut length) = (ptr::null(), 0);
        // SAFETY: the blob is open, and the call only fills the two variables.
        check(unsafe {
            sys::spdk_blob_get_xattr_value(
                self.raw(),
                name.as_ptr(),
                &raw mut value,
                &raw mut length,
            )
        })
        .ok()?;
        // SAFETY: the value is the blob's, and is copied before anything can change it.
        (!value.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(value.cast(), length) }.to_vec())
    }

    /// The store's cluster in which the blob itself keeps one of its clusters.
    pub fn physical_cluster(&self, cluster: u64) -> Option<u64> {
        // SAFETY: the blob is open, and the call checks the cluster's number.
        self.cluster_at(unsafe { sys::spdk_blob_get_own_cluster_lba(self.raw(), cluster) })
    }

    /// The store's cluster in which the nearest ancestor that has this cluster keeps it.
    pub fn inherited_cluster(&self, cluster: u64) -> Option<u64> {
        // SAFETY: the blob is open and so are its ancestors. The call checks the cluster's number.
        self.cluster_at(unsafe { sys::spdk_blob_get_inherited_cluster_lba(self.raw(), cluster) })
    }

    fn cluster_at(&self, block: u64) -> Option<u64> {
        (block != 0).then(|| block / self.blocks_per_cluster)
    }

    /// Gives the blob a cluster that it lacks, filled with what it read as before.
    pub async fn allocate(&self, cluster: u64) -> Result<()> {
        // SAFETY: `run` keeps the blob open, and the call checks the cluster's number.
        self.run(|done| unsafe {
            sys::spdk_blob_allocate_cluster(self.raw(), cluster, Some(finish_status), done)
        })
        .await
    }

    /// Gives back the clusters of the range that no ancestor has too. The range must not cross a
    /// multiple of [`super::CLUSTERS_PER_PAGE`].
    pub async fn release(&self, clusters: Range<u64>) -> Result<()> {
        let (first, count) = (clusters.start, clusters.end.saturating_sub(clusters.start));
        // SAFETY: `run` keeps the blob open, and the call checks the range.
        self.run(|done| unsafe {
            sys::spdk_blob_release_clusters(self.raw(), first, count, Some(finish_status), done)
        })
        .await
    }

    pub async fn grow(&self, clusters: u64) -> Result<()> {
        if clusters <= self.clusters() {
            return Ok(());
        }
        // SAFETY: `run` keeps the blob open.
        self.run(|done| unsafe {
            sys::spdk_blob_resize(self.raw(), clusters, Some(finish_status), done)
        })
        .await?;
        // SAFETY: as above.
        self.run(|done| unsafe { sys::spdk_blob_sync_md(self.raw(), Some(finish_status), done) })
            .await
    }

    pub async fn close(self) -> Result<()> {
        let raw = Rc::into_inner(self.raw).ok_or(Errno::EBUSY)?;
        // SAFETY: that was the last count, so nothing else uses this handle.
        let close = |done| unsafe { sys::spdk_blob_close(raw.as_ptr(), Some(finish_status), done) };
        self.store.run(close).await
    }

    async fn run(&self, start: impl FnOnce(*mut c_void)) -> Result<()> {
        holding(Rc::clone(&self.raw), self.store.run(start)).await.0
    }

    fn raw(&self) -> *mut sys::spdk_blob {
        self.raw.as_ptr()
    }
}
