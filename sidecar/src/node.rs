//! The node: its drives and volumes, and the orders that change them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use davit_api::sidecar::{
    self, Answer, DriveSource, DriveState, Launch, Order, Refusal, Reply, Status, VolumeWish,
};
use davit_format::VolumeRecord;
use davit_spdk::nvmf::{Subsystem, Target};
use davit_spdk::{Errno, Result, reactor};
use futures_util::future::join_all;
use tokio::sync::{Mutex, watch};
use uuid::Uuid;

use crate::drive::Drive;
use crate::export::{Admitted, Export};
use crate::medium::Failure;
use crate::volume::{self, Volume};

/// Drives that are adopted may bring more volumes than the node would create.
const MOST_SUBSYSTEMS: u32 = 4096;

pub struct Node {
    launch: Launch,
    target: Target,
    discovery: Subsystem,
    /// Whoever holds this lock is the only one to change the node.
    exports: Mutex<Exports>,
    /// Each is online, or has the reason why it is not.
    drives: RefCell<BTreeMap<Uuid, Result<Rc<Drive>, String>>>,
    volumes: RefCell<BTreeMap<Uuid, Volume>>,
    serving: Cell<bool>,
    generation: watch::Sender<u64>,
}

type Exports = HashMap<Uuid, Export>;

