//! Calls on volumes that have legs on other hosts.
//!
//! They take no turn while the node serves. Another call may hold that for as long as a drive
//! hangs, or until a fence has had the very record that is on its way.

use std::sync::Arc;

use davit_api::mirror::{Clients, Introduction, KeptSnapshot, MirrorSecret, MirrorSpec, Scrub};
use davit_api::{Code, Name, Problem, Progress, Volume, VolumeStatus};
use davit_sidecar_protocol::{Command, Response};
use uuid::Uuid;

use super::volumes::{Taken, not_found};
use super::{Agent, wish};
use crate::node::Node;
use crate::sidecar::{Sidecar, SidecarError};
use crate::tasks::TaskHandle;

const SCRUBBED_AT_ONCE: u64 = 256 << 20;

impl Agent {
    pub async fn introduce(&self, name: &Name) -> Result<Introduction, Problem> {
        let (node, sidecar, Volume { uuid: volume, .. }) = self.reach(name).await?;
        node.hand_key_for_new_secrets().await;
        let Response::Secret(secret) = sidecar.order(&Command::GetMirrorSecret { volume }).await?
        else {
            return Err(SidecarError::Misunderstood.into());
        };
        let known = node.state().catalog.get(&volume).cloned();
        let known = known.ok_or_else(|| not_found(name))?;
        let wrapped = known.desired.services.wrapped_key;
        let key = match wrapped {
            Some(wrapped) => Some(self.keys.open(&wrapped).await?),
            None => None,
        };
        Ok(Introduction { secret, key })
    }

    pub async fn put_mirror(
        &self,
        name: Name,
        spec: MirrorSpec,
        task: TaskHandle,
    ) -> Result<Volume, Problem> {
        let (node, sidecar, Volume { uuid: volume, .. }) = self.reach(&name).await?;
        task.begin()?;
        (node.order_mirror(&sidecar, &Command::PutMirror { volume, spec })).await
    }

    pub async fn put_mirror_secret(
        &self,
        name: &Name,
        secret: MirrorSecret,
    ) -> Result<Volume, Problem> {
        let (node, sidecar, Volume { uuid: volume, .. }) = self.reach(name).await?;
        node.hand_key_for_new_secrets().await;
        (node.order_mirror(&sidecar, &Command::PutMirrorSecret { volume, secret })).await
    }

    pub async fn snapshot_mirror(&self, name: &Name, uuid: Uuid) -> Result<KeptSnapshot, Problem> {
        let (sidecar, Volume { uuid: volume, .. }) = self.sidecar_of(name).await?;
        match sidecar
            .order(&Command::SnapshotMirror { volume, uuid })
            .await?
        {
            Response::MirrorSnapshot(snapshot) => Ok(snapshot),
            _ => Err(SidecarError::Misunderstood.into()),
        }
    }

    pub async fn count_clients(&self, name: &Name) -> Result<Clients, Problem> {
        let (sidecar, Volume { uuid: volume, .. }) = self.sidecar_of(name).await?;
        match sidecar.order(&Command::CountClients { volume }).await? {
            Response::Clients(clients) => Ok(clients),
            _ => Err(SidecarError::Misunderstood.into()),
        }
    }

    pub async fn revoke_absent_clients(&self, name: &Name) -> Result<Clients, Problem> {
        let (sidecar, Volume { uuid: volume, .. }) = self.sidecar_of(name).await?;
        let order = Command::RevokeAbsentClients { volume };
        match sidecar.order(&order).await? {
            Response::Clients(clients) => Ok(clients),
            _ => Err(SidecarError::Misunderstood.into()),
        }
    }

    pub async fn scrub(&self, name: Name, task: TaskHandle) -> Result<Scrub, Problem> {
        let (
            sidecar,
            Volume {
                uuid: volume,
                size: total,
                ..
            },
        ) = self.sidecar_of(&name).await?;
        task.begin()?;
        task.set_stoppable(true);
        let (mut scrub, mut done) = (Scrub::default(), 0);
        while done < total {
            if task.must_stop() {
                return Err(
                    Code::Cancelled.because("the scrub was cancelled, and has changed nothing")
                );
            }
            let bytes = done..total.min(done + SCRUBBED_AT_ONCE);
            done = bytes.end;
            match sidecar.order(&Command::Scrub { volume, bytes }).await? {
                Response::Scrub(part) => scrub.add(part),
                _ => return Err(SidecarError::Misunderstood.into()),
            }
            task.report(Progress { done, total });
        }
        Ok(scrub)
    }

    pub(super) async fn sidecar_of(&self, name: &Name) -> Result<(Arc<Sidecar>, Volume), Problem> {
        let (_, sidecar, volume) = self.reach(name).await?;
        Ok((sidecar, volume))
    }

    async fn reach(&self, name: &Name) -> Result<(Arc<Node>, Arc<Sidecar>, Volume), Problem> {
        if let Some((node, volume)) = self.find_volume(name).await?
            && matches!(volume.status, VolumeStatus::Online | VolumeStatus::Locked)
            && let Ok(sidecar) = node.serving_sidecar()
        {
            return Ok((node, sidecar, volume));
        }
        let taken = self.take_volume(name).await?;
        let Taken { turn, volume, .. } = taken.ok_or_else(|| not_found(name))?;
        wish::require_present(&volume)?;
        Ok((turn.node(), turn.serving_sidecar()?, volume))
    }
}
