//! Copying a snapshot whose volume is gone from another host. A scratch volume receives the data,
//! and its snapshot gets the original's identity.

use std::sync::Arc;
use std::time::Duration;

use davit_api::replication::{ReceiveSpec, SnapshotCopy};
use davit_api::{Dhchap, Name, Origin, Replica, Size, Snapshot, VolumeSpec};
use davit_sidecar_protocol::Command;
use tokio::time::timeout;
use uuid::Uuid;

use super::Receiver;
use crate::plan::volume::{ValidSpec, require_snapshot_present};
use crate::services::error::if_found;
use crate::services::volumes::Scratch;
use crate::services::{Error, IfExists, Result};
use crate::tasks::TaskHandle;

const PROGRESS_POLL: Duration = Duration::from_millis(100);

impl Receiver {
    pub async fn copy_snapshot(
        self: &Arc<Self>,
        node: Name,
        copy: SnapshotCopy,
        task: TaskHandle,
    ) -> Result<Snapshot> {
        let (volume, original) = (Name::from(copy.snapshot.volume_uuid), copy.snapshot);
        let path = |snapshot: Uuid| Origin {
            volume: volume.clone(),
            snapshot: snapshot.into(),
        };
        let _siblings = self.volumes.transferring.lock(&volume).await;
        if let Some(found) = if_found(self.registry.snapshot(&path(original.uuid)).await)? {
            require_snapshot_present(&found)?;
            return Ok(found);
        }
        self.registry.require_unused(original.uuid)?;
        if self.registry.find_volume(&volume).await?.is_some() {
            return Err(Error::HasOriginalVolume(volume));
        }
        let uuid = Uuid::new_v4();
        let name = Scratch::SnapshotCopy.name(uuid)?;
        let spec = ValidSpec::try_from(VolumeSpec {
            size: Size(copy.session.size),
            allowed_hosts: Some(Vec::new()),
            dhchap: Some(Dhchap::OFF),
            access_mode: Some(Default::default()),
            encryption: Some(copy.key.is_some()),
            key: copy.key.filter(|_| copy.since.is_none()),
            from: copy.since.map(path),
            node: Some(node),
            uuid: Some(uuid),
            replica: Some(Replica {
                standby: true,
                ..Replica::default()
            }),
            ..VolumeSpec::default()
        })?;
        (self.volumes.put(&name, spec, IfExists::Change, &task)).await?;
        let copied = async {
            let spec = ReceiveSpec {
                id: Uuid::new_v4(),
                sender: copy.sender,
                session: copy.session,
                diverged: None,
                from: None,
            };
            follow(&self.start(&name, spec).await?, &task).await?;
            let node = self.registry.lock_volume(&name).await?.node;
            let (volume, identity) = (uuid, original);
            let command = Command::PutSnapshotAs { volume, identity };
            Ok(node.take_snapshot(command).await?)
        };
        let copied = copied.await;
        if let Err(error) = self.volumes.delete(&name, true, &task).await {
            tracing::warn!(%name, %error, "a scratch volume stays for now");
        }
        copied
    }
}

/// Waits for the receive, passes its progress up, and passes a cancellation down.
async fn follow(receive: &TaskHandle, task: &TaskHandle) -> Result<()> {
    task.set_stoppable(true);
    let ended = loop {
        if let Ok(ended) = timeout(PROGRESS_POLL, receive.finished()).await {
            break ended;
        }
        if task.must_stop() {
            let _may_have_ended = receive.cancel().await;
        }
        if let Some(progress) = receive.view().progress {
            task.report(progress);
        }
    };
    task.set_stoppable(false);
    ended.error.map(Error::Subtask).map_or(Ok(()), Err)
}
