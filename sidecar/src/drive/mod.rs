//! A drive that is online. It lives on the main reactor.

mod chores;
mod contents;
mod gate;
mod label;
mod leg;
mod map;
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
    CLUSTER_SIZE, Extent, FormatError, Label, Record, SnapshotRecord, VolumeRecord, journal_area,
};
use davit_sidecar_protocol::{DriveSource, DriveState};
use davit_spdk::{Errno, Result, reactor};
use tokio::sync::{Mutex, mpsc};
use uuid::Uuid;

pub use chores::limit_fill;
use contents::Contents;
use leg::Errand;
pub use leg::Leg;
use space::{Space, Usage};
pub use span::cut;
pub use transfer::{Member, Progress, Transfer};

use crate::medium::{LeaseError, Medium};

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
    pub medium: Arc<Medium>,
    /// Where marks may lie.
    pub journal: Option<Extent>,
    /// As in its label.
    cluster: Cell<Option<Uuid>>,
    store_start: u64,
    /// `None` on a drive with only a journal, and once closed. The lock keeps changes apart.
    contents: Mutex<Option<Contents>>,
    chores: mpsc::UnboundedSender<Errand>,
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
        let medium = Medium::open(&source.location)
            .await
            .map_err(OpenError::Unavailable)?;
        let load = async {
            let label = label::claim(&medium, source, node).await?;
            let Some(area) = label.layout.data else {
                return Ok((label, None, Vec::new()));
            };
            let (contents, records) = recovery::load(&medium, &area, discard).await?;
            Ok((label, Some(contents), records))
        };
        // Only closing ends the I/O of a drive that hangs.
        let watch = async {
            medium.failure().await;
            medium.close().await;
            std::future::pending().await
        };
        let loaded = tokio::select! {
            loaded = load => loaded,
            never = watch => never,
        };
        let (
            Label {
                layout, cluster, ..
            },
            contents,
            records,
        ) = match loaded {
            Ok(loaded) => loaded,
            Err(error) => {
                medium.close().await;
                return Err(error);
            }
        };
        let store = contents.as_ref().map(|contents| &contents.store);
        let (chores, errands) = mpsc::unbounded_channel();
        let drive = Rc::new(Self {
            id: source.id,
            medium,
            journal: layout.journal.map(journal_area),
            cluster: Cell::new(cluster),
            store_start: layout.data.map_or(0, |area| area.blobstore.start),
            capacity: store.map_or(0, |store| store.data_clusters() * CLUSTER_SIZE),
            free: Cell::new(store.map_or(0, |store| store.free_clusters() * CLUSTER_SIZE)),
            snapshot_sizes: RefCell::new(contents.as_ref().map(snapshot_sizes).unwrap_or_default()),
            contents: Mutex::new(contents),
            chores,
        });
        ALL.with_borrow_mut(|all| {
            all.retain(|other| other.strong_count() > 0);
            all.push(Rc::downgrade(&drive));
        });
        reactor::spawn(run_errands(Rc::downgrade(&drive), errands));
        Ok((drive, records))
    }

    pub fn state(&self) -> DriveState {
        match self.medium.cause() {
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
        // It also keeps the drive from being closed meanwhile.
        let _changes = self.contents.lock().await;
        if self.cluster() != Some(cluster) {
            label::set_cluster(&self.medium, (self.id, node), cluster).await?;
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
            let online = drives.filter(|drive| !drive.medium.has_failed());
            online.map(|drive| drive.usage()).collect()
        });
        self.usage().real_space(&all)
    }

    fn usage(&self) -> Usage {
        let disk = self.medium.disk();
        Usage {
            size: disk.size(),
            in_layout: Space {
                capacity: self.capacity,
                free: self.free.get(),
            },
            host: disk.host_space(),
        }
    }

    pub fn used_by_snapshot(&self, uuid: Uuid) -> u64 {
        self.snapshot_sizes
            .borrow()
            .get(&uuid)
            .copied()
            .unwrap_or(0)
    }

    /// The one leg of a blob that is on this drive.
    pub async fn leg(&self, uuid: Uuid) -> Result<Arc<Leg>> {
        self.change(async |contents| {
            let leg = Leg::new(
                uuid,
                Arc::clone(&self.medium),
                self.store_start,
                self.chores.clone(),
            );
            contents.refresh(&leg)?;
            Ok(Arc::clone(
                contents.legs.entry(uuid).or_insert(Arc::new(leg)),
            ))
        })
        .await
    }

    /// Like [`Self::leg`], but quick for one that has been asked for before.
    pub async fn known_leg(&self, uuid: Uuid) -> Result<Arc<Leg>> {
        let known = self.change(async |contents| Ok(contents.legs.get(&uuid).cloned()));
        match known.await? {
            Some(leg) => Ok(leg),
            None => self.leg(uuid).await,
        }
    }

    pub async fn create(&self, volume: &VolumeRecord) -> Result<()> {
        self.change(async |contents| contents.create(volume).await)
            .await
    }

    pub async fn update(&self, volume: &VolumeRecord) -> Result<()> {
        self.change(async |contents| contents.update(volume).await)
            .await
    }

    /// Replaces the record of a blob, which stays as it is.
    pub async fn put(&self, record: &Record) -> Result<()> {
        self.reshape(async |contents| contents.store_record(record).await)
            .await
    }

    pub async fn snapshot(&self, volume: Uuid, snapshot: &SnapshotRecord) -> Result<()> {
        self.reshape(async |contents| contents.snapshot(volume, snapshot).await)
            .await
    }

    pub async fn revert(&self, volume: &VolumeRecord, snapshot: Uuid) -> Result<()> {
        self.reshape(async |contents| contents.revert(volume, snapshot).await)
            .await
    }

    /// A volume's head must be gone.
    pub async fn delete(&self, uuid: Uuid) -> Result<()> {
        self.reshape(async |contents| contents.delete(uuid).await)
            .await
    }

    /// Its volumes' heads must be gone.
    pub async fn close(&self) {
        if let Some(contents) = self.contents.lock().await.take() {
            contents.unload().await;
        }
        if !self.medium.has_failed()
            && let Err(errno) = self.medium.flush().await
        {
            tracing::warn!("drive {} could not be flushed: {errno}", self.id);
        }
        self.medium.close().await;
    }

    async fn change<T>(&self, change: impl AsyncFnOnce(&mut Contents) -> Result<T>) -> Result<T> {
        let mut contents = self.contents.lock().await;
        let contents = contents
            .as_mut()
            .filter(|_| !self.medium.has_failed())
            .ok_or(Errno::ENODEV)?;
        let result = change(contents).await;
        self.free.set(contents.store.free_clusters() * CLUSTER_SIZE);
        result
    }

    /// A change that may make or merge snapshots.
    async fn reshape(&self, change: impl AsyncFnOnce(&mut Contents) -> Result<()>) -> Result<()> {
        self.change(async |contents| {
            change(contents).await?;
            self.snapshot_sizes.replace(snapshot_sizes(contents));
            // So that the next report has what a delete gave back to the file system.
            let _failed = self.medium.disk().room_on_host().await;
            Ok(())
        })
        .await
    }
}

fn snapshot_sizes(contents: &Contents) -> HashMap<Uuid, u64> {
    let snapshots = contents.blobs.iter().filter(|(_, blob)| blob.is_snapshot());
    snapshots
        .map(|(uuid, blob)| (*uuid, blob.own_clusters() * CLUSTER_SIZE))
        .collect()
}

async fn run_errands(drive: Weak<Drive>, mut errands: mpsc::UnboundedReceiver<Errand>) {
    while let Some(Errand { leg, chore, done }) = errands.recv().await
        && let Some(drive) = drive.upgrade()
    {
        let _abandoned = done.send(
            drive
                .change(async |contents| contents.carry_out(&drive, &leg, chore).await)
                .await,
        );
    }
}
