//! ReplicationOps. Its slots see that it runs, and each stores what it has made of it.

use std::sync::Arc;
use std::time::Duration;

use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{
    OpsPhase, ReplicationAction, ReplicationOps, ReplicationOpsSpec, ReplicationOpsStatus,
    ReplicationScope, ReplicationSlot, SlotOutcome, SlotResult, SwitchStage,
};
use kube::ResourceExt;

use super::locks::{Scope, has_ended};
use super::{Shared, uid};
use crate::runtime::conditions::{self, READY, SUPPORTED};
use crate::runtime::error::Error;
use crate::runtime::object::{is_deleted, refers};
use crate::runtime::one_time;
use crate::runtime::runner;

const FINALIZER: &str = "storage.simplyblock.io/replicationops-finalizer";
const RELEASING: &str = "ReleasingLock";
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

struct Pass<'a> {
    shared: &'a Shared,
    ops: ReplicationOps,
    status: ReplicationOpsStatus,
}

pub(super) async fn run(shared: &Arc<Shared>) {
    let ops = &shared.ops;
    let triggers = vec![
        shared.neighbours(ops, &shared.slots),
        shared.neighbours(ops, &shared.policies),
        shared.neighbours(ops, &shared.pairs),
    ];
    let reconcile = |ops, _| reconcile(ops, shared.clone());
    runner::run_fn(&shared.context, ops, triggers, reconcile).await;
}

async fn reconcile(ops: Arc<ReplicationOps>, shared: Arc<Shared>) -> Result<Outcome, Error> {
    let phase = ops.status.as_ref().and_then(|it| it.phase);
    let outcome = phase.filter(|_| has_ended(&ops));
    let ops = one_time::mark(&shared.ops, &ops, ops.status.is_some(), outcome).await?;
    if has_ended(&ops) || is_deleted(&ops) {
        // Its slots call their switches off, or finish them.
        let is_at_it = |it: &ReplicationSlot| stage(it, &uid(&ops)).is_some();
        if !ops.finalizers().is_empty() && shared.slots.filter(is_at_it).is_empty() {
            shared.unlock(&ops).await?;
            shared.ops.remove_finalizer(&ops, FINALIZER).await?;
        }
        return Ok(Outcome::Done);
    }
    let mut pass = Pass {
        shared: &shared,
        ops: shared.ops.add_finalizer(&ops, FINALIZER).await?,
        status: ops.status.clone().unwrap_or_default(),
    };
    let (seconds, now) = (ops.spec.starting_deadline_seconds, conditions::now());
    let overdue = one_time::overdue(&ops, seconds, pass.status.message.as_deref(), &now);
    match (one_time::earlier_run(&ops), phase, overdue) {
        (Some(earlier), ..) => {
            let outcome = match earlier.outcome {
                Some(OpsPhase::Succeeded) => Ok(earlier.message()),
                _ => Err(earlier.message()),
            };
            pass.end(outcome).await?;
        }
        (None, Some(OpsPhase::Running), _) => pass.follow().await?,
        (None, _, Some(why)) => pass.end(Err(why)).await?,
        (None, _, None) => {
            pass.start().await?;
            let left = one_time::time_left(&ops, seconds, &now);
            return Ok(Outcome::Requeue(left.min(LONGEST_PAUSE)));
        }
    }
    Ok(Outcome::Done)
}

