//! Adding and deleting the copies of a snapshot whose volume is gone. The target's agent fetches
//! each new copy, in a task that is named in the status first.

use davit_api::replication::{Sender, SnapshotCopy, SnapshotDiff, SnapshotKey};
use davit_api::{self as api, SnapshotIdentity, Task};
use davit_client::routes;
use davit_policy::placement::Site;
use davit_policy::snapshot::{self as policy, Copies, Repair, UNREADABLE};
use davit_policy::volume::{RETRY, UNKNOWN};
use davit_policy::{Outcome, Reason, Time};
use davit_resources::{ArrivingCopy, Leg, REDUNDANT, SnapshotStatus};
use k8s_openapi::jiff::Timestamp;
use uuid::Uuid;

use super::{Draft, Snapshots};
use crate::actions::data::catch;
use crate::actions::snapshots;
use crate::agents::Agent;
use crate::names::AGENT_TLS_NAME;
use crate::runtime::{Result, UnlessAbsent};
use crate::state::Context;

pub async fn run(this: &Snapshots, draft: &mut Draft<'_>, copies: &Copies) -> Result<Outcome> {
    let context = &*this.context;
    if !copies.all.is_empty() {
        draft.status.legs = copies.all.iter().map(|it| it.leg.clone()).collect();
    }
    let uuid = draft.status.uuid.ok_or(UNKNOWN)?;
    let arriving = draft.status.arriving.clone();
    let mut not_deleted = None;
    match copies.next_repair(arriving.as_ref(), Time::new(Timestamp::now())) {
        Repair::Follow(arriving) => follow(context, draft, uuid, arriving, copies.source()).await?,
        Repair::Delete(leg) => not_deleted = catch(delete(context, leg, uuid).await)?.err(),
        Repair::Add(site) => add(this, draft, site).await?,
        Repair::Finish => draft.status.arriving = None,
        Repair::Wait => {}
    }
    let arriving = draft.status.arriving.as_ref();
    let shortfall = copies.shortfall(arriving, not_deleted.as_ref().map(|it| &*it.message));
    let is_done = shortfall.is_none() && arriving.is_none() && copies.surplus().is_none();
    draft.set_condition(REDUNDANT, shortfall.as_ref());
    match is_done {
        true => Ok(Outcome::Done),
        false => Ok(Outcome::Requeue(RETRY)),
    }
}

/// For a snapshot that is being deleted. Returns the place of a copy that may have been made.
pub async fn cancel(context: &Context, status: &SnapshotStatus) -> Result<Option<Leg>> {
    let Some(arriving) = status.arriving.as_ref().filter(|it| !it.has_failed()) else {
        return Ok(None);
    };
    if let Ok(agent) = context.agent_of(&arriving.leg()) {
        let _may_have_ended = agent.send(routes::cancel_task(arriving.task)).await;
        let task = agent.send(routes::get_task(arriving.task)).await;
        match task.unless_absent()? {
            Some(task) if !task.status.is_final() => return Err(UNKNOWN.into()),
            Some(task) if task.error.is_none() => {
                let uuid = status.uuid.unwrap_or_default();
                agent.until(|it| it.snapshots.contains_key(&uuid)).await;
            }
            _ => {}
        }
    }
    Ok(Some(arriving.leg()))
}

async fn add(this: &Snapshots, draft: &mut Draft<'_>, site: &Site) -> Result {
    let _alone = this.starting_copy.lock().await;
    let running = this.context.index.snapshots_being_copied.get(&());
    let volumes = Vec::from_iter(running.iter().map(|it| it.status.as_ref()?.volume_uuid));
    if policy::may_start_copy(draft.status.volume_uuid, &volumes) {
        draft.status.arriving = Some(ArrivingCopy {
            host: site.host.clone(),
            node: site.node,
            task: Uuid::new_v4(),
            failed_at: None,
            message: None,
            failures: draft.status.arriving.as_ref().and_then(|it| it.failures),
        });
        draft.save().await?;
    }
    Ok(())
}

async fn follow(
    context: &Context,
    draft: &mut Draft<'_>,
    uuid: Uuid,
    arriving: &ArrivingCopy,
    source: Option<&Leg>,
) -> Result {
    match catch(has_arrived(context, uuid, arriving, source).await)? {
        Ok(false) => {}
        Ok(true) => {
            draft.status.arriving = None;
            let text = format!("the snapshot has been copied to {}", arriving.host);
            context.note(&draft.object, "CopyAdded", text).await;
        }
        Err(cause) => {
            draft.status.arriving = Some(ArrivingCopy {
                failed_at: Some(Time::new(Timestamp::now())),
                message: Some(davit_policy::shortened(&cause.message)),
                failures: Some(arriving.failures.unwrap_or(0).saturating_add(1)),
                ..arriving.clone()
            });
        }
    }
    Ok(())
}

async fn has_arrived(
    context: &Context,
    uuid: Uuid,
    arriving: &ArrivingCopy,
    source: Option<&Leg>,
) -> Result<bool> {
    let agent = context.agent_of(&arriving.leg())?;
    let task = agent.send(routes::get_task(arriving.task)).await;
    let task = match task.unless_absent()? {
        Some(task) => task,
        None => start(context, uuid, source, &agent, arriving).await?,
    };
    if let Some(problem) = task.error {
        return Err(Reason::AgentFailed.because(problem).into());
    }
    if task.status.is_final() {
        agent.until(|it| it.snapshots.contains_key(&uuid)).await;
    }
    Ok(task.status.is_final())
}

async fn start(
    context: &Context,
    uuid: Uuid,
    source: Option<&Leg>,
    target: &Agent,
    arriving: &ArrivingCopy,
) -> Result<Task> {
    let unreadable = || Reason::Offline.because(UNREADABLE);
    let source = context.agent_of(source.ok_or_else(unreadable)?)?;
    let original = (source.report().snapshots.get(&uuid).cloned()).ok_or_else(unreadable)?;
    let node = (target.report().node(arriving.node).ok_or(UNKNOWN)?.name).clone();
    let volume = original.volume_uuid;
    let siblings = |agent: &Agent| {
        snapshots::matching(&agent.report(), |it| {
            it.volume_uuid == volume && it.uuid != uuid && it.status == api::VolumeStatus::Online
        })
    };
    let since = policy::base(&original, &siblings(&source), &siblings(target), &node);

    let SnapshotKey { key } = source.send(routes::snapshot_key(volume, uuid)).await?;
    let diff = SnapshotDiff {
        snapshot: uuid,
        since,
    };
    let copy = SnapshotCopy {
        id: arriving.task,
        snapshot: SnapshotIdentity {
            uuid,
            name: original.name,
            volume: original.volume,
            volume_uuid: volume,
            created: original.created,
            epoch: original.epoch,
        },
        sender: Sender {
            address: source.address,
            name: AGENT_TLS_NAME.to_owned(),
            ca: context.identity.authority.certificate.clone(),
        },
        session: source.send(routes::open_send(volume, &diff)).await?,
        since,
        key,
    };
    Ok(target.send(routes::copy_snapshot(&node, &copy)).await?)
}

async fn delete(context: &Context, leg: &Leg, uuid: Uuid) -> Result {
    let agent = context.agent_of(leg)?;
    let copy = agent.report().snapshots.get(&uuid).cloned();
    snapshots::delete_copy(&agent, &copy.ok_or(UNKNOWN)?).await
}
