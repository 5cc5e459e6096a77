//! Operations on a node.

use axum::extract::State;
use axum::response::Response;
use davit_api::{Comment, Latency, Name, Node, Operation};
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

use super::Shared;
use super::tasks::Wait;
use crate::Agent;
use crate::http::ApiResult;
use crate::http::extract::{Body, Path, Query};
use crate::node::StopMode;
use crate::services::{self, NodeOperation};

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
    fn split(self) -> (StopMode, OperationQuery) {
        let Self { wait, id, force } = self;
        let mode = match force {
            Some(true) => StopMode::Forced,
            _ => StopMode::Graceful,
        };
        (mode, OperationQuery { wait, id })
    }
}

async fn operate(
    agent: Agent,
    name: Name,
    operation: NodeOperation,
    OperationQuery { wait, id }: OperationQuery,
) -> ApiResult<Response> {
    let (id, kind) = (id.unwrap_or_else(Uuid::new_v4), operation.kind());
    let work = async move |name, task| agent.nodes.operate(name, operation, task).await;
    let task = agent.tasks.spawn_once(id, kind, name, work)?;
    Wait { wait }.answer(task).await
}

/// Stop a node until it is restarted
#[utoipa::path(post, path = "/v1/nodes/{name}/shutdown",
    params(StopQuery), responses((status = OK, body = Node)))]
pub async fn shut_down(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<StopQuery>,
) -> ApiResult<Response> {
    let (mode, query) = query.split();
    operate(agent, name, NodeOperation::ShutDown(mode), query).await
}

/// Start a node afresh
#[utoipa::path(post, path = "/v1/nodes/{name}/restart",
    params(StopQuery), responses((status = OK, body = Node)))]
pub async fn restart(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<StopQuery>,
) -> ApiResult<Response> {
    let (mode, query) = query.split();
    operate(agent, name, NodeOperation::Restart(mode), query).await
}

/// Defines a handler for each operation that takes no argument.
macro_rules! handlers {
    ($($(#$summary:tt)+ $handler:ident: $path:tt => $operation:ident;)*) => {$(
        $(#$summary)+
        #[utoipa::path(post, path = $path,
            params(OperationQuery), responses((status = OK, body = Node)))]
        pub async fn $handler(
            State(agent): Shared,
            Path(name): Path<Name>,
            Query(query): Query<OperationQuery>,
        ) -> ApiResult<Response> {
            operate(agent, name, NodeOperation::$operation, query).await
        }
    )*};
}

handlers! {
    /// Keep new volumes off a node; it goes on serving those that it has
    suspend: "/v1/nodes/{name}/suspend" => Suspend;
    /// Let a suspended node take new volumes again
    resume: "/v1/nodes/{name}/resume" => Resume;
    /// Keep the agent from starting, killing or repairing a node unasked
    freeze: "/v1/nodes/{name}/freeze" => Freeze;
    /// Supervise a frozen node again
    thaw: "/v1/nodes/{name}/thaw" => Thaw;
    /// Restart a node on the sidecar program that lies beside the agent
    upgrade: "/v1/nodes/{name}/upgrade" => Upgrade;
    /// Restart a node on the sidecar program that it had before its upgrade
    rollback: "/v1/nodes/{name}/rollback" => RollBack;
}

/// Leave a note on a node for whoever is on call; a blank one removes it
#[utoipa::path(put, path = "/v1/nodes/{name}/comment",
    params(OperationQuery), request_body = Comment, responses((status = OK, body = Node)))]
pub async fn comment(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(query): Query<OperationQuery>,
    Body(comment): Body<Comment>,
) -> ApiResult<Response> {
    let operation = NodeOperation::Comment(comment.checked()?);
    operate(agent, name, operation, query).await
}

/// Measure a node's write latency, on a volume that is made for that
#[utoipa::path(post, path = "/v1/nodes/{name}/benchmark",
    params(Wait), responses((status = OK, body = Latency)))]
pub async fn benchmark(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> ApiResult<Response> {
    let (registry, volumes) = (agent.registry, agent.volumes);
    let work =
        async move |name, task| services::benchmark::run(&registry, &volumes, name, task).await;
    let task = agent.tasks.spawn(Operation::BenchmarkNode, name, work);
    wait.answer(task).await
}
