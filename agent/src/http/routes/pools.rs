//! `/v1/pools` and `/v1/thresholds`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::{Name, Operation, Pool, PoolSpec, Thresholds, ThresholdsSpec};

use super::Shared;
use super::query::Create;
use super::tasks::Wait;
use crate::http::ApiResult;
use crate::http::extract::{Body, NoQuery, Path, Query};

/// List the pools
#[utoipa::path(get, path = "/v1/pools", responses((status = OK, body = Vec<Pool>)))]
pub async fn list(State(agent): Shared, _: Query<NoQuery>) -> Json<Vec<Pool>> {
    Json(agent.pools.list())
}

/// Read a pool
#[utoipa::path(get, path = "/v1/pools/{name}", responses((status = OK, body = Pool)))]
pub async fn get(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<NoQuery>,
) -> ApiResult<Json<Pool>> {
    Ok(Json(agent.pools.get(&name)?))
}

/// Create a pool, or bring it to this spec
#[utoipa::path(put, path = "/v1/pools/{name}",
    params(Create), request_body = PoolSpec, responses((status = OK, body = Pool)))]
pub async fn put(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<Create>,
    Body(spec): Body<PoolSpec>,
) -> ApiResult<Response> {
    let (wait, if_exists) = query.split();
    let work = async move |name, task| agent.pools.put(name, spec, if_exists, task).await;
    let task = agent.tasks.spawn(Operation::PutPool, name, work);
    wait.answer(task).await
}

/// Delete a pool that has no volumes
#[utoipa::path(delete, path = "/v1/pools/{name}", params(Wait), responses((status = NO_CONTENT)))]
pub async fn delete(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> ApiResult<Response> {
    let work = async move |name, task| agent.pools.delete(name, task).await;
    let task = agent.tasks.spawn(Operation::DeletePool, name, work);
    wait.answer(task).await
}

/// Read the thresholds, and the host's levels
#[utoipa::path(get, path = "/v1/thresholds", responses((status = OK, body = Thresholds)))]
pub async fn thresholds(State(agent): Shared, _: Query<NoQuery>) -> Json<Thresholds> {
    Json(agent.pools.thresholds().await)
}

/// Set the thresholds
#[utoipa::path(put, path = "/v1/thresholds",
    params(Wait), request_body = ThresholdsSpec, responses((status = OK, body = Thresholds)))]
pub async fn put_thresholds(
    State(agent): Shared,
    Query(wait): Query<Wait>,
    Body(spec): Body<ThresholdsSpec>,
) -> ApiResult<Response> {
    let target = Name::literal("thresholds");
    let work = async move |_, task| agent.pools.put_thresholds(spec, task).await;
    let task = agent.tasks.spawn(Operation::PutThresholds, target, work);
    wait.answer(task).await
}
