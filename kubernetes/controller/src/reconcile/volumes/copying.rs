//! What a volume that starts as a copy is made from.

use std::sync::Arc;

use davit_api::{Origin, Size};
use davit_resources::{Content, Reason as Obstacle, Source, Volume};
use kube::ResourceExt;
use serde_json::json;
use uuid::Uuid;

use super::hitch::{Halt, Hitch, hitch};
use super::snapshotting::Named;
use super::volume::Pass;
use super::{record, snapshot};
use crate::agents::Agent;
use crate::runtime::error::Error;

struct Original {
    name: String,
    nodes: Vec<Uuid>,
    volume: Uuid,
    size: u64,
    /// `None` if one has to be taken for the purpose.
    snapshot: Option<(Uuid, Content)>,
}

/// How this agent is told to clone a snapshot.
pub async fn origin_on(agent: &Agent, snapshot: Uuid) -> Result<Origin, Halt> {
    agent
        .until(|report| report.snapshots.contains_key(&snapshot))
        .await;
    let volume = agent
        .report()
        .snapshots
        .get(&snapshot)
        .map(|it| it.volume_uuid);
    let lacks = || {
        hitch(
            Obstacle::SourceNotReady,
            format!("{} does not have its source", agent.worker),
        )
    };
    let origin = json!({"volume": volume.ok_or_else(lacks)?, "snapshot": snapshot});
    Ok(serde_json::from_value(origin).map_err(Error::from)?)
}

impl Pass<'_> {
    /// Where a copy of this size can lie.
    pub fn nodes_of_original(&self, size: u64) -> Result<Option<Vec<Uuid>>, Hitch> {
        match self.original()? {
            Some(original) if size < original.size => {
                let why = format!(
                    "a copy of {} needs a size of at least {}",
                    original.name,
                    Size(original.size)
                );
                Err(hitch(Obstacle::SizeOutOfRange, why))
            }
            original => Ok(original.map(|it| it.nodes)),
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
                let (context, passing) = (self.context, self.passing_snapshot());
                let named = Named {
                    context,
                    volume,
                    name: &passing,
                };
                let taken = named
                    .take(self.source_volume().as_deref(), &self.status.legs)
                    .await?;
                let content = snapshot::content(self.context, &self.volume, &name, volume);
                (taken.uuid, content.await?)
            }
        };
        self.status.content = Some(content);
        self.save().await?;
        origin_on(agent, snapshot).await.map(Some)
    }

    /// The snapshot that a copy of a volume is made by lasts only until the copy exists.
    pub async fn drop_passing_snapshot(&self) -> Result<(), Halt> {
        if self.status.uuid.is_some() || !matches!(self.volume.spec.from, Some(Source::Volume(_))) {
            return Ok(());
        }
        let (context, name, source) =
            (self.context, &self.passing_snapshot(), self.source_volume());
        // Its volume may be gone, or have been made anew.
        let agents = self
            .status
            .legs
            .iter()
            .filter_map(|leg| context.agents.connected(&leg.host));
        let on = |agent: Arc<Agent>| {
            let report = agent.report();
            let mut all = report.snapshots.values();
            Some(
                all.find(|it| {
                    Named {
                        context,
                        volume: it.volume_uuid,
                        name,
                    }
                    .is(it)
                })?
                .volume_uuid,
            )
        };
        let present = source.as_ref().and_then(|it| it.status.as_ref()?.uuid);
        let Some(volume) = agents.filter_map(on).next().or(present) else {
            return Ok(());
        };
        let source = source.filter(|_| present == Some(volume));
        Named {
            context,
            volume,
            name,
        }
        .delete(source.as_deref(), &self.status.legs, None)
        .await
    }

    fn source_volume(&self) -> Option<Arc<Volume>> {
        match &self.volume.spec.from {
            Some(Source::Volume(name)) => self.context.volumes.beside(&self.volume, name),
            _ => None,
        }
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
                nodes: record::in_sync(status).map(|leg| leg.node).collect(),
                volume: status.uuid?,
                size: status.size?,
                snapshot: None,
            })
        };
        let of_snapshot = |status: &davit_resources::SnapshotStatus| {
            Some(Original {
                name: name.clone(),
                nodes: status.legs.iter().map(|leg| leg.node).collect(),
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
