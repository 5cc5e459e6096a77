//! SPDK's blobstore, which records which cluster belongs to which thin blob. "Cluster" is the
//! blobstore's word for its unit of allocation; the sidecar calls that unit a chunk.
//!
//! Blobs' data does not pass through the store. The store lives on the main reactor, and its
//! callers run one change at a time: SPDK 26.01 corrupts metadata when allocations and releases
//! overlap.

mod device;
mod thin;

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::rc::Rc;

pub use device::{BLOCK_SIZE, DeviceOperation, DeviceRequest};
pub use thin::Blob;

use crate::callback::{call, finish, finish_status, holding};
use crate::{Errno, Result, filled_options, reactor, sys};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlobId(sys::spdk_blob_id);

/// One metadata page maps this many clusters.
pub const CLUSTERS_PER_PAGE: u64 = 512;

/// Every open blob and every operation in flight holds a count, and `unload` needs the last.
pub struct Store(Rc<NonNull<sys::spdk_blob_store>>);

/// A name and value that a blob gets when it is made.
pub struct Attribute {
    pub name: &'static CStr,
    pub value: Vec<u8>,
}

type Opener = unsafe extern "C" fn(
    *mut sys::spdk_bs_dev,
    *mut sys::spdk_bs_opts,
    sys::spdk_bs_op_with_handle_complete,
    *mut c_void,
);

impl Store {
    /// Makes an empty store on `size` bytes, whose I/O goes to `device`.
    pub async fn create(
        size: u64,
        cluster_size: u32,
        metadata_pages: u32,
        device: impl Fn(DeviceRequest) + 'static,
    ) -> Result<Self> {
        let mut opts = filled_options(sys::spdk_bs_opts_init);
        opts.cluster_sz = cluster_size;
        opts.num_md_pages = metadata_pages;
        opts.clear_method = sys::BS_CLEAR_WITH_NONE;
        Self::open(sys::spdk_bs_init, opts, size, Box::new(device)).await
    }

    /// Loads a store, always as after a crash: that path is then the tested one, and it finds any
    /// cluster that an interrupted operation left without an owner.
    pub async fn load(size: u64, device: impl Fn(DeviceRequest) + 'static) -> Result<Self> {
        let mut opts = filled_options(sys::spdk_bs_opts_init);
        opts.force_recover = 1;
        Self::open(sys::spdk_bs_load, opts, size, Box::new(device)).await
    }

    async fn open(
        opener: Opener,
        mut opts: sys::spdk_bs_opts,
        size: u64,
        device: Box<dyn Fn(DeviceRequest)>,
    ) -> Result<Self> {
        reactor::require_main()?;
        let device = device::new(size, device);
        // SAFETY: SPDK copies the options, and owns the device from here on, also on failure.
        let store =
            call(|done| unsafe { opener(device, &raw mut opts, Some(finish), done) }).await?;
        Ok(Self(Rc::new(NonNull::new(store).ok_or(Errno::EIO)?)))
    }

    /// Fails with `EBUSY` while a blob is open.
    pub async fn unload(self) -> Result<()> {
        let store = Rc::into_inner(self.0).ok_or(Errno::EBUSY)?;
        // SAFETY: that was the last count, so nothing uses the store.
        call(|done| unsafe { sys::spdk_bs_unload(store.as_ptr(), Some(finish_status), done) }).await
    }

    pub fn data_clusters(&self) -> u64 {
        // SAFETY: the store is loaded.
        unsafe { sys::spdk_bs_total_data_cluster_count(self.raw()) }
    }

    pub fn free_clusters(&self) -> u64 {
        // SAFETY: the store is loaded.
        unsafe { sys::spdk_bs_free_cluster_count(self.raw()) }
    }

    /// The clusters that the next `N` allocations will take, as far as there are any.
    pub fn next_free_clusters<const N: usize>(&self) -> Vec<u64> {
        let mut clusters = [0; N];
        let room = u32::try_from(N).unwrap_or(0);
        // SAFETY: the store is loaded, and the array has room for that many.
        let found =
            unsafe { sys::spdk_bs_peek_free_clusters(self.raw(), clusters.as_mut_ptr(), room) };
        clusters
            .into_iter()
            .take(found as usize)
            .map(u64::from)
            .collect()
    }

    pub fn free_metadata_pages(&self) -> u32 {
        // SAFETY: the store is loaded, and this is its metadata thread.
        unsafe { sys::spdk_bs_free_md_page_count(self.raw()) }
    }

