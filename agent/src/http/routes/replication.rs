//! The routes by which the controller has one agent fetch a snapshot from another.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use davit_api::chunks::ChunkState;
use davit_api::replication::{MAX_FETCH_CHUNKS, ReceiveSpec, SendSession, SnapshotDiff};
use davit_api::snapshot_copy::{SnapshotCopy, SnapshotKey};
use davit_api::{Code, Name, Operation, Origin, Task};
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

use super::Shared;
use crate::http::ApiResult;
use crate::http::extract::{Body, NoQuery, Path, Query};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DiffQuery {
    first: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ChunksQuery {
    /// Up to four, with commas between them.
    numbers: String,
}

/// Let another agent fetch a snapshot
#[utoipa::path(post, path = "/v1/volumes/{name}/shipments",
    request_body = SnapshotDiff, responses((status = OK, body = SendSession)))]
pub async fn open(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<NoQuery>,
    Body(diff): Body<SnapshotDiff>,
) -> ApiResult<Json<SendSession>> {
    Ok(Json(agent.sender.open(name, diff).await?))
}

/// Say which of a send session's next 1024 chunks have changed. Its ticket serves as the token
#[utoipa::path(get, path = "/v1/shipments/{id}/survey",
    params(DiffQuery), responses((status = OK, body = Vec<String>)))]
pub async fn diff(
    State(agent): Shared,
    Path(id): Path<Uuid>,
    Query(DiffQuery { first }): Query<DiffQuery>,
) -> ApiResult<Json<Vec<ChunkState>>> {
    Ok(Json(agent.sender.reader(id)?.diff(first).await?))
}

/// Read chunks of a send session as they are stored. Its ticket serves as the token
#[utoipa::path(get, path = "/v1/shipments/{id}/chunks", params(ChunksQuery),
    responses((status = OK, content_type = "application/octet-stream", body = String)))]
pub async fn chunks(
    State(agent): Shared,
    Path(id): Path<Uuid>,
    Query(ChunksQuery { numbers }): Query<ChunksQuery>,
) -> ApiResult<Vec<u8>> {
    let chunks: Result<Vec<u64>, _> = numbers.split(',').map(str::parse).collect();
    let chunks = (chunks.ok().filter(|it| it.len() <= MAX_FETCH_CHUNKS)).ok_or_else(|| {
        Code::InvalidField.because(format!(
            "give 1 to {MAX_FETCH_CHUNKS} `numbers`, like 0,1,7"
        ))
    })?;
    Ok(agent.sender.reader(id)?.read(&chunks).await?)
}

/// Start to make a standby volume equal to another agent's snapshot
#[utoipa::path(put, path = "/v1/volumes/{name}/delivery",
    request_body = ReceiveSpec, responses((status = OK, body = Task)))]
pub async fn receive(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<NoQuery>,
    Body(spec): Body<ReceiveSpec>,
) -> ApiResult<Json<Task>> {
    Ok(Json(agent.receiver.start(&name, spec).await?.view()))
}

/// Stop any receive into the volume, and wait until it writes no more
#[utoipa::path(post, path = "/v1/volumes/{name}/delivery/stop", responses((status = NO_CONTENT)))]
pub async fn stop(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<NoQuery>,
) -> ApiResult<StatusCode> {
    agent.receiver.stop(&name, None).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The key that a copy of a snapshot needs
#[utoipa::path(post, path = "/v1/volumes/{name}/snapshots/{snapshot}/key",
    responses((status = OK, body = SnapshotKey)))]
pub async fn snapshot_key(
    State(agent): Shared,
    Path((volume, snapshot)): Path<(Name, Name)>,
    _: Query<NoQuery>,
) -> ApiResult<Json<SnapshotKey>> {
    let path = Origin { volume, snapshot };
    Ok(Json(agent.snapshots.key(&path).await?))
}

/// Start to give the node a copy of another agent's snapshot, whose volume is gone
#[utoipa::path(post, path = "/v1/nodes/{name}/snapshots",
    request_body = SnapshotCopy, responses((status = OK, body = Task)))]
pub async fn copy_snapshot(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<NoQuery>,
    Body(copy): Body<SnapshotCopy>,
) -> ApiResult<Json<Task>> {
    agent.registry.node(&name)?;
    let (id, target) = (copy.id, Name::from(copy.snapshot.uuid));
    let work = async move |_, task| agent.snapshot_copies.copy(name, copy, task).await;
    let task = (agent.tasks).spawn_once(id, Operation::CopySnapshot, target, work)?;
    Ok(Json(task.view()))
}
