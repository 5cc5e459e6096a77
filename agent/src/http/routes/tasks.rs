//! `/v1/tasks`, and the answer of every call that runs as a task.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use davit_api::Task;
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

use super::Shared;
use crate::http::ApiResult;
use crate::http::extract::{NoQuery, Path, Query};
use crate::tasks::TaskHandle;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    pub wait: Option<bool>,
}

impl Wait {
    pub async fn answer(self, handle: TaskHandle) -> ApiResult<Response> {
        if self.wait == Some(false) {
            handle.persist();
            let task = handle.view();
            let location = [(LOCATION, format!("/v1/tasks/{}", task.id))];
            let audited = Extension(handle);
            return Ok((StatusCode::ACCEPTED, location, audited, Json(task)).into_response());
        }
        match handle.finished().await {
            Task {
                error: Some(problem),
                ..
            } => Err(problem.into()),
            Task {
                result: Some(result),
                ..
            } => Ok(Json(result).into_response()),
            _ => Ok(StatusCode::NO_CONTENT.into_response()),
        }
    }
}

/// List recent tasks
#[utoipa::path(get, path = "/v1/tasks", responses((status = OK, body = Vec<Task>)))]
pub async fn list(State(agent): Shared, _: Query<NoQuery>) -> Json<Vec<Task>> {
    Json(agent.tasks.list())
}

/// Read a task, or with `wait=true` wait for its end
#[utoipa::path(get, path = "/v1/tasks/{id}", params(Wait), responses((status = OK, body = Task)))]
pub async fn get(
    State(agent): Shared,
    Path(id): Path<Uuid>,
    Query(query): Query<Wait>,
) -> ApiResult<Json<Task>> {
    let handle = agent.tasks.get(id)?;
    Ok(Json(if query.wait == Some(true) {
        handle.finished().await
    } else {
        handle.view()
    }))
}

/// Cancel a task that has changed nothing yet, an evacuation, a scrub, a backup or a restore
#[utoipa::path(delete, path = "/v1/tasks/{id}", responses((status = OK, body = Task)))]
pub async fn cancel(
    State(agent): Shared,
    Path(id): Path<Uuid>,
    _: Query<NoQuery>,
) -> ApiResult<Json<Task>> {
    Ok(Json(agent.tasks.get(id)?.cancel().await?))
}
