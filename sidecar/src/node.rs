//! The node's state: its drives, volumes and snapshots. It lives on the main reactor.
//!
//! Locks are taken in this order. A volume's mirror needs only the last, so its failover waits
//! neither for another drive nor for a fence that is waiting for the failover.
//!
//! 1. `drive_set`, while drives come and go.
//! 2. A drive's id in `locks`, to add a volume to it or to keep others from doing so.
//! 3. A volume's `export`.
//! 4. A volume's UUID in `locks`, to change its record or those of its snapshots.

mod error;
mod keyring;
mod loaded;
mod locks;
pub mod membership;
pub mod records;
mod table;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use davit_format::Extent;
use davit_sidecar_protocol::{self as sidecar, CommandError, DriveState, Launch, Status};
use davit_spdk::nvmf::{Subsystem, Target};
use davit_spdk::{Result, reactor};
use davit_types::mirror::peer_address;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, MutexGuard, SetOnce, watch};
use uuid::Uuid;

pub use self::error::{CommandResult, errno, failed, malformed, not_stored};
pub use self::keyring::Keyring;
pub use self::loaded::{ExportGuard, ExportSlot, Snapshot, Volume};
pub use self::locks::{Guard, Locks};
pub use self::records::Base;
use self::table::Table;
use crate::drive::{Drive, Progress};
use crate::peers::PeerTransport;
use crate::redundancy::Mirror;
use crate::volume::Limiter;

/// Drives that are adopted may bring more volumes than the node would create.
const MAX_SUBSYSTEMS: u32 = 4096;

pub struct Node {
    pub this: Weak<Self>,
    pub launch: Launch,
    pub transport: Arc<PeerTransport<Mirror>>,
    pub target: Target,
    pub discovery: Subsystem,
    pub keyring: Keyring,
    drive_set: Mutex<()>,
    pub locks: Locks,
    /// Each drive is online, or has the reason why it is not.
    pub drives: Table<Result<Rc<Drive>, String>>,
    pub volumes: Table<Volume>,
    pub snapshots: Table<Snapshot>,
    pub pools: RefCell<HashMap<String, Arc<Limiter>>>,
    pub evacuation: RefCell<Option<Rc<Evacuation>>>,
    /// By volume: the extents on each drive to which its journal is moving.
    pub journal_moves: RefCell<HashMap<Uuid, Vec<(Uuid, Extent)>>>,
    pub serving: Cell<bool>,
    pub stopping: Cell<bool>,
    pub generation: watch::Sender<u64>,
}

pub struct Evacuation {
    pub drive: Uuid,
    pub total: u64,
    pub progress: Progress,
    pub ended: SetOnce<()>,
}

impl Evacuation {
    pub fn describe(&self) -> sidecar::Evacuation {
        sidecar::Evacuation {
            drive: self.drive,
            copied: self.progress.copied.get(),
            total: self.total,
        }
    }
}

impl Node {
    /// `runtime` runs on a thread that is not a reactor.
    pub async fn new(launch: Launch, runtime: Handle) -> Result<Rc<Self>> {
        let target = Target::new(launch.addresses(), MAX_SUBSYSTEMS).await?;
        let discovery = Subsystem::discovery(&target)?;
        let transport = PeerTransport::new(launch.node, peer_address(launch.address), runtime);
        Ok(Rc::new_cyclic(|this| Self {
            this: this.clone(),
            launch,
            transport: Arc::new(transport),
            discovery,
            target,
            keyring: Keyring::default(),
            drive_set: Mutex::default(),
            locks: Locks::default(),
            drives: Table::new(),
            volumes: Table::new(),
            snapshots: Table::new(),
            pools: RefCell::default(),
            evacuation: RefCell::default(),
            journal_moves: RefCell::default(),
            serving: Cell::new(false),
            stopping: Cell::new(false),
            generation: watch::Sender::new(1),
        }))
    }

