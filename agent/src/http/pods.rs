//! `/v1/pods` and `/v1/kubelet`, which only an agent in Kubernetes serves.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::{KubeletSettings, Name, Operation, Pod, PodSpec};

use super::extract::{Body, Nothing, Path, Query};
use super::tasks::Wait;
use super::{Answer, Shared};
use crate::agent::Agent;

/// See whether a node's pod runs
#[utoipa::path(get, path = "/v1/pods/{name}", responses((status = OK, body = Pod)))]
pub async fn get(Path(name): Path<Name>, _: Query<Nothing>) -> Answer<Json<Pod>> {
    Ok(Json(Agent::get_pod(&name).await?))
}

/// Reserve the hugepages that a node's pod will request
#[utoipa::path(put, path = "/v1/pods/{name}",
    params(Wait), request_body = PodSpec, responses((status = OK, body = Pod)))]
pub async fn put(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
    Body(spec): Body<PodSpec>,
) -> Answer<Response> {
    let task = agent.spawn(Operation::PutPod, name, async move |_, name, task| {
        task.begin()?;
        Agent::put_pod(&name, &spec).await
    });
    wait.answer(task).await
}

/// Give back all that a node and its pod hold, and keep the data
#[utoipa::path(delete, path = "/v1/pods/{name}", params(Wait), responses((status = NO_CONTENT)))]
pub async fn delete(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    let task = agent.spawn(Operation::DeletePod, name, async |agent, name, task| {
        task.begin()?;
        agent.delete_pod(&name).await
    });
    wait.answer(task).await
}

/// Read the settings that kubelet was given
#[utoipa::path(get, path = "/v1/kubelet", responses((status = OK, body = KubeletSettings)))]
pub async fn kubelet(State(agent): Shared, _: Query<Nothing>) -> Answer<Json<KubeletSettings>> {
    Ok(Json(agent.get_kubelet()?))
}

/// Restart kubelet with these settings
#[utoipa::path(put, path = "/v1/kubelet",
    params(Wait), request_body = KubeletSettings, responses((status = OK, body = KubeletSettings)))]
pub async fn put_kubelet(
    State(agent): Shared,
    Query(wait): Query<Wait>,
    Body(settings): Body<KubeletSettings>,
) -> Answer<Response> {
    let target = Name::literal("kubelet");
    let task = agent.spawn(Operation::PutKubelet, target, async |agent, _, task| {
        task.begin()?;
        agent.put_kubelet(settings).await
    });
    wait.answer(task).await
}
