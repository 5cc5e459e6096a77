//! StoragePool.

use davit_api::{Limits, Size};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};

use crate::schema::{fixed, size};

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "StoragePool")]
#[kube(status = "StoragePoolStatus", derive = "PartialEq")]
#[kube(doc = "Limits and access rules for volumes, with a StorageClass.")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = fixed(&["clusterName", "dhchap", "storageClassParameters"]))]
pub struct StoragePoolSpec {
    /// The StorageCluster, in this namespace.
    pub cluster_name: String,
    pub status: Option<String>,
    /// Bounds the sum of the volumes' sizes. 0 is no limit.
    #[schemars(transform = size)]
    pub capacity_limit: Option<String>,
    /// Bounds each volume. 0 is no limit.
    #[schemars(transform = size)]
    pub logical_volume_max_size: Option<String>,
    /// How many legs a new volume needs, unless it or its class says. By default all of the stripe's.
    #[schemars(with = "Option<i32>", range(min = 1, max = 3))]
    pub min_legs: Option<u8>,
    /// Every client must prove itself by DH-HMAC-CHAP. Otherwise only workers do, if their kernel can.
    #[serde(default)]
    pub dhchap: bool,
    /// The workers that may use the volumes. With none, all may.
    pub allowed_nodes: Vec<String>,
    /// Limits for all the pool's volumes together.
    pub qos: Option<PoolQos>,
    pub action: Option<String>,
    /// For the pool's StorageClass. The limits are for each volume, in IOPS and MB/s.
    #[serde(default)]
    #[schemars(extend("default" = {}))]
    pub storage_class_parameters: ClassParameters,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolQos {
    pub iops: Option<i32>,
    /// In MiB/s.
    pub throughput: Option<PoolThroughput>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolThroughput {
    pub read: Option<i32>,
    pub read_write: Option<i32>,
    pub write: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClassParameters {
    pub qos_rw_iops: String,
    pub qos_rw_mbytes: String,
    pub qos_r_mbytes: String,
    pub qos_w_mbytes: String,
    pub encryption: bool,
    pub fabric: String,
    pub max_namespace_per_subsys: String,
    pub tune2fs_reserved_blocks: Option<String>,
    pub filesystem: Filesystem,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Filesystem {
    Ext4,
    #[default]
    Xfs,
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoragePoolStatus {
    pub uuid: Option<String>,
    pub status: Option<String>,
    pub qos: Option<PoolQosStatus>,
    pub allowed_nodes: Vec<String>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolQosStatus {
    pub host: Option<String>,
    pub iops: Option<i32>,
    pub throughput: Option<PoolThroughput>,
}

impl Default for ClassParameters {
    fn default() -> Self {
        let unlimited = || "0".to_owned();
        Self {
            qos_rw_iops: unlimited(),
            qos_rw_mbytes: unlimited(),
            qos_r_mbytes: unlimited(),
            qos_w_mbytes: unlimited(),
            encryption: false,
            fabric: "tcp".to_owned(),
            max_namespace_per_subsys: "1".to_owned(),
            tune2fs_reserved_blocks: None,
            filesystem: Filesystem::default(),
        }
    }
}

impl StoragePoolSpec {
    /// For the pool as a whole.
    pub fn limits(&self) -> Limits {
        let qos = self.qos.clone().unwrap_or_default();
        let throughput = qos.throughput.unwrap_or_default();
        let rate = |value: Option<i32>| u64::try_from(value.unwrap_or(0)).unwrap_or(0);
        let mebibytes = |value| Size(rate(value) << 20);
        Limits {
            iops: rate(qos.iops),
            throughput: davit_api::Throughput {
                read: mebibytes(throughput.read),
                write: mebibytes(throughput.write),
                read_write: mebibytes(throughput.read_write),
            },
        }
    }
}
