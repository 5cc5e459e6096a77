//! Serves a running mirror's requests to its node, and follows its reports.

use std::rc::Rc;
use std::sync::Arc;

use davit_mirror::PersistedState;
use davit_spdk::Result;
use davit_types::membership::SnapshotId;
use tokio::sync::mpsc;
use uuid::Uuid;

use crate::drive::Leg;
use crate::node::{Node, Snapshot, errno, membership, records};
use crate::redundancy::{Mirror, NodeRequest, StopReason};

impl Node {
    pub(super) async fn follow_mirror(
        self: Rc<Self>,
        uuid: Uuid,
        mirror: Arc<Mirror>,
        requests: mpsc::UnboundedReceiver<NodeRequest>,
    ) {
        // Separately, since a fence may hold the export while it waits for one of the requests.
        tokio::join!(
            self.serve_requests(uuid, &mirror, requests),
            self.follow_reports(uuid, &mirror)
        );
    }

    /// The task that stops the mirror may hold the volume's lock, so the wait for that lock ends
    /// then.
    async fn serve_requests(
        &self,
        uuid: Uuid,
        mirror: &Mirror,
        mut requests: mpsc::UnboundedReceiver<NodeRequest>,
    ) {
        let mut reports = mirror.reports();
        let is_alone =
            || (self.volume(uuid)).is_ok_and(|it| it.record.is_alone_on(self.launch.node));
        let lock = loop {
            let next = async {
                let request = tokio::select! {
                    biased;
                    _ = reports.changed() => None,
                    request = requests.recv() => request,
                };
                (request, self.locks.lock(uuid).await)
            };
            let (request, lock) = tokio::select! {
                biased;
                () = mirror.stopping() => return,
                next = next => next,
            };
            match request {
                Some(request) => self.serve_request(uuid, request).await,
                None if is_alone() => break lock,
                // The controller may be waiting for this report, and a fence for the controller.
                None => self.changed(),
            }
        };
        drop(requests);
        mirror.stop(StopReason::LastLeg).await;
        if let Ok(volume) = self.volume(uuid) {
            volume.io.backing.set_mirror(None);
        }
        drop(lock);
        self.notify_clients(uuid).await;
    }

    async fn follow_reports(&self, uuid: Uuid, mirror: &Mirror) {
        let mut reports = mirror.reports();
        loop {
            tokio::select! {
                biased;
                () = mirror.stopping() => return,
                _ = reports.changed() => self.notify_clients(uuid).await,
            }
        }
    }

    async fn notify_clients(&self, uuid: Uuid) {
        if let Err(errno) = self.republish(uuid).await {
            tracing::error!("cannot tell the clients of volume {uuid} of its state: {errno}");
        }
    }

    async fn serve_request(&self, uuid: Uuid, request: NodeRequest) {
        match request {
            NodeRequest::Store(state, done) => drop(done.send(self.store(uuid, &state).await)),
            NodeRequest::Snapshot(id, done) => drop(done.send(self.snapshot_leg(uuid, id).await)),
            NodeRequest::OpenSnapshot(id, done) => drop(done.send(self.open_snapshot(id))),
            NodeRequest::MarkLossReported(done) => {
                _ = done.send(self.mark_loss_reported(uuid).await)
            }
            NodeRequest::FindJournal(done) => drop(done.send(self.find_journal(uuid))),
            NodeRequest::MoveJournal(id, pages, done) => {
                drop(done.send(self.move_journal(uuid, id, pages).await))
            }
        }
    }

    async fn store(&self, uuid: Uuid, state: &PersistedState) -> Result<()> {
        let (membership, before) = (&state.membership, self.volume(uuid).map_err(errno)?);
        let alone = membership.legs.len() == 1;
        if (before.record.mirror).is_some_and(|it| it.loss != state.loss.0) {
            tracing::warn!("every leg of volume {uuid} may have lost writes that were not flushed");
            before.export.revoker.revoke_all().await?;
        }
        let stored = self.update_record(uuid, |volume| {
            membership::store(volume, membership, state.joining);
            if let Some(mirror) = &mut volume.mirror {
                mirror.loss = state.loss.0;
                mirror.journal.take_if(|_| alone);
            }
        });
        let drive = stored.await.map_err(errno)?.drive;
        if alone {
            drive.mark_loss_reported(uuid).await?;
        }
        // The mirror never deletes a snapshot that was taken while the volume had one leg.
        let is_unlisted = membership.obsolete_snapshots();
        let is_obsolete = |it: &Snapshot| {
            it.record.volume == uuid
                && it.record.epoch.is_some()
                && is_unlisted(membership::snapshot_id(&it.record))
        };
        let obsolete = self.snapshots.filter(is_obsolete);
        for snapshot in obsolete.iter().filter(|it| it.drive.id == drive.id) {
            if let Err(error) = self.remove_snapshot(snapshot).await {
                tracing::warn!("snapshot {} stays for now: {error}", snapshot.record.uuid);
            }
        }
        Ok(())
    }

    async fn mark_loss_reported(&self, uuid: Uuid) -> Result<()> {
        let drive = self.volume(uuid).map_err(errno)?.drive;
        drive.mark_loss_reported(uuid).await
    }

    async fn snapshot_leg(&self, volume: Uuid, id: SnapshotId) -> Result<()> {
        let volume = self.volume_to_change(volume).await.map_err(errno)?;
        let mut record = records::snapshot_record(id.uuid, id.uuid.to_string(), &volume.record);
        (record.epoch, record.size) = (Some(id.epoch), id.size);
        let drive = volume.drive;
        drive.snapshot(record.volume, &record).await?;
        self.insert_snapshot(Snapshot { record, drive });
        Ok(())
    }

    fn open_snapshot(&self, id: SnapshotId) -> Result<Arc<Leg>> {
        let Snapshot { record, drive } = self.snapshot(id.uuid).map_err(errno)?;
        drive.leg(record.uuid)
    }
}
