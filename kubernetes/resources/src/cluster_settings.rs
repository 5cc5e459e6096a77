//! A cluster's settings for keys, backups and moving volumes.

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

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigrationSettings {
    pub enabled: Option<bool>,
    pub rebalancer_image: Option<String>,
    pub data_realignment: Option<DataRealignment>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DataRealignment {
    pub enabled: Option<bool>,
    pub interval: Option<String>,
    #[schemars(range(min = 1))]
    pub min_moves: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoPlacement {
    pub enabled: Option<bool>,
    pub migration_enabled: Option<bool>,
    pub evaluation_interval: Option<String>,
    pub imbalance_threshold: Option<i32>,
    pub min_hot_cold_difference_pct: Option<i32>,
    pub default_cool_down_seconds: Option<i32>,
    pub max_volume_migrations_per_cycle: Option<i32>,
    pub storage_node_candidate_count: Option<i32>,
    pub metrics_backend: Option<MetricsBackend>,
    #[serde(rename = "prometheusURL")]
    pub prometheus_url: Option<String>,
    pub latency_benchmark_enabled: Option<bool>,
    pub latency_benchmark_interval: Option<String>,
    pub iops_weight: Option<f64>,
    pub throughput_weight: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MetricsBackend {
    Controlplane,
    Prometheus,
    Uniform,
}
