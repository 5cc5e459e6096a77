//! ReplicationSlot: keeps a standby Volume in the target cluster, with its volume's UUID and key, and
//! has the agents send snapshots to it.
//!
//! [`replication::next`] chooses each step. `copies` finds and writes the slot's Volumes and
//! Snapshots, `specs` says what the Volumes must look like, and `transfer` calls the agents.

mod copies;
mod detach;
mod observe;
mod recovery;
mod specs;
mod status;
mod transfer;

use std::sync::Arc;
use std::time::Duration;

use davit_policy::replication::{
    self, RoundSnapshot, SlotOutcome, SlotProgress, Step, SwitchResult, SwitchStage,
};
use davit_policy::{Outcome, Reason, shortened};
use davit_resources::{ReplicationSlot, SLOT_LABEL};
use kube::ResourceExt;

use crate::runtime::{
    self, Cache, Error, Kind, Reconciler, Result, Trigger, is_deleted, trigger, trigger_all,
    trigger_namespace, uid,
};
use crate::state::Context;
use copies::Copies;
use transfer::{Attempt, TransferError};

const FINALIZER: &str = "storage.simplyblock.io/replicationslot-finalizer";
/// How often a slot is polled while its clients are paused.
const POLL_WHILE_FROZEN: Duration = Duration::from_millis(50);
const STEPS_PER_RECONCILE: usize = 16;

type Draft<'a> = runtime::Draft<'a, ReplicationSlot>;

pub struct ReplicationSlots(pub Arc<Context>);

impl Reconciler<ReplicationSlot> for ReplicationSlots {
    const POLL: Duration = Duration::from_millis(500);
    const RETRY: Duration = Duration::from_secs(2);

    fn triggers(&self) -> Vec<Trigger<ReplicationSlot>> {
        let (context, slots) = (&self.0, &self.0.replication_slots);
        vec![
            trigger_by_label(context, &context.volumes),
            trigger_by_label(context, &context.snapshots),
            trigger_namespace(slots, &context.replication_ops),
            trigger_namespace(slots, &context.replication_policies),
            trigger_namespace(slots, &context.replication_pairs),
            trigger_all(slots, context.pools.changes()),
        ]
    }

    async fn reconcile(&self, slot: Arc<ReplicationSlot>) -> Result<Outcome> {
        let (context, slots) = (&self.0, &self.0.replication_slots);
        if is_deleted(&*slot) {
            if slot.finalizers().iter().any(|it| it == FINALIZER) {
                let mut draft = Draft::new(slots, ReplicationSlot::clone(&slot));
                status::save(context, &mut draft, None).await?;
                detach::detach(context, &draft.object).await?;
                slots.remove_finalizer(&draft.object, FINALIZER).await?;
            }
            return Ok(Outcome::Done);
        }
        let mut draft = Draft::new(slots, slots.add_finalizer(&slot, FINALIZER).await?);
        let outcome = (run_steps(context, &mut draft).await).or_else(Error::outcome)?;
        let blocked = outcome.cause().filter(|_| outcome.is_blocked_or_failed());
        status::save(context, &mut draft, blocked).await?;
        let stage = draft.object.progress().and_then(SlotProgress::stage);
        Ok(match outcome {
            Outcome::Requeue(left) => Outcome::Requeue(left.min(status::LAG_STEP)),
            Outcome::Waiting(_) if stage >= Some(SwitchStage::Freezing) => {
                Outcome::Requeue(POLL_WHILE_FROZEN)
            }
            outcome => outcome,
        })
    }
}

fn trigger_by_label<K: Kind>(
    context: &Arc<Context>,
    objects: &Cache<K>,
) -> Trigger<ReplicationSlot> {
    trigger(context, objects.changes(), |context, object| {
        let slots = |label: &String| (context.replication_slots).filter(|it| it.label() == label);
        object.labels().get(SLOT_LABEL).map_or_else(Vec::new, slots)
    })
}

/// Stores the progress after each step, until one stops the reconcile.
async fn run_steps(context: &Context, draft: &mut Draft<'_>) -> Result<Outcome> {
    for _ in 0..STEPS_PER_RECONCILE {
        draft.status.progress = match draft.status.progress.clone() {
            Some(progress) => step(context, draft, progress).await?,
            None => {
                let found = recovery::find_copies(context, &draft.object)
                    .inspect_err(|cause| fail_operation(context, draft, &cause.message))?;
                recovery::take_over_clients(context, &found).await?;
                Some(found)
            }
        };
        status::save(context, draft, None).await?;
    }
    Ok(Outcome::waiting("more steps follow"))
}

/// Returns the progress to store, or `None` if it must be rebuilt.
async fn step(
    context: &Context,
    draft: &mut Draft<'_>,
    mut progress: SlotProgress,
) -> Result<Option<SlotProgress>> {
    let slot = &draft.object;
    let copies = &Copies::new(context, slot, &progress);
    if recovery::is_outdated(copies) {
        let why = "the copies have swapped roles since the slot's status was written";
        context.warn(slot, "RecordOutdated", why).await;
        fail_operation(context, draft, why);
        return Ok(None);
    }
    if recovery::catch_up(copies, &mut progress) {
        return Ok(Some(progress));
    }
    copies.apply_specs().await?;
    // Clients that are paused come first.
    if progress.stage() != Some(SwitchStage::Promoting) {
        copies.delete_unused().await?;
    }
    let observed = observe::slot(slot, copies);
    let wait = |message| Err(Outcome::waiting(message).into());
    match replication::next(&mut progress, &observed) {
        Step::Stop(outcome) => return Err(outcome.into()),
        Step::Store => {}
        Step::Finish(result) => set_result(draft, result),
        Step::CreateStandby => {
            copies.create_standby().await?;
            return wait("the standby is being created");
        }
        Step::TakeSnapshot(snapshot) => {
            // What an abandoned transfer wrote after this snapshot would never be overwritten.
            if matches!(snapshot, RoundSnapshot::Diverged(_)) {
                let stopped = transfer::stop_all(copies).await;
                stopped.map_err(|error| Reason::Unavailable.because(error))?;
            }
            copies.create_snapshot(snapshot).await?;
            return wait("a snapshot is being taken");
        }
        Step::CountClients => match transfer::standby_has_all_clients(copies).await {
            true => progress.enter(SwitchStage::Freezing),
            false => return wait("clients are connecting"),
        },
        Step::Transfer(it) => match transfer::start_or_poll(copies, &uid(slot), it).await {
            // The Volume's status is about to say why, unless the controller has just started.
            Err(TransferError::NoHead(_)) => return wait("a head cannot be reached"),
            Ok(Attempt::Running { durable_offset }) => {
                if !progress.record_offset(durable_offset) {
                    return wait("a snapshot is being sent");
                }
            }
            Ok(Attempt::Done { bytes }) => progress.record_attempt(Ok(bytes), observed.now),
            Err(error) => {
                progress.record_attempt(Err(shortened(&error.to_string())), observe::now())
            }
        },
    }
    Ok(Some(progress))
}

fn fail_operation(context: &Context, draft: &mut Draft, why: &str) {
    if let Some(ops) = observe::operation(context, &draft.object) {
        let result = SwitchResult::new(&uid(&*ops), SlotOutcome::Failed, why);
        set_result(draft, result);
    }
}

fn set_result(draft: &mut Draft, result: SwitchResult) {
    let detail = shortened(&result.detail);
    draft.status.last_operation = Some(SwitchResult { detail, ..result });
}
