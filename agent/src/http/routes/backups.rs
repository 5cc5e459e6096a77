//! `/v1/backups`. All are POSTs, since each call brings the store's credentials in its body.

use axum::Json;
use davit_api::backup::{Backup, BackupLocation, BackupQuery, BackupSpec, RestoreSpec};
use davit_api::{Operation, Volume};
use uuid::Uuid;

use super::tasks::answer;
use crate::Agent;
use crate::http::ApiResult;
use crate::http::extract::{Body, Path};
use crate::http::query::{NoQuery, Wait};
use crate::tasks::TaskId;

/// Back a volume or snapshot up, or resume its interrupted backup
#[utoipa::path(post, path = "/v1/backups",
    params(Wait), request_body = BackupSpec, responses((status = OK, body = Backup)))]
pub async fn create(
    Agent { backups, tasks, .. }: Agent,
    query: Wait,
    Body(spec): Body<BackupSpec>,
) -> ApiResult {
    let id = TaskId::WhileRunning(spec.id.unwrap_or_else(Uuid::new_v4));
    let volume = spec.volume.clone();
    let work = async move |_, task| backups.create(spec, task).await;
    let task = tasks.spawn_as(id, Operation::CreateBackup, volume, work)?;
    answer(task, query.wait).await
}

/// List a store's backups, oldest first
#[utoipa::path(post, path = "/v1/backups/list",
    request_body = BackupQuery, responses((status = OK, body = Vec<Backup>)))]
pub async fn list(
    agent: Agent,
    _: NoQuery,
    Body(query): Body<BackupQuery>,
) -> ApiResult<Json<Vec<Backup>>> {
    Ok(Json(agent.backups.list(query).await?))
}

/// Read and check every object of a backup
#[utoipa::path(post, path = "/v1/backups/{id}/verify",
    params(Wait), request_body = BackupLocation, responses((status = OK, body = Backup)))]
pub async fn verify(
    Agent { backups, tasks, .. }: Agent,
    Path(backup): Path<Uuid>,
    query: Wait,
    Body(BackupLocation { store, task_id }): Body<BackupLocation>,
) -> ApiResult {
    let bucket = backups.bucket(&store)?;
    let id = TaskId::WhileRunning(task_id.unwrap_or_else(Uuid::new_v4));
    let work = async move |_, task| backups.verify(bucket, backup, task).await;
    let task = tasks.spawn_as(id, Operation::VerifyBackup, backup.into(), work)?;
    answer(task, query.wait).await
}

/// Make a new volume from a backup
#[utoipa::path(post, path = "/v1/backups/{id}/restore",
    params(Wait), request_body = RestoreSpec, responses((status = OK, body = Volume)))]
pub async fn restore(
    Agent { backups, tasks, .. }: Agent,
    Path(backup): Path<Uuid>,
    query: Wait,
    Body(spec): Body<RestoreSpec>,
) -> ApiResult {
    let id = TaskId::WhileRunning(spec.uuid.unwrap_or_else(Uuid::new_v4));
    let name = spec.name.clone();
    let work = async move |_, task| backups.restore(backup, spec, &task).await;
    let task = tasks.spawn_as(id, Operation::RestoreBackup, name, work)?;
    answer(task, query.wait).await
}

/// Delete a backup. Every other one stays complete
#[utoipa::path(post, path = "/v1/backups/{id}/delete",
    params(Wait), request_body = BackupLocation, responses((status = NO_CONTENT)))]
pub async fn delete(
    Agent { backups, tasks, .. }: Agent,
    Path(backup): Path<Uuid>,
    query: Wait,
    Body(BackupLocation { store, task_id }): Body<BackupLocation>,
) -> ApiResult {
    let bucket = backups.bucket(&store)?;
    let id = TaskId::WhileRunning(task_id.unwrap_or_else(Uuid::new_v4));
    let work = async move |_, task| backups.delete(bucket, backup, task).await;
    let task = tasks.spawn_as(id, Operation::DeleteBackup, backup.into(), work)?;
    answer(task, query.wait).await
}
