//! The node: its drives, volumes and snapshots, and the orders that change them.
//!
//! Locks are taken in this order. A volume's mirror needs only the last, so its failover waits
//! neither for another drive nor for a fence that is waiting for the failover.
//!
//! 1. `drive_set`, while drives come and go.
//! 2. A drive's id in `locks`, to add a volume to it or to keep others from doing so.
//! 3. A volume's `export`.
//! 4. A volume's UUID in `locks`, to change its record or those of its snapshots.

mod chunks;
mod drives;
mod errands;
mod evacuation;
mod exports;
mod journals;
mod keyring;
mod locks;
mod membership;
mod mirrors;
mod secrets;
mod snapshots;
mod volumes;
mod wire;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use davit_format::Extent;
use davit_sidecar_protocol as sidecar;
use davit_sidecar_protocol::{Command, CommandError, DriveState, Launch, Reply, Response, Status};
use davit_spdk::nvmf::{Subsystem, Target};
use davit_spdk::{Errno, Result, reactor};
use davit_types::mirror::peer_address;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, MutexGuard, watch};
use uuid::Uuid;

use evacuation::Evacuation;
use keyring::Keyring;
use locks::Locks;
use snapshots::Snapshot;
use volumes::Volume;

use crate::drive::Drive;
use crate::head::Limiter;
use crate::mirror::Switchboard;

/// Drives that are adopted may bring more volumes than the node would create.
const MOST_SUBSYSTEMS: u32 = 4096;

pub struct Node {
    this: Weak<Self>,
    launch: Launch,
    switchboard: Arc<Switchboard>,
    target: Target,
    discovery: Subsystem,
    keyring: Keyring,
    drive_set: Mutex<()>,
    locks: Locks,
    /// Each is online, or has the reason why it is not.
    drives: RefCell<BTreeMap<Uuid, Result<Rc<Drive>, String>>>,
    volumes: RefCell<BTreeMap<Uuid, Volume>>,
    snapshots: RefCell<BTreeMap<Uuid, Snapshot>>,
    pools: RefCell<HashMap<String, Arc<Limiter>>>,
    evacuation: RefCell<Option<Rc<Evacuation>>>,
    /// By volume: the places on each drive to which its journal is moving.
    journal_moves: RefCell<HashMap<Uuid, Vec<(Uuid, Extent)>>>,
    serving: Cell<bool>,
    stopping: Cell<bool>,
    generation: watch::Sender<u64>,
}

impl Node {
    /// `runtime` is that of a thread which is no reactor.
    pub async fn new(launch: Launch, runtime: Handle) -> Result<Rc<Self>> {
        let target = Target::new(launch.addresses(), MOST_SUBSYSTEMS).await?;
        let discovery = Subsystem::discovery(&target)?;
        let switchboard = Switchboard::new(launch.node, peer_address(launch.address), runtime);
        Ok(Rc::new_cyclic(|this| Self {
            this: this.clone(),
            launch,
            switchboard: Arc::new(switchboard),
            discovery,
            target,
            keyring: Keyring::default(),
            drive_set: Mutex::default(),
            locks: Locks::default(),
            drives: RefCell::default(),
            volumes: RefCell::default(),
            snapshots: RefCell::default(),
            pools: RefCell::default(),
            evacuation: RefCell::default(),
            journal_moves: RefCell::default(),
            serving: Cell::new(false),
            stopping: Cell::new(false),
            generation: watch::Sender::new(1),
        }))
    }

    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    pub fn watch(&self) -> watch::Receiver<u64> {
        self.generation.subscribe()
    }

    /// `cargo` holds the bytes that follow the order, and then those that follow the reply.
    pub async fn obey(self: &Rc<Self>, order: Command, cargo: &mut Vec<u8>) -> Reply {
        let is_last = order == Command::Shutdown;
        let reply = self.dispatch(order, cargo).await;
        // It may have found its volume gone only because the drives are closing. Without an
        // answer, the agent asks the next sidecar.
        if self.stopping.get() && !is_last && !matches!(reply, Ok(Response::Status(_))) {
            return std::future::pending().await;
        }
        reply
    }

