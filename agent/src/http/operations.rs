//! Operations on a node.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use davit_api::{Comment, Name, Node};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Body, Path, Query};
use super::tasks::Wait;
use super::{Answer, Shared};
use crate::agent::{Agent, NodeOperation};
use crate::node::Manner;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct StopQuery {
    wait: Option<bool>,
    /// Kill the sidecar at once, and ask no hook.
    force: Option<bool>,
}

impl StopQuery {
    fn split(self) -> (Manner, Wait) {
        let manner = match self.force {
            Some(true) => Manner::Forced,
            _ => Manner::Graceful,
        };
        (manner, Wait { wait: self.wait })
    }
}

async fn operate(
    agent: &Arc<Agent>,
    name: Name,
    operation: NodeOperation,
    wait: Wait,
) -> Answer<Response> {
    let task = agent.spawn(operation.kind(), name, async |agent, name, task| {
        agent.operate(name, operation, task).await
    });
    wait.answer(task).await
}

/// Stop a node until it is restarted
#[utoipa::path(post, path = "/v1/nodes/{name}/shutdown",
    params(StopQuery), responses((status = OK, body = Node)))]
pub async fn shut_down(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<StopQuery>,
) -> Answer<Response> {
    let (manner, wait) = query.split();
    operate(&agent, name, NodeOperation::ShutDown(manner), wait).await
}

/// Start a node afresh
#[utoipa::path(post, path = "/v1/nodes/{name}/restart",
    params(StopQuery), responses((status = OK, body = Node)))]
pub async fn restart(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<StopQuery>,
) -> Answer<Response> {
    let (manner, wait) = query.split();
    operate(&agent, name, NodeOperation::Restart(manner), wait).await
}

/// Keep new volumes off a node; it goes on serving those that it has
#[utoipa::path(post, path = "/v1/nodes/{name}/suspend",
    params(Wait), responses((status = OK, body = Node)))]
pub async fn suspend(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    operate(&agent, name, NodeOperation::Suspend, wait).await
}

/// Let a suspended node take new volumes again
#[utoipa::path(post, path = "/v1/nodes/{name}/resume",
    params(Wait), responses((status = OK, body = Node)))]
pub async fn resume(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    operate(&agent, name, NodeOperation::Resume, wait).await
}

/// Keep the agent from starting, killing or mending a node unasked
#[utoipa::path(post, path = "/v1/nodes/{name}/freeze",
    params(Wait), responses((status = OK, body = Node)))]
pub async fn freeze(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    operate(&agent, name, NodeOperation::Freeze, wait).await
}

/// Supervise a frozen node again
#[utoipa::path(post, path = "/v1/nodes/{name}/thaw",
    params(Wait), responses((status = OK, body = Node)))]
pub async fn thaw(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    operate(&agent, name, NodeOperation::Thaw, wait).await
}

/// Restart a node on the sidecar program that lies beside the agent
#[utoipa::path(post, path = "/v1/nodes/{name}/upgrade",
    params(Wait), responses((status = OK, body = Node)))]
pub async fn upgrade(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    operate(&agent, name, NodeOperation::Upgrade, wait).await
}

/// Restart a node on the sidecar program that it had before its upgrade
#[utoipa::path(post, path = "/v1/nodes/{name}/rollback",
    params(Wait), responses((status = OK, body = Node)))]
pub async fn rollback(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    operate(&agent, name, NodeOperation::RollBack, wait).await
}

/// Leave a note on a node for whoever is on call; a blank one removes it
#[utoipa::path(put, path = "/v1/nodes/{name}/comment",
    params(Wait), request_body = Comment, responses((status = OK, body = Node)))]
pub async fn comment(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
    Body(comment): Body<Comment>,
) -> Answer<Response> {
    operate(
        &agent,
        name,
        NodeOperation::Comment(comment.checked()?),
        wait,
    )
    .await
}
