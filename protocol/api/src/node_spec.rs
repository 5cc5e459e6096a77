//! A node's desired state.

use std::net::IpAddr;
use std::path::PathBuf;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::host_plan::Driver;
use crate::{CpuSet, PciAddress, Request, Resources, Size, SizeRange, Supervision};

/// Only the drives are required.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct NodeSpec {
    /// By default the node UUID on the drives that the node adopts, or else a random one.
    pub uuid: Option<Uuid>,
    pub device_files: Vec<DeviceFile>,
    #[schema(value_type = Vec<String>)]
    pub block_devices: Vec<PathBuf>,
    /// This and the next three name PCIe drives, and add up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub pcie_allow_list: Vec<PciAddress>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device_names: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub serials: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wwids: Vec<String>,
    /// This and the next two narrow the named PCIe drives, or all of them if none is named.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub pcie_deny_list: Vec<PciAddress>,
    pub pcie_model: Option<String>,
    pub drive_size_range: Option<SizeRange>,
    /// PCIe drives whose data this call may destroy. It does not choose them, and the node does
    /// not keep the list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub erase_serials: Vec<String>,
    /// The same for files and block devices, by path. It never erases a Davit drive.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub erase_devices: Vec<PathBuf>,
    /// By default the best that the host allows.
    pub driver: Option<Driver>,
    #[serde(rename = "forceFormat4K")]
    pub force_format_4k: bool,
    /// With none, the node follows its drives.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sockets_to_use: Vec<Socket>,
    pub nodes_per_socket: u32,
    /// Which of its socket's nodes this is, from 0.
    pub node_index: u32,
    /// How many reactors to run: by default as many as `cpus` lists, or else one.
    pub vcpu_count: Option<u16>,
    pub cpus: Option<CpuSet>,
    #[serde(rename = "reservedSystemCPU")]
    pub reserved_system_cpu: Option<CpuSet>,
    pub enable_cpu_topology: bool,
    pub hugepages: Hugepages,
    /// Replaces the computed memory, and must not be below it.
    pub spdk_system_memory: Option<Size>,
    /// In spite of its name, a lower bound.
    pub max_huge_pages_size: Option<Size>,
    /// Memory for the maps of all drives. Each MiB maps about 240 MiB of data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub map_cache: Option<Size>,
    /// How many volumes the node may hold.
    pub max_subsystem_count: u32,
    /// By default the address of `dataIfname`, or else 127.0.0.1.
    #[schema(value_type = Option<String>)]
    pub data_address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub data_ifname: Vec<String>,
    pub mgmt_ifname: Option<String>,
    /// By default the first free port from 4420, which the node then keeps.
    pub nvmf_port: Option<u16>,
    /// The agent answers SPDK's JSON-RPC calls for statistics on this port. By default on none.
    pub rpc_port: Option<u16>,
    pub termination_policy: TerminationPolicy,
    pub enable_journal_device: bool,
    pub journal_manager: JournalManager,
    /// Whether idle reactors spin instead of sleeping.
    pub always_poll: bool,
    pub supervision: Supervision,
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub resources: Resources,
}

impl Default for NodeSpec {
    fn default() -> Self {
        Self {
            uuid: None,
            device_files: Vec::new(),
            block_devices: Vec::new(),
            pcie_allow_list: Vec::new(),
            device_names: Vec::new(),
            serials: Vec::new(),
            wwids: Vec::new(),
            pcie_deny_list: Vec::new(),
            pcie_model: None,
            drive_size_range: None,
            erase_serials: Vec::new(),
            erase_devices: Vec::new(),
            driver: None,
            force_format_4k: false,
            sockets_to_use: Vec::new(),
            nodes_per_socket: 1,
            node_index: 0,
            vcpu_count: None,
            cpus: None,
            reserved_system_cpu: None,
            enable_cpu_topology: true,
            hugepages: Hugepages::Auto,
            spdk_system_memory: None,
            max_huge_pages_size: None,
            map_cache: None,
            max_subsystem_count: 75,
            data_address: None,
            data_ifname: Vec::new(),
            mgmt_ifname: None,
            nvmf_port: None,
            rpc_port: None,
            termination_policy: TerminationPolicy::Retain,
            enable_journal_device: false,
            journal_manager: JournalManager::default(),
            always_poll: false,
            supervision: Supervision::default(),
            resources: Resources::default(),
        }
    }
}

impl Request for NodeSpec {}

/// The id of a NUMA node, as a number or as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Socket(pub u32);

impl<'de> Deserialize<'de> for Socket {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        let id = text.trim().parse().map(Self);
        id.map_err(|_| D::Error::custom(format!("{text:?} is not the number of a NUMA node")))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeviceFile {
    #[schema(value_type = String)]
    pub path: PathBuf,
    /// May be left out for a file that is a Davit drive already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum Hugepages {
    #[serde(rename = "auto")]
    Auto,
    #[serde(rename = "off")]
    Off,
    #[serde(rename = "2Mi")]
    TwoMiB,
    #[serde(rename = "1Gi")]
    OneGiB,
}

/// What deleting the node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum TerminationPolicy {
    DoNotTerminate,
    /// The drives keep their data, so adding the node again brings its volumes back.
    Retain,
    WipeOut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct JournalManager {
    /// On how many drives the journal is kept, if there are that many.
    pub count: u32,
    /// The journal's share of each drive that is laid out from now on.
    pub percent_per_device: u8,
}

impl Default for JournalManager {
    fn default() -> Self {
        Self {
            count: 3,
            percent_per_device: 3,
        }
    }
}
