//! The routes below `/v1/volumes` that are about mirrors. All but the scrub are for the controller.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::mirror::{Clients, Introduction, KeptSnapshot, MirrorSecret, MirrorSpec, Scrub};
use davit_api::{Name, Operation, Volume};
use uuid::Uuid;

use super::extract::{Body, Nothing, Path, Query};
use super::tasks::Wait;
use super::{Answer, Shared};

/// Give out the secrets that a new leg of the volume needs
#[utoipa::path(post, path = "/v1/volumes/{name}/introduction", responses((status = OK, body = Introduction)))]
pub async fn introduce(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
) -> Answer<Json<Introduction>> {
    Ok(Json(agent.introduce(&name).await?))
}

/// Tell a leg its mirror's record. The volume shows it once it is stored
#[utoipa::path(put, path = "/v1/volumes/{name}/mirror",
    params(Wait), request_body = MirrorSpec, responses((status = OK, body = Volume)))]
pub async fn put(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
    Body(spec): Body<MirrorSpec>,
) -> Answer<Response> {
    spec.check()?;
    let task = agent.spawn(Operation::PutVolume, name, async |agent, name, task| {
        agent.put_mirror(name, spec, task).await
    });
    wait.answer(task).await
}

/// Replace the secret by which a leg knows the others
#[utoipa::path(put, path = "/v1/volumes/{name}/mirror/secret",
    request_body = MirrorSecret, responses((status = OK, body = Volume)))]
pub async fn put_secret(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
    Body(secret): Body<MirrorSecret>,
) -> Answer<Json<Volume>> {
    Ok(Json(agent.put_mirror_secret(&name, secret).await?))
}

/// Have the head take a snapshot on all in-sync legs. It lasts only if the next record lists it
#[utoipa::path(post, path = "/v1/volumes/{name}/mirror/snapshots/{id}", responses((status = OK, body = KeptSnapshot)))]
pub async fn snapshot(
    State(agent): Shared,
    Path((name, id)): Path<(Name, Uuid)>,
    _: Query<Nothing>,
) -> Answer<Json<KeptSnapshot>> {
    Ok(Json(agent.snapshot_mirror(&name, id).await?))
}

/// List the clients of this host's path
#[utoipa::path(get, path = "/v1/volumes/{name}/clients", responses((status = OK, body = Clients)))]
pub async fn clients(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
) -> Answer<Json<Clients>> {
    Ok(Json(agent.count_clients(&name).await?))
}

/// Fence the hosts that have lost their connection to this host's path. Each must drop its queue
#[utoipa::path(delete, path = "/v1/volumes/{name}/clients/absent", responses((status = OK, body = Clients)))]
pub async fn revoke_absent_clients(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
) -> Answer<Json<Clients>> {
    Ok(Json(agent.revoke_absent_clients(&name).await?))
}

/// Have the head compare the in-sync legs
#[utoipa::path(post, path = "/v1/volumes/{name}/scrub", params(Wait), responses((status = OK, body = Scrub)))]
pub async fn scrub(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    let task = agent.spawn(Operation::ScrubVolume, name, async |agent, name, task| {
        agent.scrub(name, task).await
    });
    wait.answer(task).await
}
