//! What a set says of its nodes, and may say otherwise for one worker.

use davit_api::Hugepages;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::Bytes;
use crate::schema::MEMORY;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeOverrides {
    /// The image of the nodes' pods.
    pub spdk_image: Option<String>,
    pub spdk_proxy_image: Option<String>,
    /// Replaces the memory that is computed for a node.
    #[schemars(pattern(MEMORY))]
    pub spdk_system_memory: Option<String>,
    pub journal_manager: Option<JournalManager>,
    /// PCI addresses of drives to take.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pcie_allow_list: Vec<String>,
    /// PCI addresses of drives to leave alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pcie_deny_list: Vec<String>,
    /// Take only drives of this model.
    pub pcie_model: Option<String>,
    /// Take only drives of this size, like `100G-2T`.
    pub drive_size_range: Option<String>,
    /// NVMe namespaces to take, like `nvme0n1`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub device_names: Vec<String>,
    pub enable_cpu_topology: Option<bool>,
    /// CPUs that are left to the system, like `0-1`.
    #[serde(rename = "reservedSystemCPU")]
    pub reserved_system_cpu: Option<String>,
    pub ubuntu_host: Option<bool>,
    pub skip_kubelet_configuration: Option<bool>,
    /// Workers that can fail together share a number.
    #[schemars(range(min = 0))]
    pub failure_domain: Option<i32>,
    /// The nodes are additions to an active cluster.
    pub expand: Option<bool>,
    /// Files to use as drives. The agent's config must list their folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub device_files: Vec<DeviceFile>,
    /// Kernel block devices to use as drives.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub block_devices: Vec<String>,
    /// By default `auto`. In YAML, put "off" in quotes.
    #[schemars(with = "Option<String>", extend("enum" = ["auto", "off", "2Mi", "1Gi"]))]
    pub hugepages: Option<Hugepages>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JournalManager {
    /// On how many drives the journal is kept. By default 3.
    pub count: Option<i32>,
    /// The journal's share of each drive. By default 3.
    pub percent_per_device: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceFile {
    pub path: String,
    /// May be left out for a file that is a Davit drive already.
    pub size: Option<Bytes>,
}
