//! `/v1/nodes` and `/v1/plan`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::{Code, Drive, Name, Node, NodeSpec, Operation, Plan};
use serde::Deserialize;
use uuid::Uuid;

use super::extract::{Body, Nothing, Path, Query};
use super::tasks::Wait;
use super::{Answer, Shared};

const DEFAULT_LOG_LINES: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanQuery {
    node: Option<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    lines: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemovalQuery {
    wait: Option<bool>,
    #[serde(default)]
    evacuate: bool,
}

pub async fn plan(
    State(agent): Shared,
    Query(query): Query<PlanQuery>,
    Body(spec): Body<NodeSpec>,
) -> Answer<Json<Plan>> {
    Ok(Json(agent.preview(query.node, spec).await?))
}

pub async fn list(State(agent): Shared, _: Query<Nothing>) -> Json<Vec<Node>> {
    Json(agent.list_nodes().await)
}

pub async fn get(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
) -> Answer<Json<Node>> {
    Ok(Json(agent.get_node(&name).await?))
}

pub async fn put(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
    Body(spec): Body<NodeSpec>,
) -> Answer<Response> {
    let task = agent.spawn(Operation::PutNode, name, async |agent, name, task| {
        agent.put_node(name, spec, task).await
    });
    wait.answer(task).await
}

pub async fn delete(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    let task = agent.spawn(Operation::DeleteNode, name, async |agent, name, task| {
        agent.delete_node(name, task).await
    });
    wait.answer(task).await
}

pub async fn shut_down(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    let task = agent.spawn(Operation::ShutdownNode, name, async |agent, name, task| {
        agent.shut_down_node(name, task).await
    });
    wait.answer(task).await
}

pub async fn restart(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    let task = agent.spawn(Operation::RestartNode, name, async |agent, name, task| {
        agent.restart_node(name, task).await
    });
    wait.answer(task).await
}

pub async fn logs(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<LogQuery>,
) -> Answer<String> {
    Ok(agent.node_log(&name, query.lines.unwrap_or(DEFAULT_LOG_LINES))?)
}

pub async fn drives(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
) -> Answer<Json<Vec<Drive>>> {
    Ok(Json(agent.get_node(&name).await?.drives))
}

pub async fn remove_drive(
    State(agent): Shared,
    Path((name, id)): Path<(Name, Uuid)>,
    Query(RemovalQuery { wait, evacuate }): Query<RemovalQuery>,
) -> Answer<Response> {
    if evacuate {
        return Err(Code::NotSupported
            .because("this release does not support `evacuate`; delete the drive's volumes first")
            .into());
    }
    let task = agent.spawn(
        Operation::RemoveDrive,
        name,
        async move |agent, name, task| agent.remove_drive(name, id, task).await,
    );
    Wait { wait }.answer(task).await
}