impl Node {
    pub async fn new(launch: Launch) -> Result<Rc<Self>> {
        let target = Target::new(launch.address, MOST_SUBSYSTEMS).await?;
        Ok(Rc::new(Self {
            launch,
            discovery: Subsystem::discovery(&target)?,
            target,
            exports: Mutex::default(),
            drives: RefCell::default(),
            volumes: RefCell::default(),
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

    pub async fn obey(self: &Rc<Self>, order: Order) -> Reply {
        match order {
            Order::Hello | Order::Status | Order::Watch { .. } => {}
            Order::StatusOf { volumes } => return Ok(Answer::Status(self.status(volumes))),
            Order::Traffic => {
                let volumes = self.volumes.borrow();
                let traffic = volumes
                    .iter()
                    .map(|(uuid, volume)| volume.leg.meter.read(*uuid));
                return Ok(Answer::Traffic(traffic.collect()));
            }
            Order::OpenDrives { drives, discard } => self.open_drives(&drives, &discard).await,
            Order::Serve => self.serve().await?,
            Order::PutVolume(wish) => return self.put_volume(wish).await.map(Answer::Volume),
            Order::DeleteVolume { uuid } => {
                return self.delete_volume(uuid).await.map(|()| Answer::Done);
            }
            Order::DriveHealth { id } => {
                let log = self.drive(id)?.medium.disk().smart_log().await;
                return log
                    .map(Answer::Health)
                    .map_err(failed("read the SMART log"));
            }
            Order::CloseDrive { id } => {
                self.close_drive(&mut *self.begin().await, id).await;
                return Ok(Answer::Done);
            }
            Order::Shutdown => {
                let mut exports = self.begin().await;
                let drives: Vec<Uuid> = self.drives.borrow().keys().copied().collect();
                for id in drives {
                    self.close_drive(&mut exports, id).await;
                }
                // The process is about to exit, and no order may start before it does.
                std::mem::forget(exports);
                return Ok(Answer::Done);
            }
        }
        let all = self.volumes.borrow().keys().copied().collect();
        Ok(Answer::Status(self.status(all)))
    }

    async fn begin(&self) -> tokio::sync::MutexGuard<'_, Exports> {
        let exports = self.exports.lock().await;
        reactor::rouse_all();
        exports
    }

    fn changed(&self) {
        self.generation.send_modify(|generation| *generation += 1);
    }

    fn status(&self, of: Vec<Uuid>) -> Status {
        let volumes = self.volumes.borrow();
        let describe = |(id, drive): (&Uuid, &Result<Rc<Drive>, String>)| sidecar::Drive {
            id: *id,
            state: match drive {
                Ok(drive) => drive.state(),
                Err(reason) => DriveState::Failed {
                    reason: reason.clone(),
                },
            },
        };
        Status {
            generation: *self.generation.borrow(),
            serving: self.serving.get(),
            drives: self.drives.borrow().iter().map(describe).collect(),
            volumes: of
                .iter()
                .filter_map(|uuid| volumes.get(uuid))
                .map(Volume::describe)
                .collect(),
        }
    }

    fn drive(&self, id: Uuid) -> Result<Rc<Drive>, Refusal> {
        self.drives
            .borrow()
            .get(&id)
            .cloned()
            .and_then(Result::ok)
            .ok_or(Refusal::DriveOffline(id))
    }

    async fn open_drives(self: &Rc<Self>, sources: &[DriveSource], discard: &[Uuid]) {
        let mut exports = self.begin().await;
        let closed = sources
            .iter()
            .filter(|source| self.drive(source.id).is_err());
        let open = async |source: &DriveSource| {
            (
                source.id,
                Drive::open(source, self.launch.node, discard).await,
            )
        };
        for (id, opened) in join_all(closed.map(open)).await {
            let (drive, records) = match opened {
                Ok(opened) => opened,
                Err(error) => {
                    self.note_failure(id, error.to_string());
                    continue;
                }
            };
            tracing::info!("drive {id} is online with {} volumes", records.len());
            for record in records {
                let uuid = record.uuid;
                if let Err(errno) = self.restore(&mut exports, &drive, record).await {
                    tracing::error!("volume {uuid} cannot be served: {errno}");
                }
            }
            self.drives.borrow_mut().insert(id, Ok(Rc::clone(&drive)));
            reactor::spawn(Rc::clone(self).retire_on_failure(drive));
            self.changed();
        }
    }

    fn note_failure(&self, id: Uuid, reason: String) {
        let before = self.drives.borrow_mut().insert(id, Err(reason.clone()));
        if before.and_then(Result::err).as_ref() != Some(&reason) {
            tracing::error!("drive {id} is offline: {reason}");
            self.changed();
        }
    }

    async fn retire_on_failure(self: Rc<Self>, drive: Rc<Drive>) {
        let failure = drive.medium.failure().await;
        if matches!(failure, Failure::Closed) {
            return;
        }
        // First, since an order that holds the node may be waiting for this drive.
        drive.medium.close().await;
        let mut exports = self.begin().await;
        if self
            .drive(drive.id)
            .is_ok_and(|current| Rc::ptr_eq(&current, &drive))
        {
            self.unload(&mut exports, &drive).await;
            self.note_failure(drive.id, failure.to_string());
        }
    }

    async fn close_drive(&self, exports: &mut Exports, id: Uuid) {
        if let Ok(drive) = self.drive(id) {
            self.unload(exports, &drive).await;
        }
        self.drives.borrow_mut().remove(&id);
        self.changed();
    }

    async fn unload(&self, exports: &mut Exports, drive: &Drive) {
        let is_here = |uuid: &Uuid| {
            self.volumes
                .borrow()
                .get(uuid)
                .is_some_and(|volume| volume.drive.id == drive.id)
        };
        let leaving = exports
            .extract_if(|uuid, _| is_here(uuid))
            .map(|(_, export)| export.withdraw());
        for errno in join_all(leaving).await.into_iter().filter_map(Result::err) {
            tracing::error!(
                "a volume of drive {} could not be withdrawn: {errno}",
                drive.id
            );
        }
        drive.close().await;
        self.volumes
            .borrow_mut()
            .retain(|_, volume| volume.drive.id != drive.id);
    }

    async fn serve(&self) -> Result<(), Refusal> {
        let mut exports = self.begin().await;
        if self.serving.get() {
            return Ok(());
        }
        let start = async {
            let started = join_all(
                exports
                    .values_mut()
                    .map(|export| export.start(&self.target)),
            )
            .await;
            self.discovery
                .start(&self.target)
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

    /// Loads a volume whose record is on `drive`.
    async fn restore(
        &self,
        exports: &mut Exports,
        drive: &Rc<Drive>,
        record: VolumeRecord,
    ) -> Result<()> {
        let leg = drive.leg(record.uuid).await?;
        let export = Export::new(&self.target, &record, leg.clone()).await?;
        let export = exports.entry(record.uuid).insert_entry(export).into_mut();
        self.volumes.borrow_mut().insert(
            record.uuid,
            Volume {
                record: record.clone(),
                drive: Rc::clone(drive),
                leg,
            },
        );
        self.publish(export, &record).await
    }

    /// Brings an export in line with its record.
    async fn publish(&self, export: &mut Export, record: &VolumeRecord) -> Result<()> {
        export.grow(record.size)?;
        export
            .admit(
                Admitted::new(&record.allowed_hosts, self.launch.address.ip()),
                &self.target,
            )
            .await?;
        if self.serving.get() {
            export.start(&self.target).await?;
        }
        Ok(())
    }

    async fn put_volume(&self, wish: VolumeWish) -> Result<sidecar::Volume, Refusal> {
        let mut exports = self.begin().await;
        let existing = self.volumes.borrow().get(&wish.uuid).cloned();
        let drive = self.drive(
            existing
                .as_ref()
                .map_or(wish.drive, |volume| volume.drive.id),
        )?;
        let record = volume::record_for(
            wish,
            existing.as_ref().map(|volume| &volume.record),
            self.launch.node,
        )?;
        let uuid = record.uuid;
        let not_stored = |errno| match errno {
            Errno::ENOSPC => Refusal::DriveFull(drive.id),
            _ if drive.medium.has_failed() => Refusal::DriveOffline(drive.id),
            errno => failed("store the volume")(errno),
        };
        let served = if let (Some(volume), Some(export)) = (existing, exports.get_mut(&uuid)) {
            if record != volume.record {
                drive.update(&record).await.map_err(not_stored)?;
                self.volumes.borrow_mut().insert(
                    uuid,
                    Volume {
                        record: record.clone(),
                        ..volume
                    },
                );
                self.changed();
            }
            self.publish(export, &record).await
        } else {
            if exports.len() >= self.launch.max_volumes as usize {
                return Err(Refusal::TooManyVolumes(self.launch.max_volumes));
            }
            drive.create(&record).await.map_err(not_stored)?;
            let restored = self.restore(&mut exports, &drive, record).await;
            self.changed();
            restored
        };
        served.map_err(failed("export the volume"))?;
        self.volumes
            .borrow()
            .get(&uuid)
            .map(Volume::describe)
            .ok_or(Refusal::DriveOffline(drive.id))
    }

    async fn delete_volume(&self, uuid: Uuid) -> Result<(), Refusal> {
        let mut exports = self.begin().await;
        let Some(drive) = self
            .volumes
            .borrow()
            .get(&uuid)
            .map(|volume| Rc::clone(&volume.drive))
        else {
            return Ok(());
        };
        if let Some(export) = exports.remove(&uuid) {
            export
                .withdraw()
                .await
                .map_err(failed("withdraw the volume"))?;
        }
        drive
            .delete(uuid)
            .await
            .map_err(|_| Refusal::DriveOffline(drive.id))?;
        self.volumes.borrow_mut().remove(&uuid);
        self.changed();
        Ok(())
    }
}

fn failed(action: &str) -> impl Fn(Errno) -> Refusal {
    move |errno| Refusal::Failed(format!("cannot {action}: {errno}"))
}
