//! The routes of the API. Handlers only read requests and shape answers.

mod extract;
mod nodes;
mod tasks;
mod volumes;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, delete, get, post};
use axum::{Json, Router};
use davit_api::{Code, MAX_BODY_SIZE, PROBLEM_MEDIA_TYPE, Problem};
use serde_json::{Value, json};

use crate::agent::Agent;

type Shared = State<Arc<Agent>>;
type Answer<T> = Result<T, Refused>;

const UNSUPPORTED_ROUTES: [&str; 9] = [
    "/metrics",
    "/snode/{*rest}",
    "/v1/events",
    "/v1/host",
    "/v1/nodes/{name}/resume",
    "/v1/nodes/{name}/suspend",
    "/v1/openapi.json",
    "/v1/volumes/{name}/snapshots",
    "/v1/volumes/{name}/snapshots/{snapshot}",
];

pub fn router(agent: Arc<Agent>) -> Router {
    let routes = Router::new()
        .route("/healthz", get(healthy))
        .route("/readyz", get(ready))
        .route("/v1/plan", post(nodes::plan))
        .route("/v1/nodes", get(nodes::list))
        .route(
            "/v1/nodes/{name}",
            get(nodes::get).put(nodes::put).delete(nodes::delete),
        )
        .route("/v1/nodes/{name}/shutdown", post(nodes::shut_down))
        .route("/v1/nodes/{name}/restart", post(nodes::restart))
        .route("/v1/nodes/{name}/logs", get(nodes::logs))
        .route("/v1/nodes/{name}/drives", get(nodes::drives))
        .route("/v1/nodes/{name}/drives/{id}", delete(nodes::remove_drive))
        .route("/v1/volumes", get(volumes::list))
        .route(
            "/v1/volumes/{name}",
            get(volumes::get).put(volumes::put).delete(volumes::delete),
        )
        .route("/v1/tasks", get(tasks::list))
        .route("/v1/tasks/{id}", get(tasks::get).delete(tasks::cancel))
        .method_not_allowed_fallback(wrong_method);
    UNSUPPORTED_ROUTES
        .iter()
        .fold(routes, |routes, path| routes.route(path, any(unsupported)))
        .fallback(unknown)
        .layer(DefaultBodyLimit::max(MAX_BODY_SIZE))
        .with_state(agent)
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
        (status, [(CONTENT_TYPE, PROBLEM_MEDIA_TYPE)], Json(self.0)).into_response()
    }
}

async fn healthy() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

async fn ready(State(agent): Shared) -> Answer<Json<Value>> {
    agent.ready().await?;
    Ok(healthy().await)
}

async fn unknown(uri: Uri) -> Refused {
    Code::NotFound
        .because(format!(
            "there is no route {}; start from /v1/nodes or /v1/volumes",
            uri.path()
        ))
        .into()
}

async fn unsupported(uri: Uri) -> Refused {
    Code::NotSupported
        .because(format!("this release does not support {}", uri.path()))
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
