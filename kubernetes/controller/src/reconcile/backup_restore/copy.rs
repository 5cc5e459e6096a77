//! Has the agent on which a Volume was placed restore the backup under that Volume's name.

use std::sync::Arc;

use davit_api::backup::RestoreSpec;
use davit_api::{Code, Size, Task};
use davit_client::{Call, routes};
use davit_policy::{Outcome, Reason};
use davit_resources::{CLAIMED, Leg, LegState, READY, Volume, VolumeStatus, not_ready};
use uuid::Uuid;

use super::Draft;
use super::observe::Target;
use crate::actions::backups::keys;
use crate::actions::backups::task::AgentTask;
use crate::agents::{Agent, Report};
use crate::names;
use crate::runtime::{Result, conditions};
use crate::state::Context;
use crate::state::backups::{self, store};

const ADOPTING: &str = "its volume is being taken over";

fn restore_task(agent: &Agent, id: Uuid) -> AgentTask<'_> {
    AgentTask {
        agent,
        id,
        reason: Reason::RestoreFailed,
        fatal: &[
            Code::BackupDamaged,
            Code::Cancelled,
            Code::InvalidField,
            Code::NoCapacity,
            Code::NotFound,
            Code::ThresholdReached,
        ],
    }
}

/// Succeeds once the volume has its data on every leg that it can have now.
pub async fn copy(target: &Target<'_>, draft: &mut Draft<'_>, volume: &Volume) -> Result {
    let (context, status) = (target.context, volume.status.clone().unwrap_or_default());
    if status.uuid.is_some() {
        draft.status.started_at.get_or_insert_with(conditions::now);
        return Ok(require_legs(context, &status)?);
    }
    let (leg, id) =
        (status.legs.first().zip(volume.spec.uuid)).ok_or_else(|| not_placed(&status))?;
    let unreachable = || Reason::RestoreFailed.because(format!("{} cannot be reached", leg.host));
    let agent = tried_agent(context, leg)?.ok_or_else(unreachable)?;
    let cluster = target.cluster(&draft.object)?;
    if !context.all_agents_tried(&cluster) {
        return Err(Outcome::waiting("the agents are being asked").into());
    }
    // After etcd was restored, the volume may be finished, in use and on other nodes.
    let name = names::on_agent(volume);
    let has_it = |report: &Report| report.volumes.get(&id).is_some_and(|it| it.name == name);
    let nodes = context.nodes_of(&cluster);
    let mut agents = (nodes.iter()).filter_map(|it| context.agents.get(&it.spec.worker_node));
    if agents.any(|it| has_it(&it.report())) {
        return Err(Outcome::waiting(ADOPTING).into());
    }
    let task = restore_task(&agent, id);
    let result = (task.result(context, restore_call(target, draft, volume, &agent, leg))).await;
    draft.status.started_at.get_or_insert_with(conditions::now);
    result?;
    agent.until(has_it).await;
    // The task is then one from before etcd was restored, and its volume was deleted since.
    if !has_it(&agent.report()) {
        (task.start(restore_call(target, draft, volume, &agent, leg).await?)).await?;
    }
    Err(Outcome::waiting(ADOPTING).into())
}

/// Deletes the Volume once nothing is filling it.
pub async fn stop_and_delete(context: &Context, volume: &Volume) -> Result {
    if let Some((leg, id)) = volume.legs().first().zip(volume.spec.uuid)
        && let Some(agent) = tried_agent(context, leg)?
    {
        restore_task(&agent, id).stop().await?;
    }
    let volume = context.volumes.remove_finalizer(volume, CLAIMED).await?;
    context.volumes.delete(&volume).await
}

fn tried_agent(context: &Context, leg: &Leg) -> Result<Option<Arc<Agent>>, Outcome> {
    match context.agent(&leg.host) {
        Some(it) if it.report().is_pending() => Err(Outcome::waiting("its agent is being asked")),
        _ => Ok((context.host_of(leg.node)).and_then(|it| context.agents.connected(&it))),
    }
}

fn not_placed(status: &VolumeStatus) -> Outcome {
    match not_ready(&status.conditions) {
        Some((Reason::InvalidSpec | Reason::SizeOutOfRange, why)) => {
            Outcome::failed(Reason::RestoreInvalidSpec, why)
        }
        Some((_, why)) => Reason::RestoreNotPlaced.because(why).into(),
        None => Outcome::waiting("its volume is being placed"),
    }
}

fn require_legs(context: &Context, status: &VolumeStatus) -> Result<(), Outcome> {
    let is_syncing =
        |leg: &Leg| leg.state != LegState::InSync && !matches!(tried_agent(context, leg), Ok(None));
    if status.legs.iter().chain(&status.arriving).any(is_syncing) {
        return Err(Outcome::waiting(
            "it is being copied to the volume's other legs",
        ));
    }
    match not_ready(&status.conditions) {
        _ if conditions::is_true(&status.conditions, READY) => Ok(()),
        Some((Reason::SourceNotReady, _)) | None => Err(Outcome::waiting(ADOPTING)),
        Some((_, why)) => Err(Reason::RestoreFailed.because(why).into()),
    }
}

async fn restore_call(
    target: &Target<'_>,
    draft: &Draft<'_>,
    volume: &Volume,
    agent: &Agent,
    leg: &Leg,
) -> Result<Call<Task>> {
    let (context, cluster) = (target.context, target.cluster(&draft.object)?);
    let id = (draft.status.backup_id.as_ref()).and_then(|it| it.parse().ok());
    let backup = (target.backup(&draft.object)).filter(|it| backups::id(it) == id);
    let deleted = || Outcome::failed(Reason::RestoreFailed, "its backup was deleted");
    let (backup, id) = backup.zip(id).ok_or_else(deleted)?;
    let source = backup.status.clone().unwrap_or_default();
    let wrapping_key = keys::for_restore(context, &cluster, &source).await?;
    let store = store::of_backup(context, &backup).await?;
    let pool = context.pools.beside(volume, &volume.spec.pool);
    let (pool, report) = (pool.and_then(|it| names::agent_pool(&it)), agent.report());
    let node = report.nodes.values().find(|it| it.uuid == leg.node);
    let Some((node, pool)) = node.zip(pool.filter(|it| report.pools.contains_key(it))) else {
        return Err(Outcome::waiting(format!("{} lacks its node or pool", leg.host)).into());
    };
    let spec = RestoreSpec {
        store,
        name: serde_json::from_value(names::on_agent(volume).into())?,
        size: volume.status.as_ref().and_then(|it| it.size).map(Size),
        node: Some(node.name.clone()),
        pool: Some(pool),
        uuid: volume.spec.uuid,
        allowed_hosts: Vec::new(),
        wrapping_key,
    };
    Ok(routes::restore_backup(id, &spec).no_wait())
}
