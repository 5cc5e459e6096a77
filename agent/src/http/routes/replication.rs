//! The routes by which the controller has one agent fetch a snapshot from another.

use axum::Json;
use axum::http::StatusCode;
use davit_api::chunks::ChunkState;
use davit_api::replication::{
    MAX_FETCH_CHUNKS, ReceiveSpec, SendSession, SnapshotCopy, SnapshotDiff, SnapshotKey,
};
use davit_api::{Code, Name, Operation, Origin, Task};
use uuid::Uuid;

use crate::Agent;
use crate::http::ApiResult;
use crate::http::extract::{Body, Path};
use crate::http::query::{ChunksQuery, DiffQuery, NoQuery};
use crate::tasks::TaskId;

/// Let another agent fetch a snapshot
#[utoipa::path(post, path = "/v1/volumes/{name}/shipments",
    request_body = SnapshotDiff, responses((status = OK, body = SendSession)))]
pub async fn open(
    agent: Agent,
    name: Name,
    _: NoQuery,
    Body(diff): Body<SnapshotDiff>,
) -> ApiResult<Json<SendSession>> {
    Ok(Json(agent.sender.open(name, diff).await?))
}

/// Say which of a send session's next 1024 chunks have changed. Its ticket serves as the token
#[utoipa::path(get, path = "/v1/shipments/{id}/survey",
    params(DiffQuery), responses((status = OK, body = Vec<String>)))]
pub async fn diff(
    agent: Agent,
    Path(id): Path<Uuid>,
    DiffQuery { first }: DiffQuery,
) -> ApiResult<Json<Vec<ChunkState>>> {
    Ok(Json(agent.sender.reader(id)?.diff(first).await?))
}

/// Name a chunk before which a send session has no more changes. Its ticket serves as the token
#[utoipa::path(get, path = "/v1/shipments/{id}/next",
    params(DiffQuery), responses((status = OK, body = u64)))]
pub async fn skip_unchanged(
    agent: Agent,
    Path(id): Path<Uuid>,
    DiffQuery { first }: DiffQuery,
) -> ApiResult<Json<u64>> {
    Ok(Json(agent.sender.reader(id)?.skip_unchanged(first).await))
}

/// Read chunks of a send session as they are stored. Its ticket serves as the token
#[utoipa::path(get, path = "/v1/shipments/{id}/chunks", params(ChunksQuery),
    responses((status = OK, content_type = "application/octet-stream", body = String)))]
pub async fn chunks(
    agent: Agent,
    Path(id): Path<Uuid>,
    ChunksQuery { numbers }: ChunksQuery,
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
    agent: Agent,
    name: Name,
    _: NoQuery,
    Body(spec): Body<ReceiveSpec>,
) -> ApiResult<Json<Task>> {
    Ok(Json(agent.receiver.start(&name, spec).await?.view()))
}

/// Stop any receive into the volume, and wait until it writes no more
#[utoipa::path(post, path = "/v1/volumes/{name}/delivery/stop", responses((status = NO_CONTENT)))]
pub async fn stop(agent: Agent, name: Name, _: NoQuery) -> ApiResult<StatusCode> {
    agent.receiver.stop(&name, None).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The key that a copy of a snapshot needs
#[utoipa::path(post, path = "/v1/volumes/{name}/snapshots/{snapshot}/key",
    responses((status = OK, body = SnapshotKey)))]
pub async fn snapshot_key(agent: Agent, path: Origin, _: NoQuery) -> ApiResult<Json<SnapshotKey>> {
    Ok(Json(agent.keys.of_snapshot(&path).await?))
}

/// Start to give the node a copy of another agent's snapshot, whose volume is gone
#[utoipa::path(post, path = "/v1/nodes/{name}/snapshots",
    request_body = SnapshotCopy, responses((status = OK, body = Task)))]
pub async fn copy_snapshot(
    agent: Agent,
    name: Name,
    _: NoQuery,
    Body(copy): Body<SnapshotCopy>,
) -> ApiResult<Json<Task>> {
    agent.registry.node(&name)?;
    let (receiver, tasks) = (agent.receiver, agent.tasks);
    let (id, target) = (TaskId::Once(copy.id), Name::from(copy.snapshot.uuid));
    let work = async move |_, task| receiver.copy_snapshot(name, copy, task).await;
    let task = tasks.spawn_as(id, Operation::CopySnapshot, target, work)?;
    Ok(Json(task.view()))
}
