//! The node: its drives, volumes and snapshots, and the orders that change them.

mod chunks;
mod drives;
mod errands;
mod evacuation;
mod journals;
mod mirrors;
mod snapshots;
mod standing;
mod volumes;
mod wire;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use davit_api::mirror::peer_address;
use davit_api::sidecar::{self, Answer, DriveState, Launch, Order, Refusal, Reply, Status};
use davit_spdk::nvmf::{Subsystem, Target};
use davit_spdk::{Errno, Result, reactor};
use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, MutexGuard, watch};
use uuid::Uuid;

use evacuation::Evacuation;
use snapshots::Snapshot;
use volumes::Volume;

use crate::drive::Drive;
use crate::export::Export;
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
    /// Whoever holds this lock is the only one to change the node.
    exports: Mutex<Exports>,
    /// Each is online, or has the reason why it is not.
    drives: RefCell<BTreeMap<Uuid, Result<Rc<Drive>, String>>>,
    volumes: RefCell<BTreeMap<Uuid, Volume>>,
    snapshots: RefCell<BTreeMap<Uuid, Snapshot>>,
    pools: RefCell<HashMap<String, Arc<Limiter>>>,
    evacuation: RefCell<Option<Rc<Evacuation>>>,
    serving: Cell<bool>,
    generation: watch::Sender<u64>,
}

type Exports = HashMap<Uuid, Export>;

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
            exports: Mutex::default(),
            drives: RefCell::default(),
            volumes: RefCell::default(),
            snapshots: RefCell::default(),
            pools: RefCell::default(),
            evacuation: RefCell::default(),
            serving: Cell::new(false),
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
    pub async fn obey(self: &Rc<Self>, order: Order, cargo: &mut Vec<u8>) -> Reply {
        let status = |()| Answer::Status(self.status(None));
        let done = |()| Answer::Done;
        match order {
            Order::Hello | Order::Status | Order::Watch { .. } => {
                Ok(Answer::Status(self.status(None)))
            }
            Order::StatusOf { volumes } => {
                reactor::roll_call().await;
                Ok(Answer::Status(self.status(Some(&volumes))))
            }
            Order::Traffic => Ok(Answer::Traffic(self.traffic())),
            Order::OpenDrives { drives, discard } => {
                self.open_drives(&drives, &discard).await;
                Ok(Answer::Status(self.status(None)))
            }
            Order::CloseDrive { id } => {
                self.close_drive(&mut *self.begin().await, id).await;
                Ok(Answer::Done)
            }
            Order::DriveHealth { id } => self.drive_health(id).await.map(Answer::Health),
            Order::Evacuate { drive } => self.evacuate(drive).await.map(status),
            Order::CancelEvacuation => {
                self.cancel_evacuation();
                Ok(Answer::Done)
            }
            Order::Serve => self.serve().await.map(status),
            Order::PutVolume(wish) => self.put_volume(wish, None).await.map(Answer::Volume),
            Order::PutLeg(wish, leg) => self.put_volume(wish, Some(&leg)).await.map(Answer::Volume),
            Order::Introduce { volume } => self.introduce(volume).await.map(Answer::Secret),
            Order::PutMirror { volume, spec } => {
                self.put_mirror(volume, spec).await.map(Answer::Volume)
            }
            Order::SnapshotMirror { volume, uuid } => {
                self.snapshot_mirror(volume, uuid).await.map(Answer::Taken)
            }
            Order::Scrub { volume, bytes } => self.scrub(volume, bytes).await.map(Answer::Scrub),
            Order::CountClients { volume } => self.count_clients(volume).await.map(Answer::Clients),
            Order::Unlock { volume, key } => self.unlock(volume, &key).await.map(Answer::Volume),
            Order::DeleteVolume { uuid } => self.delete_volume(uuid).await.map(done),
            Order::LimitPools(pools) => {
                self.limit_pools(&pools);
                Ok(Answer::Done)
            }
            Order::LimitFill { percent } => {
                crate::drive::limit_fill(percent);
                Ok(Answer::Done)
            }
            Order::PutSnapshot { uuid, name, volume } => self
                .put_snapshot(uuid, name, volume)
                .await
                .map(Answer::Snapshot),
            Order::RewrapSnapshot { uuid, wrapped_key } => self
                .rewrap_snapshot(uuid, wrapped_key)
                .await
                .map(Answer::Snapshot),
            Order::DeleteSnapshot { uuid } => self.delete_snapshot(uuid).await.map(done),
            Order::Revert { volume, snapshot } => {
                self.revert(volume, snapshot).await.map(Answer::Volume)
            }
            Order::Chunks(order) => self.handle_chunks(order, cargo).await,
            Order::Shutdown => {
                self.shut_down().await;
                Ok(Answer::Done)
            }
        }
    }

    async fn begin(&self) -> MutexGuard<'_, Exports> {
        let exports = self.exports.lock().await;
        reactor::rouse_all();
        exports
    }

    fn changed(&self) {
        self.generation.send_modify(|generation| *generation += 1);
    }

    fn status(&self, only: Option<&[Uuid]>) -> Status {
        let describe = |(id, drive): (&Uuid, &Result<Rc<Drive>, String>)| sidecar::Drive {
            id: *id,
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
            memory_used: davit_spdk::memory_used(),
            drives: self.drives.borrow().iter().map(describe).collect(),
            volumes: match only {
                Some(only) => only
                    .iter()
                    .filter_map(|uuid| volumes.get(uuid))
                    .map(Volume::describe)
                    .collect(),
                None => volumes.values().map(Volume::describe).collect(),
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

    async fn serve(&self) -> Result<(), Refusal> {
        let mut exports = self.begin().await;
        if self.serving.get() {
            return Ok(());
        }
        let start = async {
            let size = |uuid| {
                self.volumes
                    .borrow()
                    .get(uuid)
                    .map_or(0, |volume| volume.record.size)
            };
            let started = join_all(
                exports
                    .iter_mut()
                    .map(|(uuid, export)| export.serve(&self.target, size(uuid))),
            )
            .await;
            self.discovery
                .start(&self.target, true)
                .await
                .and(started.into_iter().collect())
        };
        let listening = self.target.listen::<Result<()>>(start).await;
        listening
            .map_err(|_| Refusal::CannotListen(self.launch.address))?
            .map_err(failed("start the exports"))?;
        tracing::info!(
            "serving {} volumes on {}",
            exports.len(),
            self.launch.address
        );
        self.serving.set(true);
        self.changed();
        Ok(())
    }

    async fn shut_down(&self) {
        let mut exports = self.begin().await;
        let drives: Vec<Uuid> = self.drives.borrow().keys().copied().collect();
        for id in drives {
            self.close_drive(&mut exports, id).await;
        }
        // The process is about to exit, and no order may start before it does.
        std::mem::forget(exports);
    }
}

fn failed(action: &str) -> impl Fn(Errno) -> Refusal {
    move |errno| Refusal::Failed(format!("cannot {action}: {errno}"))
}

/// Why a drive did not take a change.
fn not_stored(drive: &Drive) -> impl Fn(Errno) -> Refusal {
    move |errno| match errno {
        _ if drive.medium.has_failed() => Refusal::DriveOffline(drive.id),
        Errno::ENOSPC => Refusal::DriveFull(drive.id),
        errno => failed("store the change")(errno),
    }
}
