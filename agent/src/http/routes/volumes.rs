//! `/v1/volumes`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::{Name, Operation, Volume, VolumeChange, VolumeSpec};

use super::Shared;
use super::query::{Create, Force};
use super::tasks::Wait;
use crate::http::ApiResult;
use crate::http::extract::{Body, NoQuery, Path, Query};
use crate::plan::volume::ValidSpec;

/// List the volumes
#[utoipa::path(get, path = "/v1/volumes", responses((status = OK, body = Vec<Volume>)))]
pub async fn list(State(agent): Shared, _: Query<NoQuery>) -> Json<Vec<Volume>> {
    Json(agent.volumes.list().await)
}

/// Read a volume
#[utoipa::path(get, path = "/v1/volumes/{name}", responses((status = OK, body = Volume)))]
pub async fn get(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<NoQuery>,
) -> ApiResult<Json<Volume>> {
    Ok(Json(agent.registry.volume(&name).await?))
}

/// Create a volume, or bring it to this spec
#[utoipa::path(put, path = "/v1/volumes/{name}",
    params(Create), request_body = VolumeSpec, responses((status = OK, body = Volume)))]
pub async fn put(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<Create>,
    Body(spec): Body<VolumeSpec>,
) -> ApiResult<Response> {
    let (wait, if_exists) = query.split();
    let spec = ValidSpec::try_from(spec)?;
    let work = async move |name, task| agent.volumes.put(&name, spec, if_exists, &task).await;
    let task = agent.tasks.spawn(Operation::PutVolume, name, work);
    wait.answer(task).await
}

/// Change some of a volume's settings, and keep the rest
#[utoipa::path(patch, path = "/v1/volumes/{name}",
    params(Wait), request_body = VolumeChange, responses((status = OK, body = Volume)))]
pub async fn change(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
    Body(change): Body<VolumeChange>,
) -> ApiResult<Response> {
    let work = async move |name, task| agent.volumes.change(&name, change, &task).await;
    let task = agent.tasks.spawn(Operation::PutVolume, name, work);
    wait.answer(task).await
}

/// Delete a volume that has no client, and its data. Its snapshots stay
#[utoipa::path(delete, path = "/v1/volumes/{name}", params(Force), responses((status = NO_CONTENT)))]
pub async fn delete(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<Force>,
) -> ApiResult<Response> {
    let (wait, force) = query.split();
    let work = async move |name, task| agent.volumes.delete(&name, force, &task).await;
    let task = agent.tasks.spawn(Operation::DeleteVolume, name, work);
    wait.answer(task).await
}
