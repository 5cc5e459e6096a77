//! A node's volumes and snapshots. The drives are the truth; the catalog only remembers what an
//! absent one held.

use std::collections::HashSet;

use davit_api::mirror::NewLeg;
use davit_api::{Snapshot, Volume};
use davit_sidecar_protocol::{self as sidecar, Command, CommandError, DesiredVolume, Status};
use davit_state_files::FileError;
use uuid::Uuid;

use super::{Node, NodeError, NodeGuard, Result};
use crate::sidecar::{Sidecar, SidecarError};
use crate::state::catalog::CatalogFolder;
use crate::state::record::PendingDelete;

impl NodeGuard {
    pub async fn put_volume(&self, desired: DesiredVolume) -> Result<Volume> {
        self.finish_pending_change().await?;
        if desired.settings.secrets.is_some() {
            self.ensure_secrets_key().await;
        }
        self.change_volume(Command::PutVolume(desired)).await
    }

    /// Like `put_volume`, but it never creates the volume.
    pub async fn update_volume(&self, mut desired: DesiredVolume) -> Result<Volume> {
        desired.must_exist = true;
        self.put_volume(desired).await
    }

    pub async fn put_leg(&self, desired: DesiredVolume, leg: Box<NewLeg>) -> Result<Volume> {
        self.finish_pending_change().await?;
        self.ensure_secrets_key().await;
        self.change_volume(Command::PutLeg(desired, leg)).await
    }

    pub async fn label_drives(&self, cluster: Uuid) -> Result<()> {
        self.apply_status(self.ask(&Command::LabelDrives { cluster }).await?);
        Ok(())
    }

    pub async fn delete_volume(&self, uuid: Uuid, force: bool) -> Result<()> {
        self.delete(uuid, Command::DeleteVolume { uuid, force })
            .await
    }

    /// Runs a command that takes a snapshot.
    pub async fn take_snapshot(&self, command: Command) -> Result<Snapshot> {
        self.finish_pending_change().await?;
        self.change_snapshot(command).await
    }

    pub async fn delete_snapshot(&self, uuid: Uuid) -> Result<()> {
        self.delete(uuid, Command::DeleteSnapshot { uuid }).await
    }

    /// A sidecar finds neither what it has deleted already, nor what lies on a drive that it has lost.
    async fn delete(&self, uuid: Uuid, command: Command) -> Result<()> {
        let entry = self.state().contents().find(|(entry, _)| *entry == uuid);
        match self.send(&command).await {
            Ok(_) | Err(NodeError::Sidecar(SidecarError::Refused(CommandError::NotFound(_)))) => {}
            Err(error) => return Err(error),
        }
        self.refresh_usage(None).await;
        let may_be_lost = |(_, drive): &_| {
            let state = self.state();
            state.serving.is_none() || !state.has_loaded(*drive)
        };
        match entry.filter(may_be_lost) {
            Some((_, drive)) => self.delete_lost(uuid, drive)?,
            None => self.warn_on_failure(self.remove_entry(uuid)),
        }
        Ok(())
    }

    /// Deletes a lost volume or snapshot now for its users, and from its drive when that returns.
    pub fn delete_lost(&self, volume: Uuid, drive: Uuid) -> Result<(), FileError> {
        self.update_record(|record| record.pending_deletes.push(PendingDelete { volume, drive }))?;
        self.remove_entry(volume)
    }

    /// Runs a command that is answered with a volume, and records that.
    pub async fn change_volume(&self, command: Command) -> Result<Volume> {
        let volume: sidecar::Volume = self.ask(&command).await?;
        self.warn_on_failure(self.record_volume(volume.clone()));
        Ok(self.state().volume_view(&volume))
    }

    /// The same for a snapshot.
    pub async fn change_snapshot(&self, command: Command) -> Result<Snapshot> {
        let snapshot: sidecar::Snapshot = self.ask(&command).await?;
        self.warn_on_failure(self.record_snapshot(snapshot.clone()));
        Ok(self.state().snapshot_view(&snapshot))
    }

