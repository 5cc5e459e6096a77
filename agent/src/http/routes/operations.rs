//! Operations on a node.

use davit_api::{Comment, Latency, Name, Node, Operation};
use uuid::Uuid;

use super::tasks::answer;
use crate::Agent;
use crate::http::ApiResult;
use crate::http::extract::Body;
use crate::http::query::{OperationQuery, StopQuery, Wait};
use crate::services::NodeOperation;
use crate::tasks::TaskId;

async fn operate(
    agent: Agent,
    name: Name,
    operation: NodeOperation,
    OperationQuery { wait, id }: OperationQuery,
) -> ApiResult {
    let id = TaskId::Once(id.unwrap_or_else(Uuid::new_v4));
    let kind = operation.kind();
    let work = async move |name, task| agent.nodes.operate(name, operation, task).await;
    let task = agent.tasks.spawn_as(id, kind, name, work)?;
    answer(task, wait).await
}

/// Stop a node until it is restarted
#[utoipa::path(post, path = "/v1/nodes/{name}/shutdown",
    params(StopQuery), responses((status = OK, body = Node)))]
pub async fn shut_down(agent: Agent, name: Name, query: StopQuery) -> ApiResult {
    let (mode, query) = query.split();
    operate(agent, name, NodeOperation::ShutDown(mode), query).await
}

/// Start a node afresh
#[utoipa::path(post, path = "/v1/nodes/{name}/restart",
    params(StopQuery), responses((status = OK, body = Node)))]
pub async fn restart(agent: Agent, name: Name, query: StopQuery) -> ApiResult {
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
            agent: Agent,
            name: Name,
            query: OperationQuery,
        ) -> ApiResult {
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
    agent: Agent,
    name: Name,
    query: OperationQuery,
    Body(comment): Body<Comment>,
) -> ApiResult {
    let operation = NodeOperation::Comment(comment.checked()?);
    operate(agent, name, operation, query).await
}

/// Measure a node's write latency, on a volume that is made for that
#[utoipa::path(post, path = "/v1/nodes/{name}/benchmark",
    params(Wait), responses((status = OK, body = Latency)))]
pub async fn benchmark(agent: Agent, name: Name, query: Wait) -> ApiResult {
    let work = async move |name, task| agent.volumes.benchmark(name, task).await;
    let task = agent.tasks.spawn(Operation::BenchmarkNode, name, work);
    answer(task, query.wait).await
}
