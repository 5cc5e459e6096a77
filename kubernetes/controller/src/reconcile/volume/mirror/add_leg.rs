//! Giving a volume a further leg. It is named in the status as `arriving`, then made, and then added
//! to the membership. Each step says whether it was taken.

use davit_api::membership::MAX_SNAPSHOTS;
use davit_api::{self as api, Code};
use davit_client::routes;
use davit_mirror::Change;
use davit_policy::placement::choose_further_leg;
use davit_policy::volume::{Presence, Progress, readiness};
use davit_policy::{Cause, Time, failover, snapshot};
use davit_resources::{Leg, LegState, RelocationPhase, Volume};
use k8s_openapi::jiff::Timestamp;
use uuid::Uuid;

use super::commit::commit;
use super::secret;
use crate::actions::data::catch;
use crate::agents::Agent;
use crate::reconcile::volume::requests::{self, send_briefly};
use crate::reconcile::volume::{VolumeReconciler, desired, leftovers, observe, placement};
use crate::runtime::conditions::shortened;
use crate::runtime::draft::Draft;
use crate::runtime::error::Error;
use crate::runtime::sync::lock;
use crate::state::Context;

/// Finds a place for one more leg, on `pin` if that is given, apart from all but the one `leaving`.
pub fn choose(
    reconciler: &VolumeReconciler,
    draft: &Draft<Volume>,
    pin: Option<Uuid>,
    leaving: Option<Uuid>,
) -> Result<Leg, Cause> {
    let context = &*reconciler.context;
    let (pool, cluster) = (
        observe::pool(context, &draft.object)?,
        observe::cluster(context, &draft.object)?,
    );
    let (_, nodes) =
        placement::observe(context, &lock(&reconciler.ledger), draft, &pool, &cluster)?;
    let best = choose_further_leg(nodes, &context.sites(&cluster), &draft.status, pin, leaving)?;
    Ok(Leg {
        slot: draft.status.vacant_slot(),
        ..Leg::new(best.host, best.node, LegState::Syncing)
    })
}

/// Names the next leg, if possible on a node that has lost its own.
pub async fn fill_vacancy(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    progress: &mut Progress,
) -> bool {
    let context = &*reconciler.context;
    let leftovers = observe::legs(context, draft, &draft.status.leftovers);
    let pin = match failover::emptied_node(&leftovers) {
        None => None,
        Some(leg) if leg.presence == Presence::Unknown => return false,
        Some(leg) => {
            leftovers::delete_all(context, draft).await;
            Some(leg.node()).filter(|it| choose(reconciler, draft, Some(*it), None).is_ok())
        }
    };
    place(reconciler, draft, progress, pin)
}

/// Only its leftover tells of a node that has lost its leg, so that must stay until the next leg is named.
pub fn needs_its_leftovers(context: &Context, draft: &Draft<Volume>) -> bool {
    let leftovers = observe::legs(context, draft, &draft.status.leftovers);
    failover::emptied_node(&leftovers).is_some()
        && failover::has_vacancy(&draft.status, desired::legs(context, draft))
}

pub fn place(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<Volume>,
    progress: &mut Progress,
    pin: Option<Uuid>,
) -> bool {
    let leaving = draft.status.active_move().and_then(|it| it.from);
    match choose(reconciler, draft, pin, leaving) {
        Ok(leg) => draft.status.arriving = Some(leg).filter(|it| it.slot.is_some()),
        Err(cause) => explain(draft, progress, &cause.message),
    }
    // Others that choose meanwhile must see this leg.
    lock(&reconciler.ledger).update(&placement::key(&draft.object), Some(&draft.status));
    draft.status.arriving.is_some()
}

pub async fn create(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    progress: &mut Progress,
) -> Result<bool, Error> {
    let (context, head) = (
        &*reconciler.context,
        observe::head(&reconciler.context, draft),
    );
    let source = head.as_ref().and_then(|it| context.running(it));
    let Some((leg, (source, original))) = draft.status.arriving.clone().zip(source) else {
        return Ok(false);
    };
    let is_moving = draft
        .status
        .active_move()
        .is_some_and(|it| it.to == leg.node);
    match catch(create_like(reconciler, draft, &leg, is_moving, (&source, original)).await) {
        Ok(Ok(None)) => return Ok(true),
        Ok(Ok(Some(refusal))) => {
            explain(draft, progress, &refusal.message);
            if is_moving {
                undo_move(draft, &refusal.message);
            }
            placement::record_refusal(&reconciler.ledger, &draft.object, leg.node, refusal);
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
    reconciler: &VolumeReconciler,
    draft: &Draft<'_, Volume>,
    leg: &Leg,
    is_moving: bool,
    (source, original): (&Agent, &api::Volume),
) -> Result<Option<Cause>, Error> {
    let introduction = requests::introduction(source, original.uuid).await?;
    let body = requests::further_leg(reconciler, draft, leg, original, introduction)?;
    let agent = reconciler.context.agent_of(leg)?;
    match send_briefly(&agent, requests::put_new(&agent, &draft.object, leg, body)?).await {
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

pub async fn add(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    progress: &mut Progress,
) -> Result<bool, Error> {
    let (context, arriving) = (&*reconciler.context, draft.status.arriving.as_ref());
    let Some((node, head)) = arriving
        .map(|it| it.node)
        .zip(observe::head(context, draft))
    else {
        return Ok(false);
    };
    if let (Some((agent, found)), 1) = (context.running(&head), draft.status.legs.len()) {
        let Ok(held) = send_briefly(&agent, routes::list_snapshots_of(found.uuid)).await else {
            return Ok(false);
        };
        let snapshots = snapshot::for_second_leg(&draft.status.snapshots, held, found.uuid);
        if snapshots.len() > MAX_SNAPSHOTS {
            let why =
                format!("a volume with over {MAX_SNAPSHOTS} snapshots cannot get another leg");
            explain(draft, progress, &why);
            return Ok(draft.status.active_move().is_some() && undo_move(draft, &why));
        }
        draft.status.snapshots = snapshots;
    }
    commit(reconciler, draft, Change::Add(node)).await
}

pub fn cancel(context: &Context, draft: &mut Draft<Volume>) -> bool {
    if let Some(leg) = draft.status.arriving.take() {
        if observe::leg(context, draft, &leg).presence != Presence::Missing {
            secret::retire(context, draft);
        }
        draft.status.leftovers.push(leg.into_leftover());
    }
    true
}

fn explain(draft: &mut Draft<Volume>, progress: &mut Progress, why: &str) {
    draft.status.explain_move(&shortened(why));
    progress.no_further_leg = Some(why.to_owned());
}

fn undo_move(draft: &mut Draft<Volume>, why: &str) -> bool {
    let now = Time::new(Timestamp::now());
    draft
        .status
        .enter_phase(RelocationPhase::Undoing, Some(why.to_owned()), now)
}
