//! A client of the Kubernetes API that notices a lost server, and writes only for the leader.

use std::time::Duration;

use hyper::{Method, Request};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::retry::RetryPolicy;
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tokio::time::timeout;
use tower::{BoxError, ServiceBuilder};

use crate::runtime::error::Error;
use crate::runtime::leader::Leadership;

/// A Service goes on sending new connections to a lost API server for a while.
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// A lost host closes no connection. Its kernel would answer probes however busy it was.
const PROBE_EVERY: Duration = Duration::from_secs(2);
const SILENCE_LIMIT: Duration = Duration::from_secs(4);
/// The API server itself gives a request a minute.
const ANSWER_LIMIT: Duration = Duration::from_secs(65);

/// Its connections are its own, and belong to the caller's runtime.
pub fn client(config: &Config, leadership: Leadership) -> Result<Client, Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_LIMIT));
    tcp.set_keepalive(Some(PROBE_EVERY));
    tcp.set_keepalive_interval(Some(PROBE_EVERY / 2));
    tcp.set_tcp_user_timeout(Some(SILENCE_LIMIT));
    let http: legacy::Client<_, Body> = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let send = move |request: Request<Body>| {
        let (http, leadership) = (http.clone(), leadership.clone());
        async move {
            if request.method() != Method::GET {
                leadership.confirmed().await;
            }
            Ok::<_, BoxError>(timeout(ANSWER_LIMIT, http.request(request)).await??)
        }
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::server_retry())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service_fn(send);
    Ok(Client::new(service, &config.default_namespace))
}
