//! Finding a volume or snapshot by its name or UUID, on whichever node has it.

use std::sync::Arc;

use davit_api::{Name, Origin, Snapshot, Volume, VolumeStatus};
use davit_sidecar_protocol::{self as sidecar, DesiredVolume};
use uuid::Uuid;

use super::Registry;
use crate::node::{self, Node, NodeGuard};
use crate::plan::volume::require_present;
use crate::services::{Error, Result};
use crate::sidecar::Sidecar;

/// A volume as it is while its node is locked.
pub struct LockedVolume {
    pub node: NodeGuard,
    pub volume: Volume,
    pub desired: DesiredVolume,
}

/// A volume whose sidecar can take commands that need no lock on its node.
pub struct ServedVolume {
    pub node: Arc<Node>,
    pub sidecar: Arc<Sidecar>,
    pub volume: Volume,
}

impl Registry {
    /// With the space that it uses now.
    pub async fn volume(&self, name: &Name) -> Result<Volume> {
        let (node, volume) = exists(self.find_volume(name).await?, name)?;
        node::refresh_usage([node], Some(volume.uuid)).await;
        Ok(exists(self.known_volume(name)?, name)?.1)
    }

    /// A node that is loading may bring the name, so its absence counts only once all are ready.
    pub async fn find_volume(&self, name: &Name) -> Result<Option<(Arc<Node>, Volume)>> {
        if let Some(found) = self.known_volume(name)? {
            return Ok(Some(found));
        }
        self.await_catalogs().await?;
        self.known_volume(name)
    }

    pub async fn lock_volume(&self, name: &Name) -> Result<LockedVolume> {
        exists(self.lock_volume_if_any(name).await?, name)
    }

    pub async fn lock_volume_if_any(&self, name: &Name) -> Result<Option<LockedVolume>> {
        let Some((node, Volume { uuid, .. })) = self.find_volume(name).await? else {
            return Ok(None);
        };
        let guard = node.lock_running().await?;
        let state = node.state();
        Ok(state.volumes.get(&uuid).map(|volume| LockedVolume {
            node: guard,
            volume: state.volume_view(volume),
            desired: volume.desired.clone(),
        }))
    }

    /// Waits for the node's lock only if the volume is not being served.
    pub async fn served_volume(&self, name: &Name) -> Result<ServedVolume> {
        if let Some((node, volume)) = self.find_volume(name).await?
            && matches!(volume.status, VolumeStatus::Online | VolumeStatus::Locked)
            && let Ok(sidecar) = node.serving_sidecar()
        {
            return Ok(ServedVolume {
                node,
                sidecar,
                volume,
            });
        }
        let LockedVolume { node, volume, .. } = self.lock_volume(name).await?;
        require_present(&volume)?;
        Ok(ServedVolume {
            sidecar: node.serving_sidecar()?,
            node: node.shared(),
            volume,
        })
    }

    fn known_volume(&self, name: &Name) -> Result<Option<(Arc<Node>, Volume)>> {
        let mut found = self.collect(|node, state| {
            let volumes = state.volumes.values();
            let named = volumes.filter(|it| is_named(name, &it.desired.name, it.desired.uuid));
            Vec::from_iter(named.map(|it| (node.clone(), state.volume_view(it))))
        });
        if found.len() > 1 {
            let each = (found.iter()).map(|(_, it)| format!("{} on node {}", it.uuid, it.node));
            return Err(Error::AmbiguousVolume(name.clone(), each.collect()));
        }
        Ok(found.pop())
    }

    /// With the space that it uses now.
    pub async fn snapshot(&self, path: &Origin) -> Result<Snapshot> {
        node::refresh([self.find_snapshot(path).await?.0]).await;
        Ok(self.find_snapshot(path).await?.1)
    }

    pub async fn find_snapshot(&self, path: &Origin) -> Result<(Arc<Node>, Snapshot)> {
        if let Some(found) = self.known_snapshot(path)? {
            return Ok(found);
        }
        self.await_catalogs().await?;
        (self.known_snapshot(path)?).ok_or_else(|| Error::NoSnapshot(path.clone()))
    }

    /// The snapshot as it is while its node is locked.
    pub async fn lock_snapshot(&self, path: &Origin) -> Result<(NodeGuard, Snapshot)> {
        let (node, Snapshot { uuid, .. }) = self.find_snapshot(path).await?;
        let guard = node.lock_running().await?;
        let state = node.state();
        let snapshot = state.snapshots.get(&uuid);
        let snapshot = snapshot.ok_or_else(|| Error::NoSnapshot(path.clone()))?;
        Ok((guard, state.snapshot_view(snapshot)))
    }

    pub fn known_snapshot(&self, path: &Origin) -> Result<Option<(Arc<Node>, Snapshot)>> {
        let mut found = self.snapshots_at(path);
        if found.len() > 1 {
            return Err(Error::AmbiguousSnapshot(path.snapshot.clone()));
        }
        Ok(found.pop())
    }

    pub fn snapshots_at(&self, path: &Origin) -> Vec<(Arc<Node>, Snapshot)> {
        self.collect(|node, state| {
            let named = (state.snapshots.values()).filter(|it| is_snapshot_at(it, path));
            Vec::from_iter(named.map(|it| (node.clone(), state.snapshot_view(it))))
        })
    }

    /// Snapshots refer to a volume that is gone, and would take a new one with its UUID for it.
    pub fn require_unused(&self, uuid: Uuid) -> Result<()> {
        let is_used = self.nodes().iter().any(|node| {
            let state = node.state();
            let mut volumes = state.volumes.values().map(|it| &it.desired);
            state.volumes.contains_key(&uuid)
                || (state.snapshots.values()).any(|it| it.uuid == uuid || it.volume == uuid)
                || volumes.any(|it| it.settings.origin == Some(uuid) || it.name.parse() == Ok(uuid))
        });
        (!is_used).then_some(()).ok_or(Error::UuidTaken(uuid))
    }
}

fn exists<T>(volume: Option<T>, name: &Name) -> Result<T> {
    volume.ok_or_else(|| Error::NoVolume(name.clone()))
}

pub fn is_snapshot_at(snapshot: &sidecar::Snapshot, path: &Origin) -> bool {
    is_named(&path.snapshot, &snapshot.name, snapshot.uuid)
        && is_named(&path.volume, &snapshot.volume_name, snapshot.volume)
}

pub fn is_named(given: &Name, name: &str, uuid: Uuid) -> bool {
    given.as_str() == name || Uuid::try_parse(given.as_str()) == Ok(uuid)
}
