//! The reconcilers. None imports another.

pub mod backups;
pub mod balance;
pub mod certificates;
pub mod cluster;
pub mod control_plane;
pub mod drain;
pub mod hosts;
pub mod migration;
pub mod node;
pub mod node_ops;
pub mod node_set;
pub mod pin;
pub mod pool;
pub mod replication;
pub mod task;
pub mod teardown;
pub mod volumes;
pub mod workloads;

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::state::Context;
use replication::metrics::Metrics;

/// Dropping the set stops them all.
pub fn start_all(context: &Arc<Context>, metrics: Metrics) -> JoinSet<()> {
    let mut all = JoinSet::new();
    all.spawn(certificates::run(context.clone()));
    all.spawn(control_plane::run(context.clone()));
    all.spawn(cluster::run(context.clone()));
    all.spawn(balance::run(context.clone()));
    all.spawn(node_set::run(context.clone()));
    all.spawn(node::run(context.clone()));
    all.spawn(node_ops::run(context.clone()));
    all.spawn(hosts::run(context.clone()));
    all.spawn(pool::run(context.clone()));
    all.spawn(volumes::run(context.clone()));
    all.spawn(migration::run(context.clone()));
    all.spawn(pin::run(context.clone()));
    all.spawn(backups::run(context.clone()));
    all.spawn(replication::run(context.clone(), metrics));
    all.spawn(drain::run(context.clone()));
    all.spawn(task::run(context.clone()));
    all.spawn(teardown::run(context.clone()));
    if !context.options.external_agents {
        all.spawn(workloads::run(context.clone()));
    }
    all
}
