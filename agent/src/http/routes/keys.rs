//! `/v1/keys`.

use axum::Json;
use davit_api::keys::{
    ExportReceipt, Imported, KeyExport, KeyStatus, KeyVersion, Rewrapped, VaultAccess,
};
use davit_api::{Name, Operation};

use super::tasks::answer;
use crate::Agent;
use crate::http::ApiResult;
use crate::http::extract::Body;
use crate::http::query::{ExportQuery, NoQuery, Wait};

/// Make a new version of the key that wraps volume keys
#[utoipa::path(post, path = "/v1/keys/rotate", params(Wait), responses((status = OK, body = KeyVersion)))]
pub async fn rotate(agent: Agent, query: Wait) -> ApiResult {
    let target = Name::literal("keys");
    let work = async move |_, task| agent.keys.rotate(task).await;
    let task = agent.tasks.spawn(Operation::RotateKeys, target, work);
    answer(task, query.wait).await
}

/// Wrap the key of every volume and snapshot with the newest version
#[utoipa::path(post, path = "/v1/keys/rewrap", params(Wait), responses((status = OK, body = Rewrapped)))]
pub async fn rewrap(agent: Agent, query: Wait) -> ApiResult {
    let target = Name::literal("keys");
    let work = async move |_, task| agent.keys.rewrap(task).await;
    let task = agent.tasks.spawn(Operation::RewrapKeys, target, work);
    answer(task, query.wait).await
}

/// Have keys wrapped by a Vault from now on, or give its new token
#[utoipa::path(put, path = "/v1/keys/vault",
    request_body = VaultAccess, responses((status = OK, body = KeyVersion)))]
pub async fn use_vault(
    agent: Agent,
    _: NoQuery,
    Body(access): Body<VaultAccess>,
) -> ApiResult<Json<KeyVersion>> {
    Ok(Json(agent.keys.use_vault(access).await?))
}

/// Say what wraps keys, and whether the key folder has the only copy of any
#[utoipa::path(get, path = "/v1/keys", responses((status = OK, body = KeyStatus)))]
pub async fn status(agent: Agent, _: NoQuery) -> Json<KeyStatus> {
    Json(agent.keys.status())
}

/// Give out the keys of the key folder. It is a POST, so that a read-only token cannot
#[utoipa::path(post, path = "/v1/keys/export",
    params(ExportQuery), responses((status = OK, body = KeyExport)))]
pub async fn export(agent: Agent, query: ExportQuery) -> ApiResult<Json<KeyExport>> {
    Ok(Json(agent.keys.export(query.wraps)?))
}

/// Say that an export has been stored
#[utoipa::path(post, path = "/v1/keys/exported",
    request_body = ExportReceipt, responses((status = OK, body = KeyStatus)))]
pub async fn exported(
    agent: Agent,
    _: NoQuery,
    Body(receipt): Body<ExportReceipt>,
) -> ApiResult<Json<KeyStatus>> {
    Ok(Json(agent.keys.mark_exported(&receipt.ids)?))
}

/// Add the keys of an export to the key folder
#[utoipa::path(post, path = "/v1/keys/import",
    request_body = KeyExport, responses((status = OK, body = Imported)))]
pub async fn import(
    agent: Agent,
    _: NoQuery,
    Body(export): Body<KeyExport>,
) -> ApiResult<Json<Imported>> {
    Ok(Json(agent.keys.import(export).await?))
}
