//! A drive that is online. Its changes run on the main reactor.
//!
//! A [`BlockDevice`] does the I/O under the drive's lease. The `metadata` is a table of `records`
//! and SPDK's blobstore, which maps each volume's chunks of 1 MiB. A [`Leg`] has its own copy of
//! that `map`, so any reactor reads and writes it, and only `allocation` goes through the drive.
//! `recovery` loads a drive, and `transfer` moves a blob to another.

mod allocation;
mod barrier;
mod block_device;
mod label;
mod leg;
mod map;
mod metadata;
mod records;
mod recovery;
mod scan;
mod space;
mod span;
mod store_io;
mod transfer;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use davit_format::{
    CHUNK_SIZE, Extent, FormatError, Record, SnapshotRecord, VolumeRecord, journal_area,
};
use davit_sidecar_protocol::{DriveSource, DriveState};
use davit_spdk::{Errno, Result, reactor};
use tokio::sync::{Mutex, mpsc};
use uuid::Uuid;

pub use self::allocation::limit_fill;
use self::block_device::LeaseError;
pub use self::block_device::{BlockDevice, DeviceFailure};
pub use self::leg::Leg;
use self::leg::MapRequest;
use self::metadata::DriveMetadata;
use self::space::{Space, Usage};
pub use self::span::cut;
pub use self::transfer::{BlobInfo, Progress, Transfer};

