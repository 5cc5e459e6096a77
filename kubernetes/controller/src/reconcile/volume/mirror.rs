//! Carries out what `davit_policy::failover` plans for a volume's head and legs.

mod add_leg;
mod commit;
mod divergence;
mod recovery;
mod secret;
mod witnesses;

use std::time::Duration;

use davit_api::mirror::MirrorSpec;
use davit_api::{self as api, Code};
use davit_client::routes;
use davit_mirror::Change;
use davit_policy::failover::{self, Plan, Step};
use davit_policy::volume::{Presence, Progress};
use davit_policy::{Outcome, Time};
use davit_resources::{Leg, RelocationPhase, Volume};
use k8s_openapi::jiff::Timestamp;
use tokio::time::timeout;
use uuid::Uuid;

use super::requests::send_briefly;
use super::{VolumeReconciler, desired, observe};
use crate::names;
use crate::runtime::draft::Draft;
use crate::runtime::error::Error;
use crate::state::Context;
pub use add_leg::needs_its_leftovers;
pub use commit::commit;
pub use recovery::follow_growth;
pub use recovery::recover;

/// How long a head has to show that it lives, once a leg misses it.
const PROBE_LIMIT: Duration = Duration::from_millis(500);
const STEPS_PER_RECONCILE: usize = 8;

/// Adopts any newer membership from the hosts, and isolates the legs that have diverged. Returns
/// what the user must be told if the membership cannot be trusted yet.
pub async fn catch_up(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    progress: &mut Progress,
) -> Result<Option<Outcome>, Error> {
    let in_doubt = recover(reconciler, draft).await?;
    divergence::isolate(reconciler, draft, progress).await?;
    Ok(in_doubt)
}

pub async fn run(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    progress: &mut Progress,
) -> Result<(), Error> {
    let context = &*reconciler.context;
    for _ in 0..STEPS_PER_RECONCILE {
        observe::refresh_legs(context, draft);
        let desired = desired::mirror(reconciler, draft);
        let observed = context.observe_mirror(&draft.object, &draft.status);
        match failover::plan(&draft.status, &desired, &observed) {
            Plan::Recover(newer) => {
                recovery::adopt(reconciler, draft, &newer, &observed.hosts).await?;
                catch_up(reconciler, draft, progress).await?;
            }
            Plan::Grow(size) => {
                follow_growth(context, draft, &observed.hosts).await?;
                commit(reconciler, draft, Change::Grow(size)).await?;
            }
            Plan::Proceed(actions) => {
                progress.is_pending |= !actions.updates.is_empty() || !actions.steps.is_empty();
                witnesses::inform(context, draft, actions.witnesses).await;
                for (node, spec) in actions.updates {
                    send_update(reconciler, draft, node, spec);
                }
                if !take_first(reconciler, draft, progress, actions.steps).await? {
                    return secret::run(reconciler, draft, progress).await;
                }
            }
        }
    }
    progress.is_urgent = true;
    Ok(())
}

fn send_update(reconciler: &VolumeReconciler, draft: &Draft<Volume>, node: Uuid, spec: MirrorSpec) {
    let agent =
        (draft.status.leg(node)).and_then(|leg| reconciler.context.agents.connected(&leg.host));
    if let Some((agent, volume)) = agent.zip(draft.status.uuid)
        && reconciler.recently_sent.insert(volume, node, &spec)
    {
        tokio::spawn(async move {
            if let Err(error) = send_briefly(&agent, routes::put_mirror(volume, &spec)).await {
                tracing::warn!(worker = agent.worker, %volume, "cannot send a membership: {error}");
            }
        });
    }
}

