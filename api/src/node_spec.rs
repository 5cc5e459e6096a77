//! What a user wishes of a node.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CpuList, Request, Size};

/// Only the drives are required.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct NodeSpec {
    pub device_files: Vec<DeviceFile>,
    #[schema(value_type = Vec<String>)]
    pub block_devices: Vec<PathBuf>,
    /// How many reactors to run: by default as many as `cpus` lists, or else one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vcpu_count: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub cpus: Option<CpuList>,
    pub hugepages: Hugepages,
    /// How many volumes the node may hold.
    pub max_subsystem_count: u32,
    #[schema(value_type = String)]
    pub data_address: IpAddr,
    /// By default the first free port from 4420, which the node then keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nvmf_port: Option<u16>,
    pub termination_policy: TerminationPolicy,
    pub journal_manager: JournalManager,
    /// Whether idle reactors spin instead of napping.
    pub always_poll: bool,
}

impl Default for NodeSpec {
    fn default() -> Self {
        Self {
            device_files: Vec::new(),
            block_devices: Vec::new(),
            vcpu_count: None,
            cpus: None,
            hugepages: Hugepages::Auto,
            max_subsystem_count: 75,
            data_address: Ipv4Addr::LOCALHOST.into(),
            nvmf_port: None,
            termination_policy: TerminationPolicy::Retain,
            journal_manager: JournalManager::default(),
            always_poll: false,
        }
    }
}

impl Request for NodeSpec {
    const UNSUPPORTED: &[&str] = &[
        "dataIfname",
        "deviceNames",
        "driveSizeRange",
        "enableCpuTopology",
        "enableJournalDevice",
        "forceFormat4K",
        "journalManager.count",
        "maxHugePagesSize",
        "mgmtIfname",
        "nodesPerSocket",
        "pcieAllowList",
        "pcieDenyList",
        "pcieModel",
        "reservedSystemCPU",
        "socketsToUse",
        "spdkSystemMemory",
    ];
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
    /// The journal's share of each drive that is laid out from now on.
    pub percent_per_device: u8,
}

impl Default for JournalManager {
    fn default() -> Self {
        Self {
            percent_per_device: 3,
        }
    }
}
