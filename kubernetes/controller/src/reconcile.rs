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
    let (mut all, shared) = (JoinSet::new(), || context.clone());
    all.spawn(certificates::run(shared()));
    all.spawn(run(
        &context.control_planes,
        control_plane::ControlPlanes(shared()),
    ));
    all.spawn(run(&context.clusters, cluster::Clusters(shared())));
    all.spawn(run(&context.clusters, alignment::Alignment(shared())));
    all.spawn(run(&context.clusters, auto_placement::AutoPlacer(shared())));
    all.spawn(run(&context.nodes, latency::Benchmarks(shared())));
    all.spawn(run(&context.sets, node_set::NodeSets(shared())));
    all.spawn(run(&context.nodes, node::Nodes::new(shared())));
    all.spawn(run(&context.ops, node_ops::NodeOperations(shared())));
    all.spawn(run(&context.workers, worker::Workers(shared())));
    all.spawn(run(&context.pools, pool::Pools(shared())));
    all.spawn(volume::run(shared()));
    all.spawn(snapshot::run(shared()));
    all.spawn(run(&context.migrations, migration::Migrations(shared())));
    all.spawn(run(&context.claims, pin::Pins(shared())));
    all.spawn(run_backups(shared()));
    all.spawn(run_replication(shared(), metrics));
    all.spawn(drain::run(shared()));
    all.spawn(run(&context.tasks, task::Tasks(shared())));
    all.spawn(teardown::run_all(shared()));
    if !context.options.external_agents {
        all.spawn(daemon_set::run(shared()));
        all.spawn(replicas::run(shared()));
    }
    all
}

async fn run_backups(context: Arc<Context>) {
    context.backups.ready().await;
    context.backup_policies.ready().await;
    context.restores.ready().await;
    context.imports.ready().await;
    tokio::select! {
        () = run(&context.backups, backup::Backups(context.clone())) => {}
        () = run(&context.claims, backup_claim::BackupClaims::new(context.clone())) => {}
        () = run(&context.clusters, backup_discovery::BackupDiscovery::new(context.clone())) => {}
        () = run(&context.imports, backup_import::BackupImports(context.clone())) => {}
        () = run(&context.backup_policies, backup_policy::BackupPolicies(context.clone())) => {}
        () = run(&context.restores, backup_restore::BackupRestores(context.clone())) => {}
    }
}

async fn run_replication(context: Arc<Context>, metrics: Metrics) {
    let (pairs, policies) = (&context.replication_pairs, &context.replication_policies);
    let (slots, ops) = (&context.replication_slots, &context.replication_ops);
    pairs.ready().await;
    policies.ready().await;
    slots.ready().await;
    ops.ready().await;
    metrics.read_from(&context);
    tokio::select! {
        () = run(&context.claims, replicated_claim::ReplicatedClaims(context.clone())) => {}
        () = run(ops, replication_ops::ReplicationOperations(context.clone())) => {}
        () = run(pairs, replication_pair::ReplicationPairs(context.clone())) => {}
        () = run(policies, replication_policy::ReplicationPolicies(context.clone())) => {}
        () = run(slots, replication_slot::ReplicationSlots(context.clone())) => {}
    }
}
