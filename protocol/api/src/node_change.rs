//! The plan of a node's spec, and what it takes to change each field.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::NodeSpec;
use crate::host_plan::{AnyDrive, PlannedDrive, PlannedPages, Skipped};

/// They decided which drives are the node's, and what lies on them.
const FIXED: &[&str] = &["enableJournalDevice", "nodeIndex", "nodesPerSocket", "uuid"];
const LIVE: &[&str] = &[
    "mapCache",
    "mgmtIfname",
    "rpcPort",
    "supervision",
    "terminationPolicy",
];
/// What a sidecar is started with. The remaining fields choose drives and lay out new ones.
const LAUNCH: &[&str] = &[
    "alwaysPoll",
    "cpus",
    "dataAddress",
    "dataIfname",
    "driver",
    "enableCpuTopology",
    "hugepages",
    "maxHugePagesSize",
    "maxSubsystemCount",
    "nvmfPort",
    "reservedSystemCPU",
    "resources",
    "socketsToUse",
    "spdkSystemMemory",
    "vcpuCount",
];

/// What a node spec would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub cpus: Vec<u32>,
    pub memory: u64,
    /// The most ordinary memory that the stores take beside that, with the map cache.
    #[serde(default)]
    pub store_memory: u64,
    /// Empty for a node that runs on ordinary memory.
    pub hugepages: Vec<PlannedPages>,
    pub drives: Vec<AnyDrive>,
    /// PCIe drives of the node that it cannot have now, as they were last seen.
    pub missing: Vec<PlannedDrive>,
    pub skipped: Vec<Skipped>,
    #[schema(value_type = String)]
    pub data_address: IpAddr,
    pub nvmf_port: u16,
    #[schema(value_type = Option<String>)]
    pub mgmt_address: Option<IpAddr>,
    /// Whether a running sidecar must restart.
    pub restart: bool,
    /// The fields that differ from the node's spec, and what changing each takes.
    pub changes: Vec<FieldChange>,
    pub reasons: Vec<String>,
}

/// What a body does to a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum EditKind {
    Create,
    #[default]
    Apply,
    Set,
    AddDrives,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FieldChange {
    pub field: String,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    Live,
    Restart,
    /// It keeps the value that the node was added with.
    Fixed,
}

impl NodeSpec {
    /// The fields that differ from `earlier`. `restarts` says whether the whole needs a new sidecar.
    pub fn changes_from(&self, earlier: &Self, restarts: bool) -> Vec<FieldChange> {
        let specs = [json!(self), json!(earlier)];
        let changed: BTreeSet<&str> = (specs.iter().filter_map(Value::as_object))
            .flat_map(|spec| spec.keys().map(String::as_str))
            .filter(|field| specs[0][field] != specs[1][field])
            .collect();
        // If nothing else explains a restart, the drives need more memory or another driver.
        let launch_changed = changed.iter().any(|field| LAUNCH.contains(field));
        let describe = |field: &&str| FieldChange {
            field: (*field).to_owned(),
            effect: if FIXED.contains(field) {
                Effect::Fixed
            } else if restarts
                && !LIVE.contains(field)
                && (LAUNCH.contains(field) || !launch_changed)
            {
                Effect::Restart
            } else {
                Effect::Live
            },
        };
        changed.iter().map(describe).collect()
    }
}
