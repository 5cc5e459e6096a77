//! Creating a volume, blank or as a clone of a snapshot.

use davit_api::{self as api, DataKey, Name, NodeStatus, Origin, Volume};
use davit_keys::{EXPORT_KEYS, UNEXPORTED_KEYS};
use davit_sidecar_protocol::Command;
use uuid::Uuid;

use super::Volumes;
use crate::node::{self, NodeGuard};
use crate::plan::placement::{self, DriveFilter};
use crate::plan::volume::{ValidSpec, require_snapshot_present};
use crate::services::Result;
use crate::services::pools::Admission;
use crate::services::registry::await_loading;
use crate::tasks::TaskHandle;

/// Where a new volume goes.
struct Placement {
    node: NodeGuard,
    drive: Uuid,
    origin: Option<Uuid>,
    /// Plain and wrapped.
    key: Option<(DataKey, String)>,
}

impl Volumes {
    pub(super) async fn create(
        &self,
        name: &Name,
        spec: &ValidSpec,
        admission: &Admission<'_>,
        task: &TaskHandle,
    ) -> Result<Volume> {
        let mut new = spec.for_new(name)?;
        if self.pools.thresholds_spec().critical_threshold.capacity > 0 {
            node::refresh_usage(self.registry.nodes(), None).await;
        }
        let _no_rewrap = match spec.encryption.unwrap_or(spec.from.is_some()) {
            true => Some(self.keys.block_rewraps().await),
            false => None,
        };
        let placement = match &spec.from {
            Some(from) => self.place_clone(spec, from).await?,
            None => self.place_blank(spec).await?,
        };
        let (node, (key, wrapped_key)) = (placement.node, placement.key.unzip());
        if spec.uuid.is_some() {
            self.registry.require_unused(new.uuid)?;
        }
        new.drive = placement.drive;
        new.settings.pool = admission.admit(&spec.pool, new.size, None)?;
        (new.settings.origin, new.settings.wrapped_key) = (placement.origin, wrapped_key);
        task.begin()?;
        let volume = match spec.leg.clone() {
            Some(leg) => node.put_leg(new, leg).await?,
            None => node.put_volume(new).await?,
        };
        let Some(key) = key else {
            return Ok(volume);
        };
        if self.keys.status().unexported > 0 {
            tracing::warn!(volume = volume.name, "{UNEXPORTED_KEYS}; {EXPORT_KEYS}");
        }
        let volume = volume.uuid;
        Ok(node.change_volume(Command::Unlock { volume, key }).await?)
    }

    async fn place_blank(&self, spec: &ValidSpec) -> Result<Placement> {
        let nodes = match &spec.node {
            Some(name) => vec![self.registry.node(name)?],
            None => self.registry.nodes(),
        };
        // Free space has to be fresh only where there is a choice.
        let drives = (nodes.iter()).map(|node| node.state().record.config.drives.len());
        if drives.sum::<usize>() > 1 {
            node::refresh_usage(nodes.clone(), None).await;
        }
        if !(nodes.iter()).any(|node| node.view().status == NodeStatus::Online) {
            await_loading(nodes.clone()).await?;
        }
        let views: Vec<_> = nodes.iter().map(|node| node.view()).collect();
        let node = self.registry.node(self.choose_drive(&views)?.0)?;
        // Before the node is locked, since Vault may be slow.
        let key = match spec.encryption {
            Some(true) => Some(self.keys.new_key(spec.key.clone()).await?),
            _ => None,
        };
        // Other calls may have changed the node meanwhile, so its drive is chosen again.
        let node = node.lock_running().await?;
        let drive = self.choose_drive(&[node.view()])?.1;
        Ok(Placement {
            node,
            drive,
            origin: None,
            key,
        })
    }

    async fn place_clone(&self, spec: &ValidSpec, from: &Origin) -> Result<Placement> {
        let (locked, snapshot) = self.registry.lock_snapshot(from).await?;
        require_snapshot_present(&snapshot)?;
        locked.serving_sidecar()?;
        spec.check_clone_of(&snapshot)?;
        let wrapped = locked.state().wrapped_key(snapshot.uuid).map(|it| it.0);
        // Unlocked meanwhile, since Vault may be slow.
        let node = locked.shared();
        drop(locked);
        let key = self.keys.unwrap_key(wrapped.as_deref()).await?;
        let node = node.lock_running().await?;
        let mut view = node.view();
        view.drives.retain(|drive| drive.id == snapshot.drive);
        Ok(Placement {
            drive: self.choose_drive(&[view])?.1,
            node,
            origin: Some(snapshot.uuid),
            key: key.zip(wrapped),
        })
    }

    fn choose_drive<'a>(&self, nodes: &'a [api::Node]) -> Result<(&'a Name, Uuid)> {
        let filter = DriveFilter {
            thresholds: self.pools.thresholds_spec(),
            evacuating: self.evacuations.drives(),
        };
        Ok(placement::place(nodes, &filter)?)
    }
}
