//! ReplicationPolicy: reports whether its settings can be used, and outlives its slots.

use std::sync::Arc;

use davit_policy::{Outcome, Reason};
use davit_resources::ReplicationPolicy;
use kube::ResourceExt;

use crate::runtime::{
    Draft, READY, Reconciler, Result, Trigger, is_deleted, refers, trigger_all, trigger_namespace,
};
use crate::state::{Context, replication};

const FINALIZER: &str = "storage.simplyblock.io/replicationpolicy-finalizer";

pub struct ReplicationPolicies(pub Arc<Context>);

impl Reconciler<ReplicationPolicy> for ReplicationPolicies {
    fn triggers(&self) -> Vec<Trigger<ReplicationPolicy>> {
        let (context, policies) = (&self.0, &self.0.replication_policies);
        vec![
            trigger_all(policies, context.clusters.changes()),
            trigger_namespace(policies, &context.replication_pairs),
            trigger_namespace(policies, &context.replication_slots),
            trigger_namespace(policies, &context.replication_ops),
        ]
    }

    async fn reconcile(&self, policy: Arc<ReplicationPolicy>) -> Result<Outcome> {
        let (context, policies) = (&self.0, &self.0.replication_policies);
        let slots =
            (context.replication_slots).filter(|it| refers(it, &it.spec.policy_ref, &*policy));
        let is_in_use = !slots.is_empty();
        let Some(policy) = policies.protect(&policy, FINALIZER, is_in_use).await? else {
            return Ok(Outcome::Done);
        };
        let in_use = "its deletion waits for its slots; take the annotation from their claims";
        let cause = (replication::schedule(context, &policy).err())
            .or_else(|| is_deleted(&policy).then(|| Reason::InUse.because(in_use)));
        let mut draft = Draft::new(policies, policy);
        draft.set_condition(READY, cause.as_ref());
        let (policy, status) = (&draft.object, &mut draft.status);
        status.ready = Some(cause.is_none());
        if cause.is_none() {
            status.backend_policy_id = policy.uid();
        }
        status.slot_count = slots.len().try_into().ok();
        status.active_ops_ref =
            replication::lock_holder(context, policy, status.active_ops_ref.take());
        status.observed_generation = policy.metadata.generation;
        draft.save().await.map(|_| Outcome::Done)
    }
}
