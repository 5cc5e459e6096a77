//! Moves between the node's drives: starts an evacuation, and recovers moves that were interrupted.

use std::rc::Rc;

use davit_format::Record;
use davit_sidecar_protocol::CommandError;
use davit_spdk::{Errno, Result};
use tokio::sync::SetOnce;
use uuid::Uuid;

use crate::background::move_images;
use crate::drive::{Drive, Progress};
use crate::node::{CommandResult, Evacuation, Node, failed};

impl Node {
    pub(super) async fn evacuate(&self, id: Uuid) -> CommandResult<()> {
        let drive_set = self.lock_drive_set().await;
        if let Some(running) = self.evacuation.borrow().as_ref() {
            return Err(CommandError::Busy(running.drive));
        }
        let source = self.drive(id)?;
        self.require_no_pending_move(&source).await?;
        if !source.holds_data() {
            return Ok(());
        }
        let mut drives = self.online_drives();
        drives.retain(|drive| drive.holds_data());
        let held = (self.locks.lock(id).await, self.lock_records_on(id).await);
        let images = source
            .images()
            .await
            .map_err(failed("list the drive's images"))?;
        let total = images.iter().map(|image| image.used).sum();
        let evacuation = Rc::new(Evacuation {
            drive: id,
            total,
            progress: Progress::default(),
            ended: SetOnce::new(),
        });
        self.evacuation.replace(Some(Rc::clone(&evacuation)));
        drop(held);
        // A drive that fails here fails the move that needs it.
        for drive in &drives {
            let _failed = drive.set_deleting_allowed(false).await;
        }
        drop(drive_set);

        let result = move_images(self, &source, &drives, &images, &evacuation.progress).await;
        for drive in &drives {
            let _failed = drive.set_deleting_allowed(true).await;
        }
        self.evacuation.replace(None);
        let _once = evacuation.ended.set(());
        self.changed();
        let _drives = self.lock_drive_set().await;
        self.recover_moves().await;
        result
    }

    /// Finishes or undoes each interrupted move, if both its drives are online. The caller holds
    /// the lock on the set of drives.
    pub(super) async fn recover_moves(&self) {
        if self.evacuation.borrow().is_some() {
            return;
        }
        let drives = self.online_drives();
        // Arrivals go first, since they need the departures as their evidence.
        for arrivals in [true, false] {
            for drive in &drives {
                let moves = drive.pending_moves().await.unwrap_or_default().into_iter();
                for (uuid, record) in moves
                    .filter(|(_, record)| matches!(record, Record::Arriving { .. }) == arrivals)
                {
                    if let Err(errno) = self.recover_move(drive, uuid, record).await {
                        tracing::warn!("the move of {uuid} is not recovered yet: {errno}");
                    }
                }
            }
        }
    }

    async fn recover_move(&self, here: &Rc<Drive>, uuid: Uuid, record: Record) -> Result<()> {
        let other = self
            .drive(other_drive(&record).ok_or(Errno::EINVAL)?)
            .map_err(|_| Errno::ENODEV)?;
        let other_side = other.pending_moves().await?.remove(&uuid);
        match (record, other_side) {
            (Record::Arriving { record, .. }, Some(Record::Departed { to, .. }))
                if to == here.id =>
            {
                here.put(&record).await?;
                self.load_record(here, *record).await;
                self.changed();
                Ok(())
            }
            (Record::Departed { .. }, Some(Record::Arriving { .. })) => Err(Errno::EAGAIN),
            _ => here.delete(uuid).await,
        }
    }

    /// Refuses while a move to or from the drive waits for another drive.
    pub(super) async fn require_no_pending_move(&self, drive: &Drive) -> CommandResult<()> {
        let moves = drive
            .pending_moves()
            .await
            .map_err(|_| CommandError::DriveOffline(drive.id))?;
        moves
            .values()
            .find_map(other_drive)
            .map_or(Ok(()), |other| Err(CommandError::DriveOffline(other)))
    }
}

/// The other drive of a move.
fn other_drive(record: &Record) -> Option<Uuid> {
    match record {
        Record::Arriving { from: other, .. } | Record::Departed { to: other, .. } => Some(*other),
        _ => None,
    }
}
