//! What every replica serves: the admission webhook, the probes and the metrics.

mod access;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::metrics::Metrics;
use crate::runtime::tls::Identity;
use crate::runtime::{Error, Result};
use crate::webhook;

/// A connection carries one request, and the API server waits no longer than this for a webhook.
const CONNECTION_LIMIT: Duration = Duration::from_secs(30);
/// A review holds an object twice.
const LARGEST_REVIEW: usize = 7 << 20;

pub async fn start(
    address: SocketAddr,
    identity: watch::Receiver<Arc<Identity>>,
    client: Client,
    metrics: Metrics,
) -> Result {
    let listener = TcpListener::bind(address).await;
    let mut listener = listener.map_err(|error| Error::Listen(address, error))?;
    let scrape = async move |State(client), headers: HeaderMap| {
        let page = || (metrics.scrape()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        access::check(client, &headers).await.map(|()| page())
    };
    let router = Router::new()
        .route("/healthz", get("ok"))
        .route("/readyz", get("ok"))
        .route("/metrics", get(scrape))
        .route("/validate", post(webhook::validate))
        .layer(DefaultBodyLimit::max(LARGEST_REVIEW))
        .with_state(client);
    tokio::spawn(async move {
        loop {
            let (stream, _) = Listener::accept(&mut listener).await;
            let tls = TlsAcceptor::from(identity.borrow().at(Timestamp::now()).server);
            let service = TowerToHyperService::new(router.clone());
            tokio::spawn(timeout(CONNECTION_LIMIT, async move {
                stream.set_nodelay(true).ok()?;
                let stream = TokioIo::new(tls.accept(stream).await.ok()?);
                let mut http = http1::Builder::new();
                let connection = http.keep_alive(false).serve_connection(stream, service);
                connection.await.ok()
            }));
        }
    });
    Ok(())
}
