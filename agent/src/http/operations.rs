//! Operations on a node.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use davit_api::{Comment, Name, Node};
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

use super::extract::{Body, Path, Query};
use super::tasks::Wait;
use super::{Answer, Shared};
use crate::agent::{Agent, NodeOperation};
use crate::node::Manner;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct OperationQuery {
    pub wait: Option<bool>,
    /// The id for its task. A call that repeats one gets that task, and does nothing more.
    pub id: Option<Uuid>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct StopQuery {
    wait: Option<bool>,
    /// The id for its task. A call that repeats one gets that task, and does nothing more.
    id: Option<Uuid>,
    /// Kill the sidecar at once, and ask no hook.
    force: Option<bool>,
}

impl StopQuery {
    fn split(self) -> (Manner, OperationQuery) {
        let Self { wait, id, force } = self;
        let manner = match force {
            Some(true) => Manner::Forced,
            _ => Manner::Graceful,
        };
        (manner, OperationQuery { wait, id })
    }
}

async fn operate(
    agent: &Arc<Agent>,
    name: Name,
    operation: NodeOperation,
    OperationQuery { wait, id }: OperationQuery,
) -> Answer<Response> {
    let (id, kind) = (id.unwrap_or_else(Uuid::new_v4), operation.kind());
    let task = agent.tasks.spawn_once(id, kind, name.clone(), |task| {
        let agent = agent.clone();
        async move { agent.operate(name, operation, task).await }
    })?;
    Wait { wait }.answer(task).await
}

/// Stop a node until it is restarted
#[utoipa::path(post, path = "/v1/nodes/{name}/shutdown",
    params(StopQuery), responses((status = OK, body = Node)))]
pub async fn shut_down(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<StopQuery>,
) -> Answer<Response> {
    let (manner, query) = query.split();
    operate(&agent, name, NodeOperation::ShutDown(manner), query).await
}

/// Start a node afresh
#[utoipa::path(post, path = "/v1/nodes/{name}/restart",
    params(StopQuery), responses((status = OK, body = Node)))]
pub async fn restart(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<StopQuery>,
) -> Answer<Response> {
    let (manner, query) = query.split();
    operate(&agent, name, NodeOperation::Restart(manner), query).await
}

/// Keep new volumes off a node; it goes on serving those that it has
#[utoipa::path(post, path = "/v1/nodes/{name}/suspend",
    params(OperationQuery), responses((status = OK, body = Node)))]
pub async fn suspend(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<OperationQuery>,
) -> Answer<Response> {
    operate(&agent, name, NodeOperation::Suspend, query).await
}

/// Let a suspended node take new volumes again
#[utoipa::path(post, path = "/v1/nodes/{name}/resume",
    params(OperationQuery), responses((status = OK, body = Node)))]
pub async fn resume(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<OperationQuery>,
) -> Answer<Response> {
    operate(&agent, name, NodeOperation::Resume, query).await
}

/// Keep the agent from starting, killing or mending a node unasked
#[utoipa::path(post, path = "/v1/nodes/{name}/freeze",
    params(OperationQuery), responses((status = OK, body = Node)))]
pub async fn freeze(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<OperationQuery>,
) -> Answer<Response> {
    operate(&agent, name, NodeOperation::Freeze, query).await
}

/// Supervise a frozen node again
#[utoipa::path(post, path = "/v1/nodes/{name}/thaw",
    params(OperationQuery), responses((status = OK, body = Node)))]
pub async fn thaw(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<OperationQuery>,
) -> Answer<Response> {
    operate(&agent, name, NodeOperation::Thaw, query).await
}

/// Restart a node on the sidecar program that lies beside the agent
#[utoipa::path(post, path = "/v1/nodes/{name}/upgrade",
    params(OperationQuery), responses((status = OK, body = Node)))]
pub async fn upgrade(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<OperationQuery>,
) -> Answer<Response> {
    operate(&agent, name, NodeOperation::Upgrade, query).await
}

/// Restart a node on the sidecar program that it had before its upgrade
#[utoipa::path(post, path = "/v1/nodes/{name}/rollback",
    params(OperationQuery), responses((status = OK, body = Node)))]
pub async fn rollback(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<OperationQuery>,
) -> Answer<Response> {
    operate(&agent, name, NodeOperation::RollBack, query).await
}

/// Leave a note on a node for whoever is on call; a blank one removes it
#[utoipa::path(put, path = "/v1/nodes/{name}/comment",
    params(OperationQuery), request_body = Comment, responses((status = OK, body = Node)))]
pub async fn comment(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<OperationQuery>,
    Body(comment): Body<Comment>,
) -> Answer<Response> {
    operate(
        &agent,
        name,
        NodeOperation::Comment(comment.checked()?),
        query,
    )
    .await
}
