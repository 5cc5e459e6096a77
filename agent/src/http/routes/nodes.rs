//! `/v1/nodes` and `/v1/plan`.

use axum::Json;
use davit_api::inventory::Inventory;
use davit_api::{Drive, EditKind, Name, Node, NodeSpec, Operation, Plan};
use uuid::Uuid;

use super::tasks::answer;
use crate::http::ApiResult;
use crate::http::extract::{EditBody, Path};
use crate::http::query::{
    Create, Force, LogQuery, NoQuery, OperationQuery, PlanQuery, RemovalQuery, Wait,
};
use crate::plan::edit::{Edit, NewDrives};
use crate::services::{Error, IfExists};
use crate::tasks::TaskId;
use crate::{Agent, plan};

const DEFAULT_LOG_LINES: usize = 1000;

/// The host's cores, memory, NVMe drives and interfaces
#[utoipa::path(get, path = "/v1/host", responses((status = OK, body = Inventory)))]
pub async fn host(_: NoQuery) -> ApiResult<Json<Inventory>> {
    Ok(Json(plan::inventory().map_err(Error::Host)?))
}

/// What a node spec would do
#[utoipa::path(post, path = "/v1/plan",
    params(PlanQuery), request_body = NodeSpec, responses((status = OK, body = Plan)))]
pub async fn plan(agent: Agent, query: PlanQuery, body: EditBody) -> ApiResult<Json<Plan>> {
    let edit = body.read(query.call)?;
    Ok(Json(agent.nodes.preview(query.node, edit).await?))
}

/// List the nodes
#[utoipa::path(get, path = "/v1/nodes", responses((status = OK, body = Vec<Node>)))]
pub async fn list(agent: Agent, _: NoQuery) -> Json<Vec<Node>> {
    Json(agent.nodes.list().await)
}

/// Read a node
#[utoipa::path(get, path = "/v1/nodes/{name}", responses((status = OK, body = Node)))]
pub async fn get(agent: Agent, name: Name, _: NoQuery) -> ApiResult<Json<Node>> {
    Ok(Json(agent.nodes.get(&name).await?))
}

/// Add a node, or bring it to this spec
#[utoipa::path(put, path = "/v1/nodes/{name}",
    params(Create), request_body = NodeSpec, responses((status = OK, body = Node)))]
pub async fn put(agent: Agent, name: Name, query: Create, body: EditBody) -> ApiResult {
    let kind = match query.if_exists() {
        IfExists::MustMatch => EditKind::Create,
        IfExists::Change => EditKind::Apply,
    };
    edit(agent, name, body.read(kind)?, query.wait).await
}

/// Change only the fields that are given
#[utoipa::path(patch, path = "/v1/nodes/{name}",
    params(Wait), request_body = NodeSpec, responses((status = OK, body = Node)))]
pub async fn set(agent: Agent, name: Name, query: Wait, body: EditBody) -> ApiResult {
    edit(agent, name, body.read(EditKind::Set)?, query.wait).await
}

/// Add drives to a node, and change nothing else
#[utoipa::path(post, path = "/v1/nodes/{name}/drives",
    params(Wait), request_body = NewDrives, responses((status = OK, body = Node)))]
pub async fn add_drives(agent: Agent, name: Name, query: Wait, body: EditBody) -> ApiResult {
    edit(agent, name, body.read(EditKind::AddDrives)?, query.wait).await
}

/// Put a blank drive in the place of an empty or dead one, by default under the same name
#[utoipa::path(post, path = "/v1/nodes/{name}/drives/{id}/replace",
    params(OperationQuery), request_body = Option<NewDrives>, responses((status = OK, body = Node)))]
pub async fn replace_drive(
    agent: Agent,
    Path((name, drive)): Path<(Name, Uuid)>,
    OperationQuery { wait, id }: OperationQuery,
    body: EditBody,
) -> ApiResult {
    let edit = body.read_replacement(drive)?;
    let id = TaskId::Once(id.unwrap_or_else(Uuid::new_v4));
    let work = async move |name, task| agent.nodes.edit(name, edit, task).await;
    let task = agent.tasks.spawn_as(id, Operation::PutNode, name, work)?;
    answer(task, wait).await
}

async fn edit(agent: Agent, name: Name, edit: Edit, wait: Option<bool>) -> ApiResult {
    let work = async move |name, task| agent.nodes.edit(name, edit, task).await;
    let task = agent.tasks.spawn(Operation::PutNode, name, work);
    answer(task, wait).await
}

/// Remove a node, as its termination policy says
#[utoipa::path(delete, path = "/v1/nodes/{name}", params(Force), responses((status = NO_CONTENT)))]
pub async fn delete(agent: Agent, name: Name, query: Force) -> ApiResult {
    let force = query.force == Some(true);
    let work = async move |name, task| agent.nodes.delete(name, force, task).await;
    let task = agent.tasks.spawn(Operation::DeleteNode, name, work);
    answer(task, query.wait).await
}

/// The end of the sidecar's log
#[utoipa::path(get, path = "/v1/nodes/{name}/logs",
    params(LogQuery), responses((status = OK, body = String)))]
pub async fn logs(agent: Agent, name: Name, query: LogQuery) -> ApiResult<String> {
    let lines = query.lines.unwrap_or(DEFAULT_LOG_LINES);
    Ok(agent.nodes.log(&name, lines)?)
}

/// List a node's drives
#[utoipa::path(get, path = "/v1/nodes/{name}/drives", responses((status = OK, body = Vec<Drive>)))]
pub async fn drives(agent: Agent, name: Name, _: NoQuery) -> ApiResult<Json<Vec<Drive>>> {
    Ok(Json(agent.nodes.drives(&name).await?))
}

/// Take out an empty or dead drive, or with `evacuate` empty it first
#[utoipa::path(delete, path = "/v1/nodes/{name}/drives/{id}",
    params(RemovalQuery), responses((status = NO_CONTENT)))]
pub async fn remove_drive(
    agent: Agent,
    Path((name, id)): Path<(Name, Uuid)>,
    RemovalQuery { wait, evacuate }: RemovalQuery,
) -> ApiResult {
    let task = if evacuate {
        let work = async move |name, task| agent.evacuations.evacuate(name, id, task).await;
        agent.tasks.spawn(Operation::EvacuateDrive, name, work)
    } else {
        let work = async move |name, task| agent.nodes.remove_drive(name, id, task).await;
        agent.tasks.spawn(Operation::RemoveDrive, name, work)
    };
    answer(task, wait).await
}
