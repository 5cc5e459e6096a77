//! Changing and deleting volumes. A call names a volume by its name or by its UUID.

mod benchmark;
mod create;
mod scratch;

use std::collections::BTreeSet;
use std::sync::Arc;

use davit_api::{Name, Origin, Volume, VolumeChange, VolumeStatus};
use davit_sidecar_protocol::{Command, CommandError, DesiredVolume};
use uuid::Uuid;

use super::registry::{LockedVolume, is_snapshot_at};
use super::{Error, Evacuations, IfExists, KeyManager, Pools, Registry, Result};
use crate::node::{self, Node};
use crate::plan::volume::{self as rules, PoolChoice, ValidSpec};
use crate::sidecar::SidecarError;
use crate::sync::{NameGuard, NameLocks};
use crate::tasks::TaskHandle;
pub use scratch::Scratch;

pub struct Volumes {
    registry: Arc<Registry>,
    pools: Arc<Pools>,
    keys: Arc<KeyManager>,
    evacuations: Arc<Evacuations>,
    names: NameLocks,
    /// A volume has one backup, restore or copy of a snapshot at a time. Taken before any other lock.
    pub(super) transferring: NameLocks,
}

impl Volumes {
    pub fn new(
        registry: &Arc<Registry>,
        pools: &Arc<Pools>,
        keys: &Arc<KeyManager>,
        evacuations: &Arc<Evacuations>,
    ) -> Arc<Self> {
        Arc::new(Self {
            registry: registry.clone(),
            pools: pools.clone(),
            keys: keys.clone(),
            evacuations: evacuations.clone(),
            names: NameLocks::default(),
            transferring: NameLocks::default(),
        })
    }

    /// While the guard lives, no other call creates, changes or deletes a volume by this name.
    pub(super) async fn lock_name(&self, name: &Name) -> NameGuard {
        self.names.lock(name).await
    }

    pub async fn list(&self) -> Vec<Volume> {
        node::refresh(self.registry.nodes()).await;
        let mut volumes = self.registry.collect(|_, state| state.volume_views());
        volumes.sort_by(|a, b| a.name.cmp(&b.name));
        volumes
    }

    pub async fn put(
        &self,
        name: &Name,
        spec: ValidSpec,
        if_exists: IfExists,
        task: &TaskHandle,
    ) -> Result<Volume> {
        // A UUID is a name too. They are locked in order, since another call may give them crosswise.
        let name_as_uuid = Uuid::try_parse(name.as_str()).ok();
        let mut names = BTreeSet::from([name.clone()]);
        names.extend(spec.uuid.into_iter().chain(name_as_uuid).map(Name::from));
        let mut guards = Vec::new();
        for name in &names {
            guards.push(self.names.lock(name).await);
        }
        let admission = self.pools.admission(spec.pool != PoolChoice::None).await;
        let Some(locked) = self.registry.lock_volume_if_any(name).await? else {
            return self.create(name, &spec, &admission, task).await;
        };
        let (node, volume) = (&locked.node, &locked.volume);
        let plan = || -> Result<_> {
            let mut next = spec.for_existing(volume, locked.desired.clone())?;
            if let Some(from) = &spec.from {
                check_origin(node, volume, from)?;
            }
            next.settings.pool = admission.admit(&spec.pool, next.size, Some(volume))?;
            Ok(next)
        };
        if if_exists == IfExists::MustMatch {
            rules::require_present(volume)?;
            return match plan().ok() {
                Some(next) if changes_nothing(&locked, &next).await? => Ok(locked.volume),
                _ => Err(Error::VolumeDiffers(name.clone())),
            };
        }
        let next = plan()?;
        node.serving_sidecar()?;
        task.begin()?;
        Ok(node.update_volume(next).await?)
    }

    pub async fn change(
        &self,
        name: &Name,
        change: VolumeChange,
        task: &TaskHandle,
    ) -> Result<Volume> {
        let _name = self.names.lock(name).await;
        let affects_a_pool = change.size.is_some() || change.pool.is_some();
        let admission = self.pools.admission(affects_a_pool).await;
        let locked = self.registry.lock_volume(name).await?;
        let pool = rules::changed_pool(&locked.volume, &change)?;
        let mut next = rules::changed(&locked.volume, locked.desired, change)?;
        next.settings.pool = admission.admit(&pool, next.size, Some(&locked.volume))?;
        locked.node.serving_sidecar()?;
        task.begin()?;
        Ok(locked.node.update_volume(next).await?)
    }

    pub async fn delete(&self, name: &Name, force: bool, task: &TaskHandle) -> Result<()> {
        let _name = self.names.lock(name).await;
        let LockedVolume { node, volume, .. } = self.registry.lock_volume(name).await?;
        task.begin()?;
        match volume.status {
            VolumeStatus::Lost => Ok(node.delete_lost(volume.uuid, volume.drive)?),
            _ => Ok(node.delete_volume(volume.uuid, force).await?),
        }
    }
}

/// Only the sidecar can compare secrets.
async fn changes_nothing(locked: &LockedVolume, next: &DesiredVolume) -> Result<bool> {
    let mut next = next.clone();
    let (volume, secrets) = (next.uuid, next.settings.secrets.take());
    next.settings.keep_secrets |= secrets.is_some();
    let Some(secrets) = secrets.filter(|_| next == locked.desired) else {
        return Ok(next == locked.desired);
    };
    let command = Command::CompareSecrets { volume, secrets };
    match locked.node.serving_sidecar()?.send(&command).await {
        Err(SidecarError::Refused(CommandError::Differs)) => Ok(false),
        compared => Ok(compared.map(|_| true)?),
    }
}

/// Once a clone's snapshot is gone its name is unknown, so any `from` passes.
fn check_origin(node: &Node, volume: &Volume, from: &Origin) -> Result<()> {
    let state = node.state();
    let may_match = |uuid| (state.snapshots.get(&uuid)).is_none_or(|it| is_snapshot_at(it, from));
    match volume.origin.is_some_and(may_match) {
        true => Ok(()),
        false => Err(Error::NotAClone(volume.name.clone())),
    }
}
