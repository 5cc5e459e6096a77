//! What a set says of its nodes, and may say otherwise for one worker.

use davit_api::Hugepages;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};

use crate::volume::Bytes;
use crate::{Cause, unsupported};

const MEMORY: &str = r"^[0-9]+(G|GI|GB|GiB|M|MI|MB|MiB|g|gi|gb|gib|m|mi|mb|mib)?$";

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct NodeSettings {
    /// The image of the nodes' pods.
    pub spdk_image: Option<String>,
    pub spdk_proxy_image: Option<String>,
    /// Replaces the memory that is computed for a node.
    #[schemars(pattern(MEMORY))]
    pub spdk_system_memory: Option<String>,
    pub journal_manager: Option<JournalManager>,
    /// PCI addresses of drives to take.
    pub pcie_allow_list: Vec<String>,
    /// PCI addresses of drives to leave alone.
    pub pcie_deny_list: Vec<String>,
    /// Take only drives of this model.
    pub pcie_model: Option<String>,
    /// Take only drives of this size, like `100G-2T`.
    pub drive_size_range: Option<String>,
    /// NVMe namespaces to take, like `nvme0n1`.
    pub device_names: Vec<String>,
    pub enable_cpu_topology: Option<bool>,
    /// CPUs that are left to the system, like `0-1`.
    #[serde(rename = "reservedSystemCPU")]
    pub reserved_system_cpu: Option<String>,
    pub ubuntu_host: Option<bool>,
    pub skip_kubelet_configuration: Option<bool>,
    /// The nodes are additions to an active cluster.
    pub expand: Option<bool>,
    /// Files to use as drives. The agent's config must list their folder.
    pub device_files: Vec<DeviceFile>,
    /// Kernel block devices to use as drives.
    pub block_devices: Vec<String>,
    /// By default `auto`. In YAML, put "off" in quotes.
    #[schemars(with = "Option<String>", extend("enum" = ["auto", "off", "2Mi", "1Gi"]))]
    pub hugepages: Option<Hugepages>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeOverrides {
    #[serde(flatten)]
    pub settings: NodeSettings,
    /// Workers that can fail together share a number.
    #[schemars(range(min = 0))]
    pub failure_domain: Option<i32>,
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

impl NodeSettings {
    /// These settings of a set, as they stand for a node with `overrides`. Images stay as they are,
    /// since only a trusted one overrides another.
    pub fn with(&self, overrides: Option<&NodeOverrides>) -> Self {
        fn list<T: Clone>(own: &[T], set: &[T]) -> Vec<T> {
            if own.is_empty() { set } else { own }.to_vec()
        }
        let (Some(NodeOverrides { settings: own, .. }), set) = (overrides, self) else {
            return self.clone();
        };
        let text = |own: &Option<String>, set: &Option<String>| {
            own.iter()
                .chain(set)
                .find(|it| filled(it).is_some())
                .cloned()
        };
        let journals = || own.journal_manager.iter().chain(&set.journal_manager);
        // A deny list of blank entries must not cancel the set's.
        let denies = own.pcie_deny_list.iter().any(|it| filled(it).is_some());
        Self {
            spdk_system_memory: text(&own.spdk_system_memory, &set.spdk_system_memory),
            journal_manager: Some(JournalManager {
                count: journals().find_map(|it| it.count),
                percent_per_device: journals().find_map(|it| it.percent_per_device),
            }),
            pcie_allow_list: list(&own.pcie_allow_list, &set.pcie_allow_list),
            pcie_deny_list: if denies { own } else { set }.pcie_deny_list.clone(),
            pcie_model: text(&own.pcie_model, &set.pcie_model),
            drive_size_range: text(&own.drive_size_range, &set.drive_size_range),
            device_names: list(&own.device_names, &set.device_names),
            enable_cpu_topology: own.enable_cpu_topology.or(set.enable_cpu_topology),
            reserved_system_cpu: text(&own.reserved_system_cpu, &set.reserved_system_cpu),
            ubuntu_host: own.ubuntu_host.or(set.ubuntu_host),
            skip_kubelet_configuration: (own.skip_kubelet_configuration)
                .or(set.skip_kubelet_configuration),
            expand: own.expand.or(set.expand),
            device_files: list(&own.device_files, &set.device_files),
            block_devices: list(&own.block_devices, &set.block_devices),
            hugepages: own.hugepages.or(set.hugepages),
            spdk_image: set.spdk_image.clone(),
            spdk_proxy_image: set.spdk_proxy_image.clone(),
        }
    }

    pub fn configures_kubelet(&self) -> bool {
        self.enable_cpu_topology == Some(true) && self.skip_kubelet_configuration != Some(true)
    }

    pub fn unsupported(&self) -> Option<Cause> {
        let has_proxy = self
            .spdk_proxy_image
            .as_ref()
            .is_some_and(|it| !it.is_empty());
        unsupported(&[(
            has_proxy,
            "`spdkProxyImage` has no effect: there is no proxy",
        )])
    }
}

/// Manifests often spell "unset" as an empty string.
pub(super) fn filled(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}
