//! Davit's controller. It turns resources into orders for agents, and their reports into status.
//!
//! `cache` mirrors the objects and `agents` the hosts. Each reconciler reads both, decides with a
//! pure function, and writes only what differs. All progress is in the objects, so the process may
//! end at any moment.

#![forbid(unsafe_code)]

pub mod agents;
mod backups;
pub mod balance;
pub mod cache;
mod certificates;
pub mod cluster;
pub mod conditions;
pub mod context;
mod control_plane;
#[cfg(test)]
mod coverage;
mod drain;
pub mod error;
mod hosts;
mod leader;
mod migration;
pub mod names;
mod node;
mod node_ops;
mod node_set;
mod options;
mod pin;
pub mod pool;
mod replication;
pub mod runner;
mod secrets;
mod server;
mod step;
mod sync;
mod task;
pub mod volumes;
mod webhook;
mod workloads;

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::timeout;

use context::Context;
use error::Error;
use leader::Election;
pub use options::Options;
use replication::metrics::Metrics;

const RESIGN_LIMIT: Duration = Duration::from_secs(2);

/// Serves until it is told to end, or loses the Lease.
pub async fn run(options: Options) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let told_to_end = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let client = Client::try_default().await?;
    if options.workloads.uninstall {
        let identity = Arc::new(certificates::identity(&client, &options).await?);
        let context = Context::new(client, options, identity).await?;
        return workloads::uninstall(&context, told_to_end).await;
    }
    let mut election = Election::new(client.clone(), &options);
    tokio::select! {
        outcome = serve(client, options, &mut election) => return outcome,
        () = told_to_end => {}
    }
    (timeout(RESIGN_LIMIT, election.resign()).await).unwrap_or(Ok(()))
}

async fn serve(client: Client, options: Options, election: &mut Election) -> Result<(), Error> {
    let identity = Arc::new(certificates::identity(&client, &options).await?);
    let metrics = Metrics::default();
    server::start(
        options.listen,
        identity.clone(),
        client.clone(),
        metrics.clone(),
    )
    .await?;
    let since = election.win().await;
    tracing::info!(identity = options.identity, "leading");
    let act = async {
        let context = Arc::new(Context::new(client, options, identity).await?);
        reconcilers(&context, metrics).join_next().await;
        Err(Error::Ended)
    };
    tokio::select! {
        () = election.hold(since) => Err(Error::Deposed),
        outcome = act => outcome,
    }
}

/// Dropping the set stops them all.
fn reconcilers(context: &Arc<Context>, metrics: Metrics) -> JoinSet<()> {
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
    if !context.options.external_agents {
        all.spawn(workloads::run(context.clone()));
    }
    all
}