    async fn dispatch(self: &Rc<Self>, order: Command, cargo: &mut Vec<u8>) -> Reply {
        let status = |()| Response::Status(self.status(None));
        let done = |()| Response::Done;
        match order {
            Command::Hello | Command::Status | Command::Watch { .. } => {
                Ok(Response::Status(self.status(None)))
            }
            Command::StatusOf { volumes } => {
                reactor::roll_call().await;
                Ok(Response::Status(self.status(Some(&volumes))))
            }
            Command::Traffic => Ok(Response::Traffic(self.traffic())),
            Command::OpenDrives { drives, discard } => {
                for gone in discard.iter().filter(|uuid| self.volume(**uuid).is_err()) {
                    crate::export::note_deleted(*gone);
                }
                self.open_drives(&drives, &discard).await;
                Ok(Response::Status(self.status(None)))
            }
            Command::CloseDrive { id } => {
                let _drives = self.lock_drive_set().await;
                self.close_drive(id).await;
                Ok(Response::Done)
            }
            Command::LabelDrives { cluster } => self.label_drives(cluster).await.map(status),
            Command::DriveHealth { id } => self.drive_health(id).await.map(Response::Health),
            Command::Evacuate { drive } => self.evacuate(drive).await.map(status),
            Command::CancelEvacuation => {
                self.cancel_evacuation();
                Ok(Response::Done)
            }
            Command::Serve => self.serve().await.map(status),
            Command::PutVolume(wish) => self.put_volume(wish, None).await.map(Response::Volume),
            Command::PutLeg(wish, leg) => self
                .put_volume(wish, Some(&leg))
                .await
                .map(Response::Volume),
            Command::GetMirrorSecret { volume } => {
                self.introduce(volume).await.map(Response::Secret)
            }
            Command::PutMirrorSecret { volume, secret } => {
                (self.put_mirror_secret(volume, secret.secret).await).map(Response::Volume)
            }
            Command::AddSecretsKeys(keys) => self.add_secrets_keys(keys).await.map(done),
            Command::WrapSecrets { volume } => self.wrap_secrets(volume).await.map(done),
            Command::CompareSecrets { volume, secrets } => {
                self.compare_secrets(volume, secrets).map(done)
            }
            Command::CompareSnapshot { uuid } => self.compare_snapshot(uuid).await.map(done),
            Command::PutMirror { volume, spec } => {
                self.put_mirror(volume, spec).await.map(Response::Volume)
            }
            Command::SnapshotMirror { volume, uuid } => self
                .snapshot_mirror(volume, uuid)
                .await
                .map(Response::MirrorSnapshot),
            Command::Scrub { volume, bytes } => {
                self.scrub(volume, bytes).await.map(Response::Scrub)
            }
            Command::CountClients { volume } => {
                self.count_clients(volume).await.map(Response::Clients)
            }
            Command::RevokeAbsentClients { volume } => {
                self.lock_export(volume).await?.revoke_absent_hosts().await;
                self.count_clients(volume).await.map(Response::Clients)
            }
            Command::Unlock { volume, key } => {
                self.unlock(volume, &key).await.map(Response::Volume)
            }
            Command::DeleteVolume { uuid, force } => {
                self.delete_volume(uuid, force).await.map(done)
            }
            Command::LimitPools(pools) => {
                self.limit_pools(&pools);
                Ok(Response::Done)
            }
            Command::LimitFill { percent } => {
                crate::drive::limit_fill(percent);
                Ok(Response::Done)
            }
            Command::PutSnapshot { uuid, name, volume } => self
                .put_snapshot(uuid, name, volume)
                .await
                .map(Response::Snapshot),
            Command::PutSnapshotAs { volume, identity } => self
                .put_snapshot_as(volume, identity)
                .await
                .map(Response::Snapshot),
            Command::RewrapSnapshot { uuid, wrapped_key } => self
                .rewrap_snapshot(uuid, wrapped_key)
                .await
                .map(Response::Snapshot),
            Command::DeleteSnapshot { uuid } => self.delete_snapshot(uuid).await.map(done),
            Command::Revert {
                volume,
                snapshot,
                force,
            } => self
                .revert(volume, snapshot, force)
                .await
                .map(Response::Volume),
            Command::Chunks(order) => self.handle_chunks(order, cargo).await,
            Command::Shutdown => {
                self.shut_down().await;
                Ok(Response::Done)
            }
        }
    }

    async fn lock_drive_set(&self) -> MutexGuard<'_, ()> {
        let guard = self.drive_set.lock().await;
        reactor::rouse_all();
        guard
    }

    fn changed(&self) {
        self.generation.send_modify(|generation| *generation += 1);
    }

    fn status(&self, only: Option<&[Uuid]>) -> Status {
        let describe = |(id, drive): (&Uuid, &Result<Rc<Drive>, String>)| sidecar::Drive {
            id: *id,
            cluster: drive.as_ref().ok().and_then(|it| it.cluster()),
            state: match drive {
                Ok(drive) => drive.state(),
                Err(reason) => DriveState::Failed {
                    reason: reason.clone(),
                },
            },
        };
        let (volumes, snapshots) = (self.volumes.borrow(), self.snapshots.borrow());
        let is_wanted =
            |snapshot: &&Snapshot| only.is_none_or(|only| only.contains(&snapshot.record.volume));
        Status {
            generation: *self.generation.borrow(),
            serving: self.serving.get(),
            clients: crate::export::client_count(),
            memory_used: davit_spdk::memory_used(),
            drives: self.drives.borrow().iter().map(describe).collect(),
            volumes: match only {
                Some(only) => only
                    .iter()
                    .filter_map(|uuid| volumes.get(uuid))
                    .map(|it| it.describe(&self.keyring))
                    .collect(),
                None => volumes
                    .values()
                    .map(|it| it.describe(&self.keyring))
                    .collect(),
            },
            snapshots: snapshots
                .values()
                .filter(is_wanted)
                .map(Snapshot::describe)
                .collect(),
            evacuation: self
                .evacuation
                .borrow()
                .as_deref()
                .map(Evacuation::describe),
        }
    }

    async fn shut_down(&self) {
        let guard = self.lock_drive_set().await;
        self.stopping.set(true);
        let drives: Vec<Uuid> = self.drives.borrow().keys().copied().collect();
        for id in drives {
            self.close_drive(id).await;
        }
        // The process is about to exit, and no drive may open before it does.
        std::mem::forget(guard);
    }
}

fn failed(action: &str) -> impl Fn(Errno) -> CommandError {
    move |errno| CommandError::Failed(format!("cannot {action}: {errno}"))
}

/// Why a drive did not take a change.
fn not_stored(drive: &Drive) -> impl Fn(Errno) -> CommandError {
    move |errno| match errno {
        _ if drive.medium.has_failed() => CommandError::DriveOffline(drive.id),
        Errno::ENOSPC => CommandError::DriveFull(drive.id),
        errno => failed("store the change")(errno),
    }
}
