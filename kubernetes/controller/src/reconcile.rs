//! The reconcilers. None imports another.

mod alignment;
mod auto_placement;
pub mod backups;
pub mod certificates;
pub mod cluster;
mod control_plane;
pub mod drain;
pub mod hosts;
mod latency;
mod migration;
pub mod node;
pub mod node_ops;
pub mod node_set;
mod pin;
mod pool;
pub mod replication;
pub mod snapshot;
mod task;
mod teardown;
pub mod volume;
pub mod volumes; // TEMPORARY
pub mod workloads;

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::runtime::runner::run;
use crate::state::Context;
use replication::metrics::Metrics;

/// Dropping the set stops them all.
pub fn start_all(context: &Arc<Context>, metrics: Metrics) -> JoinSet<()> {
    let mut all = JoinSet::new();
    all.spawn(certificates::run(context.clone()));
    all.spawn(run(control_plane::ControlPlanes(context.clone())));
    all.spawn(cluster::run(context.clone()));
    all.spawn(run(alignment::Alignment(context.clone())));
    all.spawn(run(auto_placement::AutoPlacer(context.clone())));
    all.spawn(run(latency::Benchmarks(context.clone())));
    all.spawn(node_set::run(context.clone()));
    all.spawn(node::run(context.clone()));
    all.spawn(node_ops::run(context.clone()));
    all.spawn(hosts::run(context.clone()));
    all.spawn(run(pool::Pools(context.clone())));
    all.spawn(volume::run(context.clone()));
    all.spawn(snapshot::run(context.clone()));
    all.spawn(run(migration::Migrations(context.clone())));
    all.spawn(run(pin::Pins(context.clone())));
    all.spawn(backups::run(context.clone()));
    all.spawn(replication::run(context.clone(), metrics));
    all.spawn(drain::run(context.clone()));
    all.spawn(run(task::Tasks(context.clone())));
    all.spawn(teardown::run_all(context.clone()));
    if !context.options.external_agents {
        all.spawn(workloads::run(context.clone()));
    }
    all
}
