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
mod connection;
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
mod one_time;
mod options;
mod origin;
mod pin;
pub mod pool;
mod recover;
mod replication;
pub mod runner;
mod secrets;
mod server;
mod step;
mod sync;
mod task;
mod teardown;
mod term;
pub mod volumes;
mod webhook;
mod workloads;

use std::sync::Arc;
use std::time::Duration;

use kube::Config;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use certificates::Identity;
use context::Context;
use error::Error;
use leader::{Election, Mandate};
pub use options::Options;
use replication::metrics::Metrics;
use term::Term;

const RESIGN_LIMIT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);

/// Serves until it is told to end.
pub async fn run(options: Options) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let told_to_end = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let config = Config::infer().await.map_err(kube::Error::InferConfig)?;
    let client = connection::client(&config, Mandate::UNLIMITED)?;
    if options.workloads.uninstall || options.recover {
        let identity = Arc::new(certificates::identity(&client, &options).await?);
        let context = Context::new(client, options, identity, Mandate::UNLIMITED).await?;
        return match context.options.recover {
            true => tokio::select! {
                outcome = recover::run(&context) => outcome,
                () = told_to_end => Err(Error::Interrupted),
            },
            false => workloads::uninstall(&context, told_to_end).await,
        };
    }
    let mut election = Election::new(client, &options);
    tokio::select! {
        outcome = serve(&config, &options, &mut election) => return outcome,
        () = told_to_end => {}
    }
    (timeout(RESIGN_LIMIT, election.resign()).await).unwrap_or(Ok(()))
}

async fn serve(config: &Config, options: &Options, election: &mut Election) -> Result<(), Error> {
    let client = connection::client(config, Mandate::UNLIMITED)?;
    let identity = patiently(|| certificates::identity(&client, options)).await?;
    let (identity, metrics) = (watch::Sender::new(Arc::new(identity)), Metrics::default());
    server::start(
        options.listen,
        identity.subscribe(),
        client,
        metrics.clone(),
    )
    .await?;
    loop {
        let held = election.win().await;
        tracing::info!(identity = options.identity, "leading");
        let (renewals, mandate) = Mandate::until(held.until);
        let work = lead(
            config.clone(),
            options.clone(),
            mandate,
            identity.clone(),
            metrics.clone(),
        );
        let mut term = Term::start(async { work.await.err().unwrap_or(Error::Ended) })?;
        tokio::select! {
            error = election.hold(held, renewals) => tracing::warn!("no longer leading: {error}"),
            error = term.failure() => return Err(error),
        }
    }
}

async fn lead(
    config: Config,
    options: Options,
    mandate: Mandate,
    served: watch::Sender<Arc<Identity>>,
    metrics: Metrics,
) -> Result<(), Error> {
    let client = connection::client(&config, mandate.clone())?;
    // A restored etcd may hold another authority.
    let identity = Arc::new(patiently(|| certificates::identity(&client, &options)).await?);
    served.send_replace(identity.clone());
    let context = || {
        Context::new(
            client.clone(),
            options.clone(),
            identity.clone(),
            mandate.clone(),
        )
    };
    let context = Arc::new(patiently(context).await?);
    reconcilers(&context, metrics).join_next().await;
    Ok(())
}

/// Repeats work for as long as it is the Kubernetes API that fails it.
async fn patiently<T, F>(work: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    loop {
        match work().await {
            Err(error @ Error::Kubernetes(_)) => tracing::warn!("waiting for {error}"),
            outcome => return outcome,
        }
        sleep(RETRY).await;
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
    all.spawn(teardown::run(context.clone()));
    if !context.options.external_agents {
        all.spawn(workloads::run(context.clone()));
    }
    all
}
