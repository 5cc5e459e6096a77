//! `/v1/volumes`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::{Name, Operation, Volume, VolumeChange, VolumeSpec};

use super::extract::{Body, Nothing, Path, Query};
use super::query::{Create, Force};
use super::tasks::Wait;
use super::{Answer, Shared};
use crate::agent::Wish;

/// List the volumes
#[utoipa::path(get, path = "/v1/volumes", responses((status = OK, body = Vec<Volume>)))]
pub async fn list(State(agent): Shared, _: Query<Nothing>) -> Json<Vec<Volume>> {
    Json(agent.list_volumes().await)
}

/// Read a volume
#[utoipa::path(get, path = "/v1/volumes/{name}", responses((status = OK, body = Volume)))]
pub async fn get(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
) -> Answer<Json<Volume>> {
    Ok(Json(agent.get_volume(&name).await?))
}

/// Create a volume, or bring it to this wish
#[utoipa::path(put, path = "/v1/volumes/{name}",
    params(Create), request_body = VolumeSpec, responses((status = OK, body = Volume)))]
pub async fn put(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<Create>,
    Body(spec): Body<VolumeSpec>,
) -> Answer<Response> {
    let (wait, if_exists) = query.split();
    let wish = Wish::try_from(spec)?;
    let task = agent.spawn(
        Operation::PutVolume,
        name,
        async move |agent, name, task| agent.put_volume(name, wish, if_exists, task).await,
    );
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
) -> Answer<Response> {
    let task = agent.spawn(Operation::PutVolume, name, async |agent, name, task| {
        agent.change_volume(name, change, task).await
    });
    wait.answer(task).await
}

/// Delete a volume that has no client, and its data. Its snapshots stay
#[utoipa::path(delete, path = "/v1/volumes/{name}", params(Force), responses((status = NO_CONTENT)))]
pub async fn delete(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<Force>,
) -> Answer<Response> {
    let (wait, force) = query.split();
    let task = agent.spawn(
        Operation::DeleteVolume,
        name,
        async move |agent, name, task| agent.delete_volume(name, force, task).await,
    );
    wait.answer(task).await
}
