//! A drive that is online. Its changes run on the main reactor.
//!
//! A [`BlockDevice`] does the I/O under the drive's lease, and `store_device` hands it to the store.
//! The `catalog` names the store's images by UUID, and a [`Leg`] is one of them, which any reactor
//! reads and writes. `open` and `label` bring a drive online, `upkeep` keeps it going, and `transfer`
//! moves an image to another drive.

mod barrier;
mod block_device;
mod catalog;
mod damage;
mod growth;
mod label;
mod leg;
mod memory;
mod open;
mod open_error;
mod range;
mod scrub;
mod scrub_order;
mod space;
mod store_device;
mod tail;
mod transfer;
mod upkeep;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use davit_format::{DataArea, Extent, Record, SnapshotRecord, VolumeRecord, journal_area};
use davit_sidecar_protocol::{DriveSource, DriveState};
use davit_spdk::{Errno, Result, reactor};
use tokio::sync::{Mutex, Notify};
use uuid::Uuid;

pub use self::block_device::{BlockDevice, DeviceFailure};
use self::catalog::Catalog;
use self::label::LabelSlots;
pub use self::label::nonce;
pub use self::leg::Leg;
pub use self::memory::limit_map_cache;
pub use self::open::try_conversion;
pub use self::open_error::OpenError;
pub use self::range::cut;
use self::space::{Space, Usage};
use self::store_device::{Cache, errno};
pub use self::transfer::{ImageSummary, Progress, Transfer};

/// How long a delete's answer waits for the space to come back.
const FREEING_TIME: Duration = Duration::from_secs(1);

thread_local! {
    /// The node's drives, for those that share a file system.
    static ALL: RefCell<Vec<Weak<Drive>>> = const { RefCell::new(Vec::new()) };
    /// The percentage of each drive that clients' writes may fill. A process has one node.
    static FILL_LIMIT: Cell<Option<u8>> = const { Cell::new(None) };
}

pub struct Drive {
    pub id: Uuid,
    pub device: Arc<BlockDevice>,
    /// Where mirrors' bitmaps may lie.
    pub journal: Option<Extent>,
    /// Notified when the drive has grown or been scrubbed, or a leg's damage has changed.
    pub changed: Arc<Notify>,
    /// As in the label.
    scrubbed: Cell<u64>,
    /// The StorageCluster that the label names.
    cluster: Cell<Option<Uuid>>,
    label: Mutex<LabelSlots>,
    /// `None` on a drive with only a journal.
    catalog: Option<Catalog>,
    /// Keeps changes of the catalog apart.
    changes: Mutex<()>,
}

pub fn limit_fill(percent: Option<u8>) {
    FILL_LIMIT.set(percent);
    online().iter().for_each(|drive| drive.apply_fill_limit());
}

fn online() -> Vec<Rc<Drive>> {
    let all: Vec<_> = ALL.with_borrow(|all| all.iter().filter_map(Weak::upgrade).collect());
    (all.into_iter().filter(|it| !it.device.has_failed())).collect()
}

impl Drive {
    /// Returns the drive with the records of what is on it.
    pub async fn open(
        source: &DriveSource,
        node: Uuid,
        discard: &[Uuid],
    ) -> Result<(Rc<Self>, Vec<Record>), OpenError> {
        let open = async |device: &Arc<BlockDevice>| {
            let drive = Rc::new(Self::new(device, source, node).await?);
            reactor::spawn(Rc::clone(&drive).keep_up());
            drive.use_all_room().await;
            let records = match &drive.catalog {
                Some(catalog) => catalog.load(discard).await?,
                None => Vec::new(),
            };
            Ok((drive, records))
        };
        let (drive, records) = open::with_device(source, open).await?;
        ALL.with_borrow_mut(|all| {
            all.retain(|other| other.strong_count() > 0);
            all.push(Rc::downgrade(&drive));
        });
        drive.apply_fill_limit();
        memory::share_out();
        Ok((drive, records))
    }

