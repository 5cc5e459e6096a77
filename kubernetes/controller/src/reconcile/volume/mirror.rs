//! Carries out what `davit_policy::failover` plans for a volume's head and legs.

mod add_leg;
mod commit;
mod recovery;
mod secret;
mod witnesses;

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use davit_api::mirror::MirrorSpec;
use davit_api::{self as api, Code};
use davit_client::routes;
use davit_mirror::Change;
use davit_policy::failover::{self, Plan, Step};
use davit_policy::volume::Presence;
use davit_resources::{Leg, RelocationPhase};
use tokio::time::timeout;
use uuid::Uuid;

use super::{Draft, desired, observe};
use crate::names;
use crate::runtime::{Result, lock};
pub use add_leg::needs_its_leftovers;
pub use commit::commit;
pub use recovery::{catch_up, follow_growth, recover};

/// How long a head has to show that it lives, once a leg misses it.
const PROBE_LIMIT: Duration = Duration::from_millis(500);
const STEPS_PER_RECONCILE: usize = 8;
/// Reconciles in quick succession must not all send a leg the same membership. This is just below
/// the pause between two reconciles of a volume whose legs have yet to hear.
const DEBOUNCE: Duration = Duration::from_millis(900);

/// By volume and node.
pub type RecentlySent = Mutex<HashMap<(Uuid, Uuid), (MirrorSpec, Instant)>>;

pub async fn run(draft: &mut Draft<'_>) -> Result {
    for _ in 0..STEPS_PER_RECONCILE {
        observe::refresh_legs(draft);
        let desired = desired::mirror(draft);
        let observed = draft.context.observe_mirror(&draft.object, &draft.status);
        match failover::plan(&draft.status, &desired, &observed) {
            Plan::Recover(newer) => {
                recovery::adopt(draft, &newer, &observed.hosts).await?;
                catch_up(draft).await?;
            }
            Plan::Grow(size) => {
                follow_growth(draft, &observed.hosts).await?;
                commit(draft, Change::Grow(size)).await?;
            }
            Plan::Proceed(actions) => {
                draft.progress.is_pending |=
                    !actions.updates.is_empty() || !actions.steps.is_empty();
                witnesses::inform(draft, actions.witnesses).await;
                for (node, spec) in actions.updates {
                    send_update(draft, node, spec);
                }
                if !take_first(draft, actions.steps).await? {
                    return secret::run(draft).await;
                }
            }
        }
    }
    draft.progress.is_urgent = true;
    Ok(())
}

fn send_update(draft: &Draft, node: Uuid, spec: MirrorSpec) {
    let agent = (draft.status.leg(node)).and_then(|leg| draft.context.agents.connected(&leg.host));
    let mut sent = lock(&draft.shared.recently_sent);
    sent.retain(|_, (_, at)| at.elapsed() < DEBOUNCE);
    if let Some((agent, volume)) = agent.zip(draft.status.uuid)
        && sent.get(&(volume, node)).is_none_or(|it| it.0 != spec)
    {
        sent.insert((volume, node), (spec.clone(), Instant::now()));
        tokio::spawn(async move {
            if let Err(error) = agent.send_briefly(routes::put_mirror(volume, &spec)).await {
                tracing::warn!(worker = agent.worker, %volume, "cannot send a membership: {error}");
            }
        });
    }
}

/// Takes and stores the first step that is possible, and says whether there was one.
async fn take_first(draft: &mut Draft<'_>, steps: Vec<Step>) -> Result<bool> {
    for step in steps {
        if take(draft, step).await? {
            draft.save().await?;
            return Ok(true);
        }
    }
    Ok(false)
}

