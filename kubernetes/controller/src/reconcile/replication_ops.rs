//! ReplicationOps. An operation only takes the locks and collects the results. Its slots see that it
//! runs, and each switches by itself.

mod locks;

use std::sync::Arc;
use std::time::Duration;

use davit_policy::replication::{
    ReplicationAction, SlotOutcome, SlotResult, SwitchStage, subphase, summarize,
};
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{OpsPhase, ReplicationOps, ReplicationOpsSpec, ReplicationSlot};
use kube::ResourceExt;

use crate::runtime::{
    self, READY, Reconciler, Result, SUPPORTED, Trigger, conditions, is_deleted, one_time,
    trigger_namespace, uid,
};
use crate::state::Context;

const FINALIZER: &str = "storage.simplyblock.io/replicationops-finalizer";
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

type Draft<'a> = runtime::Draft<'a, ReplicationOps>;

pub struct ReplicationOperations(pub Arc<Context>);

impl Reconciler<ReplicationOps> for ReplicationOperations {
    fn triggers(&self) -> Vec<Trigger<ReplicationOps>> {
        vec![
            trigger_namespace(&self.0.replication_ops, &self.0.replication_slots),
            trigger_namespace(&self.0.replication_ops, &self.0.replication_policies),
            trigger_namespace(&self.0.replication_ops, &self.0.replication_pairs),
        ]
    }

    async fn reconcile(&self, ops: Arc<ReplicationOps>) -> Result<Outcome> {
        let (context, cache) = (&self.0, &self.0.replication_ops);
        let ended = ops.phase().filter(|_| ops.has_ended());
        let ops = one_time::mark(cache, &ops, ops.status.is_some(), ended).await?;
        if ops.has_ended() || is_deleted(&ops) {
            // Its slots first cancel their switches, or finish them.
            let switching = || (context.replication_slots).filter(|it| stage(it, &ops).is_some());
            if !ops.finalizers().is_empty() && switching().is_empty() {
                locks::release(context, &ops).await?;
                cache.remove_finalizer(&ops, FINALIZER).await?;
            }
            return Ok(Outcome::Done);
        }
        let draft = &mut Draft::new(cache, cache.add_finalizer(&ops, FINALIZER).await?);
        let (deadline, now) = (ops.spec.starting_deadline_seconds, conditions::now());
        let overdue = one_time::overdue(&ops, deadline, draft.status.message.as_deref(), &now);
        match (one_time::earlier_run(&ops), ops.phase(), overdue) {
            (Some(earlier), ..) if earlier.outcome == Some(OpsPhase::Succeeded) => {
                finish(context, draft, Ok(earlier.message())).await?;
            }
            (Some(earlier), ..) => finish(context, draft, Err(earlier.message())).await?,
            (None, Some(OpsPhase::Running), _) => collect_results(context, draft).await?,
            (None, _, Some(why)) => finish(context, draft, Err(why)).await?,
            (None, _, None) => {
                start(context, draft).await?;
                let left = one_time::time_left(&ops, deadline, &now);
                return Ok(Outcome::Requeue(left.min(LONGEST_PAUSE)));
            }
        }
        Ok(Outcome::Done)
    }
}

async fn start(context: &Context, draft: &mut Draft<'_>) -> Result {
    let (ops, status) = (&draft.object, &mut draft.status);
    let scope = match locks::Scope::of(context, ops) {
        Ok(scope) => scope,
        Err(why) => return finish(context, draft, Err(why)).await,
    };
    if let Some(holder) = locks::acquire(context, &ops.name_any(), &scope).await? {
        status.phase = Some(OpsPhase::Pending);
        status.message = Some(format!("it waits for the operation {holder}"));
        return save(draft).await;
    }
    (status.phase, status.started_at) = (Some(OpsPhase::Running), Some(conditions::now()));
    (status.slots, status.message) = (scope.slots, None);
    status.subphase = Some(subphase(ops.spec.action, ops.spec.scope, &[None]).to_owned());
    save(draft).await?;
    if draft.object.spec.action == ReplicationAction::Migration {
        let note = format!("volumes to cut over: {}", draft.status.slots.len());
        (context.note(&draft.object, "MigrationCommitQueued", note)).await;
    }
    Ok(())
}

