//! The routes of the API. Handlers only read requests and shape answers.

#![allow(
    unused_qualifications,
    reason = "in the code that utoipa writes for `params`"
)]

mod audit;
mod backups;
mod benchmark;
mod extract;
mod guard;
mod keys;
mod mirrors;
mod nodes;
mod openapi;
mod operations;
mod pods;
mod pools;
mod query;
pub mod rpc;
mod shipments;
mod snapshots;
mod tasks;
mod volumes;
mod watch;
mod witness;

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRef, State};
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router, middleware};
use davit_api::{Code, PROBLEM_MEDIA_TYPE, Problem};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use crate::access::Tokens;
use crate::access::snode::SnodeDoor;
use crate::agent::Agent;
use crate::metrics::ApiMeters;
use crate::server::Limits;
use crate::witness::Witness;

/// Made only when needed, since all routes' schemas together would double the agent's memory.
pub type Route<S = Api> = fn() -> UtoipaMethodRouter<S>;
type Shared = State<Arc<Agent>>;
type Answer<T> = Result<T, Refused>;

#[derive(Clone)]
pub struct Api {
    pub agent: Arc<Agent>,
    pub limits: Limits,
    /// A caller over TCP may name `deviceFiles` only below these.
    pub device_file_folders: Arc<[PathBuf]>,
    pub tokens: Arc<Tokens>,
    pub meters: Arc<ApiMeters>,
    pub snode_door: Arc<SnodeDoor>,
    pub witness: Arc<Witness>,
}

/// Routes of another crate, which are guarded and documented with the agent's own.
pub struct Extra {
    pub router: Router<Api>,
    pub document: Document,
}

type Document = fn() -> utoipa::openapi::OpenApi;

impl FromRef<Api> for Arc<Agent> {
    fn from_ref(api: &Api) -> Self {
        api.agent.clone()
    }
}

/// One line for each path. What is listed here is served, documented and guarded.
const ROUTES: &[Route] = &[
    || routes!(healthy),
    || routes!(ready),
    || routes!(document),
    || routes!(nodes::host),
    || routes!(nodes::plan),
    || routes!(nodes::list),
    || routes!(nodes::get, nodes::put, nodes::set, nodes::delete),
    || routes!(operations::shut_down),
    || routes!(operations::restart),
    || routes!(operations::suspend),
    || routes!(operations::resume),
    || routes!(operations::freeze),
    || routes!(operations::thaw),
    || routes!(operations::comment),
    || routes!(operations::upgrade),
    || routes!(operations::rollback),
    || routes!(benchmark::run),
    || routes!(nodes::logs),
    || routes!(nodes::drives, nodes::add_drives),
    || routes!(nodes::remove_drive),
    || routes!(nodes::replace_drive),
    || routes!(volumes::list),
    || routes!(volumes::get, volumes::put, volumes::change, volumes::delete),
    || routes!(mirrors::introduce),
    || routes!(mirrors::put),
    || routes!(mirrors::put_secret),
    || routes!(mirrors::snapshot),
    || routes!(mirrors::clients),
    || routes!(mirrors::revoke_absent_clients),
    || routes!(mirrors::scrub),
    || routes!(shipments::open),
    || routes!(shipments::survey),
    || routes!(shipments::chunks),
    || routes!(shipments::deliver),
    || routes!(shipments::stop),
    || routes!(shipments::snapshot_key),
    || routes!(shipments::copy_snapshot),
    || routes!(snapshots::list),
    || routes!(snapshots::of_volume),
    || routes!(snapshots::get, snapshots::put, snapshots::delete),
    || routes!(snapshots::revert),
    || routes!(backups::create),
    || routes!(backups::list),
    || routes!(backups::verify),
    || routes!(backups::restore),
    || routes!(backups::delete),
    || routes!(pools::list),
    || routes!(pools::get, pools::put, pools::delete),
    || routes!(pools::thresholds, pools::put_thresholds),
    || routes!(keys::status),
    || routes!(keys::export),
    || routes!(keys::exported),
    || routes!(keys::import),
    || routes!(keys::rotate),
    || routes!(keys::rewrap),
    || routes!(keys::use_vault),
    || routes!(pods::get, pods::put, pods::delete),
    || routes!(pods::kubelet, pods::put_kubelet),
    || routes!(witness::label),
    || routes!(witness::list),
    || routes!(witness::put, witness::delete),
    || routes!(tasks::list),
    || routes!(tasks::get, tasks::cancel),
    || routes!(watch::events),
    || routes!(watch::metrics),
    || routes!(watch::traffic),
];

pub fn router(api: Api, extra: Extra) -> Router {
    let mut router = extra.router;
    for route in ROUTES {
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

pub struct Refused(Problem);

impl<E: Into<Problem>> From<E> for Refused {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        let media_type = [(CONTENT_TYPE, PROBLEM_MEDIA_TYPE)];
        // The audit reads the code.
        (
            status,
            media_type,
            challenge,
            Extension(self.0.code),
            Json(self.0),
        )
            .into_response()
    }
}

/// The agent answers
#[utoipa::path(get, path = "/healthz", responses((status = OK, body = Object)))]
async fn healthy() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

/// No node is still loading
#[utoipa::path(get, path = "/readyz", responses((status = OK, body = Object)))]
async fn ready(State(agent): Shared) -> Answer<Json<Value>> {
    agent.ready().await?;
    Ok(healthy().await)
}

/// This document
#[utoipa::path(get, path = "/v1/openapi.json", responses((status = OK, body = Object)))]
async fn document(Extension(extra): Extension<Document>) -> Json<Value> {
    Json(openapi::complete(&own_document().merge_from(extra())))
}

fn own_document() -> utoipa::openapi::OpenApi {
    let outline = OpenApiRouter::with_openapi(openapi::Outline::openapi());
    let documented = ROUTES
        .iter()
        .fold(outline, |all, route| all.routes(route()));
    documented.into_openapi()
}

async fn unknown(uri: Uri) -> Refused {
    Code::NotFound
        .because(format!(
            "there is no route {}; start from /v1/nodes or /v1/volumes",
            uri.path()
        ))
        .into()
}

async fn wrong_method(method: Method, uri: Uri) -> Refused {
    Code::MethodNotAllowed
        .because(format!(
            "{} does not take {method}; use a method from the Allow header",
            uri.path()
        ))
        .into()
}
