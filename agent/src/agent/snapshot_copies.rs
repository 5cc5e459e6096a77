//! Copying a snapshot whose volume is gone from another host. A scratch volume takes the delivery,
//! and its snapshot gets the original's identity.

use std::sync::Arc;
use std::time::Duration;

use davit_api::replication::ReceiveSpec;
use davit_api::snapshot_copy::{SnapshotCopy, SnapshotKey};
use davit_api::{
    Code, Dhchap, Name, Operation, Origin, Problem, Replica, Size, Snapshot, VolumeSpec,
};
use tokio::time::timeout;
use uuid::Uuid;

use super::scratch::Scratch;
use super::{Agent, IfExists, Wish, identity, snapshots, volumes};
use crate::tasks::TaskHandle;

const PROGRESS_POLL: Duration = Duration::from_millis(100);

impl Agent {
    pub async fn snapshot_key(&self, path: &Origin) -> Result<SnapshotKey, Problem> {
        let key = match self.open_snapshot(path).await?.wrapped_key {
            Some(wrapped) => Some(self.keys.open(&wrapped).await?),
            None => None,
        };
        Ok(SnapshotKey { key })
    }

    pub fn copy_snapshot(
        self: &Arc<Self>,
        node: Name,
        copy: SnapshotCopy,
    ) -> Result<TaskHandle, Problem> {
        self.node(&node)?;
        let (agent, id, target) = (self.clone(), copy.id, Name::from(copy.snapshot.uuid));
        let work = async move |task| agent.make_copy(node, copy, task).await;
        (self.tasks).spawn_once(id, Operation::CopySnapshot, target, work)
    }

    async fn make_copy(
        self: Arc<Self>,
        node: Name,
        copy: SnapshotCopy,
        task: TaskHandle,
    ) -> Result<Snapshot, Problem> {
        let (volume, original) = (Name::from(copy.snapshot.volume_uuid), copy.snapshot);
        let path = |snapshot: Uuid| Origin {
            volume: volume.clone(),
            snapshot: snapshot.into(),
        };
        let _siblings = self.transferring.lock(&volume).await;
        match self.get_snapshot(&path(original.uuid)).await {
            Err(problem) if problem.code == Code::NotFound => {}
            found => return found.and_then(|it| snapshots::require_present(&it).map(|()| it)),
        }
        identity::require_unknown(original.uuid, &self.nodes())?;
        if self.find_volume(&volume).await?.is_some() {
            return Err(Code::CannotChange.because(format!(
                "this host has the snapshot's volume {volume}, which would take it for its own"
            )));
        }
        let uuid = Uuid::new_v4();
        let name = Scratch::SnapshotCopy.name(uuid)?;
        let wish = Wish::try_from(VolumeSpec {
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
        (self.put_volume(name.clone(), wish, IfExists::Change, task.clone())).await?;
        let copied = async {
            let delivery = ReceiveSpec {
                id: Uuid::new_v4(),
                sender: copy.sender,
                session: copy.session,
                diverged: None,
                from: None,
            };
            follow(&self.deliver(&name, delivery).await?, &task).await?;
            let taken = self.take_volume(&name).await?;
            let turn = taken.ok_or_else(|| volumes::not_found(&name))?.turn;
            turn.take_snapshot_as(uuid, original).await
        };
        let copied = copied.await;
        if let Err(error) = self.delete_volume(name.clone(), true, task).await {
            tracing::warn!(%name, %error, "a scratch volume stays for now");
        }
        copied
    }
}

/// Waits for the delivery, passes its progress up, and passes a cancellation down.
async fn follow(delivery: &TaskHandle, task: &TaskHandle) -> Result<(), Problem> {
    task.set_stoppable(true);
    let ended = loop {
        if let Ok(ended) = timeout(PROGRESS_POLL, delivery.finished()).await {
            break ended;
        }
        if task.must_stop() {
            let _may_have_ended = delivery.cancel().await;
        }
        if let Some(progress) = delivery.view().progress {
            task.report(progress);
        }
    };
    task.set_stoppable(false);
    ended.error.map_or(Ok(()), Err)
}