pub fn unsupported(spec: &ReplicationOpsSpec) -> Option<Cause> {
    conditions::unsupported(&[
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

impl Pass<'_> {
    async fn start(&mut self) -> Result<(), Error> {
        let (scope, slots) = match self.scope() {
            Ok(found) => found,
            Err(why) => return self.end(Err(why)).await,
        };
        if let Some(rival) = self.shared.lock(&self.ops.name_any(), &scope).await? {
            self.status.phase = Some(OpsPhase::Pending);
            self.status.message = Some(format!("it waits for the operation {rival}"));
            return self.save().await;
        }
        let status = &mut self.status;
        (status.phase, status.started_at) = (Some(OpsPhase::Running), Some(conditions::now()));
        (status.slots, status.message) = (slots, None);
        status.subphase = Some(subphase(&self.ops.spec, None).to_owned());
        self.save().await?;
        if self.ops.spec.action == ReplicationAction::Migration {
            let note = format!("volumes to cut over: {}", self.status.slots.len());
            (self
                .shared
                .context
                .note(&self.ops, "MigrationCommitQueued", note))
            .await;
        }
        Ok(())
    }

    /// With the names of its slots.
    fn scope(&self) -> Result<(Scope, Vec<String>), String> {
        let (shared, ops, name) = (self.shared, &self.ops, &self.ops.spec.reference);
        let missing = |kind: &str, name: &str| format!("this namespace has no {kind} {name:?}");
        let policy = |name: &str| {
            let found = shared.policies.beside(ops, name);
            found.ok_or_else(|| missing("ReplicationPolicy", name))
        };
        let (pair, mut policies) = match ops.spec.scope {
            ReplicationScope::Target if ops.spec.action == ReplicationAction::Failback => {
                return Err("a failback has the scope policy or volume".to_owned());
            }
            ReplicationScope::Target => {
                let pair = shared.pairs.beside(ops, name);
                let pair = pair.ok_or_else(|| missing("ReplicationPair", name))?;
                let policies = (shared.policies).filter(|it| refers(it, &it.spec.pair_ref, &*pair));
                (Some(pair), policies)
            }
            ReplicationScope::Policy => (None, vec![policy(name)?]),
            ReplicationScope::Volume => {
                let slot = shared.slots.beside(ops, name);
                let slot = slot.ok_or_else(|| missing("ReplicationSlot", name))?;
                let (pair, policies) = (None, vec![policy(&slot.spec.policy_ref)?]);
                return Ok((Scope { pair, policies }, vec![name.clone()]));
            }
        };
        policies.sort_by_key(|it| it.name_any());
        let slots = (shared.slots)
            .filter(|slot| (policies.iter()).any(|it| refers(slot, &slot.spec.policy_ref, &**it)));
        let mut slots: Vec<_> = slots.iter().map(|it| it.name_any()).collect();
        slots.sort();
        Ok((Scope { pair, policies }, slots))
    }

    async fn follow(&mut self) -> Result<(), Error> {
        let (status, own) = (&mut self.status, uid(&self.ops));
        let (mut stages, mut waits) = (Vec::new(), Vec::new());
        for name in &status.slots {
            if status.results.iter().any(|it| it.slot_ref == *name) {
                continue;
            }
            let slot = self.shared.slots.beside(&self.ops, name);
            match result(name, slot.as_deref(), &self.ops) {
                Some(result) => status.results.push(result),
                None => {
                    stages.push(slot.as_ref().and_then(|it| stage(it, &own)));
                    let why = slot.and_then(|it| it.status.as_ref()?.message.clone());
                    waits.extend(why.map(|why| format!("{name}: {why}")));
                }
            }
        }
        status.results.sort_by(|a, b| a.slot_ref.cmp(&b.slot_ref));
        let slowest = stages.into_iter().min();
        let subphase = slowest.map_or(RELEASING, |stage| subphase(&self.ops.spec, stage));
        (status.subphase, status.message) = (Some(subphase.to_owned()), waits.into_iter().next());
        // Stored before the locks go, since the next operation replaces what the slots say.
        self.save().await?;
        match slowest {
            Some(_) => Ok(()),
            None => self.end(tally(&self.status.results)).await,
        }
    }

    async fn end(&mut self, outcome: Result<String, String>) -> Result<(), Error> {
        self.shared.unlock(&self.ops).await?;
        let (status, now) = (&mut self.status, conditions::now());
        let (phase, message) = match &outcome {
            Ok(message) => (OpsPhase::Succeeded, message),
            Err(message) => (OpsPhase::Failed, message),
        };
        (status.phase, status.subphase) = (Some(phase), None);
        status.message = Some(conditions::shortened(message));
        status.started_at.get_or_insert_with(|| now.clone());
        status.completed_at = Some(now);
        self.save().await?;
        let (context, ops) = (&self.shared.context, &self.ops);
        match outcome {
            Ok(message) => {
                let reason = format!("{:?}Succeeded", ops.spec.action);
                context.note(ops, &reason, message).await;
            }
            Err(message) => context.warn(ops, "Failed", message).await,
        }
        Ok(())
    }

    async fn save(&mut self) -> Result<(), Error> {
        let (status, spec) = (&mut self.status, &self.ops.spec);
        let generation = self.ops.metadata.generation;
        let idle = unsupported(spec);
        conditions::set_unless(&mut status.conditions, generation, SUPPORTED, idle.as_ref());
        let reason = match status.phase {
            Some(OpsPhase::Succeeded) => None,
            Some(OpsPhase::Failed) => Some(Reason::Failed),
            Some(OpsPhase::Running) => Some(Reason::Running),
            _ => Some(Reason::Pending),
        };
        let message = status.message.as_deref().unwrap_or_default();
        let obstacle = reason.map(|reason| reason.because(message));
        conditions::set_unless(&mut status.conditions, generation, READY, obstacle.as_ref());
        status.observed_generation = generation;
        self.ops = self.shared.ops.set_status(&self.ops, status).await?;
        Ok(())
    }
}

/// Of the switch that this operation has begun in the slot.
fn stage(slot: &ReplicationSlot, operation: &str) -> Option<SwitchStage> {
    let switch = slot.status.as_ref()?.shipping.as_ref()?.switch.as_ref()?;
    (switch.operation == operation).then_some(switch.stage)
}

/// `None` while the slot is at it.
fn result(name: &str, slot: Option<&ReplicationSlot>, ops: &ReplicationOps) -> Option<SlotResult> {
    let mut result = SlotResult {
        slot_ref: name.to_owned(),
        status: SlotOutcome::Failed,
        detail: Some("the slot has been deleted".to_owned()),
        target_lvol_id: None,
    };
    let Some(slot) = slot else {
        return Some(result);
    };
    let status = slot.status.as_ref()?;
    let verdict = (status.last_operation.as_ref()).filter(|it| it.operation == uid(ops))?;
    (result.status, result.detail) = (verdict.outcome, Some(verdict.detail.clone()));
    if verdict.outcome != SlotOutcome::Failed && ops.spec.action != ReplicationAction::Failback {
        result.target_lvol_id.clone_from(&status.target_lvol_id);
    }
    Some(result)
}

fn subphase(spec: &ReplicationOpsSpec, stage: Option<SwitchStage>) -> &'static str {
    match (spec.action, spec.scope) {
        _ if stage == Some(SwitchStage::Settling) => "UpdatingSlotStatuses",
        (ReplicationAction::Failover, ReplicationScope::Target) => "TriggeringTargetFailover",
        (ReplicationAction::Failover, _) => "TriggeringFailover",
        (ReplicationAction::Failback, _) if stage < Some(SwitchStage::Freezing) => {
            "StartingFailback"
        }
        (ReplicationAction::Failback, _) => "CommittingFailback",
        (ReplicationAction::Migration, _) => "TriggeringCommit",
    }
}

fn tally(results: &[SlotResult]) -> Result<String, String> {
    let with = |outcome| results.iter().filter(move |it| it.status == outcome);
    let [succeeded, skipped, failed] = [
        SlotOutcome::Succeeded,
        SlotOutcome::Skipped,
        SlotOutcome::Failed,
    ]
    .map(|it| with(it).count());
    let counts = format!("{succeeded} succeeded, {skipped} skipped, {failed} failed");
    match with(SlotOutcome::Failed).next() {
        None => Ok(counts),
        Some(first) => {
            let detail = first.detail.as_deref().unwrap_or_default();
            Err(format!("{counts}; {}: {detail}", first.slot_ref))
        }
    }
}