/// Takes and stores the first step that is possible, and says whether there was one.
async fn take_first(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    progress: &mut Progress,
    steps: Vec<Step>,
) -> Result<bool, Error> {
    let context = &*reconciler.context;
    for step in steps {
        let now = || Time::new(Timestamp::now());
        let is_taken = match step {
            Step::ChangeIfMissing(node, change)
                if !is_missing(context, draft, node, change).await =>
            {
                false
            }
            Step::Change(change) | Step::ChangeIfMissing(_, change) => {
                commit(reconciler, draft, change).await?
            }
            Step::FailOver(_) if head_answers(context, draft).await => {
                progress.is_urgent = true;
                false
            }
            Step::FailOver(node) => commit(reconciler, draft, Change::Promote(node)).await?,
            Step::HandOver(node) | Step::Validate(node)
                if !has_the_clients(context, draft, node).await =>
            {
                draft
                    .status
                    .explain_move("waiting for the clients to connect to the new path");
                false
            }
            Step::HandOver(node) => hand_over(reconciler, draft, node).await?,
            Step::Validate(_) => draft
                .status
                .enter_phase(RelocationPhase::Copying, None, now()),
            Step::Replace(node)
                if add_leg::choose(reconciler, draft, None, Some(node)).is_err() =>
            {
                false
            }
            Step::Replace(node) => commit(reconciler, draft, Change::Remove(node)).await?,
            Step::PlaceLeg(None) => add_leg::fill_vacancy(reconciler, draft, progress).await,
            Step::PlaceLeg(node) => add_leg::place(reconciler, draft, progress, node),
            Step::CreateLeg => add_leg::create(reconciler, draft, progress).await?,
            Step::AddLeg => add_leg::add(reconciler, draft, progress).await?,
            Step::CancelLeg => add_leg::cancel(context, draft),
            Step::Enter(phase, message) => draft.status.enter_phase(phase, message, now()),
        };
        if is_taken {
            reconciler.save(draft).await?;
            return Ok(true);
        }
    }
    Ok(false)
}

/// Asks the agent itself, since its report may be behind.
async fn is_missing(
    context: &Context,
    draft: &Draft<'_, Volume>,
    node: Uuid,
    change: Change,
) -> bool {
    let Some(agent) = (draft.status.leg(node)).and_then(|leg| context.agents.connected(&leg.host))
    else {
        return false;
    };
    // The node is the first choice for the next leg, so it gets the time to join the pool.
    let pool = observe::pool(context, &draft.object)
        .ok()
        .and_then(|it| names::agent_pool(&it));
    let can_take_a_leg =
        !context.is_stopping(node) && pool.is_none_or(|it| agent.report().pools.contains_key(&it));
    if change == Change::Remove(node) && !can_take_a_leg {
        return false;
    }
    match send_briefly(
        &agent,
        routes::get_volume(draft.status.uuid.unwrap_or_default()),
    )
    .await
    {
        Ok(found) => found.status == api::VolumeStatus::Lost,
        Err(error) => error.code() == Some(Code::NotFound),
    }
}

/// The old head hears of it first, so that it can clear its write-intent bitmap. It then tells the others.
async fn hand_over(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    to: Uuid,
) -> Result<bool, Error> {
    let old = observe::head(&reconciler.context, draft);
    if !commit(reconciler, draft, Change::Promote(to)).await? {
        return Ok(false);
    }
    if let Some((agent, found)) = old.as_ref().and_then(|it| reconciler.context.running(it))
        && let Some(spec) = draft.status.spec()
        && send_briefly(&agent, routes::put_mirror(found.uuid, &spec))
            .await
            .is_ok()
    {
        let epoch = |it: &api::Volume| Some(it.mirror.as_ref()?.membership.epoch);
        (agent.until(|it| {
            it.volumes.get(&found.uuid).and_then(epoch) >= Some(spec.membership.epoch)
        }))
        .await;
    }
    Ok(true)
}

async fn head_answers(context: &Context, draft: &Draft<'_, Volume>) -> bool {
    let head = observe::head(context, draft);
    let Some((agent, found)) = head.as_ref().and_then(|it| context.running(it)) else {
        return false;
    };
    let answer = timeout(PROBE_LIMIT, agent.send(routes::get_volume(found.uuid))).await;
    matches!(answer, Ok(Ok(volume)) if volume.status == api::VolumeStatus::Online)
}

/// Whether as many clients are connected to this node's path as to the head's.
async fn has_the_clients(context: &Context, draft: &Draft<'_, Volume>, node: Uuid) -> bool {
    let count = async |leg: Option<&Leg>| {
        let leg = observe::leg(context, draft, leg?);
        let (agent, found) = context
            .running(&leg)
            .filter(|_| leg.presence == Presence::Online)?;
        Some(
            send_briefly(&agent, routes::list_clients(found.uuid))
                .await
                .ok()?
                .connected,
        )
    };
    let status = &draft.status;
    let (old, new) = tokio::join!(
        count(status.head_leg()),
        count(status.leg(node).or(status.arriving.as_ref()))
    );
    old.zip(new).is_some_and(|(old, new)| new >= old)
}
