//! `/v1/snapshots`, and the snapshots below `/v1/volumes`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::{Name, Operation, Origin, Snapshot, SnapshotSpec, Volume};

use super::Shared;
use super::query::{Create, Force};
use super::tasks::Wait;
use crate::http::ApiResult;
use crate::http::extract::{Body, NoQuery, Path, Query};

/// List all snapshots
#[utoipa::path(get, path = "/v1/snapshots", responses((status = OK, body = Vec<Snapshot>)))]
pub async fn list(State(agent): Shared, _: Query<NoQuery>) -> Json<Vec<Snapshot>> {
    Json(agent.snapshots.list().await)
}

/// List a volume's snapshots
#[utoipa::path(get, path = "/v1/volumes/{name}/snapshots", responses((status = OK, body = Vec<Snapshot>)))]
pub async fn of_volume(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<NoQuery>,
) -> ApiResult<Json<Vec<Snapshot>>> {
    Ok(Json(agent.snapshots.of_volume(&name).await?))
}

/// Read a snapshot
#[utoipa::path(get, path = "/v1/volumes/{name}/snapshots/{snapshot}", responses((status = OK, body = Snapshot)))]
pub async fn get(
    State(agent): Shared,
    Path((volume, snapshot)): Path<(Name, Name)>,
    _: Query<NoQuery>,
) -> ApiResult<Json<Snapshot>> {
    let path = Origin { volume, snapshot };
    Ok(Json(agent.registry.snapshot(&path).await?))
}

/// Take a snapshot, unless it exists
#[utoipa::path(put, path = "/v1/volumes/{name}/snapshots/{snapshot}",
    params(Create), request_body = SnapshotSpec, responses((status = OK, body = Snapshot)))]
pub async fn put(
    State(agent): Shared,
    Path((volume, snapshot)): Path<(Name, Name)>,
    Query(query): Query<Create>,
    _: Body<SnapshotSpec>,
) -> ApiResult<Response> {
    let (wait, if_exists) = query.split();
    let (target, path) = (volume.clone(), Origin { volume, snapshot });
    let work = async move |_, task| agent.snapshots.put(&path, if_exists, &task).await;
    let task = agent.tasks.spawn(Operation::PutSnapshot, target, work);
    wait.answer(task).await
}

/// Delete a snapshot. Its volume and its clones keep their data
#[utoipa::path(delete, path = "/v1/volumes/{name}/snapshots/{snapshot}",
    params(Wait), responses((status = NO_CONTENT)))]
pub async fn delete(
    State(agent): Shared,
    Path((volume, snapshot)): Path<(Name, Name)>,
    Query(wait): Query<Wait>,
) -> ApiResult<Response> {
    let (target, path) = (volume.clone(), Origin { volume, snapshot });
    let work = async move |_, task| agent.snapshots.delete(&path, &task).await;
    let task = agent.tasks.spawn(Operation::DeleteSnapshot, target, work);
    wait.answer(task).await
}

/// Give a volume that has no client the content of its snapshot
#[utoipa::path(post, path = "/v1/volumes/{name}/snapshots/{snapshot}/revert",
    params(Force), responses((status = OK, body = Volume)))]
pub async fn revert(
    State(agent): Shared,
    Path((volume, snapshot)): Path<(Name, Name)>,
    Query(query): Query<Force>,
) -> ApiResult<Response> {
    let (wait, force) = query.split();
    let (target, path) = (volume.clone(), Origin { volume, snapshot });
    let work = async move |_, task| agent.snapshots.revert(&path, force, &task).await;
    let task = agent.tasks.spawn(Operation::RevertVolume, target, work);
    wait.answer(task).await
}
