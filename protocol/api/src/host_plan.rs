//! What a node would take from its host, and why. Sizes are bytes.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use davit_types::store_memory::{self, MIN_DEFAULT_MAP_CACHE};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::inventory::{DriveUser, Namespace};
use crate::{Code, DmaAddressing, PciAddress};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum AnyDrive {
    Pcie(PlannedDrive),
    Path(PlannedPath),
}

/// A node's share of its host, as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostPlan {
    pub cpus: Vec<u32>,
    pub memory: u64,
    /// Absent from what release 0.1.0 has planned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub map_cache: Option<u64>,
    /// Empty for a node that runs on ordinary memory.
    pub hugepages: Vec<PlannedPages>,
    /// Absent when no drive leaves the kernel.
    #[schema(value_type = Option<String>)]
    pub dma: Option<DmaAddressing>,
    pub drives: Vec<PlannedDrive>,
    /// NVMe drives of the node that it cannot have now, as they were last seen.
    pub missing: Vec<PlannedDrive>,
    /// Files and block devices, in the order of the request.
    pub paths: Vec<PlannedPath>,
    pub skipped: Vec<Skipped>,
    #[schema(value_type = Vec<String>)]
    pub data_addresses: Vec<IpAddr>,
    #[schema(value_type = Option<String>)]
    pub mgmt_address: Option<IpAddr>,
    pub reasons: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedPages {
    pub numa_node: u32,
    pub page_size: u64,
    pub pages: u64,
}

/// A namespace of a PCIe NVMe controller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedDrive {
    #[schema(value_type = String)]
    pub address: PciAddress,
    pub serial: String,
    pub nsid: u32,
    pub wwid: String,
    pub size: u64,
    /// Before any format.
    pub block_size: u32,
    pub numa_node: Option<u32>,
    pub driver: Driver,
    pub action: DriveAction,
    #[serde(rename = "format4K")]
    pub format_4k: bool,
    pub role: DriveRole,
    /// The names by which the spec chose it. They go on meaning this drive when addresses move.
    pub named_as: Vec<DriveName>,
}

