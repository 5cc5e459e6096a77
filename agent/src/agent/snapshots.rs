//! Calls on snapshots. They stay under the name of their volume when that is gone.

use std::sync::Arc;

use davit_api::{Code, Name, Origin, Problem, Snapshot, Volume, VolumeStatus};
use davit_sidecar_protocol as sidecar;
use davit_sidecar_protocol::{Command, CommandError};
use uuid::Uuid;

use super::volumes::{self, Taken};
use super::{Agent, wish};
use crate::node::{Node, Turn};
use crate::sidecar::SidecarError;
use crate::tasks::TaskHandle;

impl Agent {
    pub async fn list_snapshots(&self) -> Vec<Snapshot> {
        Node::catch_up(self.nodes()).await;
        let mut snapshots: Vec<_> = self
            .snapshots_where(|_| true)
            .into_iter()
            .map(|(_, it)| it)
            .collect();
        snapshots.sort_by_cached_key(|it| (it.volume.clone(), it.created, it.name.clone()));
        snapshots
    }

    pub async fn snapshots_of(&self, volume: &Name) -> Result<Vec<Snapshot>, Problem> {
        let mut snapshots = self.list_snapshots().await;
        snapshots.retain(|it| answers_to(volume, &it.volume, it.volume_uuid));
        if snapshots.is_empty() && self.find_volume(volume).await?.is_none() {
            return Err(volumes::not_found(volume));
        }
        Ok(snapshots)
    }

    pub async fn get_snapshot(&self, path: &Origin) -> Result<Snapshot, Problem> {
        Node::catch_up([self.find_snapshot(path).await?.0]).await;
        Ok(self.find_snapshot(path).await?.1)
    }

    pub async fn put_snapshot(
        &self,
        mut path: Origin,
        task: TaskHandle,
    ) -> Result<Snapshot, Problem> {
        let _name = self.volume_names.lock(&path.volume).await;
        let Some(Taken { turn, volume, .. }) = self.take_volume(&path.volume).await? else {
            let orphan = self.look_up_snapshot(&path)?.map(|(_, snapshot)| snapshot);
            return orphan.ok_or_else(|| volumes::not_found(&path.volume));
        };
        // The call may have named the volume by its UUID.
        path.volume = volume.name.parse().unwrap_or(path.volume);
        let namesakes = self.snapshots_where(|it| is_named(it, &path));
        if let Some((_, own)) = namesakes
            .iter()
            .find(|(_, it)| it.volume_uuid == volume.uuid)
        {
            return Ok(own.clone());
        }
        if !namesakes.is_empty() {
            return Err(Code::ForeignSnapshot.because(format!(
                "an earlier volume {} left a snapshot {}; delete that or choose another name",
                path.volume, path.snapshot
            )));
        }
        wish::require_present(&volume)?;
        turn.serving_sidecar()?;
        task.begin()?;
        turn.take_snapshot(volume.uuid, path.snapshot.to_string())
            .await
    }

    /// Refuses if the snapshot exists, and taking it now would give another content.
    pub async fn require_unchanged_since(&self, path: &Origin) -> Result<(), Problem> {
        let (turn, snapshot) = match self.take_snapshot(path).await {
            Err(problem) if problem.code == Code::NotFound => return Ok(()),
            taken => taken?,
        };
        let uuid = snapshot.uuid;
        match (turn.serving_sidecar()?.order(&Command::CompareSnapshot { uuid })).await {
            Err(SidecarError::Refused(CommandError::Differs | CommandError::NotFound(_))) => {
                Err(Code::NameExists.because(format!(
                    "snapshot {} exists, and volume {} has changed since; choose another name, or delete it first",
                    snapshot.name, snapshot.volume
                )))
            }
            compared => Ok(compared.map(drop)?),
        }
    }

