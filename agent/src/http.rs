//! The agent's HTTP API.
//!
//! [`server`] accepts a connection and learns who its peer is. `guard` then asks [`access`] whether
//! the caller may make the request, reads its body, and has `audit` log each change. A handler in
//! `routes` takes the request apart with `extract` and `query` and calls a service, and `problem`
//! turns an error into the response. [`metrics`] and `events` report on the services, and [`rpc`]
//! serves each `rpcPort`.

pub mod access;
mod audit;
mod events;
mod extract;
mod guard;
pub mod metrics;
mod openapi;
mod overview;
mod problem;
mod query;
mod routes;
pub mod rpc;
pub mod server;

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{Method, Uri};
use axum::{Extension, Router, middleware};
use davit_api::Code;
use utoipa_axum::router::UtoipaMethodRouter;

use crate::Agent;
use access::Tokens;
use access::snode::SnodeAcl;
use metrics::ApiMetrics;
use problem::{ApiError, ApiResult};
use server::Limits;

/// Made only when needed, since all routes' schemas together would double the agent's memory.
pub type Route<S = Api> = fn() -> UtoipaMethodRouter<S>;

#[derive(Clone)]
pub struct Api {
    pub agent: Agent,
    pub limits: Limits,
    /// A caller over TCP may name `deviceFiles` only below these.
    pub device_file_folders: Arc<[PathBuf]>,
    pub tokens: Arc<Tokens>,
    pub metrics: Arc<ApiMetrics>,
    pub snode_acl: Arc<SnodeAcl>,
}

/// Routes of another crate, which are guarded and documented with the agent's own.
pub struct Extra {
    pub router: Router<Api>,
    pub document: Document,
}

type Document = fn() -> utoipa::openapi::OpenApi;

pub fn router(api: Api, extra: Extra) -> Router {
    let mut router = extra.router;
    for route in routes::ROUTES {
        let (_schemas, paths, handlers) = route();
        for path in paths.paths.into_keys() {
            router = router.route(&path, handlers.clone());
        }
    }
    router
        .method_not_allowed_fallback(wrong_method)
        .fallback(unknown)
        // The guard has applied the config's limit.
        .layer(DefaultBodyLimit::disable())
        .layer(Extension(extra.document))
        .layer(middleware::from_fn_with_state(api.clone(), guard::guard))
        .with_state(api)
}

async fn unknown(uri: Uri) -> ApiError {
    let path = uri.path();
    let detail = format!("there is no route {path}; start from /v1/nodes or /v1/volumes");
    Code::NotFound.because(detail).into()
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let path = uri.path();
    let detail = format!("{path} does not take {method}; use a method from the Allow header");
    Code::MethodNotAllowed.because(detail).into()
}
