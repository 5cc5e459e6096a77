//! What a volume that starts as a copy is made from.

use davit_api::client::Method;
use davit_api::{self as api, Origin, Size};
use davit_resources::{Content, Obstacle, Source};
use kube::ResourceExt;
use serde_json::json;
use uuid::Uuid;

use super::hitch::{Halt, Hitch, hitch};
use super::snapshot;
use super::volume::Pass;
use crate::agents::Agent;
use crate::error::Error;

struct Original {
    name: String,
    node: Uuid,
    volume: Uuid,
    size: u64,
    /// `None` if one has to be taken for the purpose.
    snapshot: Option<(Uuid, Content)>,
}

impl Pass<'_> {
    /// Where a copy of this size has to lie.
    pub fn node_of_original(&self, size: u64) -> Result<Option<Uuid>, Hitch> {
        match self.original()? {
            Some(original) if size < original.size => {
                let why = format!(
                    "a copy of {} needs a size of at least {}",
                    original.name,
                    Size(original.size)
                );
                Err(hitch(Obstacle::SizeOutOfRange, why))
            }
            original => Ok(original.map(|it| it.node)),
        }
    }

    /// The snapshot to clone. What it holds is recorded before there is a clone.
    pub async fn origin(&mut self, agent: &Agent) -> Result<Option<Origin>, Halt> {
        let Some(Original {
            name,
            volume,
            snapshot,
            ..
        }) = self.original()?
        else {
            return Ok(None);
        };
        let (snapshot, content) = match snapshot {
            Some(given) => given,
            None => {
                let taken = snapshot::take(agent, volume, &self.passing_snapshot()).await?;
                let content = snapshot::content(self.context, &self.volume, &name, volume);
                (taken.uuid, content.await?)
            }
        };
        self.status.content = Some(content);
        self.save().await?;
        let origin = serde_json::from_value(json!({"volume": volume, "snapshot": snapshot}));
        Ok(origin.map_err(Error::from)?)
    }

    /// The snapshot that a copy of a volume is made by lasts only until the copy exists.
    pub async fn drop_passing_snapshot(&self, agent: &Agent) -> Result<(), Halt> {
        if matches!(self.volume.spec.from, Some(Source::Volume(_))) {
            let all: Vec<api::Snapshot> = agent.call(Method::GET, "/v1/snapshots", None).await?;
            for it in all.iter().filter(|it| it.name == self.passing_snapshot()) {
                snapshot::delete(agent, it.volume_uuid, &it.name).await?;
            }
        }
        Ok(())
    }

    fn passing_snapshot(&self) -> String {
        format!("copy-{}", self.volume.uid().unwrap_or_default())
    }

    fn original(&self) -> Result<Option<Original>, Hitch> {
        let Some(source @ (Source::Volume(name) | Source::Snapshot(name))) = &self.volume.spec.from
        else {
            return Ok(None);
        };
        let of_volume = |status: &davit_resources::VolumeStatus| {
            Some(Original {
                name: name.clone(),
                node: status.legs.first()?.node,
                volume: status.uuid?,
                size: status.size?,
                snapshot: None,
            })
        };
        let of_snapshot = |status: &davit_resources::SnapshotStatus| {
            Some(Original {
                name: name.clone(),
                node: status.legs.first()?.node,
                volume: status.volume_uuid?,
                size: status.size?,
                snapshot: Some((status.uuid?, status.content?)),
            })
        };
        let (volumes, snapshots) = (&self.context.volumes, &self.shared.snapshots);
        let found = match source {
            Source::Volume(_) => volumes
                .beside(&self.volume, name)
                .map(|it| it.status.as_ref().and_then(of_volume)),
            Source::Snapshot(_) => snapshots
                .beside(&self.volume, name)
                .map(|it| it.status.as_ref().and_then(of_snapshot)),
        };
        let lacks = |obstacle, why| Err(hitch(obstacle, format!("its source {name} {why}")));
        match found {
            None => lacks(Obstacle::SourceNotFound, "is not in this namespace"),
            Some(None) => lacks(Obstacle::SourceNotReady, "has not been made yet"),
            Some(original) => Ok(original),
        }
    }
}
