//! `/v1/nodes` and `/v1/plan`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::inventory::Inventory;
use davit_api::{Drive, Name, Node, NodeSpec, Operation, Plan};
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

use super::extract::{EditBody, EditKind, Nothing, Path, Query};
use super::operations::OperationQuery;
use super::query::{Create, Force};
use super::tasks::Wait;
use super::{Answer, Shared};
use crate::agent::{Agent, IfExists};
use crate::node::edit::{Edit, NewDrives};

const DEFAULT_LOG_LINES: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct PlanQuery {
    node: Option<Name>,
    /// The call that the body is for
    #[serde(default)]
    #[param(inline)]
    call: EditKind,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    lines: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct RemovalQuery {
    wait: Option<bool>,
    #[serde(default)]
    evacuate: bool,
}

/// The host's cores, memory, NVMe drives and interfaces
#[utoipa::path(get, path = "/v1/host", responses((status = OK, body = Inventory)))]
pub async fn host(_: Query<Nothing>) -> Answer<Json<Inventory>> {
    Ok(Json(Agent::inventory()?))
}

/// What a node spec would do
#[utoipa::path(post, path = "/v1/plan",
    params(PlanQuery), request_body = NodeSpec, responses((status = OK, body = Plan)))]
pub async fn plan(
    State(agent): Shared,
    Query(query): Query<PlanQuery>,
    body: EditBody,
) -> Answer<Json<Plan>> {
    Ok(Json(
        agent.preview(query.node, body.read(query.call)?).await?,
    ))
}

/// List the nodes
#[utoipa::path(get, path = "/v1/nodes", responses((status = OK, body = Vec<Node>)))]
pub async fn list(State(agent): Shared, _: Query<Nothing>) -> Json<Vec<Node>> {
    Json(agent.list_nodes().await)
}

/// Read a node
#[utoipa::path(get, path = "/v1/nodes/{name}", responses((status = OK, body = Node)))]
pub async fn get(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
) -> Answer<Json<Node>> {
    Ok(Json(agent.get_node(&name).await?))
}

/// Add a node, or bring it to this spec
#[utoipa::path(put, path = "/v1/nodes/{name}",
    params(Create), request_body = NodeSpec, responses((status = OK, body = Node)))]
pub async fn put(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<Create>,
    body: EditBody,
) -> Answer<Response> {
    let (wait, if_exists) = query.split();
    let kind = match if_exists {
        IfExists::MustMatch => EditKind::Create,
        IfExists::Change => EditKind::Apply,
    };
    edit(&agent, name, body.read(kind)?, wait).await
}

/// Change only the fields that are given
#[utoipa::path(patch, path = "/v1/nodes/{name}",
    params(Wait), request_body = NodeSpec, responses((status = OK, body = Node)))]
pub async fn set(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
    body: EditBody,
) -> Answer<Response> {
    edit(&agent, name, body.read(EditKind::Set)?, wait).await
}

/// Add drives to a node, and change nothing else
#[utoipa::path(post, path = "/v1/nodes/{name}/drives",
    params(Wait), request_body = NewDrives, responses((status = OK, body = Node)))]
pub async fn add_drives(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
    body: EditBody,
) -> Answer<Response> {
    edit(&agent, name, body.read(EditKind::AddDrives)?, wait).await
}

/// Put a blank drive in the place of an empty or dead one, by default under the same name
#[utoipa::path(post, path = "/v1/nodes/{name}/drives/{id}/replace",
    params(OperationQuery), request_body = Option<NewDrives>, responses((status = OK, body = Node)))]
pub async fn replace_drive(
    State(agent): Shared,
    Path((name, drive)): Path<(Name, Uuid)>,
    Query(OperationQuery { wait, id }): Query<OperationQuery>,
    body: EditBody,
) -> Answer<Response> {
    let (edit, id) = (
        body.read_replacement(drive)?,
        id.unwrap_or_else(Uuid::new_v4),
    );
    let task = agent
        .tasks
        .spawn_once(id, Operation::PutNode, name.clone(), |task| {
            let agent = agent.clone();
            async move { agent.edit_node(name, edit, task).await }
        })?;
    Wait { wait }.answer(task).await
}

async fn edit(agent: &Arc<Agent>, name: Name, edit: Edit, wait: Wait) -> Answer<Response> {
    let task = agent.spawn(Operation::PutNode, name, async |agent, name, task| {
        agent.edit_node(name, edit, task).await
    });
    wait.answer(task).await
}

/// Remove a node, as its termination policy says
#[utoipa::path(delete, path = "/v1/nodes/{name}", params(Force), responses((status = NO_CONTENT)))]
pub async fn delete(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<Force>,
) -> Answer<Response> {
    let (wait, force) = query.split();
    let task = agent.spawn(
        Operation::DeleteNode,
        name,
        async move |agent, name, task| agent.delete_node(name, force, task).await,
    );
    wait.answer(task).await
}

/// The end of the sidecar's log
#[utoipa::path(get, path = "/v1/nodes/{name}/logs",
    params(LogQuery), responses((status = OK, body = String)))]
pub async fn logs(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<LogQuery>,
) -> Answer<String> {
    Ok(agent.node_log(&name, query.lines.unwrap_or(DEFAULT_LOG_LINES))?)
}

/// List a node's drives
#[utoipa::path(get, path = "/v1/nodes/{name}/drives", responses((status = OK, body = Vec<Drive>)))]
pub async fn drives(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
) -> Answer<Json<Vec<Drive>>> {
    Ok(Json(agent.list_drives(&name).await?))
}

/// Take out an empty or dead drive, or with `evacuate` empty it first
#[utoipa::path(delete, path = "/v1/nodes/{name}/drives/{id}",
    params(RemovalQuery), responses((status = NO_CONTENT)))]
pub async fn remove_drive(
    State(agent): Shared,
    Path((name, id)): Path<(Name, Uuid)>,
    Query(RemovalQuery { wait, evacuate }): Query<RemovalQuery>,
) -> Answer<Response> {
    if evacuate {
        let task = agent.spawn(
            Operation::EvacuateDrive,
            name,
            async move |agent, name, task| agent.evacuate_drive(name, id, task).await,
        );
        return Wait { wait }.answer(task).await;
    }
    let task = agent.spawn(
        Operation::RemoveDrive,
        name,
        async move |agent, name, task| agent.remove_drive(name, id, task).await,
    );
    Wait { wait }.answer(task).await
}