    pub async fn create_blob(&self, clusters: u64, attribute: Attribute) -> Result<BlobId> {
        let mut opts = filled_options(sys::spdk_blob_opts_init);
        opts.num_clusters = clusters;
        opts.thin_provision = true;
        // SAFETY: SPDK copies the options, and `with_attribute` keeps what they point to.
        self.with_attribute(attribute, |xattrs, done| unsafe {
            opts.xattrs = *xattrs;
            sys::spdk_bs_create_blob_ext(self.raw(), &raw const opts, Some(finish), done);
        })
        .await
    }

    /// Moves all of a blob's clusters to a new, frozen parent.
    pub async fn create_snapshot(&self, of: &Blob, attribute: Attribute) -> Result<BlobId> {
        // SAFETY: `with_attribute` keeps the store and the options, and SPDK opens the blob by id.
        self.with_attribute(attribute, |xattrs, done| unsafe {
            sys::spdk_bs_create_snapshot(self.raw(), of.id().0, xattrs, Some(finish), done);
        })
        .await
    }

    /// Makes an empty child of a snapshot, of the same size.
    pub async fn create_clone(&self, of: &Blob, attribute: Attribute) -> Result<BlobId> {
        // SAFETY: `with_attribute` keeps the store and the options, and SPDK opens the blob by id.
        self.with_attribute(attribute, |xattrs, done| unsafe {
            sys::spdk_bs_create_clone(self.raw(), of.id().0, xattrs, Some(finish), done);
        })
        .await
    }

    pub async fn open_blob(&self, id: BlobId) -> Result<Blob> {
        // SAFETY: `run` keeps the store loaded.
        let blob = self
            .run(|done| unsafe { sys::spdk_bs_open_blob(self.raw(), id.0, Some(finish), done) });
        Blob::new(blob.await?, self)
    }

    /// Opens every blob.
    pub async fn open_all(&self) -> Result<Vec<Blob>> {
        let mut blobs = Vec::new();
        // SAFETY: `run` keeps the store loaded.
        let mut next = self
            .run(|done| unsafe { sys::spdk_bs_iter_first(self.raw(), Some(finish), done) })
            .await;
        loop {
            let cursor: *mut sys::spdk_blob = match next {
                Err(Errno::ENOENT) => return Ok(blobs),
                cursor => cursor?,
            };
            // SAFETY: the iteration keeps this blob open until the next step.
            let id = BlobId(unsafe { sys::spdk_blob_get_id(cursor) });
            blobs.push(self.open_blob(id).await?);
            // SAFETY: as above.
            next = self
                .run(|done| unsafe {
                    sys::spdk_bs_iter_next(self.raw(), cursor, Some(finish), done)
                })
                .await;
        }
    }

    /// Closes the blob and deletes it. A snapshot may have one child, which takes over its data.
    pub async fn delete(&self, blob: Blob) -> Result<()> {
        let id = blob.id();
        blob.close().await?;
        // SAFETY: `run` keeps the store loaded, and SPDK refuses a blob that is open elsewhere.
        self.run(|done| unsafe {
            sys::spdk_bs_delete_blob(self.raw(), id.0, Some(finish_status), done)
        })
        .await
    }

    async fn run<T>(&self, start: impl FnOnce(*mut c_void)) -> Result<T> {
        holding(Rc::clone(&self.0), call(start)).await.0
    }

    /// Runs an operation that makes a blob. Its attribute options stay valid until it completes.
    async fn with_attribute(
        &self,
        attribute: Attribute,
        start: impl FnOnce(*const sys::spdk_blob_xattr_opts, *mut c_void),
    ) -> Result<BlobId> {
        unsafe extern "C" fn get_value(
            context: *mut c_void,
            _name: *const std::ffi::c_char,
            value: *mut *const c_void,
            length: *mut usize,
        ) {
            // SAFETY: the context is the vector below, and SPDK passes two places to fill.
            unsafe {
                let bytes = &*context.cast::<Vec<u8>>();
                (*value, *length) = (bytes.as_ptr().cast(), bytes.len());
            }
        }
        let parts = Rc::new((attribute.name.as_ptr(), attribute.value));
        let opts = Rc::new(sys::spdk_blob_xattr_opts {
            count: 1,
            names: (&raw const parts.0).cast_mut().cast(),
            ctx: (&raw const parts.1).cast_mut().cast(),
            get_value: Some(get_value),
        });
        let raw = Rc::as_ptr(&opts);
        holding((parts, opts), self.run(|done| start(raw, done)))
            .await
            .0
            .map(BlobId)
    }

    fn raw(&self) -> *mut sys::spdk_blob_store {
        self.0.as_ptr()
    }
}
