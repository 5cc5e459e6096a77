//! `/v1/pods` and `/v1/kubelet`, which only an agent in Kubernetes serves.

use axum::Json;
use davit_api::{KubeletSettings, Name, Operation, Pod, PodSpec};

use super::tasks::answer;
use crate::Agent;
use crate::http::ApiResult;
use crate::http::extract::Body;
use crate::http::query::{NoQuery, Wait};

/// See whether a node's pod runs
#[utoipa::path(get, path = "/v1/pods/{name}", responses((status = OK, body = Pod)))]
pub async fn get(agent: Agent, name: Name, _: NoQuery) -> ApiResult<Json<Pod>> {
    Ok(Json(agent.pods.get(&name).await?))
}

/// Reserve the hugepages that a node's pod will request
#[utoipa::path(put, path = "/v1/pods/{name}",
    params(Wait), request_body = PodSpec, responses((status = OK, body = Pod)))]
pub async fn put(agent: Agent, name: Name, query: Wait, Body(spec): Body<PodSpec>) -> ApiResult {
    let work = async move |name, task| agent.pods.put(name, spec, task).await;
    let task = agent.tasks.spawn(Operation::PutPod, name, work);
    answer(task, query.wait).await
}

/// Give back all that a node and its pod hold, and keep the data
#[utoipa::path(delete, path = "/v1/pods/{name}", params(Wait), responses((status = NO_CONTENT)))]
pub async fn delete(agent: Agent, name: Name, query: Wait) -> ApiResult {
    let work = async move |name, task| agent.pods.delete(name, task).await;
    let task = agent.tasks.spawn(Operation::DeletePod, name, work);
    answer(task, query.wait).await
}

/// Read the settings that kubelet was given
#[utoipa::path(get, path = "/v1/kubelet", responses((status = OK, body = KubeletSettings)))]
pub async fn kubelet(agent: Agent, _: NoQuery) -> ApiResult<Json<KubeletSettings>> {
    Ok(Json(agent.pods.kubelet()?))
}

/// Restart kubelet with these settings
#[utoipa::path(put, path = "/v1/kubelet",
    params(Wait), request_body = KubeletSettings, responses((status = OK, body = KubeletSettings)))]
pub async fn put_kubelet(
    agent: Agent,
    query: Wait,
    Body(settings): Body<KubeletSettings>,
) -> ApiResult {
    let target = Name::literal("kubelet");
    let work = async move |_, task| agent.pods.put_kubelet(settings, task).await;
    let task = agent.tasks.spawn(Operation::PutKubelet, target, work);
    answer(task, query.wait).await
}
