//! Making a new volume.
//!
//! The head's leg is made first, as a plain volume that admits no one. The others are made with its
//! secrets, and then the head is told of them. Clients get in only once the status has the UUID.

mod adopt;
mod clone;
mod place;

use davit_api::mirror::Introduction;
use davit_api::{self as api, Code, DataKey};
use davit_client::routes;
use davit_policy::Reason;
use davit_policy::volume::{Presence, UNKNOWN};
use davit_resources::{Handle, Leg, StorageCluster, StoragePool, Volume};
use uuid::Uuid;

use super::{Draft, desired, leftovers, mirror, observe, placement, requests, status};
use crate::actions::data::catch;
use crate::agents::Agent;
use crate::names;
use crate::runtime::Result;
use crate::state::Context;
pub use clone::delete_temporary_snapshot;

pub async fn run(draft: &mut Draft<'_>) -> Result {
    let context = draft.context;
    let pool = observe::pool(draft)?;
    let cluster = observe::cluster(draft)?;
    restart_if_head_is_lost(draft).await?;
    let _some_remain = leftovers::delete_unfinished(draft).await;
    if (draft.status.head_leg()).is_some_and(|leg| context.is_abandoned(leg)) {
        place::undo(&mut draft.status);
    }
    loop {
        if (draft.status.legs.is_empty() || adopt::was_made(context, &draft.object))
            && let Some(found) = adopt::run(draft, &pool, &cluster)?
        {
            mirror::follow_growth(draft, &[]).await?;
            return finish(draft, &found, &cluster).await;
        }
        if draft.status.legs.is_empty() {
            place::run(draft, &pool, &cluster).await?;
        }
        let leg = draft.status.head_leg().cloned().ok_or(UNKNOWN)?;
        let agent = context.agent_of(&leg)?;
        let made = match adopt::find_on(context, &draft.object, &pool, &leg.host)? {
            Some((_, found)) => Ok(found),
            None if draft.object.spec.restore.is_some() => {
                let cause = Reason::SourceNotReady.because("it is being restored");
                return Err(cause.into());
            }
            None => catch(create_head(draft, &agent, &leg, &pool).await)?,
        };
        match made {
            Ok(made) => {
                create_other_legs(draft, &agent, &made).await?;
                return finish(draft, &made, &cluster).await;
            }
            Err(cause)
                if cause.reason != Reason::AgentFailed
                    && is_absent(&agent, &draft.object).await =>
            {
                delete_temporary_snapshot(draft).await?;
                placement::record_refusal(draft, leg.node, cause);
                place::undo(&mut draft.status);
            }
            Err(cause) => return Err(cause.into()),
        }
    }
}

/// Starts a mirror again elsewhere. No client has heard of a volume that is not made yet, so its
/// legs hold nothing of value.
async fn restart_if_head_is_lost(draft: &mut Draft<'_>) -> Result {
    let is_lost = matches!(
        observe::head(draft).map(|it| it.presence),
        Some(Presence::Unreachable { for_long: true } | Presence::Down | Presence::Abandoned)
    );
    if is_lost
        && desired::legs(draft) > 1
        && draft.object.spec.restore.is_none()
        && !adopt::was_made(draft.context, &draft.object)
    {
        delete_temporary_snapshot(draft).await?;
        let legs = draft.status.legs.clone().into_iter();
        draft.status.unfinished.extend(legs.map(Leg::into_leftover));
        place::undo(&mut draft.status);
        draft.save().await?;
    }
    Ok(())
}

async fn create_head(
    draft: &mut Draft<'_>,
    agent: &Agent,
    leg: &Leg,
    pool: &StoragePool,
) -> Result<api::Volume> {
    let desired = desired::volume(draft, pool);
    let mut body = requests::body(&desired, draft.status.size.unwrap_or_default())?;
    if draft.status.legs.len() > 1 {
        (body.allowed_hosts, body.dhchap) = (Some(Vec::new()), None);
    }
    (body.uuid, body.encryption) = (draft.object.spec.uuid, draft.object.spec.encryption);
    body.from = clone::origin(draft, agent).await?;
    if body.from.is_some() {
        // The pool decides, and not the clone's origin.
        body.dhchap = body.dhchap.or_else(|| requests::no_secrets(agent));
    }
    body.key = key_of_counterpart(draft.context, &draft.object).await?;
    let call = requests::put_new(agent, &draft.object, leg, body)?;
    let made = agent.send(call).await?;
    agent.until(|it| it.volumes.contains_key(&made.uuid)).await;
    Ok(made)
}

