//! Why a plan cannot be carried out.

use std::path::PathBuf;

use davit_api::host_plan::{DriveName, Driver, SkipCause, Skipped};
use davit_api::inventory::GroupMember;
use davit_api::{Code, CpuSet, PciAddress};
use davit_hugepages::PageSize;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blocker {
    #[error("{field} must be between {min} and {max}, not {value}")]
    OutOfRange {
        field: &'static str,
        value: u32,
        min: u32,
        max: u32,
    },

    #[error("a node needs a drive, and the spec chooses none{}", list_skipped(.skipped))]
    NoDrives { skipped: Vec<Skipped> },
    #[error("this host shows no PCIe NVMe drive with {0}; `davit inventory` lists those it has")]
    DriveNotFound(DriveName),
    #[error("the drive at {address} cannot be used: {cause}")]
    DriveUnusable {
        address: PciAddress,
        cause: SkipCause,
    },
    #[error("{} is on the controller at {address}, which the spec chooses too; choose it one way", path.display())]
    DriveChosenTwice { address: PciAddress, path: PathBuf },
    #[error("the drive at {address} cannot use {driver}: {conflict}")]
    DriverUnusable {
        address: PciAddress,
        driver: Driver,
        conflict: DriverConflict,
    },
    #[error(
        "the node's only drive would hold the journal; it needs a data drive beside the one that enableJournalDevice takes"
    )]
    NoDataDrive,

    #[error("socketsToUse names NUMA node {0}, which this host lacks or which has no CPUs")]
    NoSuchSocket(u32),
    #[error("cpus lists {listed} CPUs but vcpuCount is {count}; leave one of them out")]
    CpuCountMismatch { listed: u32, count: u32 },
    #[error("CPUs {cpus} are offline or outside the cpuset, which has {allowed}")]
    CpusNotAllowed { cpus: CpuSet, allowed: CpuSet },
    #[error(
        "the node needs {wanted} CPUs but {free} are free, after the system's ({system}) and other nodes'; lower vcpuCount or list cpus"
    )]
    TooFewCpus {
        wanted: usize,
        free: usize,
        system: CpuSet,
    },
    #[error("the processor lacks {}, which the sidecar needs (x86-64-v2)", .0.join(", "))]
    CpuTooOld(Vec<String>),

    #[error("this kernel has no {0} hugepages; set hugepages to auto")]
    PageSizeUnsupported(PageSize),
    #[error("spdkSystemMemory is {} MiB but the node needs {} MiB; raise it or lower maxSubsystemCount", .given >> 20, .needed >> 20)]
    MemoryBelowNeed { given: u64, needed: u64 },
    #[error("mapCache must be at least 1Mi")]
    MapCacheTooSmall,
    #[error("the node needs {} MiB{} but {} MiB can be had; free memory or ask for less", .needed >> 20, on(*.numa_node), .available >> 20)]
    TooLittleMemory {
        numa_node: Option<u32>,
        needed: u64,
        available: u64,
    },
    #[error("the host's nodes need {} MiB of hugepages but {} allows {} MiB; raise that limit", .needed >> 20, file.display(), .limit >> 20)]
    CgroupLimit {
        file: PathBuf,
        limit: u64,
        needed: u64,
    },

    #[error("this host has no network interface {name:?}; it has {}", .known.join(", "))]
    NoSuchInterface { name: String, known: Vec<String> },
    #[error("the network interface {0} has no IP address that another host could reach")]
    NoAddress(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DriverConflict {
    #[error("the kernel lacks that module")]
    NotInstalled,
    #[error("no IOMMU serves it")]
    NoIommu,
    #[error("its IOMMU group also holds {0}")]
    SharedGroup(GroupMember),
    #[error("the IOMMU translates its DMA")]
    TranslatingIommu,
    #[error("it is behind an Intel VMD controller")]
    BehindVmd,
    #[error("it would need physical addresses, and those need hugepages")]
    NeedsHugepages,
}

impl Blocker {
    pub fn code(&self) -> Code {
        use Blocker::*;
        match self {
            OutOfRange { .. }
            | NoDrives { .. }
            | NoDataDrive
            | CpuCountMismatch { .. }
            | MapCacheTooSmall
            | MemoryBelowNeed { .. } => Code::InvalidField,
            DriveNotFound(_) | DriverUnusable { .. } => Code::DriveUnusable,
            DriveUnusable { cause, .. } => cause.code(),
            DriveChosenTwice { .. } => Code::DuplicateDrive,
            NoSuchSocket(_) | CpusNotAllowed { .. } | TooFewCpus { .. } | CpuTooOld(_) => {
                Code::CpuUnavailable
            }
            PageSizeUnsupported(_) | TooLittleMemory { .. } | CgroupLimit { .. } => {
                Code::MemoryUnavailable
            }
            NoSuchInterface { .. } | NoAddress(_) => Code::AddressNotLocal,
        }
    }
}

fn list_skipped(skipped: &[Skipped]) -> String {
    skipped
        .iter()
        .map(|drive| format!("; {}: {}", drive.address, drive.cause))
        .collect()
}

fn on(numa_node: Option<u32>) -> String {
    numa_node
        .map(|id| format!(" on NUMA node {id}"))
        .unwrap_or_default()
}
