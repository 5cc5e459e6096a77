//! The routes below `/v1/volumes` that are about mirrors. All but the scrub are for the controller.

use axum::Json;
use davit_api::membership::SnapshotId;
use davit_api::mirror::{Clients, Introduction, MirrorSecret, MirrorSpec, Scrub};
use davit_api::{Name, Operation, Volume};
use uuid::Uuid;

use super::tasks::answer;
use crate::Agent;
use crate::http::ApiResult;
use crate::http::extract::{Body, Path};
use crate::http::query::{NoQuery, Wait};

/// Give out the secrets that a new leg of the volume needs
#[utoipa::path(post, path = "/v1/volumes/{name}/introduction", responses((status = OK, body = Introduction)))]
pub async fn introduction(agent: Agent, name: Name, _: NoQuery) -> ApiResult<Json<Introduction>> {
    Ok(Json(agent.mirrors.introduction(&name).await?))
}

/// Tell a leg its mirror's record. The volume shows it once it is stored
#[utoipa::path(put, path = "/v1/volumes/{name}/mirror",
    params(Wait), request_body = MirrorSpec, responses((status = OK, body = Volume)))]
pub async fn put(agent: Agent, name: Name, query: Wait, Body(spec): Body<MirrorSpec>) -> ApiResult {
    spec.check()?;
    let work = async move |name, task| agent.mirrors.put(name, spec, task).await;
    let task = agent.tasks.spawn(Operation::PutVolume, name, work);
    answer(task, query.wait).await
}

/// Replace the secret by which a leg knows the others
#[utoipa::path(put, path = "/v1/volumes/{name}/mirror/secret",
    request_body = MirrorSecret, responses((status = OK, body = Volume)))]
pub async fn put_secret(
    agent: Agent,
    name: Name,
    _: NoQuery,
    Body(secret): Body<MirrorSecret>,
) -> ApiResult<Json<Volume>> {
    Ok(Json(agent.mirrors.put_secret(&name, secret).await?))
}

/// Have the head take a snapshot on all in-sync legs. It lasts only if the next record lists it
#[utoipa::path(post, path = "/v1/volumes/{name}/mirror/snapshots/{id}", responses((status = OK, body = SnapshotId)))]
pub async fn snapshot(
    agent: Agent,
    Path((name, id)): Path<(Name, Uuid)>,
    _: NoQuery,
) -> ApiResult<Json<SnapshotId>> {
    Ok(Json(agent.mirrors.snapshot(&name, id).await?))
}

/// List the clients of this host's path
#[utoipa::path(get, path = "/v1/volumes/{name}/clients", responses((status = OK, body = Clients)))]
pub async fn clients(agent: Agent, name: Name, _: NoQuery) -> ApiResult<Json<Clients>> {
    Ok(Json(agent.mirrors.clients(&name).await?))
}

/// Fence the hosts that have lost their connection to this host's path. Each must drop its queue
#[utoipa::path(delete, path = "/v1/volumes/{name}/clients/absent", responses((status = OK, body = Clients)))]
pub async fn revoke_absent_clients(
    agent: Agent,
    name: Name,
    _: NoQuery,
) -> ApiResult<Json<Clients>> {
    Ok(Json(agent.mirrors.revoke_absent_clients(&name).await?))
}

/// Check a volume against its checksums, or have a mirror's head compare the in-sync legs
#[utoipa::path(post, path = "/v1/volumes/{name}/scrub", params(Wait), responses((status = OK, body = Scrub)))]
pub async fn scrub(agent: Agent, name: Name, query: Wait) -> ApiResult {
    let work = async move |name, task| agent.mirrors.scrub(name, task).await;
    let task = agent.tasks.spawn(Operation::ScrubVolume, name, work);
    answer(task, query.wait).await
}
