//! The locks of pairs and policies. An operation on a pair takes the locks of its policies too.

use std::sync::Arc;

use davit_policy::replication::{ReplicationAction, ReplicationScope};
use davit_resources::{ReplicationOps, ReplicationPair, ReplicationPolicy};
use kube::ResourceExt;

use crate::runtime::{Result, refers};
use crate::state::Context;
use crate::state::replication::{lock_holder, pair_of};

/// What an operation must lock, and the names of the slots that it switches.
pub struct Scope {
    pair: Option<Arc<ReplicationPair>>,
    policies: Vec<Arc<ReplicationPolicy>>,
    pub slots: Vec<String>,
}

impl Scope {
    pub fn of(context: &Context, ops: &ReplicationOps) -> Result<Self, String> {
        let (name, all_policies) = (&ops.spec.reference, &context.replication_policies);
        let (pair, mut policies) = match ops.spec.scope {
            ReplicationScope::Target if ops.spec.action == ReplicationAction::Failback => {
                return Err("a failback has the scope policy or volume".to_owned());
            }
            ReplicationScope::Target => {
                let pair = context.replication_pairs.require(ops, name)?;
                let policies = all_policies.filter(|it| refers(it, &it.spec.pair_ref, &*pair));
                (Some(pair), policies)
            }
            ReplicationScope::Policy => (None, vec![all_policies.require(ops, name)?]),
            ReplicationScope::Volume => {
                let slot = context.replication_slots.require(ops, name)?;
                return Ok(Self {
                    pair: None,
                    policies: vec![all_policies.require(ops, &slot.spec.policy_ref)?],
                    slots: vec![name.clone()],
                });
            }
        };
        policies.sort_by_key(|it| it.name_any());
        let slots = (context.replication_slots)
            .filter(|slot| (policies.iter()).any(|it| refers(slot, &slot.spec.policy_ref, &**it)));
        let mut slots = Vec::from_iter(slots.iter().map(|it| it.name_any()));
        slots.sort();
        Ok(Self {
            pair,
            policies,
            slots,
        })
    }
}

/// Returns the operation that the one called `name` must wait for, if there is one.
pub async fn acquire(context: &Context, name: &str, scope: &Scope) -> Result<Option<String>> {
    let other_on_pair = |pair: &ReplicationPair| {
        let named = pair.status.as_ref()?.active_ops_ref.clone();
        lock_holder(context, pair, named).filter(|it| it != name)
    };
    if let Some(pair) = &scope.pair {
        if let Some(other) = other_on_pair(pair) {
            return Ok(Some(other));
        }
        let mut status = pair.status.clone().unwrap_or_default();
        status.active_ops_ref = Some(name.to_owned());
        context.replication_pairs.set_status(pair, &status).await?;
    }
    for policy in &scope.policies {
        let mut status = policy.status.clone().unwrap_or_default();
        // An operation that holds the policy must go on, since the pair's operation waits for it.
        let other = match lock_holder(context, &**policy, status.active_ops_ref.take()) {
            Some(holder) => Some(holder).filter(|it| it != name),
            None => pair_of(context, policy)
                .ok()
                .and_then(|it| other_on_pair(&it)),
        };
        if other.is_some() {
            return Ok(other);
        }
        status.active_ops_ref = Some(name.to_owned());
        (context.replication_policies.set_status(policy, &status)).await?;
    }
    Ok(None)
}

pub async fn release(context: &Context, ops: &ReplicationOps) -> Result {
    let (namespace, name) = (ops.namespace().unwrap_or_default(), ops.name_any());
    let (policies, pairs) = (&context.replication_policies, &context.replication_pairs);
    for policy in policies.in_namespace(&namespace) {
        let mut status = policy.status.clone().unwrap_or_default();
        if status.active_ops_ref.take_if(|it| *it == name).is_some() {
            policies.set_status(&policy, &status).await?;
        }
    }
    for pair in pairs.in_namespace(&namespace) {
        let mut status = pair.status.clone().unwrap_or_default();
        if status.active_ops_ref.take_if(|it| *it == name).is_some() {
            pairs.set_status(&pair, &status).await?;
        }
    }
    Ok(())
}
