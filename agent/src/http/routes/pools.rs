//! `/v1/pools` and `/v1/thresholds`.

use axum::Json;
use davit_api::{Name, Operation, Pool, PoolSpec, Thresholds, ThresholdsSpec};

use super::tasks::answer;
use crate::Agent;
use crate::http::ApiResult;
use crate::http::extract::Body;
use crate::http::query::{Create, NoQuery, Wait};

/// List the pools
#[utoipa::path(get, path = "/v1/pools", responses((status = OK, body = Vec<Pool>)))]
pub async fn list(agent: Agent, _: NoQuery) -> Json<Vec<Pool>> {
    Json(agent.pools.list())
}

/// Read a pool
#[utoipa::path(get, path = "/v1/pools/{name}", responses((status = OK, body = Pool)))]
pub async fn get(agent: Agent, name: Name, _: NoQuery) -> ApiResult<Json<Pool>> {
    Ok(Json(agent.pools.get(&name)?))
}

/// Create a pool, or bring it to this spec
#[utoipa::path(put, path = "/v1/pools/{name}",
    params(Create), request_body = PoolSpec, responses((status = OK, body = Pool)))]
pub async fn put(agent: Agent, name: Name, query: Create, Body(spec): Body<PoolSpec>) -> ApiResult {
    let if_exists = query.if_exists();
    let work = async move |name, task| agent.pools.put(name, spec, if_exists, task).await;
    let task = agent.tasks.spawn(Operation::PutPool, name, work);
    answer(task, query.wait).await
}

/// Delete a pool that has no volumes
#[utoipa::path(delete, path = "/v1/pools/{name}", params(Wait), responses((status = NO_CONTENT)))]
pub async fn delete(agent: Agent, name: Name, query: Wait) -> ApiResult {
    let work = async move |name, task| agent.pools.delete(name, task).await;
    let task = agent.tasks.spawn(Operation::DeletePool, name, work);
    answer(task, query.wait).await
}

/// Read the thresholds, and the host's levels
#[utoipa::path(get, path = "/v1/thresholds", responses((status = OK, body = Thresholds)))]
pub async fn thresholds(agent: Agent, _: NoQuery) -> Json<Thresholds> {
    Json(agent.pools.thresholds().await)
}

/// Set the thresholds
#[utoipa::path(put, path = "/v1/thresholds",
    params(Wait), request_body = ThresholdsSpec, responses((status = OK, body = Thresholds)))]
pub async fn put_thresholds(
    agent: Agent,
    query: Wait,
    Body(spec): Body<ThresholdsSpec>,
) -> ApiResult {
    let target = Name::literal("thresholds");
    let work = async move |_, task| agent.pools.put_thresholds(spec, task).await;
    let task = agent.tasks.spawn(Operation::PutThresholds, target, work);
    answer(task, query.wait).await
}
