//! `/v1/snapshots`, and the snapshots below `/v1/volumes`.

use axum::Json;
use davit_api::{Name, Operation, Origin, Snapshot, SnapshotSpec, Volume};

use super::tasks::answer;
use crate::Agent;
use crate::http::ApiResult;
use crate::http::extract::Body;
use crate::http::query::{Create, Force, NoQuery, Wait};

/// List all snapshots
#[utoipa::path(get, path = "/v1/snapshots", responses((status = OK, body = Vec<Snapshot>)))]
pub async fn list(agent: Agent, _: NoQuery) -> Json<Vec<Snapshot>> {
    Json(agent.snapshots.list().await)
}

/// List a volume's snapshots
#[utoipa::path(get, path = "/v1/volumes/{name}/snapshots", responses((status = OK, body = Vec<Snapshot>)))]
pub async fn of_volume(agent: Agent, name: Name, _: NoQuery) -> ApiResult<Json<Vec<Snapshot>>> {
    Ok(Json(agent.snapshots.of_volume(&name).await?))
}

/// Read a snapshot
#[utoipa::path(get, path = "/v1/volumes/{name}/snapshots/{snapshot}", responses((status = OK, body = Snapshot)))]
pub async fn get(agent: Agent, path: Origin, _: NoQuery) -> ApiResult<Json<Snapshot>> {
    Ok(Json(agent.registry.snapshot(&path).await?))
}

/// Take a snapshot, unless it exists
#[utoipa::path(put, path = "/v1/volumes/{name}/snapshots/{snapshot}",
    params(Create), request_body = SnapshotSpec, responses((status = OK, body = Snapshot)))]
pub async fn put(agent: Agent, path: Origin, query: Create, _: Body<SnapshotSpec>) -> ApiResult {
    let if_exists = query.if_exists();
    let target = path.volume.clone();
    let work = async move |_, task| agent.snapshots.put(&path, if_exists, &task).await;
    let task = agent.tasks.spawn(Operation::PutSnapshot, target, work);
    answer(task, query.wait).await
}

/// Delete a snapshot. Its volume and its clones keep their data
#[utoipa::path(delete, path = "/v1/volumes/{name}/snapshots/{snapshot}",
    params(Wait), responses((status = NO_CONTENT)))]
pub async fn delete(agent: Agent, path: Origin, query: Wait) -> ApiResult {
    let target = path.volume.clone();
    let work = async move |_, task| agent.snapshots.delete(&path, &task).await;
    let task = agent.tasks.spawn(Operation::DeleteSnapshot, target, work);
    answer(task, query.wait).await
}

/// Give a volume that has no client the content of its snapshot
#[utoipa::path(post, path = "/v1/volumes/{name}/snapshots/{snapshot}/revert",
    params(Force), responses((status = OK, body = Volume)))]
pub async fn revert(agent: Agent, path: Origin, query: Force) -> ApiResult {
    let force = query.force == Some(true);
    let target = path.volume.clone();
    let work = async move |_, task| agent.snapshots.revert(&path, force, &task).await;
    let task = agent.tasks.spawn(Operation::RevertVolume, target, work);
    answer(task, query.wait).await
}
