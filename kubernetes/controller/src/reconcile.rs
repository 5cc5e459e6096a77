//! The reconcilers. None imports another.

mod alignment;
mod auto_placement;
mod backup;
mod backup_claim;
mod backup_discovery;
mod backup_import;
mod backup_policy;
mod backup_restore;
mod certificates;
mod cluster;
mod control_plane;
mod daemon_set;
mod drain;
mod latency;
mod migration;
mod node;
mod node_ops;
mod node_set;
mod pin;
mod pool;
mod replicas;
mod replicated_claim;
mod replication_ops;
mod replication_pair;
mod replication_policy;
mod replication_slot;
mod snapshot;
mod task;
mod teardown;
mod volume;
mod worker;

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::metrics::Metrics;
use crate::runtime::run;
use crate::state::Context;

/// Dropping the set stops them all.
pub fn start_all(context: &Arc<Context>, metrics: Metrics) -> JoinSet<()> {
    let mut all = JoinSet::new();
    all.spawn(certificates::run(context.clone()));
    all.spawn(run(control_plane::ControlPlanes(context.clone())));
    all.spawn(run(cluster::Clusters(context.clone())));
    all.spawn(run(alignment::Alignment(context.clone())));
    all.spawn(run(auto_placement::AutoPlacer(context.clone())));
    all.spawn(run(latency::Benchmarks(context.clone())));
    all.spawn(run(node_set::NodeSets(context.clone())));
    all.spawn(run(node::Nodes::new(context.clone())));
    all.spawn(run(node_ops::NodeOperations(context.clone())));
    all.spawn(run(worker::Workers(context.clone())));
    all.spawn(run(pool::Pools(context.clone())));
    all.spawn(volume::run(context.clone()));
    all.spawn(snapshot::run(context.clone()));
    all.spawn(run(migration::Migrations(context.clone())));
    all.spawn(run(pin::Pins(context.clone())));
    all.spawn(run_backups(context.clone()));
    all.spawn(run_replication(context.clone(), metrics));
    all.spawn(drain::run(context.clone()));
    all.spawn(run(task::Tasks(context.clone())));
    all.spawn(teardown::run_all(context.clone()));
    if !context.options.external_agents {
        all.spawn(daemon_set::run(context.clone()));
        all.spawn(replicas::run(context.clone()));
    }
    all
}

async fn run_backups(context: Arc<Context>) {
    context.backups.ready().await;
    context.backup_policies.ready().await;
    context.restores.ready().await;
    context.imports.ready().await;
    tokio::select! {
        () = run(backup::Backups(context.clone())) => {}
        () = run(backup_claim::BackupClaims::new(context.clone())) => {}
        () = run(backup_discovery::BackupDiscovery::new(context.clone())) => {}
        () = run(backup_import::BackupImports(context.clone())) => {}
        () = run(backup_policy::BackupPolicies(context.clone())) => {}
        () = run(backup_restore::BackupRestores(context.clone())) => {}
    }
}

async fn run_replication(context: Arc<Context>, metrics: Metrics) {
    context.replication_pairs.ready().await;
    context.replication_policies.ready().await;
    context.replication_slots.ready().await;
    context.replication_ops.ready().await;
    metrics.read_from(&context);
    tokio::select! {
        () = run(replicated_claim::ReplicatedClaims(context.clone())) => {}
        () = run(replication_ops::ReplicationOperations(context.clone())) => {}
        () = run(replication_pair::ReplicationPairs(context.clone())) => {}
        () = run(replication_policy::ReplicationPolicies(context.clone())) => {}
        () = run(replication_slot::ReplicationSlots(context.clone())) => {}
    }
}
