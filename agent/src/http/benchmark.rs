//! `/v1/nodes/{name}/benchmark`.

use axum::extract::State;
use axum::response::Response;
use davit_api::{Latency, Name, Operation};

use super::extract::{Path, Query};
use super::tasks::Wait;
use super::{Answer, Shared};
use crate::agent::Agent;

/// Measure a node's write latency, on a volume that is made for that
#[utoipa::path(post, path = "/v1/nodes/{name}/benchmark",
    params(Wait), responses((status = OK, body = Latency)))]
pub async fn run(
    State(agent): Shared,
    Path(name): Path<Name>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    let task = agent.spawn(Operation::BenchmarkNode, name, Agent::benchmark);
    wait.answer(task).await
}