    pub async fn delete_snapshot(&self, path: Origin, task: TaskHandle) -> Result<(), Problem> {
        let (turn, snapshot) = self.take_snapshot(&path).await?;
        task.begin()?;
        match snapshot.status {
            VolumeStatus::Lost => Ok(turn.discard(snapshot.uuid, snapshot.drive)?),
            _ => turn.delete_snapshot(snapshot.uuid).await,
        }
    }

    pub async fn revert(
        &self,
        path: Origin,
        force: bool,
        task: TaskHandle,
    ) -> Result<Volume, Problem> {
        let _name = self.volume_names.lock(&path.volume).await;
        let (_, snapshot) = self.find_snapshot(&path).await?;
        let taken = self.take_volume(&path.volume).await?;
        let Taken { turn, volume, .. } = taken.ok_or_else(|| volumes::not_found(&path.volume))?;
        if snapshot.volume_uuid != volume.uuid {
            return Err(Code::ForeignSnapshot.because(format!(
                "snapshot {} is of an earlier volume of this name; clone it instead",
                snapshot.name
            )));
        }
        wish::require_present(&volume)?;
        turn.serving_sidecar()?;
        task.begin()?;
        turn.revert(volume.uuid, snapshot.uuid, force).await
    }

    /// The snapshot as it is during its node's turn.
    pub(super) async fn take_snapshot(&self, path: &Origin) -> Result<(Turn, Snapshot), Problem> {
        let (node, Snapshot { uuid, .. }) = self.find_snapshot(path).await?;
        let turn = node.turn().await?;
        turn.mend().await;
        let state = node.state();
        let snapshot = state.snapshots.get(&uuid).ok_or_else(|| not_found(path))?;
        Ok((turn, state.snapshot_view(snapshot)))
    }

    async fn find_snapshot(&self, path: &Origin) -> Result<(Arc<Node>, Snapshot), Problem> {
        if let Some(found) = self.look_up_snapshot(path)? {
            return Ok(found);
        }
        self.names_known().await?;
        self.look_up_snapshot(path)?.ok_or_else(|| not_found(path))
    }

    fn look_up_snapshot(&self, path: &Origin) -> Result<Option<(Arc<Node>, Snapshot)>, Problem> {
        let mut found = self.snapshots_where(|snapshot| is_named(snapshot, path));
        if found.len() > 1 {
            return Err(Code::AmbiguousName.because(format!(
                "several snapshots are named {}; use a UUID from `davit snapshot list`",
                path.snapshot
            )));
        }
        Ok(found.pop())
    }

    fn snapshots_where(
        &self,
        wanted: impl Fn(&sidecar::Snapshot) -> bool,
    ) -> Vec<(Arc<Node>, Snapshot)> {
        let mut found = Vec::new();
        for node in self.nodes() {
            let state = node.state();
            let snapshots = state.snapshots.values().filter(|snapshot| wanted(snapshot));
            found.extend(snapshots.map(|snapshot| (node.clone(), state.snapshot_view(snapshot))));
        }
        found
    }
}

pub(super) fn is_named(snapshot: &sidecar::Snapshot, path: &Origin) -> bool {
    answers_to(&path.snapshot, &snapshot.name, snapshot.uuid)
        && answers_to(&path.volume, &snapshot.volume_name, snapshot.volume)
}

fn answers_to(given: &Name, name: &str, uuid: Uuid) -> bool {
    given.as_str() == name || Uuid::try_parse(given.as_str()) == Ok(uuid)
}

pub(super) fn require_present(
    Snapshot {
        name,
        drive,
        status,
        ..
    }: &Snapshot,
) -> Result<(), Problem> {
    match status {
        VolumeStatus::Lost => Err(Code::VolumeLost.because(format!(
            "snapshot {name} is lost with drive {drive}; bring the drive back"
        ))),
        _ => Ok(()),
    }
}

fn not_found(Origin { volume, snapshot }: &Origin) -> Problem {
    Code::NotFound.because(format!(
        "there is no snapshot {snapshot} of volume {volume}; `davit snapshot list` shows them"
    ))
}
