//! A cluster's settings for keys and backups.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::NameRef;
use crate::schema::URL;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupSettings {
    /// The URL of an S3 service. By default Amazon's.
    #[schemars(pattern(URL))]
    pub local_endpoint: Option<String>,
    /// `BUCKET` or `BUCKET/FOLDER`. By default `simplyblock-backup-UUID`. A missing one is made, on S3.
    pub bucket: Option<String>,
    /// By default `us-east-1`.
    pub region: Option<String>,
    /// Keep the snapshot of each volume's newest backup, so that the next reads only what has
    /// changed. By default true.
    pub snapshot_backups: Option<bool>,
    /// Compress with zstd.
    pub with_compression: Option<bool>,
    /// 0 is S3. 1 is a file system that every worker mounts at /var/lib/davit-backups.
    pub secondary_target: Option<i32>,
    pub local_testing: Option<bool>,
    /// A Secret with the keys `access_key_id` and `secret_access_key`, and perhaps `session_token`
    /// and `ca.crt`.
    pub credentials_secret_ref: NameRef,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VaultSettings {
    /// The Vault that wraps the keys of encrypted volumes.
    #[serde(rename = "baseURL")]
    #[schemars(pattern(URL))]
    pub base_url: Option<String>,
}