/// Says whether the step was possible.
async fn take(draft: &mut Draft<'_>, step: Step) -> Result<bool> {
    match step {
        Step::ChangeIfMissing(node, it) if !is_missing(draft, node, it).await => Ok(false),
        Step::Change(it) | Step::ChangeIfMissing(_, it) => commit(draft, it).await,
        Step::FailOver(_) if head_answers(draft).await => {
            draft.progress.is_urgent = true;
            Ok(false)
        }
        Step::FailOver(node) => commit(draft, Change::Promote(node)).await,
        Step::HandOver(to) | Step::Validate(to) if !has_the_clients(draft, to).await => {
            let why = "waiting for the clients to connect to the new path";
            draft.status.explain_move(why);
            Ok(false)
        }
        Step::HandOver(node) => hand_over(draft, node).await,
        Step::Validate(_) => Ok(add_leg::enter(draft, RelocationPhase::Copying, None)),
        Step::Replace(node) if add_leg::choose(draft, None, Some(node)).is_err() => Ok(false),
        Step::Replace(node) => commit(draft, Change::Remove(node)).await,
        Step::PlaceLeg(None) => Ok(add_leg::fill_vacancy(draft).await),
        Step::PlaceLeg(node) => Ok(add_leg::place(draft, node)),
        Step::CreateLeg => add_leg::create(draft).await,
        Step::AddLeg => add_leg::add(draft).await,
        Step::CancelLeg => Ok(add_leg::cancel(draft)),
        Step::Enter(phase, why) => Ok(add_leg::enter(draft, phase, why)),
    }
}

/// Asks the agent itself, since its report may be behind.
async fn is_missing(draft: &Draft<'_>, node: Uuid, change: Change) -> bool {
    let context = draft.context;
    let Some(agent) = (draft.status.leg(node)).and_then(|leg| context.agents.connected(&leg.host))
    else {
        return false;
    };
    // The node is the first choice for the next leg, so it gets the time to join the pool.
    let pool = observe::pool(draft).ok();
    let pool = pool.and_then(|it| names::agent_pool(&it));
    let can_take_a_leg =
        !context.is_stopping(node) && pool.is_none_or(|it| agent.report().pools.contains_key(&it));
    if change == Change::Remove(node) && !can_take_a_leg {
        return false;
    }
    let uuid = draft.status.uuid.unwrap_or_default();
    match agent.send_briefly(routes::get_volume(uuid)).await {
        Ok(found) => found.status == api::VolumeStatus::Lost,
        Err(error) => error.code() == Some(Code::NotFound),
    }
}

/// The old head hears of it first, so that it can clear its write-intent bitmap. It then tells the others.
async fn hand_over(draft: &mut Draft<'_>, to: Uuid) -> Result<bool> {
    let old = observe::running_head(draft);
    if !commit(draft, Change::Promote(to)).await? {
        return Ok(false);
    }
    if let Some(((agent, found), spec)) = old.zip(draft.status.spec())
        && let Ok(_) = (agent.send_briefly(routes::put_mirror(found.uuid, &spec))).await
    {
        let epoch = |it: Option<&api::Volume>| Some(it?.mirror.as_ref()?.membership.epoch);
        (agent.until_volume(found.uuid, |it| epoch(it) >= Some(spec.membership.epoch))).await;
    }
    Ok(true)
}

async fn head_answers(draft: &Draft<'_>) -> bool {
    let Some((agent, found)) = observe::running_head(draft) else {
        return false;
    };
    let answer = timeout(PROBE_LIMIT, agent.send(routes::get_volume(found.uuid))).await;
    matches!(answer, Ok(Ok(volume)) if volume.status == api::VolumeStatus::Online)
}

/// Whether as many clients are connected to this node's path as to the head's.
async fn has_the_clients(draft: &Draft<'_>, node: Uuid) -> bool {
    let count = async |leg: Option<&Leg>| {
        let leg = observe::leg(draft, leg?);
        let (agent, found) =
            (draft.context.running(&leg)).filter(|_| leg.presence == Presence::Online)?;
        let clients = agent.send_briefly(routes::list_clients(found.uuid)).await;
        Some(clients.ok()?.connected)
    };
    let new = draft.status.leg(node).or(draft.status.arriving.as_ref());
    let (old, new) = tokio::join!(count(draft.status.head_leg()), count(new));
    old.zip(new).is_some_and(|(old, new)| new >= old)
}
