//! Attends to a running mirror: does its errands, and follows its reports.

use std::rc::Rc;
use std::sync::Arc;

use davit_mirror::PersistedState;
use davit_sidecar_protocol::CommandError;
use davit_spdk::{Errno, Result};
use davit_types::membership::SnapshotId;
use tokio::sync::mpsc;
use uuid::Uuid;

use super::{Node, Snapshot, membership, wire};
use crate::drive::Leg;
use crate::mirror::{Ending, Errand, Mirror};

impl Node {
    pub(super) async fn attend(
        self: Rc<Self>,
        uuid: Uuid,
        mirror: Arc<Mirror>,
        errands: mpsc::UnboundedReceiver<Errand>,
    ) {
        // Apart, since the export may be held by a fence that waits for an errand.
        tokio::join!(
            self.run_errands(uuid, &mirror, errands),
            self.follow_reports(uuid, &mirror)
        );
    }

    /// Whoever stops the mirror may hold the volume, so this must not wait for it beyond that.
    async fn run_errands(
        &self,
        uuid: Uuid,
        mirror: &Mirror,
        mut errands: mpsc::UnboundedReceiver<Errand>,
    ) {
        let mut reports = mirror.reports();
        let is_alone =
            || (self.volume(uuid)).is_ok_and(|it| it.record.is_alone_on(self.launch.node));
        let records = loop {
            let next = async {
                let errand = tokio::select! {
                    biased;
                    _ = reports.changed() => None,
                    errand = errands.recv() => errand,
                };
                (errand, self.locks.lock(uuid).await)
            };
            let (errand, records) = tokio::select! {
                biased;
                () = mirror.stopping() => return,
                next = next => next,
            };
            match errand {
                Some(errand) => self.run_errand(uuid, errand).await,
                None if is_alone() => break records,
                // The controller may be waiting for this report, and a fence for the controller.
                None => self.changed(),
            }
        };
        drop(errands);
        mirror.stop(Ending::Alone).await;
        if let Ok(volume) = self.volume(uuid) {
            volume.head.set_mirror(None);
        }
        drop(records);
        self.tell_clients(uuid).await;
    }

    async fn follow_reports(&self, uuid: Uuid, mirror: &Mirror) {
        let mut reports = mirror.reports();
        loop {
            tokio::select! {
                biased;
                () = mirror.stopping() => return,
                _ = reports.changed() => self.tell_clients(uuid).await,
            }
        }
    }

    async fn tell_clients(&self, uuid: Uuid) {
        if let Err(errno) = self.republish(uuid).await {
            tracing::error!("cannot tell the clients of volume {uuid} of its state: {errno}");
        }
    }

    async fn run_errand(&self, uuid: Uuid, errand: Errand) {
        match errand {
            Errand::Store(standing, done) => drop(done.send(self.store(uuid, &standing).await)),
            Errand::Snapshot(id, done) => drop(done.send(self.freeze(uuid, id).await)),
            Errand::OpenSnapshot(id, done) => drop(done.send(self.open_snapshot(id).await)),
            Errand::FindJournal(done) => drop(done.send(self.find_journal(uuid))),
            Errand::MoveJournal(id, pages, done) => {
                drop(done.send(self.move_journal(uuid, id, pages).await))
            }
        }
    }

    async fn store(
        &self,
        uuid: Uuid,
        PersistedState {
            membership,
            joining,
        }: &PersistedState,
    ) -> Result<()> {
        let alone = membership.legs.len() == 1;
        let stored = self.amend(uuid, |volume| {
            membership::store(volume, membership, *joining);
            if let Some(mirror) = volume.mirror.as_mut().filter(|_| alone) {
                mirror.journal = None;
            }
        });
        let drive = stored.await.map_err(errno)?.drive;
        // One that was taken while the volume had one leg is never the mirror's to delete.
        let is_disowned = |it: &&Snapshot| {
            it.record.volume == uuid
                && it.record.epoch.is_some()
                && membership.is_obsolete(membership::snapshot_id(&it.record))
        };
        let disowned: Vec<_> = self
            .snapshots
            .borrow()
            .values()
            .filter(is_disowned)
            .cloned()
            .collect();
        for snapshot in disowned.iter().filter(|it| it.drive.id == drive.id) {
            if let Err(refusal) = self.erase_snapshot(snapshot).await {
                tracing::warn!("snapshot {} stays for now: {refusal}", snapshot.record.uuid);
            }
        }
        Ok(())
    }

    async fn freeze(&self, volume: Uuid, id: SnapshotId) -> Result<()> {
        let (volume, uuid) = (self.at_rest(volume).await.map_err(errno)?, id.uuid);
        let mut record = wire::snapshot_record(uuid, uuid.to_string(), &volume.record);
        (record.epoch, record.size) = (Some(id.epoch), id.size);
        let drive = volume.drive;
        drive.snapshot(record.volume, &record).await?;
        self.keep_snapshot(Snapshot { record, drive });
        Ok(())
    }

    async fn open_snapshot(&self, id: SnapshotId) -> Result<Arc<Leg>> {
        let Snapshot { record, drive } = self.snapshot(id.uuid).map_err(errno)?;
        self.require_at_rest(&drive).map_err(errno)?;
        drive.leg(record.uuid).await
    }
}

pub fn errno(refusal: CommandError) -> Errno {
    match refusal {
        CommandError::DriveFull(_) => Errno::ENOSPC,
        _ => Errno::EIO,
    }
}
