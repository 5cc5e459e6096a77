//! `/v1/keys`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::keys::{
    ExportReceipt, Imported, KeyExport, KeyPurpose, KeyStatus, KeyVersion, Rewrapped, VaultAccess,
};
use davit_api::{Name, Operation};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Body, Nothing, Query};
use super::tasks::Wait;
use super::{Answer, Shared};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ExportQuery {
    /// Only the keys with this purpose
    #[param(inline)]
    wraps: Option<KeyPurpose>,
}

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

/// Have keys wrapped by a Vault from now on, or give its new token
#[utoipa::path(put, path = "/v1/keys/vault",
    request_body = VaultAccess, responses((status = OK, body = KeyVersion)))]
pub async fn use_vault(
    State(agent): Shared,
    _: Query<Nothing>,
    Body(access): Body<VaultAccess>,
) -> Answer<Json<KeyVersion>> {
    Ok(Json(agent.use_vault(access).await?))
}

/// Say what wraps keys, and whether the key folder has the only copy of any
#[utoipa::path(get, path = "/v1/keys", responses((status = OK, body = KeyStatus)))]
pub async fn status(State(agent): Shared, _: Query<Nothing>) -> Json<KeyStatus> {
    Json(agent.key_status())
}

/// Give out the keys of the key folder. It is a POST, so that a read-only token cannot
#[utoipa::path(post, path = "/v1/keys/export",
    params(ExportQuery), responses((status = OK, body = KeyExport)))]
pub async fn export(
    State(agent): Shared,
    Query(query): Query<ExportQuery>,
) -> Answer<Json<KeyExport>> {
    Ok(Json(agent.export_keys(query.wraps)?))
}

/// Say that an export has been stored
#[utoipa::path(post, path = "/v1/keys/exported",
    request_body = ExportReceipt, responses((status = OK, body = KeyStatus)))]
pub async fn exported(
    State(agent): Shared,
    _: Query<Nothing>,
    Body(receipt): Body<ExportReceipt>,
) -> Answer<Json<KeyStatus>> {
    Ok(Json(agent.mark_keys_exported(&receipt.ids)?))
}

/// Add the keys of an export to the key folder
#[utoipa::path(post, path = "/v1/keys/import",
    request_body = KeyExport, responses((status = OK, body = Imported)))]
pub async fn import(
    State(agent): Shared,
    _: Query<Nothing>,
    Body(export): Body<KeyExport>,
) -> Answer<Json<Imported>> {
    Ok(Json(agent.import_keys(export).await?))
}
