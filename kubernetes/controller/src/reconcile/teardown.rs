//! Lets objects go that are deleted along with their namespace or their CRD.
//!
//! What their finalizers usually wait for may never come, so they wait only briefly.

use std::sync::Arc;
use std::time::Duration;

use davit_policy::Outcome;
use davit_resources::{StorageCluster, StorageNodeSet};

use crate::actions::teardown::{has_our_finalizers, release, scope, time_since_deletion};
use crate::runtime::{Cache, Kind, Reconciler, Result, is_deleted, run};
use crate::state::Context;

/// How long an object's own reconciler has to clean up after it.
const GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(3);

pub async fn run_all(context: Arc<Context>) {
    // Nodes that are going read their cluster's `terminationPolicy` and its agents' port.
    let has_deleted_nodes = |context: &Context, cluster: &StorageCluster| {
        context.nodes_of(cluster).iter().any(|it| is_deleted(&**it))
    };
    let clusters = Finalizers {
        is_needed: has_deleted_nodes,
        ..Finalizers::of(&context, &context.clusters)
    };
    tokio::select! {
        () = run(NodesOfSets(context.clone())) => {}
        () = run(clusters) => {}
        () = run(Finalizers::of(&context, &context.pools)) => {}
        () = run(Finalizers::of(&context, &context.migrations)) => {}
        () = run(Finalizers::of(&context, &context.backups)) => {}
        () = run(Finalizers::of(&context, &context.restores)) => {}
        () = run(Finalizers::of(&context, &context.replication_pairs)) => {}
        () = run(Finalizers::of(&context, &context.replication_policies)) => {}
        () = run(Finalizers::of(&context, &context.replication_ops)) => {}
    }
}

/// Takes our finalizers from those objects of a kind that a namespace or CRD still waits for.
struct Finalizers<K: Kind> {
    context: Arc<Context>,
    cache: Cache<K>,
    is_needed: fn(&Context, &K) -> bool,
}

impl<K: Kind> Finalizers<K> {
    fn of(context: &Arc<Context>, cache: &Cache<K>) -> Self {
        Self {
            context: context.clone(),
            cache: cache.clone(),
            is_needed: |_, _| false,
        }
    }
}

impl<K: Kind> Reconciler for Finalizers<K> {
    type Object = K;

    fn cache(&self) -> &Cache<K> {
        &self.cache
    }

    async fn reconcile(&self, object: Arc<K>) -> Result<Outcome> {
        let (context, object) = (&*self.context, &*object);
        if !is_deleted(object) || !has_our_finalizers(object) {
            return Ok(Outcome::Done);
        }
        if !(self.is_needed)(context, object)
            && time_since_deletion(object) >= GRACE
            && scope(context, object).await?.is_some()
        {
            release(&self.cache, object).await?;
        }
        Ok(Outcome::Requeue(POLL))
    }
}

/// Deletes all nodes of such a set, also those that the set would keep or has not made.
struct NodesOfSets(Arc<Context>);

impl Reconciler for NodesOfSets {
    type Object = StorageNodeSet;

    fn cache(&self) -> &Cache<StorageNodeSet> {
        &self.0.sets
    }

    async fn reconcile(&self, set: Arc<StorageNodeSet>) -> Result<Outcome> {
        if !is_deleted(&*set) {
            return Ok(Outcome::Done);
        }
        if scope(&self.0, &*set).await?.is_some() {
            for node in self.0.nodes_in(&set) {
                self.0.nodes.delete(&node).await?;
            }
        }
        Ok(Outcome::Requeue(POLL))
    }
}
