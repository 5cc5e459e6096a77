//! Making a new volume.
//!
//! The head's leg is made first, as a plain volume that admits no one. The others are made with its
//! secrets, and then the head is told of them. Clients get in only once the status has the UUID.

mod adopt;
mod clone;
mod other_legs;
mod place;

use davit_api::{self as api, Code, DataKey};
use davit_client::routes;
use davit_policy::Reason;
use davit_policy::volume::{Presence, UNKNOWN};
use davit_resources::{Handle, Leg, StorageCluster, StoragePool, Volume};

use super::{Draft, Volumes, desired, leftovers, mirror, observe, placement, requests, status};
use crate::actions::data::catch;
use crate::agents::Agent;
use crate::names;
use crate::runtime::Result;
use crate::state::Context;
pub use clone::delete_temporary_snapshot;

pub async fn run(this: &Volumes, draft: &mut Draft<'_>) -> Result {
    let context = &*this.context;
    let pool = observe::pool(context, &draft.object)?;
    let cluster = observe::cluster(context, &draft.object)?;
    restart_if_head_is_lost(this, draft).await?;
    let _some_remain = leftovers::delete_unfinished(context, draft).await;
    if (draft.status.head_leg()).is_some_and(|leg| context.is_abandoned(leg)) {
        place::undo(&mut draft.status);
    }
    loop {
        if (draft.status.legs.is_empty() || adopt::was_made(context, &draft.object))
            && let Some(found) = adopt::run(context, draft, &pool, &cluster)?
        {
            mirror::follow_growth(draft, &[]).await?;
            return finish(this, draft, &found, &cluster).await;
        }
        if draft.status.legs.is_empty() {
            place::run(this, draft, &pool, &cluster).await?;
        }
        let leg = draft.status.head_leg().cloned().ok_or(UNKNOWN)?;
        let agent = context.agent_of(&leg)?;
        let made = match adopt::find_on(context, &draft.object, &pool, &leg.host)? {
            Some((_, found)) => Ok(found),
            None if draft.object.spec.restore.is_some() => {
                let cause = Reason::SourceNotReady.because("it is being restored");
                return Err(cause.into());
            }
            None => catch(create_head(this, draft, &agent, &leg, &pool).await)?,
        };
        match made {
            Ok(made) => {
                other_legs::create(this, draft, &agent, &made).await?;
                return finish(this, draft, &made, &cluster).await;
            }
            Err(cause)
                if cause.reason != Reason::AgentFailed
                    && is_absent(&agent, &draft.object).await =>
            {
                delete_temporary_snapshot(context, draft).await?;
                placement::record_refusal(&this.ledger, &draft.object, leg.node, cause);
                place::undo(&mut draft.status);
            }
            Err(cause) => return Err(cause.into()),
        }
    }
}

/// Starts a mirror again elsewhere. No client has heard of a volume that is not made yet, so its
/// legs hold nothing of value.
async fn restart_if_head_is_lost(this: &Volumes, draft: &mut Draft<'_>) -> Result {
    let context = &*this.context;
    let is_lost = matches!(
        observe::head(context, draft).map(|it| it.presence),
        Some(Presence::Unreachable { for_long: true } | Presence::Down | Presence::Abandoned)
    );
    if is_lost
        && desired::legs(context, draft) > 1
        && draft.object.spec.restore.is_none()
        && !adopt::was_made(context, &draft.object)
    {
        delete_temporary_snapshot(context, draft).await?;
        let legs = draft.status.legs.clone().into_iter();
        draft.status.unfinished.extend(legs.map(Leg::into_leftover));
        place::undo(&mut draft.status);
        this.save(draft).await?;
    }
    Ok(())
}

async fn create_head(
    this: &Volumes,
    draft: &mut Draft<'_>,
    agent: &Agent,
    leg: &Leg,
    pool: &StoragePool,
) -> Result<api::Volume> {
    let desired = desired::volume(this, draft, pool);
    let mut body = requests::body(&desired, draft.status.size.unwrap_or_default())?;
    if draft.status.legs.len() > 1 {
        (body.allowed_hosts, body.dhchap) = (Some(Vec::new()), None);
    }
    (body.uuid, body.encryption) = (draft.object.spec.uuid, draft.object.spec.encryption);
    body.from = clone::origin(this, draft, agent).await?;
    if body.from.is_some() {
        // The pool decides, and not the clone's origin.
        body.dhchap = body.dhchap.or_else(|| requests::no_secrets(agent));
    }
    body.key = key_of_counterpart(&this.context, &draft.object).await?;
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

async fn finish(
    this: &Volumes,
    draft: &mut Draft<'_>,
    made: &api::Volume,
    cluster: &StorageCluster,
) -> Result {
    delete_temporary_snapshot(&this.context, draft).await?;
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
        observe::refresh_legs(&this.context, draft);
        this.save(draft).await?;
    }
    Ok(())
}
