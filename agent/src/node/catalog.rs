//! A node's volumes and snapshots. The drives are the truth; the catalog only remembers what an
//! absent one held.

use std::collections::HashSet;
use std::sync::Arc;

use davit_api::mirror::NewLeg;
use davit_api::{DataKey, Problem, Snapshot, Volume};
use davit_sidecar_protocol as sidecar;
use davit_sidecar_protocol::{Command, CommandError, DesiredVolume, Response, Status};
use uuid::Uuid;

use super::record::Discard;
use super::shelf::Shelf;
use super::{Node, Turn};
use crate::sidecar::{Sidecar, SidecarError};
use crate::store::StoreError;

impl Turn {
    pub async fn put_volume(&self, wish: DesiredVolume) -> Result<Volume, Problem> {
        self.ensure_settled().await?;
        if wish.services.secrets.is_some() {
            self.hand_key_for_new_secrets().await;
        }
        self.order_volume(Command::PutVolume(wish)).await
    }

    pub async fn put_leg(&self, wish: DesiredVolume, leg: Box<NewLeg>) -> Result<Volume, Problem> {
        self.ensure_settled().await?;
        self.hand_key_for_new_secrets().await;
        self.order_volume(Command::PutLeg(wish, leg)).await
    }

    pub async fn label_drives(&self, cluster: Uuid) -> Result<(), Problem> {
        let Response::Status(status) = self.give(&Command::LabelDrives { cluster }).await? else {
            return Err(SidecarError::Misunderstood.into());
        };
        self.absorb(status);
        Ok(())
    }

    pub async fn unlock(&self, volume: Uuid, key: DataKey) -> Result<Volume, Problem> {
        self.order_volume(Command::Unlock { volume, key }).await
    }

    pub async fn revert(
        &self,
        volume: Uuid,
        snapshot: Uuid,
        force: bool,
    ) -> Result<Volume, Problem> {
        self.order_volume(Command::Revert {
            volume,
            snapshot,
            force,
        })
        .await
    }

    pub async fn delete_volume(&self, uuid: Uuid, force: bool) -> Result<(), Problem> {
        self.delete(uuid, Command::DeleteVolume { uuid, force })
            .await
    }

    pub async fn take_snapshot(&self, volume: Uuid, name: String) -> Result<Snapshot, Problem> {
        self.ensure_settled().await?;
        let uuid = Uuid::new_v4();
        self.order_snapshot(Command::PutSnapshot { uuid, name, volume })
            .await
    }

    pub async fn take_snapshot_as(
        &self,
        volume: Uuid,
        identity: davit_api::SnapshotIdentity,
    ) -> Result<Snapshot, Problem> {
        self.ensure_settled().await?;
        (self.order_snapshot(Command::PutSnapshotAs { volume, identity })).await
    }

    pub async fn rewrap_snapshot(
        &self,
        uuid: Uuid,
        wrapped_key: String,
    ) -> Result<Snapshot, Problem> {
        self.order_snapshot(Command::RewrapSnapshot { uuid, wrapped_key })
            .await
    }

    pub async fn delete_snapshot(&self, uuid: Uuid) -> Result<(), Problem> {
        self.delete(uuid, Command::DeleteSnapshot { uuid }).await
    }

    /// A sidecar finds neither what it has deleted already, nor what lies on a drive that it has lost.
    async fn delete(&self, uuid: Uuid, order: Command) -> Result<(), Problem> {
        let held = self.state().holdings().find(|(held, _)| *held == uuid);
        let order = &order;
        let give = |sidecar: Arc<Sidecar>| async move {
            match sidecar.order(order).await {
                Err(SidecarError::Refused(CommandError::NotFound(_))) => Ok(()),
                answer => answer.map(drop),
            }
        };
        self.across_a_crash(give).await?;
        self.glance(None).await;
        let may_be_lost = |(_, drive): &_| {
            let state = self.state();
            state.serving.is_none() || !state.has_loaded(*drive)
        };
        match held.filter(may_be_lost) {
            Some((_, drive)) => self.discard(uuid, drive)?,
            None => self.tolerate(self.strike(uuid)),
        }
        Ok(())
    }

    /// Deletes a lost volume or snapshot now for its users, and from its drive when that returns.
    pub fn discard(&self, uuid: Uuid, drive: Uuid) -> Result<(), StoreError> {
        self.amend(|record| {
            record.discards.push(Discard {
                volume: uuid,
                drive,
            })
        })?;
        self.strike(uuid)
    }

    async fn order_volume(&self, order: Command) -> Result<Volume, Problem> {
        let Response::Volume(volume) = self.give(&order).await? else {
            return Err(SidecarError::Misunderstood.into());
        };
        self.tolerate(self.remember(volume.clone()));
        Ok(self.state().volume_view(&volume))
    }

    async fn order_snapshot(&self, order: Command) -> Result<Snapshot, Problem> {
        let Response::Snapshot(snapshot) = self.give(&order).await? else {
            return Err(SidecarError::Misunderstood.into());
        };
        self.tolerate(self.remember_snapshot(snapshot.clone()));
        Ok(self.state().snapshot_view(&snapshot))
    }

