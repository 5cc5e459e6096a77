//! What a node asks of its host.

use std::path::PathBuf;

use davit_api::host_plan::{DriveName, DriveRole, Driver};
use davit_api::{CpuSet, PciAddress, SizeRange};
use davit_hugepages::PageSize;

use super::Blocker;

/// The host fields of a node's spec. [`Default`] gives each field's default.
#[derive(Clone, Debug)]
pub struct Request {
    pub name: String,
    pub selector: Selector,
    pub paths: Vec<PathDrive>,
    /// Serials of drives whose data may be destroyed.
    pub erase_serials: Vec<String>,
    /// `None` takes the best that the host allows.
    pub driver: Option<Driver>,
    pub force_format_4k: bool,
    /// NUMA nodes. With none, the node follows its drives.
    pub sockets_to_use: Vec<u32>,
    pub nodes_per_socket: u32,
    /// Which of its socket's nodes this is, from 0.
    pub node_index: u32,
    pub vcpu_count: Option<u32>,
    pub cpus: Option<CpuSet>,
    pub reserved_system_cpu: Option<CpuSet>,
    pub enable_cpu_topology: bool,
    pub hugepages: Hugepages,
    /// Replaces the computed size, and must not be below it.
    pub spdk_system_memory: Option<u64>,
    /// In spite of its name, a lower bound.
    pub max_huge_pages_size: Option<u64>,
    pub max_subsystem_count: u32,
    pub enable_journal_device: bool,
    pub journal_count: u32,
    pub journal_percent: u8,
    pub data_ifnames: Vec<String>,
    pub mgmt_ifname: Option<String>,
}

/// Chooses PCIe drives. Names add up and filters narrow. Filters without names start from every
/// drive, and an empty selector chooses none.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    pub pcie_allow_list: Vec<PciAddress>,
    pub device_names: Vec<String>,
    pub serials: Vec<String>,
    pub wwids: Vec<String>,
    pub pcie_deny_list: Vec<PciAddress>,
    pub pcie_model: Option<String>,
    pub drive_size_range: Option<SizeRange>,
}

/// A file or kernel block device, which the caller has found fit.
#[derive(Clone, Debug)]
pub struct PathDrive {
    /// With links resolved.
    pub path: PathBuf,
    pub size: u64,
    /// If it is laid out already.
    pub role: Option<DriveRole>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hugepages {
    /// Hugepages if a drive leaves the kernel, and otherwise ordinary memory.
    #[default]
    Auto,
    Off,
    Of(PageSize),
}

impl Default for Request {
    fn default() -> Self {
        Self {
            name: String::new(),
            selector: Selector::default(),
            paths: Vec::new(),
            erase_serials: Vec::new(),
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
            max_subsystem_count: 75,
            enable_journal_device: false,
            journal_count: 3,
            journal_percent: 3,
            data_ifnames: Vec::new(),
            mgmt_ifname: None,
        }
    }
}

impl Request {
    pub(super) fn reactors(&self) -> u32 {
        let listed = self
            .cpus
            .as_ref()
            .map(|cpus| u32::try_from(cpus.len()).unwrap_or(u32::MAX));
        listed.or(self.vcpu_count).unwrap_or(1)
    }

    /// What is wrong with the request on any host.
    pub(super) fn faults(&self) -> Vec<Blocker> {
        let cpu_field = if self.cpus.is_some() {
            "the number of cpus"
        } else {
            "vcpuCount"
        };
        let bounds = [
            // SPDK is built for at most 128 reactors.
            (cpu_field, self.reactors(), 1, 128),
            ("maxSubsystemCount", self.max_subsystem_count, 1, 1024),
            ("nodesPerSocket", self.nodes_per_socket, 1, 64),
            (
                "nodeIndex",
                self.node_index,
                0,
                self.nodes_per_socket.saturating_sub(1),
            ),
            ("journalManager.count", self.journal_count, 1, 1024),
            (
                "journalManager.percentPerDevice",
                self.journal_percent.into(),
                1,
                50,
            ),
        ];
        let mut faults: Vec<_> = bounds
            .into_iter()
            .filter(|(_, value, min, max)| !(min..=max).contains(&value))
            .map(|(field, value, min, max)| Blocker::OutOfRange {
                field,
                value,
                min,
                max,
            })
            .collect();
        if let Some(count) = self.vcpu_count.filter(|count| *count != self.reactors()) {
            faults.push(Blocker::CpuCountMismatch {
                listed: self.reactors(),
                count,
            });
        }
        faults
    }
}

impl Selector {
    pub(super) fn names(&self) -> Vec<DriveName> {
        let device = |name: &String| name.trim().trim_start_matches("/dev/").to_ascii_lowercase();
        let addresses = self.pcie_allow_list.iter().copied().map(DriveName::Address);
        addresses
            .chain(self.device_names.iter().map(device).map(DriveName::Device))
            .chain(
                self.serials
                    .iter()
                    .map(|serial| DriveName::Serial(serial.trim().to_owned())),
            )
            .chain(
                self.wwids
                    .iter()
                    .map(|wwid| DriveName::Wwid(wwid.trim().to_ascii_lowercase())),
            )
            .collect()
    }

    /// Manifests often spell "unset" as an empty string.
    pub(super) fn model(&self) -> Option<&str> {
        self.pcie_model
            .as_deref()
            .map(str::trim)
            .filter(|model| !model.is_empty())
    }

    pub(super) fn has_filter(&self) -> bool {
        !self.pcie_deny_list.is_empty() || self.model().is_some() || self.drive_size_range.is_some()
    }
}
