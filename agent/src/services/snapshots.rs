//! Taking, deleting and reverting to snapshots. They stay under their volume's name when it is gone.

use std::sync::Arc;

use davit_api::{Name, Origin, Snapshot, Volume, VolumeStatus};
use davit_sidecar_protocol::{Command, CommandError};
use uuid::Uuid;

use super::error::if_found;
use super::registry::{LockedVolume, is_named};
use super::{Error, IfExists, Registry, Result, Volumes};
use crate::node;
use crate::plan::volume::require_present;
use crate::sidecar::SidecarError;
use crate::tasks::TaskHandle;

pub struct Snapshots {
    registry: Arc<Registry>,
    volumes: Arc<Volumes>,
}

impl Snapshots {
    pub fn new(registry: &Arc<Registry>, volumes: &Arc<Volumes>) -> Arc<Self> {
        Arc::new(Self {
            registry: registry.clone(),
            volumes: volumes.clone(),
        })
    }

    pub async fn list(&self) -> Vec<Snapshot> {
        node::refresh(self.registry.nodes()).await;
        let mut snapshots = self.registry.collect(|_, state| state.snapshot_views());
        snapshots.sort_by_cached_key(|it| (it.volume.clone(), it.created, it.name.clone()));
        snapshots
    }

    pub async fn of_volume(&self, volume: &Name) -> Result<Vec<Snapshot>> {
        let mut snapshots = self.list().await;
        snapshots.retain(|it| is_named(volume, &it.volume, it.volume_uuid));
        if snapshots.is_empty() && self.registry.find_volume(volume).await?.is_none() {
            return Err(Error::NoVolume(volume.clone()));
        }
        Ok(snapshots)
    }

    pub async fn put(
        &self,
        path: &Origin,
        if_exists: IfExists,
        task: &TaskHandle,
    ) -> Result<Snapshot> {
        if if_exists == IfExists::MustMatch {
            self.require_unchanged_since(path).await?;
        }
        let _name = self.volumes.lock_name(&path.volume).await;
        let locked = self.registry.lock_volume_if_any(&path.volume).await?;
        let Some(LockedVolume { node, volume, .. }) = locked else {
            let orphan = self.registry.known_snapshot(path)?.map(|it| it.1);
            return orphan.ok_or_else(|| Error::NoVolume(path.volume.clone()));
        };
        // The call may have named the volume by its UUID.
        let mut path = path.clone();
        path.volume = volume.name.parse().unwrap_or(path.volume);
        let existing = self.registry.snapshots_at(&path);
        if let Some((_, own)) = (existing.iter()).find(|(_, it)| it.volume_uuid == volume.uuid) {
            return Ok(own.clone());
        }
        if !existing.is_empty() {
            return Err(Error::OrphanHasName(path));
        }
        require_present(&volume)?;
        node.serving_sidecar()?;
        task.begin()?;
        let (uuid, name, volume) = (Uuid::new_v4(), path.snapshot.to_string(), volume.uuid);
        let command = Command::PutSnapshot { uuid, name, volume };
        Ok(node.take_snapshot(command).await?)
    }

    /// Refuses if the snapshot exists, and taking it now would give another content.
    async fn require_unchanged_since(&self, path: &Origin) -> Result<()> {
        let Some((node, found)) = if_found(self.registry.lock_snapshot(path).await)? else {
            return Ok(());
        };
        let command = Command::CompareSnapshot { uuid: found.uuid };
        match node.serving_sidecar()?.send(&command).await {
            Err(SidecarError::Refused(CommandError::Differs | CommandError::NotFound(_))) => {
                let (snapshot, volume) = (found.name, found.volume);
                Err(Error::SnapshotDiffers { snapshot, volume })
            }
            compared => Ok(compared.map(drop)?),
        }
    }

    pub async fn delete(&self, path: &Origin, task: &TaskHandle) -> Result<()> {
        let (node, snapshot) = self.registry.lock_snapshot(path).await?;
        task.begin()?;
        match snapshot.status {
            VolumeStatus::Lost => Ok(node.delete_lost(snapshot.uuid, snapshot.drive)?),
            _ => Ok(node.delete_snapshot(snapshot.uuid).await?),
        }
    }

    pub async fn revert(&self, path: &Origin, force: bool, task: &TaskHandle) -> Result<Volume> {
        let _name = self.volumes.lock_name(&path.volume).await;
        let (_, snapshot) = self.registry.find_snapshot(path).await?;
        let LockedVolume { node, volume, .. } = self.registry.lock_volume(&path.volume).await?;
        if snapshot.volume_uuid != volume.uuid {
            return Err(Error::ForeignSnapshot(snapshot.name));
        }
        require_present(&volume)?;
        node.serving_sidecar()?;
        task.begin()?;
        let command = Command::Revert {
            volume: volume.uuid,
            snapshot: snapshot.uuid,
            force,
        };
        Ok(node.change_volume(command).await?)
    }
}
