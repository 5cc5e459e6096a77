//! Giving a volume a further leg. It is named in the status as `arriving`, then made, and then added
//! to the membership. Each step says whether it was taken.

use davit_api::membership::MAX_SNAPSHOTS;
use davit_api::{self as api, Code};
use davit_client::routes;
use davit_mirror::Change;
use davit_policy::placement::choose_further_leg;
use davit_policy::volume::{Presence, readiness};
use davit_policy::{Cause, failover, shortened, snapshot};
use davit_resources::RelocationPhase::{self, Undoing};
use davit_resources::{Leg, LegState};
use k8s_openapi::jiff::Timestamp;
use uuid::Uuid;

use super::commit::commit;
use super::secret;
use crate::actions::data::catch;
use crate::agents::Agent;
use crate::reconcile::volume::{Draft, desired, leftovers, observe, placement, requests};
use crate::runtime::{Error, Result, lock};

/// Finds a place for one more leg, on `pin` if that is given, apart from all but the one `leaving`.
pub fn choose(draft: &Draft, pin: Option<Uuid>, leaving: Option<Uuid>) -> Result<Leg, Cause> {
    let pool = observe::pool(draft)?;
    let cluster = observe::cluster(draft)?;
    let (_, nodes) = placement::observe(draft, &lock(draft.ledger), &pool, &cluster)?;
    let sites = draft.context.sites(&cluster);
    let best = choose_further_leg(nodes, &sites, &draft.status, pin, leaving)?;
    Ok(Leg {
        slot: draft.status.vacant_slot(),
        ..Leg::new(best.host, best.node, LegState::Syncing)
    })
}

/// Names the next leg, if possible on a node that has lost its own.
pub async fn fill_vacancy(draft: &mut Draft<'_>) -> bool {
    let leftovers = observe::legs(draft, &draft.status.leftovers);
    let pin = match failover::emptied_node(&leftovers) {
        None => None,
        Some(leg) if leg.presence == Presence::Unknown => return false,
        Some(leg) => {
            leftovers::delete_all(draft).await;
            Some(leg.node()).filter(|it| choose(draft, Some(*it), None).is_ok())
        }
    };
    place(draft, pin)
}

/// Only its leftover tells of a node that has lost its leg, so that must stay until the next leg is named.
pub fn needs_its_leftovers(draft: &Draft) -> bool {
    let leftovers = observe::legs(draft, &draft.status.leftovers);
    failover::emptied_node(&leftovers).is_some()
        && failover::has_vacancy(&draft.status, desired::legs(draft))
}

pub fn place(draft: &mut Draft, pin: Option<Uuid>) -> bool {
    let leaving = draft.status.active_move().and_then(|it| it.from);
    match choose(draft, pin, leaving) {
        Ok(leg) => draft.status.arriving = Some(leg).filter(|it| it.slot.is_some()),
        Err(cause) => explain(draft, &cause.message),
    }
    // Others that choose meanwhile must see this leg.
    lock(draft.ledger).update(&placement::key(&draft.object), Some(&draft.status));
    draft.status.arriving.is_some()
}

pub async fn create(draft: &mut Draft<'_>) -> Result<bool> {
    let status = &draft.status;
    let head = observe::running_head(draft);
    let Some((leg, (source, original))) = status.arriving.clone().zip(head) else {
        return Ok(false);
    };
    let is_moving = status.active_move().is_some_and(|it| it.to == leg.node);
    match catch(create_like(draft, &leg, is_moving, (&source, &original)).await) {
        Ok(Ok(None)) => return Ok(true),
        Ok(Ok(Some(refusal))) => {
            explain(draft, &refusal.message);
            if is_moving {
                enter(draft, Undoing, Some(refusal.message.clone()));
            }
            placement::record_refusal(draft, leg.node, refusal);
            return Ok(cancel(draft));
        }
        Ok(Err(cause)) => explain(draft, &cause.message),
        Err(Error::Stopped(_)) => {}
        Err(error) => return Err(error),
    }
    Ok(false)
}

/// Returns the target's refusal, after which another node must be tried.
async fn create_like(
    draft: &Draft<'_>,
    leg: &Leg,
    is_moving: bool,
    (source, original): (&Agent, &api::Volume),
) -> Result<Option<Cause>> {
    let introduction = requests::introduction(source, original.uuid).await?;
    let body = requests::further_leg(draft, leg, original, introduction)?;
    let agent = draft.context.agent_of(leg)?;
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

pub async fn add(draft: &mut Draft<'_>) -> Result<bool> {
    let Some(node) = draft.status.arriving.as_ref().map(|it| it.node) else {
        return Ok(false);
    };
    let head = observe::running_head(draft);
    if let (Some((agent, found)), 1) = (head, draft.status.legs.len()) {
        let call = routes::list_snapshots_of(found.uuid);
        let Ok(held) = agent.send_briefly(call).await else {
            return Ok(false);
        };
        let snapshots = snapshot::for_second_leg(&draft.status.snapshots, held, found.uuid);
        if snapshots.len() > MAX_SNAPSHOTS {
            let why =
                format!("a volume with over {MAX_SNAPSHOTS} snapshots cannot get another leg");
            explain(draft, &why);
            return Ok(draft.status.active_move().is_some() && enter(draft, Undoing, Some(why)));
        }
        draft.status.snapshots = snapshots;
    }
    commit(draft, Change::Add(node)).await
}

pub fn cancel(draft: &mut Draft) -> bool {
    if let Some(leg) = draft.status.arriving.take() {
        if observe::leg(draft, &leg).presence != Presence::Missing {
            secret::retire(draft);
        }
        draft.status.leftovers.push(leg.into_leftover());
    }
    true
}

fn explain(draft: &mut Draft, why: &str) {
    draft.status.explain_move(&shortened(why));
    draft.progress.no_further_leg = Some(why.to_owned());
}

/// Takes the move to this phase.
pub fn enter(draft: &mut Draft, phase: RelocationPhase, why: Option<String>) -> bool {
    draft.status.enter_phase(phase, why, Timestamp::now());
    draft.status.relocation.is_some()
}