    /// Takes in a full status of the sidecar. Asking for it under the lock keeps it from being stale.
    pub(super) fn apply_status(&self, status: Status) {
        let volumes = status.volumes.iter().map(|volume| volume.desired.uuid);
        let snapshots = status.snapshots.iter().map(|snapshot| snapshot.uuid);
        let reported: HashSet<_> = volumes.chain(snapshots).collect();
        let vanished: Vec<_> = {
            let mut state = self.state();
            state.catalog_loaded = true;
            let labelled = (status.drives.iter()).filter_map(|it| Some((it.id, it.cluster?)));
            state.clusters.extend(labelled);
            state.set_drives(status.drives);
            let is_gone = |(uuid, drive): &_| state.has_loaded(*drive) && !reported.contains(uuid);
            state.contents().filter(is_gone).collect()
        };
        let removed = vanished.iter().map(|(uuid, _)| self.remove_entry(*uuid));
        let volumes = status.volumes.into_iter().map(|it| self.record_volume(it));
        let snapshots = (status.snapshots.into_iter()).map(|it| self.record_snapshot(it));
        let stored: Vec<_> = removed.chain(volumes).chain(snapshots).collect();
        self.warn_on_failure(stored.into_iter().collect());
        self.state().set_clients(status.clients);
        // Last, since a volume that an online node lacks counts as gone.
        self.state().serving = status.serving.then_some(status.generation);
    }

    fn record_volume(&self, volume: sidecar::Volume) -> Result<(), FileError> {
        let uuid = volume.desired.uuid;
        let before = self.state().volumes.insert(uuid, volume.clone());
        self.store_volume(before, volume)
    }

    fn record_snapshot(&self, mut snapshot: sidecar::Snapshot) -> Result<(), FileError> {
        let uuid = snapshot.uuid;
        let before = self.state().snapshots.insert(uuid, snapshot.clone());
        redact(&mut snapshot.wrapped_key);
        match before {
            None => CatalogFolder::of_snapshots(&self.folder).add(uuid, &snapshot),
            Some(before) if before.drive == snapshot.drive => Ok(()),
            Some(_) => CatalogFolder::of_snapshots(&self.folder).replace(uuid, &snapshot),
        }
    }

    /// Forgets a volume or a snapshot.
    pub(super) fn remove_entry(&self, uuid: Uuid) -> Result<(), FileError> {
        if self.state().snapshots.remove(&uuid).is_some() {
            return CatalogFolder::of_snapshots(&self.folder).remove(uuid);
        }
        self.state().volumes.remove(&uuid);
        CatalogFolder::of_volumes(&self.folder).remove(uuid)
    }
}

impl Node {
    /// Sends a command that changes only a volume's mirror, and so needs no lock.
    pub async fn change_mirror(&self, sidecar: &Sidecar, command: &Command) -> Result<Volume> {
        let volume = sidecar.ask(command).await?;
        self.record_mirror(&volume);
        Ok(self.state().volume_view(&volume))
    }

    /// Without the lock, the rest of what the sidecar has said may be stale by now.
    pub(super) fn record_mirror(&self, reported: &sidecar::Volume) {
        let epoch = |it: &sidecar::Volume| it.mirror.as_ref().map(|it| it.membership.epoch);
        let mut state = self.state();
        let known = state.volumes.get_mut(&reported.desired.uuid);
        let Some(known) = known.filter(|known| epoch(known) <= epoch(reported)) else {
            return;
        };
        let before = known.clone();
        known.mirror.clone_from(&reported.mirror);
        known.desired.size = known.desired.size.max(reported.desired.size);
        let after = known.clone();
        drop(state);
        self.warn_on_failure(self.store_volume(Some(before), after));
    }

    fn store_volume(
        &self,
        before: Option<sidecar::Volume>,
        mut volume: sidecar::Volume,
    ) -> Result<(), FileError> {
        let stored_part = |volume: &mut sidecar::Volume| {
            redact(&mut volume.desired.settings.wrapped_key);
            let record = volume.mirror.as_ref().map(|it| it.membership.clone());
            (volume.desired.clone(), volume.authentication, record)
        };
        let (uuid, now) = (volume.desired.uuid, stored_part(&mut volume));
        match before.map(|mut before| stored_part(&mut before)) {
            None => CatalogFolder::of_volumes(&self.folder).add(uuid, &volume),
            Some(before) if before == now => Ok(()),
            Some(_) => CatalogFolder::of_volumes(&self.folder).replace(uuid, &volume),
        }
    }

    /// The drives are the truth, so a state folder that is full or read-only fails no call.
    fn warn_on_failure(&self, stored: Result<(), FileError>) {
        if let Err(error) = stored {
            tracing::warn!(node = %self.name, %error, "cannot update the catalog");
        }
    }
}

/// The state folder goes into support bundles, so it says only that there is a key.
fn redact(wrapped_key: &mut Option<String>) {
    wrapped_key.iter_mut().for_each(String::clear);
}
