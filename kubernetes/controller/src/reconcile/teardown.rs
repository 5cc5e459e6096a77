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

type IsNeeded<K> = fn(&Context, &K) -> bool;

pub async fn run_all(context: Arc<Context>) {
    // Nodes that are going read their cluster's `terminationPolicy` and its agents' port.
    let has_deleted_nodes = |context: &Context, cluster: &StorageCluster| {
        context.nodes_of(cluster).iter().any(|it| is_deleted(&**it))
    };
    tokio::select! {
        () = run(&context.sets, NodesOfSets(context.clone())) => {}
        () = release_unless(&context, &context.clusters, has_deleted_nodes) => {}
        () = release_unless(&context, &context.pools, |_, _| false) => {}
        () = release_unless(&context, &context.migrations, |_, _| false) => {}
        () = release_unless(&context, &context.backups, |_, _| false) => {}
        () = release_unless(&context, &context.restores, |_, _| false) => {}
        () = release_unless(&context, &context.replication_pairs, |_, _| false) => {}
        () = release_unless(&context, &context.replication_policies, |_, _| false) => {}
        () = release_unless(&context, &context.replication_ops, |_, _| false) => {}
    }
}

/// Takes our finalizers from those objects of a kind that a namespace or CRD still waits for.
struct Finalizers<K: Kind> {
    context: Arc<Context>,
    cache: Cache<K>,
    is_needed: IsNeeded<K>,
}

async fn release_unless<K: Kind>(context: &Arc<Context>, cache: &Cache<K>, is_needed: IsNeeded<K>) {
    let finalizers = Finalizers {
        context: context.clone(),
        cache: cache.clone(),
        is_needed,
    };
    run(cache, finalizers).await;
}

impl<K: Kind> Reconciler<K> for Finalizers<K> {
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

impl Reconciler<StorageNodeSet> for NodesOfSets {
    async fn reconcile(&self, set: Arc<StorageNodeSet>) -> Result<Outcome> {
        if !is_deleted(&*set) {
            return Ok(Outcome::Done);
        }
        if scope(&self.0, &*set).await?.is_some() {
            self.0.nodes.delete_each(self.0.nodes_in(&set)).await?;
        }
        Ok(Outcome::Requeue(POLL))
    }
}
