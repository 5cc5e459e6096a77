//! `/v1/backups`. All are POSTs, since each call brings the store's credentials in its body.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::backup::{Backup, BackupLocation, BackupQuery, BackupSpec, RestoreSpec};
use davit_api::{Operation, Volume};
use uuid::Uuid;

use super::Shared;
use super::tasks::Wait;
use crate::http::ApiResult;
use crate::http::extract::{Body, NoQuery, Path, Query};

/// Back a volume or snapshot up, or resume its interrupted backup
#[utoipa::path(post, path = "/v1/backups",
    params(Wait), request_body = BackupSpec, responses((status = OK, body = Backup)))]
pub async fn create(
    State(agent): Shared,
    Query(wait): Query<Wait>,
    Body(spec): Body<BackupSpec>,
) -> ApiResult<Response> {
    let (id, volume) = (spec.id.unwrap_or_else(Uuid::new_v4), spec.volume.clone());
    let work = async move |_, task| agent.backups.create(spec, task).await;
    let task = agent
        .tasks
        .spawn_or_join(id, Operation::CreateBackup, volume, work)?;
    wait.answer(task).await
}

/// List a store's backups, oldest first
#[utoipa::path(post, path = "/v1/backups/list",
    request_body = BackupQuery, responses((status = OK, body = Vec<Backup>)))]
pub async fn list(
    State(agent): Shared,
    _: Query<NoQuery>,
    Body(query): Body<BackupQuery>,
) -> ApiResult<Json<Vec<Backup>>> {
    Ok(Json(agent.backups.list(query).await?))
}

/// Read and check every object of a backup
#[utoipa::path(post, path = "/v1/backups/{id}/verify",
    params(Wait), request_body = BackupLocation, responses((status = OK, body = Backup)))]
pub async fn verify(
    State(agent): Shared,
    Path(backup): Path<Uuid>,
    Query(wait): Query<Wait>,
    Body(BackupLocation { store, task_id }): Body<BackupLocation>,
) -> ApiResult<Response> {
    let bucket = agent.backups.bucket(&store)?;
    let id = task_id.unwrap_or_else(Uuid::new_v4);
    let work = async move |_, task| agent.backups.verify(bucket, backup, task).await;
    let task = agent
        .tasks
        .spawn_or_join(id, Operation::VerifyBackup, backup.into(), work)?;
    wait.answer(task).await
}

/// Make a new volume from a backup
#[utoipa::path(post, path = "/v1/backups/{id}/restore",
    params(Wait), request_body = RestoreSpec, responses((status = OK, body = Volume)))]
pub async fn restore(
    State(agent): Shared,
    Path(backup): Path<Uuid>,
    Query(wait): Query<Wait>,
    Body(spec): Body<RestoreSpec>,
) -> ApiResult<Response> {
    let (id, name) = (spec.uuid.unwrap_or_else(Uuid::new_v4), spec.name.clone());
    let work = async move |_, task| agent.restores.restore(backup, spec, &task).await;
    let task = agent
        .tasks
        .spawn_or_join(id, Operation::RestoreBackup, name, work)?;
    wait.answer(task).await
}

/// Delete a backup. Every other one stays complete
#[utoipa::path(post, path = "/v1/backups/{id}/delete",
    params(Wait), request_body = BackupLocation, responses((status = NO_CONTENT)))]
pub async fn delete(
    State(agent): Shared,
    Path(backup): Path<Uuid>,
    Query(wait): Query<Wait>,
    Body(BackupLocation { store, task_id }): Body<BackupLocation>,
) -> ApiResult<Response> {
    let bucket = agent.backups.bucket(&store)?;
    let id = task_id.unwrap_or_else(Uuid::new_v4);
    let work = async move |_, task| agent.backups.delete(bucket, backup, task).await;
    let task = agent
        .tasks
        .spawn_or_join(id, Operation::DeleteBackup, backup.into(), work)?;
    wait.answer(task).await
}
