//! Giving a volume a further leg. It is named in the status as `arriving`, then made, and then added
//! to the membership. Each step says whether it was taken.

use davit_api::membership::MAX_SNAPSHOTS;
use davit_api::{self as api, Code};
use davit_client::routes;
use davit_mirror::Change;
use davit_policy::placement::choose_further_leg;
use davit_policy::volume::{Presence, Progress, readiness};
use davit_policy::{Cause, failover, snapshot};
use davit_resources::RelocationPhase::Undoing;
use davit_resources::{Leg, LegState, RelocationPhase};
use k8s_openapi::jiff::Timestamp;
use uuid::Uuid;

use super::commit::commit;
use super::secret;
use crate::actions::data::catch;
use crate::agents::Agent;
use crate::reconcile::volume::{Draft, Volumes, desired, leftovers, observe, placement, requests};
use crate::runtime::{Error, Result, lock};
use crate::state::Context;
use davit_policy::shortened;

/// Finds a place for one more leg, on `pin` if that is given, apart from all but the one `leaving`.
pub fn choose(
    this: &Volumes,
    draft: &Draft,
    pin: Option<Uuid>,
    leaving: Option<Uuid>,
) -> Result<Leg, Cause> {
    let context = &*this.context;
    let pool = observe::pool(context, &draft.object)?;
    let cluster = observe::cluster(context, &draft.object)?;
    let (_, nodes) = placement::observe(context, &lock(&this.ledger), draft, &pool, &cluster)?;
    let best = choose_further_leg(nodes, &context.sites(&cluster), &draft.status, pin, leaving)?;
    Ok(Leg {
        slot: draft.status.vacant_slot(),
        ..Leg::new(best.host, best.node, LegState::Syncing)
    })
}

/// Names the next leg, if possible on a node that has lost its own.
pub async fn fill_vacancy(this: &Volumes, draft: &mut Draft<'_>, progress: &mut Progress) -> bool {
    let context = &*this.context;
    let leftovers = observe::legs(context, draft, &draft.status.leftovers);
    let pin = match failover::emptied_node(&leftovers) {
        None => None,
        Some(leg) if leg.presence == Presence::Unknown => return false,
        Some(leg) => {
            leftovers::delete_all(context, draft).await;
            Some(leg.node()).filter(|it| choose(this, draft, Some(*it), None).is_ok())
        }
    };
    place(this, draft, progress, pin)
}

/// Only its leftover tells of a node that has lost its leg, so that must stay until the next leg is named.
pub fn needs_its_leftovers(context: &Context, draft: &Draft) -> bool {
    let leftovers = observe::legs(context, draft, &draft.status.leftovers);
    failover::emptied_node(&leftovers).is_some()
        && failover::has_vacancy(&draft.status, desired::legs(context, draft))
}

pub fn place(
    this: &Volumes,
    draft: &mut Draft,
    progress: &mut Progress,
    pin: Option<Uuid>,
) -> bool {
    let leaving = draft.status.active_move().and_then(|it| it.from);
    match choose(this, draft, pin, leaving) {
        Ok(leg) => draft.status.arriving = Some(leg).filter(|it| it.slot.is_some()),
        Err(cause) => explain(draft, progress, &cause.message),
    }
    // Others that choose meanwhile must see this leg.
    lock(&this.ledger).update(&placement::key(&draft.object), Some(&draft.status));
    draft.status.arriving.is_some()
}

pub async fn create(
    this: &Volumes,
    draft: &mut Draft<'_>,
    progress: &mut Progress,
) -> Result<bool> {
    let (context, status) = (&*this.context, &draft.status);
    let head = observe::running_head(context, draft);
    let Some((leg, (source, original))) = status.arriving.clone().zip(head) else {
        return Ok(false);
    };
    let is_moving = status.active_move().is_some_and(|it| it.to == leg.node);
    match catch(create_like(this, draft, &leg, is_moving, (&source, &original)).await) {
        Ok(Ok(None)) => return Ok(true),
        Ok(Ok(Some(refusal))) => {
            explain(draft, progress, &refusal.message);
            if is_moving {
                enter(draft, Undoing, Some(refusal.message.clone()));
            }
            placement::record_refusal(&this.ledger, &draft.object, leg.node, refusal);
            return Ok(cancel(context, draft));
        }
        Ok(Err(cause)) => explain(draft, progress, &cause.message),
        Err(Error::Stopped(_)) => {}
        Err(error) => return Err(error),
    }
    Ok(false)
}

/// Returns the target's refusal, after which another node must be tried.
async fn create_like(
    this: &Volumes,
    draft: &Draft<'_>,
    leg: &Leg,
    is_moving: bool,
    (source, original): (&Agent, &api::Volume),
) -> Result<Option<Cause>> {
    let introduction = requests::introduction(source, original.uuid).await?;
    let body = requests::further_leg(this, draft, leg, original, introduction)?;
    let agent = this.context.agent_of(leg)?;
    let call = requests::put_new(&agent, &draft.object, leg, body)?;
    match agent.send_briefly(call).await {
        Ok(made) => agent.until(|it| it.volumes.contains_key(&made.uuid)).await,
        Err(error) => match error.code() {
            None => return Err(error.into()),
            // A move has named its target, and so waits out what will pass.
            Some(Code::Busy | Code::Interrupted) if is_moving => return Err(error.into()),
            code => return Ok(Some(readiness::reason_for(code).because(error))),
        },
    }
    Ok(None)
}

pub async fn add(this: &Volumes, draft: &mut Draft<'_>, progress: &mut Progress) -> Result<bool> {
    let Some(node) = draft.status.arriving.as_ref().map(|it| it.node) else {
        return Ok(false);
    };
    let head = observe::running_head(&this.context, draft);
    if let (Some((agent, found)), 1) = (head, draft.status.legs.len()) {
        let call = routes::list_snapshots_of(found.uuid);
        let Ok(held) = agent.send_briefly(call).await else {
            return Ok(false);
        };
        let snapshots = snapshot::for_second_leg(&draft.status.snapshots, held, found.uuid);
        if snapshots.len() > MAX_SNAPSHOTS {
            let why =
                format!("a volume with over {MAX_SNAPSHOTS} snapshots cannot get another leg");
            explain(draft, progress, &why);
            return Ok(draft.status.active_move().is_some() && enter(draft, Undoing, Some(why)));
        }
        draft.status.snapshots = snapshots;
    }
    commit(this, draft, Change::Add(node)).await
}

pub fn cancel(context: &Context, draft: &mut Draft) -> bool {
    if let Some(leg) = draft.status.arriving.take() {
        if observe::leg(context, draft, &leg).presence != Presence::Missing {
            secret::retire(context, draft);
        }
        draft.status.leftovers.push(leg.into_leftover());
    }
    true
}

fn explain(draft: &mut Draft, progress: &mut Progress, why: &str) {
    draft.status.explain_move(&shortened(why));
    progress.no_further_leg = Some(why.to_owned());
}

/// Takes the move to this phase.
pub fn enter(draft: &mut Draft, phase: RelocationPhase, why: Option<String>) -> bool {
    draft.status.enter_phase(phase, why, Timestamp::now());
    draft.status.relocation.is_some()
}
