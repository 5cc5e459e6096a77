//! `/v1/backups`. All are POSTs, since each call brings the store's credentials in its body.

use std::collections::HashSet;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::backup::{Backup, BackupLocation, BackupQuery, BackupSpec, RestoreSpec};
use davit_api::{Operation, Volume};
use uuid::Uuid;

use super::extract::{Body, Nothing, Path, Query};
use super::tasks::Wait;
use super::{Answer, Shared};

/// Back a volume or snapshot up, or resume its interrupted backup
#[utoipa::path(post, path = "/v1/backups",
    params(Wait), request_body = BackupSpec, responses((status = OK, body = Backup)))]
pub async fn create(
    State(agent): Shared,
    Query(wait): Query<Wait>,
    Body(spec): Body<BackupSpec>,
) -> Answer<Response> {
    let (id, volume) = (spec.id.unwrap_or_else(Uuid::new_v4), spec.volume.clone());
    let tasks = agent.tasks.clone();
    let work = async move |task| agent.back_up(spec, task).await;
    let task = tasks.spawn_or_join(id, Operation::CreateBackup, volume, work)?;
    wait.answer(task).await
}

/// List a store's backups, oldest first
#[utoipa::path(post, path = "/v1/backups/list",
    request_body = BackupQuery, responses((status = OK, body = Vec<Backup>)))]
pub async fn list(
    State(agent): Shared,
    _: Query<Nothing>,
    Body(query): Body<BackupQuery>,
) -> Answer<Json<Vec<Backup>>> {
    let bucket = agent.bucket(&query.store)?;
    let describe = query.describe.map(HashSet::from_iter);
    let backups = bucket.overview(query.volume.as_ref(), query.unfinished, describe.as_ref());
    Ok(Json(backups.await?))
}

/// Read and check every object of a backup
#[utoipa::path(post, path = "/v1/backups/{id}/verify",
    params(Wait), request_body = BackupLocation, responses((status = OK, body = Backup)))]
pub async fn verify(
    State(agent): Shared,
    Path(id): Path<Uuid>,
    Query(wait): Query<Wait>,
    Body(BackupLocation { store, task_id }): Body<BackupLocation>,
) -> Answer<Response> {
    let bucket = agent.bucket(&store)?;
    let (task_id, tasks) = (task_id.unwrap_or_else(Uuid::new_v4), agent.tasks.clone());
    let work = async move |task| agent.verify_backup(bucket, id, task).await;
    let task = tasks.spawn_or_join(task_id, Operation::VerifyBackup, id.into(), work)?;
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
) -> Answer<Response> {
    let (id, name) = (spec.uuid.unwrap_or_else(Uuid::new_v4), spec.name.clone());
    let tasks = agent.tasks.clone();
    let work = async move |task| agent.restore(backup, spec, task).await;
    let task = tasks.spawn_or_join(id, Operation::RestoreBackup, name, work)?;
    wait.answer(task).await
}

/// Delete a backup. Every other one stays whole
#[utoipa::path(post, path = "/v1/backups/{id}/delete",
    params(Wait), request_body = BackupLocation, responses((status = NO_CONTENT)))]
pub async fn delete(
    State(agent): Shared,
    Path(id): Path<Uuid>,
    Query(wait): Query<Wait>,
    Body(BackupLocation { store, task_id }): Body<BackupLocation>,
) -> Answer<Response> {
    let bucket = agent.bucket(&store)?;
    let (task_id, tasks) = (task_id.unwrap_or_else(Uuid::new_v4), agent.tasks.clone());
    let work = async move |task| agent.delete_backup(bucket, id, task).await;
    let task = tasks.spawn_or_join(task_id, Operation::DeleteBackup, id.into(), work)?;
    wait.answer(task).await
}