/// An encrypted volume shares its key with its copy in another cluster.
async fn key_of_counterpart(context: &Context, volume: &Volume) -> Result<Option<DataKey>> {
    if volume.spec.counterpart.is_none() || volume.spec.encryption != Some(true) {
        return Ok(None);
    }
    let key = async {
        let status = place::counterpart(context, volume)?.status.clone()?;
        let agent = context.agent_of(status.head_leg()?).ok()?;
        requests::introduction(&agent, status.uuid?).await.ok()?.key
    };
    // It is no fault of the node that was to get the volume.
    let missing = || Reason::AgentFailed.because("its counterpart's key cannot be had");
    Ok(Some(key.await.ok_or_else(missing)?))
}

async fn is_absent(agent: &Agent, volume: &Volume) -> bool {
    let call = routes::get_volume(names::on_agent(volume));
    let answer = agent.send(call).await;
    answer.is_err_and(|error| error.code() == Some(Code::NotFound))
}

async fn finish(draft: &mut Draft<'_>, made: &api::Volume, cluster: &StorageCluster) -> Result {
    delete_temporary_snapshot(draft).await?;
    let cluster = cluster.uuid().and_then(|it| it.parse().ok());
    let handle = Handle {
        cluster: cluster.ok_or(UNKNOWN)?,
        pool: made.pool.clone(),
        id: made.uuid,
    };
    draft.status.handle = Some(handle.to_string());
    status::describe(&mut draft.status, made);
    // A mirror's legs may count as equal only while no client can have written.
    if draft.status.legs.len() > 1 {
        observe::refresh_legs(draft);
        draft.save().await?;
    }
    Ok(())
}

/// A leg that cannot be made is left out, and replaced like any other later.
async fn create_other_legs(draft: &mut Draft<'_>, agent: &Agent, head: &api::Volume) -> Result {
    let knows_of_them = (head.mirror.as_ref()).is_some_and(|it| it.membership.legs.len() > 1);
    if draft.status.legs.len() == 1 || knows_of_them {
        return Ok(());
    }
    let introduction = requests::introduction(agent, head.uuid).await?;
    // A leg turns away a head whose address it was not given.
    read_paths(draft.context, &mut draft.status.legs, head.uuid);
    for leg in draft.status.legs.clone().into_iter().skip(1) {
        let made = create_leg(draft, &leg, head, introduction.clone()).await;
        if let Err(cause) = catch(made)? {
            placement::record_refusal(draft, leg.node, cause);
            draft.status.legs.retain(|it| it.node != leg.node);
            draft.status.leftovers.push(leg.into_leftover());
            draft.status.epoch = draft.status.epoch.map(|it| it + 1);
            draft.save().await?;
        }
    }
    read_paths(draft.context, &mut draft.status.legs, head.uuid);
    let spec = draft.status.spec().ok_or(UNKNOWN)?;
    (agent.send_briefly(routes::put_mirror(head.uuid, &spec))).await?;
    let serves = |it: &api::Volume| {
        (it.mirror.as_ref()).is_some_and(|it| it.membership.epoch > 1 && it.activity.serving)
    };
    (agent.until_volume(head.uuid, |it| it.is_some_and(serves))).await;
    Ok(())
}

fn read_paths(context: &Context, legs: &mut [Leg], volume: Uuid) {
    for leg in legs {
        if let Some(agent) = context.agents.get(&leg.host)
            && let Some(found) = agent.report().volumes.get(&volume)
        {
            leg.set_paths(found);
        }
    }
}

async fn create_leg(
    draft: &Draft<'_>,
    leg: &Leg,
    head: &api::Volume,
    introduction: Introduction,
) -> Result {
    let agent = draft.context.agent_of(leg)?;
    if agent.report().volumes.contains_key(&head.uuid) {
        return Ok(());
    }
    let mut body = requests::further_leg(draft, leg, head, introduction)?;
    if let Some(snapshot) = head.origin {
        body.from = Some(clone::origin_on(&agent, snapshot).await?);
    }
    // This call may take its time: no client waits yet, and a leg that is left out has to be copied.
    let call = requests::put_new(&agent, &draft.object, leg, body)?;
    let made = agent.send(call).await?;
    agent.until(|it| it.volumes.contains_key(&made.uuid)).await;
    Ok(())
}
