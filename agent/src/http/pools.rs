//! `/v1/pools` and `/v1/thresholds`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::{Name, Operation, Pool, PoolSpec, Thresholds, ThresholdsSpec};

use super::extract::{Body, Nothing, Path, Query};
use super::query::Create;
use super::tasks::Wait;
use super::{Answer, Shared};

/// List the pools
#[utoipa::path(get, path = "/v1/pools", responses((status = OK, body = Vec<Pool>)))]
pub async fn list(State(agent): Shared, _: Query<Nothing>) -> Json<Vec<Pool>> {
    Json(agent.pools())
}

/// Read a pool
#[utoipa::path(get, path = "/v1/pools/{name}", responses((status = OK, body = Pool)))]
pub async fn get(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
) -> Answer<Json<Pool>> {
    Ok(Json(agent.get_pool(&name)?))
}

/// Create a pool, or bring it to this wish
#[utoipa::path(put, path = "/v1/pools/{name}",
    params(Create), request_body = PoolSpec, responses((status = OK, body = Pool)))]
pub async fn put(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<Create>,
    Body(spec): Body<PoolSpec>,
) -> Answer<Response> {
    let (wait, if_exists) = query.split();
    let task = agent.spawn(Operation::PutPool, name, async move |agent, name, task| {
        task.begin()?;
        agent.put_pool(name, spec, if_exists).await
    });
    wait.answer(task).await
}

/// Delete a pool that has no volumes
#[utoipa::path(delete, path = "/v1/pools/{name}", params(Wait), responses((status = NO_CONTENT)))]
pub async fn delete(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    let task = agent.spawn(Operation::DeletePool, name, async |agent, name, task| {
        task.begin()?;
        agent.delete_pool(name).await
    });
    wait.answer(task).await
}

/// Read the thresholds, and how the host stands to them
#[utoipa::path(get, path = "/v1/thresholds", responses((status = OK, body = Thresholds)))]
pub async fn thresholds(State(agent): Shared, _: Query<Nothing>) -> Json<Thresholds> {
    Json(agent.get_thresholds().await)
}

/// Set the thresholds
#[utoipa::path(put, path = "/v1/thresholds",
    params(Wait), request_body = ThresholdsSpec, responses((status = OK, body = Thresholds)))]
pub async fn put_thresholds(
    State(agent): Shared,
    Query(wait): Query<Wait>,
    Body(spec): Body<ThresholdsSpec>,
) -> Answer<Response> {
    let target = Name::literal("thresholds");
    let task = agent.spawn(
        Operation::PutThresholds,
        target,
        async move |agent, _, task| {
            task.begin()?;
            agent.put_thresholds(spec).await
        },
    );
    wait.answer(task).await
}
