//! A host's inventory. Sizes are bytes.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{CpuSet, PciAddress};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    pub hostname: String,
    pub kernel: String,
    #[schema(value_type = Option<String>)]
    pub boot_id: Option<Uuid>,
    pub cpus: Cpus,
    /// A kernel without NUMA shows one node, number 0.
    pub numa_nodes: Vec<NumaNode>,
    pub hugepage_mounts: Vec<HugepageMount>,
    pub hugepage_limits: Vec<HugepageLimit>,
    pub passthrough: Passthrough,
    /// NVMe controllers on the PCI bus. Those reached over a network are never listed.
    pub controllers: Vec<Controller>,
    pub interfaces: Vec<Interface>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cpus {
    pub online: CpuSet,
    /// The online CPUs of the cpuset that a sidecar would run in.
    pub allowed: CpuSet,
    /// The SMT siblings of each core.
    pub cores: Vec<CpuSet>,
    /// CPUs whose lock an SPDK process holds.
    pub locked: CpuSet,
    /// The extensions of x86-64-v2 that the processor lacks.
    pub missing_flags: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NumaNode {
    pub id: u32,
    pub cpus: CpuSet,
    pub memory: u64,
    /// Free or reclaimable, not counting hugepages.
    pub available_memory: u64,
    /// To each node, in the inventory's order.
    pub distances: Vec<u32>,
    pub hugepages: Vec<HugepagePool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HugepagePool {
    pub page_size: u64,
    pub total: u64,
    /// Free and not promised to a mapping.
    pub usable: u64,
    pub surplus: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HugepageMount {
    #[schema(value_type = String)]
    pub path: PathBuf,
    pub page_size: u64,
}

/// A cgroup's cap on hugepages of one size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HugepageLimit {
    #[schema(value_type = String)]
    pub file: PathBuf,
    pub page_size: u64,
    pub bytes: u64,
}

/// The host's means of handing a PCI device to a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Passthrough {
    /// Whether the driver is loaded or can be.
    pub vfio_pci: bool,
    pub uio_pci_generic: bool,
    pub vfio_no_iommu_mode: bool,
    /// Of the narrowest Intel IOMMU.
    pub iommu_address_bits: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Controller {
    #[schema(value_type = String)]
    pub address: PciAddress,
    pub numa_node: Option<u32>,
    pub driver: Option<String>,
    pub iommu_group: Option<IommuGroup>,
    pub behind_vmd: bool,
    /// Whether an SPDK process holds its lock.
    pub locked: bool,
    /// The node for which Davit took it from the kernel. Serial, model and namespaces are then
    /// as they were recorded; under anyone else's userspace driver they are unknown.
    pub bound_for: Option<String>,
    pub serial: Option<String>,
    pub model: Option<String>,
    pub namespaces: Vec<Namespace>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct IommuGroup {
    pub id: u32,
    /// Whether the kernel's own DMA is translated, as it is without `iommu=pt`.
    pub translating: bool,
    /// Other members whose drivers keep vfio from using the group.
    #[serde(rename = "obstacles")]
    pub conflicts: Vec<GroupMember>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupMember {
    pub device: String,
    pub driver: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Namespace {
    pub nsid: u32,
    /// Such as `nvme0n1`, while the kernel has the drive.
    pub device: Option<String>,
    pub wwid: String,
    pub size: u64,
    pub block_size: u32,
    /// The bytes beside each block, as for protection information.
    #[serde(default)]
    pub metadata_size: u32,
    pub read_only: bool,
    pub users: Vec<DriveUser>,
    pub content: DriveContent,
}

/// Who uses a namespace or one of its partitions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum DriveUser {
    #[error("{device} is mounted on {path}")]
    Mount { device: String, path: String },
    #[error("{device} is swap")]
    Swap { device: String },
    #[error("{device} is held by {holder}")]
    Holder { device: String, holder: String },
    #[error("{device} is open exclusively, by a program or by a mount in another namespace")]
    Exclusive { device: String },
    #[error("process {pid} ({name}) has {device} open")]
    Process {
        device: String,
        pid: u32,
        name: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(
    tag = "kind",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum DriveContent {
    /// Zeros wherever it was read: at both ends, and at samples all over.
    Blank,
    /// Neither zeros nor anything known. It may be encrypted data, so it counts as data.
    #[serde(rename = "noise")]
    Unrecognised,
    Davit {
        #[schema(value_type = String)]
        node: Uuid,
        #[schema(value_type = String)]
        drive: Uuid,
        node_name: String,
        data: bool,
        journal: bool,
    },
    Foreign {
        signature: String,
    },
    /// Never taken for blank.
    Unknown {
        cause: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Interface {
    pub name: String,
    pub numa_node: Option<u32>,
    pub up: bool,
    /// Unknown on some captured hosts.
    #[schema(value_type = Option<Vec<String>>)]
    pub addresses: Option<Vec<IpAddr>>,
}

impl Inventory {
    pub fn numa_node(&self, id: u32) -> Option<&NumaNode> {
        self.numa_nodes.iter().find(|node| node.id == id)
    }

    pub fn controller(&self, address: PciAddress) -> Option<&Controller> {
        self.controllers
            .iter()
            .find(|controller| controller.address == address)
    }
}

impl Controller {
    /// The first user of any of its namespaces.
    pub fn user(&self) -> Option<DriveUser> {
        self.namespaces
            .iter()
            .find_map(|it| it.users.first().cloned())
    }
}

impl NumaNode {
    pub fn pool(&self, page_size: u64) -> Option<&HugepagePool> {
        self.hugepages
            .iter()
            .find(|pool| pool.page_size == page_size)
    }
}

impl Namespace {
    /// Whether SPDK can serve 4 KiB blocks from it.
    pub fn has_usable_format(&self) -> bool {
        self.metadata_size == 0 && self.block_size <= 4096
    }

    pub fn has_plain_4k_blocks(&self) -> bool {
        (self.block_size, self.metadata_size) == (4096, 0)
    }
}

impl fmt::Display for GroupMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (driver {})", self.device, self.driver)
    }
}
