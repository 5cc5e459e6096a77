//! A drive that is online. It lives on the main reactor.

mod chores;
mod contents;
mod label;
mod leg;
mod records;
mod scan;
mod store_io;

use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use davit_api::sidecar::{DriveSource, DriveState};
use davit_format::{CLUSTER_SIZE, FormatError, VolumeRecord};
use davit_spdk::{Errno, Result, reactor};
use tokio::sync::{Mutex, mpsc};
use uuid::Uuid;

use contents::Contents;
use leg::Errand;
pub use leg::{Chore, Leg};

use crate::medium::Medium;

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
    store_start: u64,
    /// `None` on a drive with only a journal, and once closed. The lock keeps changes apart.
    contents: Mutex<Option<Contents>>,
    chores: mpsc::UnboundedSender<Errand>,
    capacity: u64,
    free: Cell<u64>,
}

impl Drive {
    /// Returns the drive with the records of its volumes.
    pub async fn open(
        source: &DriveSource,
        node: Uuid,
        discard: &[Uuid],
    ) -> Result<(Rc<Self>, Vec<VolumeRecord>), OpenError> {
        let medium = Arc::new(
            Medium::open(&source.location)
                .await
                .map_err(OpenError::Unavailable)?,
        );
        let load = async {
            let Some(area) = label::claim(&medium, source.id, node).await?.data else {
                return Ok((0, None, Vec::new()));
            };
            let (contents, volumes) = Contents::load(Arc::clone(&medium), &area, discard).await?;
            Ok((area.blobstore.start, Some(contents), volumes))
        };
        let (store_start, contents, volumes) = match load.await {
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
            store_start,
            capacity: store.map_or(0, |store| store.data_clusters() * CLUSTER_SIZE),
            free: Cell::new(store.map_or(0, |store| store.free_clusters() * CLUSTER_SIZE)),
            contents: Mutex::new(contents),
            chores,
        });
        reactor::spawn(run_errands(Rc::downgrade(&drive), errands));
        Ok((drive, volumes))
    }

    pub fn state(&self) -> DriveState {
        DriveState::Online {
            capacity: self.capacity,
            free: self.free.get(),
        }
    }

    /// The leg of a volume that is on this drive. Each volume must have only one.
    pub async fn leg(&self, volume: Uuid) -> Result<Arc<Leg>> {
        let leg = Leg::new(
            volume,
            Arc::clone(&self.medium),
            self.store_start,
            self.chores.clone(),
        );
        self.change(async |contents| {
            contents
                .blob(volume)
                .map(|blob| leg.follow(blob, 0..blob.clusters()))
        })
        .await?;
        Ok(Arc::new(leg))
    }

    pub async fn create(&self, volume: &VolumeRecord) -> Result<()> {
        self.change(async |contents| contents.create(volume).await)
            .await
    }

    pub async fn update(&self, volume: &VolumeRecord) -> Result<()> {
        self.change(async |contents| contents.update(volume).await)
            .await
    }

    /// The volume's head must be gone.
    pub async fn delete(&self, volume: Uuid) -> Result<()> {
        self.change(async |contents| contents.delete(volume).await)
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
}

async fn run_errands(drive: Weak<Drive>, mut errands: mpsc::UnboundedReceiver<Errand>) {
    while let Some(Errand { leg, chore, done }) = errands.recv().await
        && let Some(drive) = drive.upgrade()
    {
        let _abandoned = done.send(
            drive
                .change(async |contents| contents.carry_out(&leg, chore).await)
                .await,
        );
    }
}