    async fn give(&self, order: &Command) -> Result<Response, Problem> {
        self.across_a_crash(|sidecar: Arc<Sidecar>| async move { sidecar.order(order).await })
            .await
    }

    /// Believes a status of the sidecar. Taking it during a turn keeps it from being stale.
    pub(super) fn absorb(&self, status: Status) {
        let volumes = status.volumes.iter().map(|volume| volume.desired.uuid);
        let snapshots = status.snapshots.iter().map(|snapshot| snapshot.uuid);
        let reported: HashSet<_> = volumes.chain(snapshots).collect();
        let vanished: Vec<_> = {
            let mut state = self.state();
            state.surveyed = true;
            let labelled = status
                .drives
                .iter()
                .filter_map(|it| Some((it.id, it.cluster?)));
            state.clusters.extend(labelled);
            state.drives = status
                .drives
                .into_iter()
                .map(|drive| (drive.id, drive.state))
                .collect();
            let is_gone = |(uuid, drive): &_| state.has_loaded(*drive) && !reported.contains(uuid);
            state.holdings().filter(is_gone).collect()
        };
        let struck = vanished.into_iter().map(|(uuid, _)| self.strike(uuid));
        let volumes = status
            .volumes
            .into_iter()
            .map(|volume| self.remember(volume));
        let snapshots = status
            .snapshots
            .into_iter()
            .map(|it| self.remember_snapshot(it));
        let stored: Vec<_> = struck.chain(volumes).chain(snapshots).collect();
        self.tolerate(stored.into_iter().collect());
        self.state().note_clients(status.clients);
        // Last, since a volume that an online node lacks counts as gone.
        self.state().serving = status.serving.then_some(status.generation);
    }

    fn remember(&self, volume: sidecar::Volume) -> Result<(), StoreError> {
        let before = self
            .state()
            .catalog
            .insert(volume.desired.uuid, volume.clone());
        self.shelve(before, volume)
    }

    fn remember_snapshot(&self, mut snapshot: sidecar::Snapshot) -> Result<(), StoreError> {
        let uuid = snapshot.uuid;
        let before = self.state().snapshots.insert(uuid, snapshot.clone());
        redact(&mut snapshot.wrapped_key);
        match before {
            None => Shelf::of_snapshots(&self.folder).add(uuid, &snapshot),
            Some(before) if before.drive == snapshot.drive => Ok(()),
            Some(_) => Shelf::of_snapshots(&self.folder).replace(uuid, &snapshot),
        }
    }

    /// Forgets a volume or a snapshot.
    pub(super) fn strike(&self, uuid: Uuid) -> Result<(), StoreError> {
        if self.state().snapshots.remove(&uuid).is_some() {
            return Shelf::of_snapshots(&self.folder).remove(uuid);
        }
        self.state().catalog.remove(&uuid);
        Shelf::of_volumes(&self.folder).remove(uuid)
    }
}

impl Node {
    /// Gives an order that changes only a volume's mirror, which takes no turn.
    pub async fn order_mirror(
        &self,
        sidecar: &Sidecar,
        order: &Command,
    ) -> Result<Volume, Problem> {
        let Response::Volume(volume) = sidecar.order(order).await? else {
            return Err(SidecarError::Misunderstood.into());
        };
        self.remember_mirror(&volume);
        Ok(self.state().volume_view(&volume))
    }

    /// Without a turn, the rest of what the sidecar has said may be stale by now.
    pub(super) fn remember_mirror(&self, reported: &sidecar::Volume) {
        let epoch = |it: &sidecar::Volume| it.mirror.as_ref().map(|it| it.record.epoch);
        let mut state = self.state();
        let known = state.catalog.get_mut(&reported.desired.uuid);
        let Some(known) = known.filter(|known| epoch(known) <= epoch(reported)) else {
            return;
        };
        let before = known.clone();
        known.mirror.clone_from(&reported.mirror);
        known.desired.size = known.desired.size.max(reported.desired.size);
        let after = known.clone();
        drop(state);
        self.tolerate(self.shelve(Some(before), after));
    }

    fn shelve(
        &self,
        before: Option<sidecar::Volume>,
        mut volume: sidecar::Volume,
    ) -> Result<(), StoreError> {
        let lasting = |volume: &mut sidecar::Volume| {
            redact(&mut volume.desired.services.wrapped_key);
            let record = volume.mirror.as_ref().map(|it| it.record.clone());
            (volume.desired.clone(), volume.authentication, record)
        };
        let (uuid, now) = (volume.desired.uuid, lasting(&mut volume));
        match before.map(|mut before| lasting(&mut before)) {
            None => Shelf::of_volumes(&self.folder).add(uuid, &volume),
            Some(before) if before == now => Ok(()),
            Some(_) => Shelf::of_volumes(&self.folder).replace(uuid, &volume),
        }
    }

    /// The drives are the truth, so a state folder that is full or read-only fails no call.
    fn tolerate(&self, stored: Result<(), StoreError>) {
        if let Err(error) = stored {
            tracing::warn!(node = %self.name, %error, "cannot update the catalog");
        }
    }
}

/// The state folder goes into support bundles, so it says only that there is a key.
fn redact(wrapped_key: &mut Option<String>) {
    wrapped_key.iter_mut().for_each(String::clear);
}
