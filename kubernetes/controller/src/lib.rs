//! Davit's controller. It turns resources into calls to agents, and their reports into status.
//!
//! Each layer imports only those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `reconcile` | One reconciler for each job. It observes, asks `davit_policy`, and applies the answer |
//! | `actions` | Writes that several reconcilers make |
//! | `state` | `Context`: one cache of each kind, their indexes, and lookups in them |
//! | `agents` | The connection to each host, and what the host has reported |
//! | `runtime` | Caches, the reconcile loop, conditions, leader election and certificates |
//!
//! A reconciler writes only what differs. All progress is stored in the objects, so the process may
//! end at any moment.

#![forbid(unsafe_code)]

mod actions;
mod agents;
mod metrics;
mod names;
mod options;
mod pod_manifests;
mod reconcile;
mod recover;
mod runtime;
mod server;
mod state;
mod uninstall;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use kube::Config;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use metrics::Metrics;
pub use options::Options;
use runtime::leader::{Election, Leadership};
use runtime::tls::{self, Identity};
use runtime::{Error, Result, Term, connection};
use state::Context;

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
    let client = connection::client(&config, Leadership::UNLIMITED)?;
    if options.workloads.uninstall || options.recover {
        let identity = Arc::new(tls::identity(&client, &options).await?);
        let context = Context::new(client, options, identity, Leadership::UNLIMITED).await?;
        return match context.options.recover {
            true => tokio::select! {
                outcome = recover::run(&context) => outcome,
                () = told_to_end => Err(Error::Interrupted),
            },
            false => uninstall::run(&context, told_to_end).await,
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
    let client = connection::client(config, Leadership::UNLIMITED)?;
    let identity = retry(|| tls::identity(&client, options)).await?;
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
        let (renewals, leadership) = Leadership::until(held.until);
        let work = lead(
            config.clone(),
            options.clone(),
            leadership,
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
    leadership: Leadership,
    served: watch::Sender<Arc<Identity>>,
    metrics: Metrics,
) -> Result<(), Error> {
    let client = connection::client(&config, leadership.clone())?;
    // A restored etcd may hold another authority.
    let identity = Arc::new(retry(|| tls::identity(&client, &options)).await?);
    served.send_replace(identity.clone());
    let context = || {
        Context::new(
            client.clone(),
            options.clone(),
            identity.clone(),
            leadership.clone(),
        )
    };
    let context = Arc::new(retry(context).await?);
    reconcile::start_all(&context, metrics).join_next().await;
    Ok(())
}

/// Repeats work for as long as it is the Kubernetes API that fails it.
async fn retry<T, F>(work: impl Fn() -> F) -> Result<T, Error>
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
