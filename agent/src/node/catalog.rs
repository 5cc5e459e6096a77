//! A node's volumes. The drives are the truth; the catalog only remembers what an absent one held.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use davit_api::sidecar::{self, Order, Status, VolumeWish};
use davit_api::{Problem, Volume};
use uuid::Uuid;

use super::record::Discard;
use super::{CATALOG_FOLDER, Turn};
use crate::sidecar::Sidecar;
use crate::store::{self, StoreError};

impl Turn {
    pub async fn put_volume(&self, wish: VolumeWish) -> Result<Volume, Problem> {
        let put = |sidecar: Arc<Sidecar>| {
            let wish = wish.clone();
            async move { sidecar.put_volume(wish).await }
        };
        let volume = self.across_a_crash(put).await?;
        self.remember(volume.clone())?;
        Ok(self.state().volume_view(&volume))
    }

    pub async fn delete_volume(&self, uuid: Uuid) -> Result<(), Problem> {
        self.across_a_crash(
            |sidecar| async move { sidecar.order(&Order::DeleteVolume { uuid }).await },
        )
        .await?;
        Ok(self.strike(uuid)?)
    }

    /// Deletes a lost volume now for its users, and from its drive when that returns.
    pub fn discard_volume(&self, volume: &Volume) -> Result<(), StoreError> {
        self.amend(|record| {
            record.discards.push(Discard {
                volume: volume.uuid,
                drive: volume.drive,
            })
        })?;
        self.strike(volume.uuid)
    }

    /// Believes a status of the sidecar. Taking it during a turn keeps it from being stale.
    pub(super) fn absorb(&self, status: Status) {
        let reported: HashSet<_> = status
            .volumes
            .iter()
            .map(|volume| volume.wish.uuid)
            .collect();
        let vanished: Vec<_> = {
            let mut state = self.state();
            state.serving = status.serving.then_some(status.generation);
            state.drives = status
                .drives
                .into_iter()
                .map(|drive| (drive.id, drive.state))
                .collect();
            let wishes = state.catalog.values().map(|volume| &volume.wish);
            let vanished = wishes
                .filter(|wish| state.has_loaded(wish.drive) && !reported.contains(&wish.uuid));
            vanished.map(|wish| wish.uuid).collect()
        };
        let struck = vanished.into_iter().map(|uuid| self.strike(uuid));
        let remembered = status
            .volumes
            .into_iter()
            .map(|volume| self.remember(volume));
        // A full state folder must not stop a node from serving.
        for error in struck.chain(remembered).filter_map(Result::err) {
            tracing::warn!(node = %self.name, %error, "cannot update the catalog");
        }
    }

    fn remember(&self, volume: sidecar::Volume) -> Result<(), StoreError> {
        let before = self
            .state()
            .catalog
            .insert(volume.wish.uuid, volume.clone());
        if before.is_some_and(|before| before.wish == volume.wish) {
            return Ok(());
        }
        store::write(&self.catalog_file(volume.wish.uuid), &volume)
    }

    pub(super) fn strike(&self, uuid: Uuid) -> Result<(), StoreError> {
        self.state().catalog.remove(&uuid);
        store::remove(&self.catalog_file(uuid))
    }

    fn catalog_file(&self, uuid: Uuid) -> PathBuf {
        self.folder
            .join(CATALOG_FOLDER)
            .join(format!("{uuid}.json"))
    }
}
