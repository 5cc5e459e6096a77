//! Davit's controller. It turns resources into orders for agents, and their reports into status.
//!
//! `cache` mirrors the objects and `agents` the hosts. Each reconciler reads both, decides with a
//! pure function, and writes only what differs. All progress is in the objects, so the process may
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
use runtime::connection;
use runtime::error::Error;
use runtime::leader::{Election, Mandate};
use runtime::term::Term;
use runtime::tls::{self, Identity};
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
    let client = connection::client(&config, Mandate::UNLIMITED)?;
    if options.workloads.uninstall || options.recover {
        let identity = Arc::new(tls::identity(&client, &options).await?);
        let context = Context::new(client, options, identity, Mandate::UNLIMITED).await?;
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
    let client = connection::client(config, Mandate::UNLIMITED)?;
    let identity = patiently(|| tls::identity(&client, options)).await?;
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
    let identity = Arc::new(patiently(|| tls::identity(&client, &options)).await?);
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
    reconcile::start_all(&context, metrics).join_next().await;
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