    pub fn drive(&self, id: Uuid) -> CommandResult<Rc<Drive>> {
        let online = self.drives.get(id).and_then(Result::ok);
        online.ok_or(CommandError::DriveOffline(id))
    }

    pub fn online_drives(&self) -> Vec<Rc<Drive>> {
        self.drives.pick(|_, drive| drive.as_ref().ok().cloned())
    }

    pub fn volume(&self, uuid: Uuid) -> CommandResult<Volume> {
        self.volumes.get(uuid).ok_or(CommandError::NotFound(uuid))
    }

    pub fn describe(&self, uuid: Uuid) -> CommandResult<sidecar::Volume> {
        Ok(self.volume(uuid)?.describe(&self.keyring))
    }

    pub fn insert_volume(&self, volume: Volume) {
        self.volumes.insert(volume.record.uuid, volume);
        self.changed();
    }

    pub fn snapshot(&self, uuid: Uuid) -> CommandResult<Snapshot> {
        self.snapshots.get(uuid).ok_or(CommandError::NotFound(uuid))
    }

    pub fn insert_snapshot(&self, snapshot: Snapshot) -> sidecar::Snapshot {
        let described = snapshot.describe();
        self.snapshots.insert(snapshot.record.uuid, snapshot);
        self.changed();
        described
    }

    /// The images of a drive that is being evacuated must stay as they were found.
    pub fn require_not_evacuating(&self, drive: &Drive) -> CommandResult<()> {
        match self.evacuation.borrow().as_ref() {
            Some(evacuation) if evacuation.drive == drive.id => Err(CommandError::Busy(drive.id)),
            _ => Ok(()),
        }
    }

    pub fn cancel_evacuation(&self) {
        if let Some(evacuation) = self.evacuation.borrow().as_ref() {
            evacuation.progress.cancelled.set(true);
        }
    }

    /// An evacuation takes no lock once it runs, so the holder of any lock may wait for this.
    pub async fn interrupt_evacuation(&self) {
        self.cancel_evacuation();
        let running = self.evacuation.borrow().clone();
        if let Some(evacuation) = running {
            evacuation.ended.wait().await;
        }
    }

    pub async fn lock_drive_set(&self) -> MutexGuard<'_, ()> {
        let guard = self.drive_set.lock().await;
        reactor::wake_all();
        guard
    }

    pub fn changed(&self) {
        self.generation.send_modify(|generation| *generation += 1);
    }

    pub fn status(&self, only: Option<&[Uuid]>) -> Status {
        let is_wanted = |it: &Snapshot| only.is_none_or(|only| only.contains(&it.record.volume));
        Status {
            snapshots: (self.snapshots).pick(|_, it| is_wanted(it).then(|| it.describe())),
            ..self.status_without_snapshots(only)
        }
    }

    pub fn status_without_snapshots(&self, only: Option<&[Uuid]>) -> Status {
        let describe_drive = |id, drive: &Result<Rc<Drive>, String>| sidecar::Drive {
            id,
            cluster: drive.as_ref().ok().and_then(|it| it.cluster()),
            size: drive.as_ref().ok().map(|it| it.device.disk().size()),
            scrubbed: drive.as_ref().ok().and_then(|it| it.scrubbed()),
            state: match drive.clone() {
                Ok(drive) => drive.state(),
                Err(reason) => DriveState::Failed { reason },
            },
        };
        let evacuation = self.evacuation.borrow();
        Status {
            generation: *self.generation.borrow(),
            serving: self.serving.get(),
            clients: crate::target::client_count(),
            memory_used: davit_spdk::memory_used(),
            drives: self.drives.pick(|id, it| Some(describe_drive(id, it))),
            volumes: match only {
                Some(only) => only.iter().flat_map(|it| self.describe(*it)).collect(),
                None => self.volumes.pick(|_, it| Some(it.describe(&self.keyring))),
            },
            snapshots: Vec::new(),
            evacuation: evacuation.as_deref().map(Evacuation::describe),
        }
    }
}