async fn collect_results(context: &Context, draft: &mut Draft<'_>) -> Result {
    let (ops, status) = (&draft.object, &mut draft.status);
    let (mut stages, mut message) = (Vec::new(), None);
    for name in &status.slots {
        if status.results.iter().any(|it| it.slot_ref == *name) {
            continue;
        }
        match context.replication_slots.beside(ops, name) {
            None => status.results.push(SlotResult {
                slot_ref: name.clone(),
                status: SlotOutcome::Failed,
                detail: Some("the slot has been deleted".to_owned()),
                target_lvol_id: None,
            }),
            Some(slot) if let Some(result) = result(&slot, ops) => status.results.push(result),
            Some(slot) => {
                stages.push(stage(&slot, ops));
                let why = slot.status.as_ref().and_then(|it| it.message.as_ref());
                message = message.or(why.map(|why| format!("{name}: {why}")));
            }
        }
    }
    status.results.sort_by(|a, b| a.slot_ref.cmp(&b.slot_ref));
    status.subphase = Some(subphase(ops.spec.action, ops.spec.scope, &stages).to_owned());
    status.message = message;
    // Stored before the locks are released, since the next operation replaces what the slots say.
    save(draft).await?;
    if stages.is_empty() {
        finish(context, draft, summarize(&draft.status.results)).await?;
    }
    Ok(())
}

async fn finish(
    context: &Context,
    draft: &mut Draft<'_>,
    result: Result<String, String>,
) -> Result {
    locks::release(context, &draft.object).await?;
    let (status, now) = (&mut draft.status, conditions::now());
    let (phase, message) = match &result {
        Ok(message) => (OpsPhase::Succeeded, message),
        Err(message) => (OpsPhase::Failed, message),
    };
    (status.phase, status.subphase) = (Some(phase), None);
    status.message = Some(davit_policy::shortened(message));
    status.started_at.get_or_insert_with(|| now.clone());
    status.completed_at = Some(now);
    save(draft).await?;
    let ops = &draft.object;
    let succeeded = format!("{:?}Succeeded", ops.spec.action);
    match result {
        Ok(message) => context.note(ops, succeeded, message).await,
        Err(message) => context.warn(ops, Reason::Failed, message).await,
    }
    Ok(())
}

async fn save(draft: &mut Draft<'_>) -> Result {
    draft.set_condition(SUPPORTED, unsupported(&draft.object.spec).as_ref());
    let reason = match draft.status.phase {
        Some(OpsPhase::Succeeded) => None,
        Some(OpsPhase::Failed) => Some(Reason::Failed),
        Some(OpsPhase::Running) => Some(Reason::Running),
        _ => Some(Reason::Pending),
    };
    let message = draft.status.message.as_deref().unwrap_or_default();
    draft.set_condition(READY, reason.map(|it| it.because(message)).as_ref());
    draft.status.observed_generation = draft.object.metadata.generation;
    draft.save().await.map(drop)
}

fn unsupported(spec: &ReplicationOpsSpec) -> Option<Cause> {
    davit_policy::unsupported(&[
        (
            spec.delete_source == Some(true) && spec.action != ReplicationAction::Migration,
            "only a migration reads `deleteSource`",
        ),
        (
            spec.source_cluster_id.is_some() && spec.action != ReplicationAction::Failback,
            "only a failback reads `sourceClusterID`",
        ),
    ])
}

/// The stage of the switch that this operation has begun in the slot.
fn stage(slot: &ReplicationSlot, ops: &ReplicationOps) -> Option<SwitchStage> {
    let switch = slot.progress()?.switch.as_ref()?;
    (switch.operation == uid(ops)).then_some(switch.stage)
}

/// `None` until the slot has finished this operation.
fn result(slot: &ReplicationSlot, ops: &ReplicationOps) -> Option<SlotResult> {
    let status = slot.status.as_ref()?;
    let result = (status.last_operation.as_ref()).filter(|it| it.operation == uid(ops))?;
    let is_on_target =
        result.outcome != SlotOutcome::Failed && ops.spec.action != ReplicationAction::Failback;
    Some(SlotResult {
        slot_ref: slot.name_any(),
        status: result.outcome,
        detail: Some(result.detail.clone()),
        target_lvol_id: status.target_lvol_id.clone().filter(|_| is_on_target),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_field_without_effect_is_named() {
        let cause = |mut spec: serde_json::Value| {
            let required = json!({"action": "failover", "scope": "policy", "ref": "p"});
            spec.as_object_mut()
                .unwrap()
                .extend(required.as_object().unwrap().clone());
            unsupported(&serde_json::from_value(spec).unwrap())
        };
        assert_eq!(cause(json!({})), None);
        for (field, spec) in [
            ("deleteSource", json!({"deleteSource": true})),
            ("sourceClusterID", json!({"sourceClusterID": "c"})),
        ] {
            assert!(cause(spec).unwrap().message.contains(field), "{field}");
        }
    }
}
