//! `/v1/volumes`.

use axum::Json;
use davit_api::{Name, Operation, Volume, VolumeChange, VolumeSpec};

use super::tasks::answer;
use crate::Agent;
use crate::http::ApiResult;
use crate::http::extract::Body;
use crate::http::query::{Create, Force, NoQuery, Wait};
use crate::plan::volume::ValidSpec;

/// List the volumes
#[utoipa::path(get, path = "/v1/volumes", responses((status = OK, body = Vec<Volume>)))]
pub async fn list(agent: Agent, _: NoQuery) -> Json<Vec<Volume>> {
    Json(agent.volumes.list().await)
}

/// Read a volume
#[utoipa::path(get, path = "/v1/volumes/{name}", responses((status = OK, body = Volume)))]
pub async fn get(agent: Agent, name: Name, _: NoQuery) -> ApiResult<Json<Volume>> {
    Ok(Json(agent.registry.volume(&name).await?))
}

/// Create a volume, or bring it to this spec
#[utoipa::path(put, path = "/v1/volumes/{name}",
    params(Create), request_body = VolumeSpec, responses((status = OK, body = Volume)))]
pub async fn put(
    agent: Agent,
    name: Name,
    query: Create,
    Body(spec): Body<VolumeSpec>,
) -> ApiResult {
    let if_exists = query.if_exists();
    let spec = ValidSpec::try_from(spec)?;
    let work = async move |name, task| agent.volumes.put(&name, spec, if_exists, &task).await;
    let task = agent.tasks.spawn(Operation::PutVolume, name, work);
    answer(task, query.wait).await
}

/// Change some of a volume's settings, and keep the rest
#[utoipa::path(patch, path = "/v1/volumes/{name}",
    params(Wait), request_body = VolumeChange, responses((status = OK, body = Volume)))]
pub async fn change(
    agent: Agent,
    name: Name,
    query: Wait,
    Body(change): Body<VolumeChange>,
) -> ApiResult {
    let work = async move |name, task| agent.volumes.change(&name, change, &task).await;
    let task = agent.tasks.spawn(Operation::PutVolume, name, work);
    answer(task, query.wait).await
}

/// Delete a volume that has no client, and its data. Its snapshots stay
#[utoipa::path(delete, path = "/v1/volumes/{name}", params(Force), responses((status = NO_CONTENT)))]
pub async fn delete(agent: Agent, name: Name, query: Force) -> ApiResult {
    let force = query.force == Some(true);
    let work = async move |name, task| agent.volumes.delete(&name, force, &task).await;
    let task = agent.tasks.spawn(Operation::DeleteVolume, name, work);
    answer(task, query.wait).await
}