    async fn new(
        device: &Arc<BlockDevice>,
        source: &DriveSource,
        node: Uuid,
    ) -> Result<Self, OpenError> {
        let mut slots = LabelSlots::claim(device, source, node).await?;
        slots.ensure_store(device).await?;
        let label = slots.label.clone();
        let (changed, mut catalog, mut scrubbed) = (Arc::default(), None, 0);
        if let Some(DataArea::Store(area)) = &label.layout.data {
            let store = open::open_store(device, source, area).await?;
            (catalog, scrubbed) = (Some(Catalog::new(store, &changed)), area.scrubbed);
        }
        Ok(Self {
            id: source.id,
            device: Arc::clone(device),
            journal: label.layout.journal.map(journal_area),
            changed,
            scrubbed: Cell::new(scrubbed),
            cluster: Cell::new(label.cluster),
            label: Mutex::new(slots),
            catalog,
            changes: Mutex::default(),
        })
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

    pub fn scrubbed(&self) -> Option<u64> {
        self.holds_data().then(|| self.scrubbed.get())
    }

    pub async fn set_cluster(&self, cluster: Uuid) -> Result<(), OpenError> {
        let mut slots = self.label.lock().await;
        let mut label = slots.label.clone();
        label.cluster = Some(cluster);
        slots.write(&self.device, label).await?;
        self.cluster.set(Some(cluster));
        Ok(())
    }

    pub fn holds_data(&self) -> bool {
        self.catalog.is_some()
    }

    pub fn free(&self) -> u64 {
        self.space().free
    }

    fn space(&self) -> Space {
        let all: Vec<_> = online().iter().map(|drive| drive.usage()).collect();
        self.usage().real_space(&all)
    }

    fn usage(&self) -> Usage {
        let (disk, store) = (self.device.disk(), self.catalog.as_ref());
        Usage {
            size: disk.size(),
            in_layout: store.map(|it| it.store.space().into()).unwrap_or_default(),
            file_system: disk.file_system_space(),
        }
    }

    fn apply_fill_limit(&self) {
        if let Some(Catalog { store, .. }) = &self.catalog {
            let bytes = |percent: u8| (self.space().capacity * u64::from(percent)).div_ceil(100);
            let limit = FILL_LIMIT.get().filter(|percent| *percent < 100);
            store.limit_fill(limit.map(|it| space::blocks_used_at(bytes(it), store.space())));
        }
    }

    pub fn leg(&self, uuid: Uuid) -> Result<Arc<Leg>> {
        self.catalog.as_ref().ok_or(Errno::ENODEV)?.leg(uuid)
    }

    pub async fn create(&self, volume: &VolumeRecord) -> Result<()> {
        let record = Record::Volume(volume.clone());
        self.change(async |it| it.create(volume.origin, &record).await.map(drop))
            .await
    }

    pub async fn update(&self, volume: &VolumeRecord) -> Result<()> {
        self.put(&Record::Volume(volume.clone())).await
    }

    /// Replaces the record of an image, which stays as it is.
    pub async fn put(&self, record: &Record) -> Result<()> {
        self.change(async |catalog| catalog.put(record).await).await
    }

    /// The record names another volume if the snapshot is a copy from another host.
    pub async fn snapshot(&self, volume: Uuid, snapshot: &SnapshotRecord) -> Result<()> {
        let record = Record::Snapshot(snapshot.clone());
        self.change(async |catalog| catalog.snapshot(volume, &record).await)
            .await
    }

    pub async fn revert(&self, volume: Uuid, snapshot: Uuid) -> Result<()> {
        self.change(async |catalog| catalog.revert(volume, snapshot).await)
            .await
    }

    /// A volume's export must be gone. The space comes back in the background.
    pub async fn delete(&self, uuid: Uuid) -> Result<()> {
        self.change(async |catalog| catalog.delete(uuid).await)
            .await
    }

    /// So that the next report has the space of a delete, unless that is a long one.
    pub async fn await_freed_space(&self) {
        if let Some(Catalog { store, .. }) = &self.catalog {
            let is_over = || !store.is_deleting() || self.device.has_failed();
            reactor::poll_until(FREEING_TIME, is_over).await;
        }
    }

    /// For after a secret has left a record.
    pub async fn erase_old_records(&self) -> Result<()> {
        self.change(async |it| it.store.erase_old_records().await.map_err(errno))
            .await
    }

    pub fn has_unreported_loss(&self, volume: Uuid) -> bool {
        (self.catalog.as_ref()).is_some_and(|it| it.has_unreported_loss(volume))
    }

    /// For once the volume's clients have been revoked, or its mirror has made the leg clean.
    pub async fn mark_loss_reported(&self, volume: Uuid) -> Result<()> {
        self.change(async |catalog| catalog.mark_loss_reported(volume).await)
            .await
    }

    /// The exports of the drive's volumes must be gone.
    pub async fn close(&self) {
        let _nothing_changes = (self.changes.lock().await, self.label.lock().await);
        if let Some(Catalog { store, .. }) = &self.catalog
            && !self.device.has_failed()
        {
            match (store.close().await, &store.device().cache) {
                (Ok(()), Cache::Tracked(tail)) => tail.remove(),
                (Ok(()), _) => {}
                (Err(error), _) => tracing::warn!("drive {} was not flushed: {error}", self.id),
            }
        }
        self.device.close().await;
        memory::share_out();
    }

    async fn change<T>(&self, change: impl AsyncFnOnce(&Catalog) -> Result<T>) -> Result<T> {
        let _turn = self.changes.lock().await;
        let catalog = self.catalog.as_ref().filter(|_| !self.device.has_failed());
        let result = change(catalog.ok_or(Errno::ENODEV)?).await;
        // The caller is to find the drive failed, though the task that says so has yet to run.
        if let Some(cause) = catalog.and_then(|it| it.store.failure()) {
            self.device.fail(DeviceFailure::Store(cause));
        }
        result
    }
}
