//! What a volume that starts as a clone is made from. A clone of a volume is made by way of a
//! temporary snapshot.

use std::sync::Arc;

use davit_api::{Origin, Size};
use davit_policy::{Cause, Reason};
use davit_resources::{Content, Snapshot, Source, Volume};
use kube::ResourceExt;
use uuid::Uuid;

use crate::actions::snapshots::{self, NamedSnapshot};
use crate::agents::Agent;
use crate::reconcile::volume::Draft;
use crate::runtime::Result;
use crate::state::Context;

struct Original {
    name: String,
    nodes: Vec<Uuid>,
    volume: Uuid,
    size: u64,
    /// `None` if one has to be taken for the purpose.
    snapshot: Option<(Uuid, Content)>,
}

/// Where a clone of this size can lie. `None` if the volume is no clone.
pub fn nodes(context: &Context, volume: &Volume, size: u64) -> Result<Option<Vec<Uuid>>, Cause> {
    match original(context, volume)? {
        Some(original) if size < original.size => {
            let (name, least) = (original.name, Size(original.size));
            let why = format!("a copy of {name} needs a size of at least {least}");
            Err(Reason::SizeOutOfRange.because(why))
        }
        original => Ok(original.map(|it| it.nodes)),
    }
}

/// The snapshot to clone. What it holds is stored in the status before there is a clone.
pub async fn origin(draft: &mut Draft<'_>, agent: &Agent) -> Result<Option<Origin>> {
    let (context, clone) = (draft.context, &draft.object);
    let Some(original) = original(context, clone)? else {
        return Ok(None);
    };
    let (snapshot, content) = match original.snapshot {
        Some(given) => given,
        None => {
            let snapshot = temporary_snapshot(clone, original.volume);
            let (source, legs) = (source_volume(context, clone), &draft.status.legs);
            let taken = snapshot.take(context, source.as_deref(), legs).await?;
            let content = snapshots::content(context, clone, &original.name, original.volume);
            (taken.uuid, content.await?)
        }
    };
    draft.status.content = Some(content);
    draft.save().await?;
    origin_on(agent, snapshot).await.map(Some)
}

/// How this agent is told to clone a snapshot.
pub async fn origin_on(agent: &Agent, snapshot: Uuid) -> Result<Origin> {
    agent.until(|it| it.snapshots.contains_key(&snapshot)).await;
    let found = agent.report().snapshots.get(&snapshot).cloned();
    let lacks =
        || Reason::SourceNotReady.because(format!("{} does not have its source", agent.worker));
    Ok(Origin {
        volume: found.ok_or_else(lacks)?.volume_uuid.into(),
        snapshot: snapshot.into(),
    })
}

/// The snapshot lasts only until the clone exists.
pub async fn delete_temporary_snapshot(draft: &Draft<'_>) -> Result {
    let context = draft.context;
    let (clone, legs) = (&draft.object, &draft.status.legs);
    if draft.status.uuid.is_some() || !matches!(clone.spec.from, Some(Source::Volume(_))) {
        return Ok(());
    }
    // Its volume may be gone, or have been made anew.
    let held = legs.iter().find_map(|leg| {
        let agent = context.agents.connected(&leg.host)?;
        let report = agent.report();
        let found =
            (report.snapshots.values()).find(|it| temporary_snapshot(clone, it.volume_uuid).is(it));
        Some(found?.volume_uuid)
    });
    let source = source_volume(context, clone);
    let Some(volume) = held.or_else(|| source.as_ref()?.uuid()) else {
        return Ok(());
    };
    let source = source.filter(|it| it.uuid() == Some(volume));
    (temporary_snapshot(clone, volume).delete(context, source.as_deref(), legs, None)).await
}

fn temporary_snapshot(clone: &Volume, volume: Uuid) -> NamedSnapshot {
    let name = format!("copy-{}", clone.uid().unwrap_or_default());
    NamedSnapshot { volume, name }
}

fn source_volume(context: &Context, clone: &Volume) -> Option<Arc<Volume>> {
    match &clone.spec.from {
        Some(Source::Volume(name)) => context.volumes.beside(clone, name),
        _ => None,
    }
}

fn original(context: &Context, clone: &Volume) -> Result<Option<Original>, Cause> {
    let (name, found) = match &clone.spec.from {
        None => return Ok(None),
        Some(Source::Volume(name)) => (name, context.volumes.beside(clone, name).map(of_volume)),
        Some(Source::Snapshot(name)) => {
            (name, context.snapshots.beside(clone, name).map(of_snapshot))
        }
    };
    let (reason, why) = match found {
        None => (Reason::SourceNotFound, "is not in this namespace"),
        Some(None) => (Reason::SourceNotReady, "has not been made yet"),
        Some(original) => return Ok(original),
    };
    Err(reason.because(format!("its source {name} {why}")))
}

fn of_volume(source: Arc<Volume>) -> Option<Original> {
    let status = source.status.as_ref()?;
    Some(Original {
        name: source.name_any(),
        nodes: status.in_sync().map(|leg| leg.node).collect(),
        volume: status.uuid?,
        size: status.size?,
        snapshot: None,
    })
}

fn of_snapshot(source: Arc<Snapshot>) -> Option<Original> {
    let status = source.status.as_ref()?;
    Some(Original {
        name: source.name_any(),
        nodes: status.legs.iter().map(|leg| leg.node).collect(),
        volume: status.volume_uuid?,
        size: status.size?,
        snapshot: Some((status.uuid?, status.content?)),
    })
}