thread_local! {
    /// The node's drives, for those that share a file system.
    static ALL: RefCell<Vec<Weak<Drive>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it cannot be opened ({0})")]
    Unavailable(Errno),
    #[error("it has no Davit label")]
    NoLabel,
    #[error("its label cannot be used: {0}")]
    Label(FormatError),
    #[error("its label is that of drive {drive} of node {node}")]
    Another { drive: Uuid, node: Uuid },
    #[error("it has {size} bytes, and its label needs {needed}")]
    Shrunk { size: u64, needed: u64 },
    #[error(transparent)]
    Lease(#[from] LeaseError),
    #[error("one of its records cannot be used: {0}")]
    Record(FormatError),
    #[error("its blobstore cannot be loaded ({0})")]
    Blobstore(Errno),
    #[error("I/O to it failed ({0})")]
    Io(#[from] Errno),
}

pub struct Drive {
    pub id: Uuid,
    pub device: Arc<BlockDevice>,
    /// Where mirrors' bitmaps may lie.
    pub journal: Option<Extent>,
    /// The StorageCluster that the label names.
    cluster: Cell<Option<Uuid>>,
    store_start: u64,
    /// `None` on a drive with only a journal, and once closed. The lock keeps changes apart.
    metadata: Mutex<Option<DriveMetadata>>,
    map_requests: mpsc::UnboundedSender<MapRequest>,
    capacity: u64,
    /// These two are as of the last change, so that a report never waits for the lock.
    free: Cell<u64>,
    snapshot_sizes: RefCell<HashMap<Uuid, u64>>,
}

impl Drive {
    /// Returns the drive with the records of what is on it.
    pub async fn open(
        source: &DriveSource,
        node: Uuid,
        discard: &[Uuid],
    ) -> Result<(Rc<Self>, Vec<Record>), OpenError> {
        let device = BlockDevice::open(&source.location)
            .await
            .map_err(OpenError::Unavailable)?;
        let load = async {
            let label = label::claim(&device, source, node).await?;
            let Some(area) = label.layout.data else {
                return Ok((label, None, Vec::new()));
            };
            let (metadata, records) = recovery::load(&device, &area, discard).await?;
            Ok((label, Some(metadata), records))
        };
        // Only closing ends the I/O of a drive that hangs.
        let watch = async {
            device.failure().await;
            device.close().await;
            std::future::pending().await
        };
        let loaded: Result<_, OpenError> = tokio::select! {
            loaded = load => loaded,
            never = watch => never,
        };
        if loaded.is_err() {
            device.close().await;
        }
        let (label, metadata, records) = loaded?;
        let layout = label.layout;
        let store = metadata.as_ref().map(|metadata| &metadata.store);
        let (map_requests, requests) = mpsc::unbounded_channel();
        let drive = Rc::new(Self {
            id: source.id,
            device,
            journal: layout.journal.map(journal_area),
            cluster: Cell::new(label.cluster),
            store_start: layout.data.map_or(0, |area| area.blobstore.start),
            capacity: store.map_or(0, |store| store.data_clusters() * CHUNK_SIZE),
            free: Cell::new(store.map_or(0, |store| store.free_clusters() * CHUNK_SIZE)),
            snapshot_sizes: RefCell::new(metadata.as_ref().map(snapshot_sizes).unwrap_or_default()),
            metadata: Mutex::new(metadata),
            map_requests,
        });
        ALL.with_borrow_mut(|all| {
            all.retain(|other| other.strong_count() > 0);
            all.push(Rc::downgrade(&drive));
        });
        reactor::spawn(serve_map_requests(Rc::downgrade(&drive), requests));
        Ok((drive, records))
    }

    pub fn state(&self) -> DriveState {
        match self.device.cause() {
            Some(failure) => DriveState::Failed {
                reason: failure.to_string(),
            },
            None => {
                let Space { capacity, free } = self.space();
                DriveState::Online { capacity, free }
            }
        }
    }

    pub fn cluster(&self) -> Option<Uuid> {
        self.cluster.get()
    }

    pub async fn set_cluster(&self, node: Uuid, cluster: Uuid) -> Result<(), OpenError> {
        // The lock also keeps the drive from being closed meanwhile.
        let _changes = self.metadata.lock().await;
        if self.cluster() != Some(cluster) {
            label::set_cluster(&self.device, (self.id, node), cluster).await?;
            self.cluster.set(Some(cluster));
        }
        Ok(())
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn free(&self) -> u64 {
        self.space().free
    }

    fn space(&self) -> Space {
        let all: Vec<_> = ALL.with_borrow(|all| {
            let drives = all.iter().filter_map(Weak::upgrade);
            let online = drives.filter(|drive| !drive.device.has_failed());
            online.map(|drive| drive.usage()).collect()
        });
        self.usage().real_space(&all)
    }

    fn usage(&self) -> Usage {
        let disk = self.device.disk();
        Usage {
            size: disk.size(),
            in_layout: Space {
                capacity: self.capacity,
                free: self.free.get(),
            },
            file_system: disk.file_system_space(),
        }
    }

    pub fn used_by_snapshot(&self, uuid: Uuid) -> u64 {
        let sizes = self.snapshot_sizes.borrow();
        sizes.get(&uuid).copied().unwrap_or(0)
    }

    /// The one leg of a blob that is on this drive.
    pub async fn leg(&self, uuid: Uuid) -> Result<Arc<Leg>> {
        self.change(async |metadata| {
            let leg = Leg::new(
                uuid,
                Arc::clone(&self.device),
                self.store_start,
                self.map_requests.clone(),
            );
            metadata.refresh(&leg)?;
            Ok(Arc::clone(
                metadata.legs.entry(uuid).or_insert(Arc::new(leg)),
            ))
        })
        .await
    }

    /// Like [`Self::leg`], but quick for one that has been asked for before.
    pub async fn known_leg(&self, uuid: Uuid) -> Result<Arc<Leg>> {
        let known = self.change(async |metadata| Ok(metadata.legs.get(&uuid).cloned()));
        match known.await? {
            Some(leg) => Ok(leg),
            None => self.leg(uuid).await,
        }
    }

    pub async fn create(&self, volume: &VolumeRecord) -> Result<()> {
        self.change(async |metadata| metadata.create(volume).await)
            .await
    }

    pub async fn update(&self, volume: &VolumeRecord) -> Result<()> {
        self.change(async |metadata| metadata.update(volume).await)
            .await
    }

    /// Replaces the record of a blob, which stays as it is.
    pub async fn put(&self, record: &Record) -> Result<()> {
        self.change_snapshots(async |metadata| metadata.store_record(record).await)
            .await
    }

    pub async fn snapshot(&self, volume: Uuid, snapshot: &SnapshotRecord) -> Result<()> {
        self.change_snapshots(async |metadata| metadata.snapshot(volume, snapshot).await)
            .await
    }

    pub async fn revert(&self, volume: &VolumeRecord, snapshot: Uuid) -> Result<()> {
        self.change_snapshots(async |metadata| metadata.revert(volume, snapshot).await)
            .await
    }

    /// A volume's export must be gone.
    pub async fn delete(&self, uuid: Uuid) -> Result<()> {
        self.change_snapshots(async |metadata| metadata.delete(uuid).await)
            .await
    }

    /// The exports of the drive's volumes must be gone.
    pub async fn close(&self) {
        if let Some(metadata) = self.metadata.lock().await.take() {
            metadata.unload().await;
        }
        if !self.device.has_failed()
            && let Err(errno) = self.device.flush().await
        {
            tracing::warn!("drive {} could not be flushed: {errno}", self.id);
        }
        self.device.close().await;
    }

    async fn change<T>(
        &self,
        change: impl AsyncFnOnce(&mut DriveMetadata) -> Result<T>,
    ) -> Result<T> {
        let mut metadata = self.metadata.lock().await;
        let metadata = metadata
            .as_mut()
            .filter(|_| !self.device.has_failed())
            .ok_or(Errno::ENODEV)?;
        let result = change(metadata).await;
        self.free.set(metadata.store.free_clusters() * CHUNK_SIZE);
        result
    }

    /// A change that may make or merge snapshots.
    async fn change_snapshots(
        &self,
        change: impl AsyncFnOnce(&mut DriveMetadata) -> Result<()>,
    ) -> Result<()> {
        self.change(async |metadata| {
            change(metadata).await?;
            self.snapshot_sizes.replace(snapshot_sizes(metadata));
            // So that the next report has what a delete gave back to the file system.
            let _failed = self.device.disk().refresh_file_system_space().await;
            Ok(())
        })
        .await
    }
}

fn snapshot_sizes(metadata: &DriveMetadata) -> HashMap<Uuid, u64> {
    let snapshots = metadata.blobs.iter().filter(|(_, blob)| blob.is_snapshot());
    snapshots
        .map(|(uuid, blob)| (*uuid, blob.own_clusters() * CHUNK_SIZE))
        .collect()
}

async fn serve_map_requests(drive: Weak<Drive>, mut requests: mpsc::UnboundedReceiver<MapRequest>) {
    while let Some(MapRequest { leg, change, done }) = requests.recv().await
        && let Some(drive) = drive.upgrade()
    {
        let changed = drive.change(async |metadata| metadata.apply(&drive, &leg, change).await);
        let _abandoned = done.send(changed.await);
    }
}
