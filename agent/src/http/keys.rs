//! `/v1/keys`.

use axum::extract::State;
use axum::response::Response;
use davit_api::services::{KeyVersion, Rewrapped};
use davit_api::{Name, Operation};

use super::extract::Query;
use super::tasks::Wait;
use super::{Answer, Shared};

/// Make a new version of the key that wraps volume keys
#[utoipa::path(post, path = "/v1/keys/rotate", params(Wait), responses((status = OK, body = KeyVersion)))]
pub async fn rotate(State(agent): Shared, Query(wait): Query<Wait>) -> Answer<Response> {
    let task = agent.spawn(
        Operation::RotateKeys,
        Name::literal("keys"),
        async |agent, _, task| agent.rotate_keys(task).await,
    );
    wait.answer(task).await
}

/// Wrap the key of every volume and snapshot with the newest version
#[utoipa::path(post, path = "/v1/keys/rewrap", params(Wait), responses((status = OK, body = Rewrapped)))]
pub async fn rewrap(State(agent): Shared, Query(wait): Query<Wait>) -> Answer<Response> {
    let task = agent.spawn(
        Operation::RewrapKeys,
        Name::literal("keys"),
        async |agent, _, task| agent.rewrap_keys(task).await,
    );
    wait.answer(task).await
}
