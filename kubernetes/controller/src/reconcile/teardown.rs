//! Lets objects go that are deleted along with their namespace or their CRD.

use std::sync::Arc;

use davit_policy::Outcome;
use davit_resources::{StorageCluster, StorageNodeSet};

use crate::actions::teardown::{POLL, release, release_stuck, scope};
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::runner;
use crate::state::Context;

pub async fn run(context: Arc<Context>) {
    tokio::select! {
        () = runner::run_fn(&context, &context.sets, Vec::new(), delete_nodes) => {}
        () = runner::run_fn(&context, &context.clusters, Vec::new(), release_cluster) => {}
        () = release_stuck(&context, &context.pools) => {}
        () = release_stuck(&context, &context.migrations) => {}
    }
}

/// Nodes that are going read its `terminationPolicy` and its agents' port.
async fn release_cluster(
    cluster: Arc<StorageCluster>,
    context: Arc<Context>,
) -> Result<Outcome, Error> {
    let has_deleted_nodes = || (context.nodes_of(&cluster).iter()).any(|it| is_deleted(&**it));
    if is_deleted(&*cluster) && has_deleted_nodes() {
        return Ok(Outcome::Requeue(POLL));
    }
    release(&context, &context.clusters, &cluster).await
}

/// Also those that the set would keep, or has not made.
async fn delete_nodes(set: Arc<StorageNodeSet>, context: Arc<Context>) -> Result<Outcome, Error> {
    if !is_deleted(&*set) {
        return Ok(Outcome::Done);
    }
    if scope(&context, &*set).await?.is_some() {
        for node in context.nodes_in(&set) {
            context.nodes.delete(&node).await?;
        }
    }
    Ok(Outcome::Requeue(POLL))
}
