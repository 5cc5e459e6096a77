//! `/v1/tasks`, and the answer of every call that runs as a task.

use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use davit_api::Task;
use uuid::Uuid;

use crate::Agent;
use crate::http::ApiResult;
use crate::http::extract::Path;
use crate::http::query::{NoQuery, Wait};
use crate::tasks::TaskHandle;

/// Waits for the task's outcome, unless the caller has asked not to.
pub async fn answer(handle: TaskHandle, wait: Option<bool>) -> ApiResult {
    if wait == Some(false) {
        handle.persist();
        let task = handle.view();
        let location = [(LOCATION, format!("/v1/tasks/{}", task.id))];
        let audited = Extension(handle);
        return Ok((StatusCode::ACCEPTED, location, audited, Json(task)).into_response());
    }
    let task = handle.finished().await;
    match (task.error, task.result) {
        (Some(problem), _) => Err(problem.into()),
        (None, Some(result)) => Ok(Json(result).into_response()),
        (None, None) => Ok(StatusCode::NO_CONTENT.into_response()),
    }
}

/// List recent tasks
#[utoipa::path(get, path = "/v1/tasks", responses((status = OK, body = Vec<Task>)))]
pub async fn list(agent: Agent, _: NoQuery) -> Json<Vec<Task>> {
    Json(
        agent
            .tasks
            .list()
            .iter()
            .map(|it| Task::clone(it))
            .collect(),
    )
}

/// Read a task, or with `wait=true` wait for its end
#[utoipa::path(get, path = "/v1/tasks/{id}", params(Wait), responses((status = OK, body = Task)))]
pub async fn get(agent: Agent, Path(id): Path<Uuid>, query: Wait) -> ApiResult<Json<Task>> {
    let handle = agent.tasks.get(id)?;
    if query.wait == Some(true) {
        handle.finished().await;
    }
    Ok(Json(handle.view()))
}

/// Cancel a task that has changed nothing yet, an evacuation, a scrub, a backup or a restore
#[utoipa::path(delete, path = "/v1/tasks/{id}", responses((status = OK, body = Task)))]
pub async fn cancel(agent: Agent, Path(id): Path<Uuid>, _: NoQuery) -> ApiResult<Json<Task>> {
    Ok(Json(agent.tasks.get(id)?.cancel().await?))
}
