//! The keys that wrap volumes' keys and secrets: their provider, export and import.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::Request;

/// The version of a [`KeyExport`] that this release writes, and the newest that it reads.
pub const EXPORT_VERSION: u32 = 1;

/// What wraps a volume's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum KeyProvider {
    Folder,
    Vault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct KeyVersion {
    pub provider: KeyProvider,
    pub version: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Rewrapped {
    /// How many volumes and snapshots.
    pub rewrapped: usize,
}

/// How an agent reaches the Vault that is to wrap its keys.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VaultAccess {
    #[serde(rename = "baseURL")]
    pub base_url: String,
    pub token: String,
    /// Vault's certificate authority, in PEM.
    pub ca: String,
}

impl Request for VaultAccess {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct KeyStatus {
    /// What wraps new keys.
    pub provider: KeyProvider,
    /// How many wrapping keys that volumes or snapshots need exist only in the key folder.
    pub unexported: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyExport {
    pub version: u32,
    pub keys: Vec<ExportedKey>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExportedKey {
    pub wraps: KeyPurpose,
    pub version: u32,
    pub id: Uuid,
    /// In hexadecimal digits.
    #[serde(with = "hex")]
    #[schema(value_type = String)]
    pub secret: [u8; 32],
    /// The fingerprint of `secret`, so that a damaged copy is not taken for the key.
    pub fingerprint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum KeyPurpose {
    VolumeKeys,
    /// The secrets of DH-HMAC-CHAP and of mirrors.
    Secrets,
    /// Copies of the `wrappingKey`s that backups were made with.
    Backups,
}

/// Says that the caller has stored these keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExportReceipt {
    pub ids: Vec<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Imported {
    /// How many keys the folder lacked.
    pub imported: usize,
}

impl Request for KeyExport {}

impl Request for ExportReceipt {}

davit_types::redacted_debug!(ExportedKey, id);
