//! The routes by which the controller leaves what it needs after a loss of Kubernetes.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use davit_api::witness::{ClusterLabel, Note};
use davit_api::{Name, Node};
use uuid::Uuid;

use crate::Agent;
use crate::http::ApiResult;
use crate::http::extract::{Body, Path};
use crate::http::query::NoQuery;

/// List the controller's notes, by the UUIDs of their volumes and snapshots
#[utoipa::path(get, path = "/v1/witness", responses((status = OK, body = BTreeMap<String, Note>)))]
pub async fn list(agent: Agent, _: NoQuery) -> Json<BTreeMap<Uuid, Note>> {
    Json(agent.witness.notes())
}

/// Keep a note on a volume or snapshot
#[utoipa::path(put, path = "/v1/witness/{id}", request_body = Note, responses((status = NO_CONTENT)))]
pub async fn put(
    agent: Agent,
    Path(id): Path<Uuid>,
    _: NoQuery,
    Body(note): Body<Note>,
) -> ApiResult<StatusCode> {
    agent.witness.put(id, note).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Forget a note, if there is one
#[utoipa::path(delete, path = "/v1/witness/{id}", responses((status = NO_CONTENT)))]
pub async fn delete(agent: Agent, Path(id): Path<Uuid>, _: NoQuery) -> ApiResult<StatusCode> {
    agent.witness.delete(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Write a cluster's UUID into the labels of a node's online drives
#[utoipa::path(put, path = "/v1/nodes/{name}/cluster",
    request_body = ClusterLabel, responses((status = OK, body = Node)))]
pub async fn label(
    agent: Agent,
    name: Name,
    _: NoQuery,
    Body(label): Body<ClusterLabel>,
) -> ApiResult<Json<Node>> {
    Ok(Json(agent.nodes.label_drives(&name, label.uuid).await?))
}
