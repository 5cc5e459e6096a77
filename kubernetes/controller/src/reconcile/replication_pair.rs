//! ReplicationPair: reports whether its two clusters can be used, and outlives its policies.

use std::sync::Arc;

use davit_policy::Outcome;
use davit_resources::ReplicationPair;
use kube::ResourceExt;

use crate::runtime::{
    Draft, READY, Reconciler, Result, Trigger, is_deleted, refers, trigger_all, trigger_namespace,
};
use crate::state::{Context, replication};

const FINALIZER: &str = "storage.simplyblock.io/replicationpair-finalizer";

pub struct ReplicationPairs(pub Arc<Context>);

impl Reconciler<ReplicationPair> for ReplicationPairs {
    fn triggers(&self) -> Vec<Trigger<ReplicationPair>> {
        let (context, pairs) = (&self.0, &self.0.replication_pairs);
        vec![
            trigger_all(pairs, context.clusters.changes()),
            trigger_all(pairs, context.pools.changes()),
            trigger_namespace(pairs, &context.replication_policies),
            trigger_namespace(pairs, &context.replication_ops),
        ]
    }

    async fn reconcile(&self, pair: Arc<ReplicationPair>) -> Result<Outcome> {
        let (context, pairs) = (&self.0, &self.0.replication_pairs);
        let policies =
            (context.replication_policies).filter(|it| refers(it, &it.spec.pair_ref, &*pair));
        let policies = Vec::from_iter(policies.iter().map(|it| it.name_any()));
        let Some(pair) = pairs
            .protect(&pair, FINALIZER, !policies.is_empty())
            .await?
        else {
            return Ok(Outcome::Done);
        };
        let cause = replication::check_pair(context, &pair).err();
        let mut draft = Draft::new(pairs, pair);
        draft.set_condition(READY, cause.as_ref());
        let (pair, status) = (&draft.object, &mut draft.status);
        status.ready = Some(cause.is_none());
        if cause.is_none() {
            status.backend_target_id = pair.uid();
        }
        status.message = match davit_policy::some_of(policies.iter().map(String::as_str)) {
            Some(names) if is_deleted(pair) => {
                Some(format!("its deletion waits for the policies {names}"))
            }
            _ => cause.map(|it| it.message),
        };
        status.active_ops_ref =
            replication::lock_holder(context, pair, status.active_ops_ref.take());
        status.observed_generation = pair.metadata.generation;
        draft.save().await.map(|_| Outcome::Done)
    }
}
