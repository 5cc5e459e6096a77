//! What the caches show of a slot.

use std::sync::Arc;

use davit_policy::replication::{
    Health, Location, ObservedReplica, ObservedRoundSnapshot, ObservedSlot, ReplicationAction,
    Role, STANDBY_PREFIX, SlotProgress, SwitchRequest, SwitchStage,
};
use davit_policy::{Cause, Reason, Time};
use davit_resources::{
    OpsPhase, ReplicationOps, ReplicationPair, ReplicationPolicy, ReplicationSlot, Snapshot,
    Volume, VolumeState, not_ready,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use super::copies::Copies;
use crate::names;
use crate::runtime::{conditions, is_deleted, one_time, uid};
use crate::state::{Context, replication};

pub fn now() -> Time {
    Time(conditions::now().0)
}

pub fn slot(slot: &ReplicationSlot, copies: &Copies) -> ObservedSlot {
    let (context, progress) = (copies.context, &copies.progress);
    let (policy, ops) = (policy(context, slot), operation(context, slot));
    let tag = names::tag(&[&uid(slot)]);
    let snapshots = progress.desired_snapshots().into_iter();
    ObservedSlot {
        now: now(),
        standby_stem: format!("{STANDBY_PREFIX}{}-{tag}", progress.uuid),
        mode: policy.as_ref().map(|it| it.spec.mode).unwrap_or_default(),
        schedule: policy.and_then(|it| replication::schedule(context, &it)),
        standby_location: standby_location(context, slot, progress, ops.as_deref()),
        request: ops.map(|ops| SwitchRequest {
            operation: uid(&*ops),
            action: ops.spec.action,
            delete_source: ops.spec.delete_source == Some(true),
        }),
        target_is_ahead: progress.stage() == Some(SwitchStage::Repairing)
            && (progress.base.as_ref()).is_some_and(|it| copies.has_unknown_snapshot(it.taken_at)),
        primary: replica(copies.volume(Role::Primary).as_deref()),
        standby: replica(copies.volume(Role::Standby).as_deref()),
        snapshots: (snapshots.filter_map(|it| Some((it, snapshot(&*copies.snapshot(it)?)))))
            .collect(),
    }
}

/// The operation that waits for this slot's result.
pub fn operation(context: &Context, slot: &ReplicationSlot) -> Option<Arc<ReplicationOps>> {
    let name = slot.name_any();
    let last = (slot.status.as_ref()).and_then(|it| it.last_operation.as_ref());
    let waits = |ops: &ReplicationOps| {
        ops.metadata.namespace == slot.metadata.namespace
            && !is_deleted(ops)
            && !one_time::is_restored(ops)
            && last.is_none_or(|it| it.operation != uid(ops))
            && ops.status.as_ref().is_some_and(|it| {
                it.phase == Some(OpsPhase::Running)
                    && it.slots.contains(&name)
                    && it.results.iter().all(|it| it.slot_ref != name)
            })
    };
    context.replication_ops.filter(waits).pop()
}

fn policy(context: &Context, slot: &ReplicationSlot) -> Result<Arc<ReplicationPolicy>, Cause> {
    let policy = (context.replication_policies).require(slot, &slot.spec.policy_ref);
    policy.map_err(|why| Reason::PolicyNotFound.because(why))
}

pub fn pair(context: &Context, slot: &ReplicationSlot) -> Result<Arc<ReplicationPair>, Cause> {
    replication::pair_of(context, &*policy(context, slot)?)
}

fn standby_location(
    context: &Context,
    slot: &ReplicationSlot,
    progress: &SlotProgress,
    ops: Option<&ReplicationOps>,
) -> Result<Location, Cause> {
    let failback = ops.filter(|it| it.spec.action == ReplicationAction::Failback);
    let named = failback.and_then(|it| it.spec.source_cluster_id.as_deref());
    let in_cluster = |cluster: &str, pool| replication::location(context, slot, cluster, pool);
    let location = match (named.filter(|it| !it.trim().is_empty()), &progress.standby) {
        _ if progress.is_source_primary() => {
            replication::target_location(context, &*pair(context, slot)?)?
        }
        (Some(named), _) => in_cluster(named, None)?,
        (None, Some(standby)) => in_cluster(&standby.cluster.to_string(), Some(&standby.pool))?,
        (None, None) => in_cluster(&pair(context, slot)?.spec.source_cluster, None)?,
    };
    if location.cluster == progress.primary.cluster {
        let why = format!("both copies would lie in the cluster {}", location.cluster);
        return Err(Reason::WrongCluster.because(why));
    }
    Ok(location)
}

fn replica(volume: Option<&Volume>) -> ObservedReplica {
    let status = volume.and_then(|it| it.status.as_ref());
    let health = match (volume, status) {
        (None, _) => Health::Absent,
        (Some(it), _) if is_deleted(it) => Health::Unavailable("it is being deleted".to_owned()),
        (Some(it), Some(status)) if status.observed_generation == it.metadata.generation => {
            health(status.state, &status.conditions)
        }
        _ => Health::Pending,
    };
    ObservedReplica {
        health,
        stands_by: status.is_some_and(|it| it.standby == Some(true)),
        size: status.and_then(|it| it.size).unwrap_or_default(),
    }
}

pub fn snapshot(snapshot: &Snapshot) -> ObservedRoundSnapshot {
    let status = snapshot.status.clone().unwrap_or_default();
    ObservedRoundSnapshot {
        health: match is_deleted(snapshot) || status.state == Some(VolumeState::Lost) {
            true => Health::Absent,
            false => health(status.state, &status.conditions),
        },
        // The object is never younger than its data, so the lag is never understated.
        taken_at: (snapshot.creation_timestamp()).map_or_else(now, |it| Time(it.0)),
        content: status.content.unwrap_or_default(),
        size: status.size.unwrap_or_default(),
    }
}

/// A volume that cannot grow, or cannot admit some host, still serves.
fn health(state: Option<VolumeState>, conditions: &[Condition]) -> Health {
    match (state, not_ready(conditions)) {
        (Some(VolumeState::Online), _) => Health::Online,
        (_, Some((_, why))) => Health::Unavailable(why.to_owned()),
        (_, None) => Health::Pending,
    }
}
