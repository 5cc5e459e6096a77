//! The routes by which the controller has one agent fetch a snapshot from another.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use davit_api::chunks::ChunkState;
use davit_api::replication::{MAX_FETCH_CHUNKS, ReceiveSpec, SendSession, SnapshotDiff};
use davit_api::snapshot_copy::{SnapshotCopy, SnapshotKey};
use davit_api::{Code, Name, Origin, Task};
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

use super::extract::{Body, Nothing, Path, Query};
use super::{Answer, Shared};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Stretch {
    first: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Parcel {
    /// Up to four, with commas between them.
    numbers: String,
}

/// Let another agent fetch a snapshot
#[utoipa::path(post, path = "/v1/volumes/{name}/shipments",
    request_body = SnapshotDiff, responses((status = OK, body = SendSession)))]
pub async fn open(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
    Body(difference): Body<SnapshotDiff>,
) -> Answer<Json<SendSession>> {
    Ok(Json(agent.open_shipment(name, difference).await?))
}

/// Say which of a shipment's next 1024 chunks have changed. Its ticket serves as the token
#[utoipa::path(get, path = "/v1/shipments/{id}/survey",
    params(Stretch), responses((status = OK, body = Vec<String>)))]
pub async fn survey(
    State(agent): Shared,
    Path(id): Path<Uuid>,
    Query(Stretch { first }): Query<Stretch>,
) -> Answer<Json<Vec<ChunkState>>> {
    Ok(Json(agent.shipments.get(id)?.survey(first).await?))
}

/// Read chunks of a shipment as they are stored. Its ticket serves as the token
#[utoipa::path(get, path = "/v1/shipments/{id}/chunks", params(Parcel),
    responses((status = OK, content_type = "application/octet-stream", body = String)))]
pub async fn chunks(
    State(agent): Shared,
    Path(id): Path<Uuid>,
    Query(Parcel { numbers }): Query<Parcel>,
) -> Answer<Vec<u8>> {
    let chunks: Result<Vec<u64>, _> = numbers.split(',').map(str::parse).collect();
    let chunks = (chunks.ok().filter(|it| it.len() <= MAX_FETCH_CHUNKS)).ok_or_else(|| {
        Code::InvalidField.because(format!(
            "give 1 to {MAX_FETCH_CHUNKS} `numbers`, like 0,1,7"
        ))
    })?;
    Ok(agent.shipments.get(id)?.read(&chunks).await?)
}

/// Start to make a standby volume equal to another agent's shipment
#[utoipa::path(put, path = "/v1/volumes/{name}/delivery",
    request_body = ReceiveSpec, responses((status = OK, body = Task)))]
pub async fn deliver(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
    Body(delivery): Body<ReceiveSpec>,
) -> Answer<Json<Task>> {
    Ok(Json(agent.deliver(&name, delivery).await?.view()))
}

/// Stop any delivery to the volume, and wait until it writes no more
#[utoipa::path(post, path = "/v1/volumes/{name}/delivery/stop", responses((status = NO_CONTENT)))]
pub async fn stop(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
) -> Answer<StatusCode> {
    agent.stop_deliveries(&name, None).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The key that a copy of a snapshot needs
#[utoipa::path(post, path = "/v1/volumes/{name}/snapshots/{snapshot}/key",
    responses((status = OK, body = SnapshotKey)))]
pub async fn snapshot_key(
    State(agent): Shared,
    Path((volume, snapshot)): Path<(Name, Name)>,
    _: Query<Nothing>,
) -> Answer<Json<SnapshotKey>> {
    Ok(Json(
        agent.snapshot_key(&Origin { volume, snapshot }).await?,
    ))
}

/// Start to give the node a copy of another agent's snapshot, whose volume is gone
#[utoipa::path(post, path = "/v1/nodes/{name}/snapshots",
    request_body = SnapshotCopy, responses((status = OK, body = Task)))]
pub async fn copy_snapshot(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
    Body(copy): Body<SnapshotCopy>,
) -> Answer<Json<Task>> {
    Ok(Json(agent.copy_snapshot(name, copy)?.view()))
}
