//! `/v1/pods` and `/v1/kubelet`, which only an agent in Kubernetes serves.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::{KubeletSettings, Name, Operation, Pod, PodSpec};

use super::Shared;
use super::tasks::Wait;
use crate::http::ApiResult;
use crate::http::extract::{Body, NoQuery, Path, Query};

/// See whether a node's pod runs
#[utoipa::path(get, path = "/v1/pods/{name}", responses((status = OK, body = Pod)))]
pub async fn get(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<NoQuery>,
) -> ApiResult<Json<Pod>> {
    Ok(Json(agent.pods.get(&name).await?))
}

/// Reserve the hugepages that a node's pod will request
#[utoipa::path(put, path = "/v1/pods/{name}",
    params(Wait), request_body = PodSpec, responses((status = OK, body = Pod)))]
pub async fn put(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
    Body(spec): Body<PodSpec>,
) -> ApiResult<Response> {
    let work = async move |name, task| agent.pods.put(name, spec, task).await;
    let task = agent.tasks.spawn(Operation::PutPod, name, work);
    wait.answer(task).await
}

/// Give back all that a node and its pod hold, and keep the data
#[utoipa::path(delete, path = "/v1/pods/{name}", params(Wait), responses((status = NO_CONTENT)))]
pub async fn delete(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> ApiResult<Response> {
    let work = async move |name, task| agent.pods.delete(name, task).await;
    let task = agent.tasks.spawn(Operation::DeletePod, name, work);
    wait.answer(task).await
}

/// Read the settings that kubelet was given
#[utoipa::path(get, path = "/v1/kubelet", responses((status = OK, body = KubeletSettings)))]
pub async fn kubelet(State(agent): Shared, _: Query<NoQuery>) -> ApiResult<Json<KubeletSettings>> {
    Ok(Json(agent.pods.kubelet()?))
}

/// Restart kubelet with these settings
#[utoipa::path(put, path = "/v1/kubelet",
    params(Wait), request_body = KubeletSettings, responses((status = OK, body = KubeletSettings)))]
pub async fn put_kubelet(
    State(agent): Shared,
    Query(wait): Query<Wait>,
    Body(settings): Body<KubeletSettings>,
) -> ApiResult<Response> {
    let target = Name::literal("kubelet");
    let work = async move |_, task| agent.pods.put_kubelet(settings, task).await;
    let task = agent.tasks.spawn(Operation::PutKubelet, target, work);
    wait.answer(task).await
}