/// A file or kernel block device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedPath {
    #[schema(value_type = String)]
    pub path: PathBuf,
    /// The kernel's name for a block device. It is not stored, since it changes.
    #[serde(skip)]
    pub device: Option<String>,
    pub size: u64,
    pub block_size: u32,
    pub action: DriveAction,
    pub role: DriveRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum Driver {
    #[serde(rename = "vfio-pci")]
    VfioPci,
    #[serde(rename = "uio_pci_generic")]
    UioPciGeneric,
    #[serde(rename = "kernel")]
    Kernel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum DriveAction {
    /// The node has it already.
    Keep,
    /// It carries the node's label, and its volumes come back.
    Adopt,
    /// The file is made, then formatted.
    Create,
    /// It is blank.
    #[default]
    Format,
    /// It holds other data, and the spec names it for erasing.
    Erase,
    /// It is empty, and the spec no longer names it.
    Remove,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum DriveRole {
    DataAndJournal {
        percent: u8,
    },
    #[default]
    DataOnly,
    JournalOnly,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "camelCase")]
pub enum DriveName {
    #[schema(value_type = String)]
    #[strum(to_string = "address {0}")]
    Address(PciAddress),
    #[strum(to_string = "name {0}")]
    Device(String),
    #[strum(to_string = "serial {0}")]
    Serial(String),
    #[strum(to_string = "WWID {0}")]
    Wwid(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Skipped {
    #[schema(value_type = String)]
    pub address: PciAddress,
    pub serial: Option<String>,
    pub nsid: Option<u32>,
    pub cause: SkipCause,
    /// The cause in words.
    pub reason: String,
}

/// Why a drive is not taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[serde(tag = "kind", rename_all = "camelCase")]
#[schema(as = Unfit)]
pub enum SkipCause {
    #[error("the spec does not name it")]
    NotNamed,
    #[error("pcieDenyList names it as {entry}")]
    Denied {
        #[schema(value_type = String)]
        entry: PciAddress,
    },
    #[error("its model, {model:?}, is not pcieModel")]
    OtherModel { model: String },
    #[error("its size, {size} bytes, is outside driveSizeRange")]
    OutsideSizeRange { size: u64 },
    #[error("it is on NUMA node {socket}, which is not in socketsToUse")]
    OtherSocket { socket: u32 },
    #[error("its NUMA node is unknown, so it may be outside socketsToUse; name it to take it")]
    UnknownSocket,
    #[error("it falls to node {index} of its socket")]
    OtherShare { index: u32 },
    #[error("node {node} has it")]
    OtherNode { node: String },
    #[error("it is in use: {user}")]
    InUse { user: DriveUser },
    #[error(
        "node {node} took it from the kernel; if that node's state folder is lost, end its \
         davit-sidecar process and run `davit release {node}`"
    )]
    Bound { node: String },
    #[error(
        "it is bound to {driver}, not by Davit; `davit doctor` says how to give it back to the kernel"
    )]
    OtherDriver { driver: String },
    #[error("another SPDK process holds its lock")]
    Locked,
    #[error("the kernel shows no namespace on it")]
    NoNamespace,
    #[error("it has no serial or WWID of its own, so it could be mistaken for another drive")]
    AmbiguousIdentity,
    #[error("it is read-only")]
    ReadOnly,
    #[error("its size, {size} bytes, is not between 32 MiB and 256 TiB")]
    UnusableSize { size: u64 },
    #[error("it holds {data}; to destroy that, list {serial} in eraseSerials")]
    HoldsData { data: String, serial: String },
    #[error(
        "it holds unrecognised bytes, which may be encrypted data; to destroy them, list its \
         serial in eraseSerials"
    )]
    #[serde(rename = "noise")]
    Unrecognised,
    #[error(
        "its blocks have {block}+{metadata} bytes, and Davit needs at most 4096 without metadata; \
         set forceFormat4K to format it anew"
    )]
    UnusableFormat { block: u32, metadata: u32 },
    #[error("it {cause}")]
    Leased { cause: String },
    #[error("its content is unknown: {cause}")]
    Unreadable { cause: String },
}

impl HostPlan {
    /// The most ordinary memory that the node's stores take.
    pub fn store_memory(&self) -> u64 {
        let map_cache = self.map_cache.unwrap_or(MIN_DEFAULT_MAP_CACHE);
        store_memory::total(map_cache, (self.held().count() + self.paths.len()) as u64)
    }

    /// The node's PCIe drives, present or not.
    pub fn held(&self) -> impl Iterator<Item = &PlannedDrive> {
        self.drives.iter().chain(&self.missing)
    }
}

impl DriveAction {
    /// Whether the drive gets a new label and layout.
    pub fn lays_out(self) -> bool {
        matches!(self, Self::Create | Self::Format | Self::Erase)
    }
}

impl SkipCause {
    pub fn format_of(namespace: &Namespace) -> Self {
        Self::UnusableFormat {
            block: namespace.block_size,
            metadata: namespace.metadata_size,
        }
    }

    pub fn code(&self) -> Code {
        use SkipCause::*;
        match self {
            OtherNode { .. }
            | Bound { .. }
            | InUse { .. }
            | OtherDriver { .. }
            | Locked
            | Leased { .. } => Code::DriveInUse,
            HoldsData { .. } | Unrecognised => Code::ForeignData,
            AmbiguousIdentity => Code::DuplicateDrive,
            _ => Code::DriveUnusable,
        }
    }
}

impl Driver {
    /// The kernel's name for it.
    pub fn module(self) -> &'static str {
        match self {
            Self::VfioPci => "vfio-pci",
            Self::UioPciGeneric => "uio_pci_generic",
            Self::Kernel => "nvme",
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.module())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drive_name_is_shown_with_its_kind() {
        let address = DriveName::Address("81:00.0".parse().unwrap());
        assert_eq!(address.to_string(), "address 0000:81:00.0");
        assert_eq!(DriveName::Wwid("eui.1".into()).to_string(), "WWID eui.1");
    }
}
