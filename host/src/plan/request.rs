//! What a node asks of its host.

use davit_api::host_plan::{DriveName, Driver, HostPlan, PlannedDrive, PlannedPath};
use davit_api::{self as api, CpuSet, NodeSpec, PciAddress, SizeRange};
use davit_hugepages::PageSize;
use uuid::Uuid;

use super::Blocker;

/// The host fields of a node's spec. [`Default`] gives each field's default.
#[derive(Clone, Debug)]
pub struct Request {
    pub name: String,
    /// Unknown for a new node, until it is clear whose drives it adopts.
    pub uuid: Option<Uuid>,
    pub selector: Selector,
    /// Ignores the selector: the node neither gains a drive nor gives one up.
    pub same_drives: bool,
    /// Files and block devices that the caller has found fit. New ones are given their roles.
    pub paths: Vec<PlannedPath>,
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
    /// The interfaces beyond the first. It holds also where those are not to be resolved.
    pub more_paths: u32,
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
        Self::new("", &NodeSpec::default())
    }
}

impl Request {
    pub fn new(name: &str, spec: &NodeSpec) -> Self {
        let spec = spec.clone();
        Self {
            name: name.to_owned(),
            uuid: None,
            selector: Selector {
                pcie_allow_list: spec.pcie_allow_list,
                device_names: spec.device_names,
                serials: spec.serials,
                wwids: spec.wwids,
                pcie_deny_list: spec.pcie_deny_list,
                pcie_model: spec.pcie_model,
                drive_size_range: spec.drive_size_range,
            },
            same_drives: false,
            paths: Vec::new(),
            erase_serials: spec.erase_serials,
            driver: spec.driver,
            force_format_4k: spec.force_format_4k,
            sockets_to_use: spec.sockets_to_use.iter().map(|socket| socket.0).collect(),
            nodes_per_socket: spec.nodes_per_socket,
            node_index: spec.node_index,
            vcpu_count: spec.vcpu_count.map(u32::from),
            cpus: spec.cpus,
            reserved_system_cpu: spec.reserved_system_cpu,
            enable_cpu_topology: spec.enable_cpu_topology,
            hugepages: match spec.hugepages {
                api::Hugepages::Auto => Hugepages::Auto,
                api::Hugepages::Off => Hugepages::Off,
                api::Hugepages::TwoMiB => Hugepages::Of(PageSize::TwoMib),
                api::Hugepages::OneGiB => Hugepages::Of(PageSize::OneGib),
            },
            spdk_system_memory: spec.spdk_system_memory.map(|size| size.0),
            max_huge_pages_size: spec.max_huge_pages_size.map(|size| size.0),
            max_subsystem_count: spec.max_subsystem_count,
            enable_journal_device: spec.enable_journal_device,
            journal_count: spec.journal_manager.count,
            journal_percent: spec.journal_manager.percent_per_device,
            more_paths: u32::try_from(spec.data_ifname.len().saturating_sub(1)).unwrap_or(u32::MAX),
            data_ifnames: spec.data_ifname,
            mgmt_ifname: spec.mgmt_ifname,
        }
    }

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

/// Takes the names that chose a drive out of a spec, except those that `rest` still need.
pub fn unname(spec: &mut NodeSpec, drive: &PlannedDrive, rest: &HostPlan) {
    let has_names = |spec: &NodeSpec| !Request::new("", spec).selector.names().is_empty();
    let had_names = has_names(spec);
    let stays = |name: DriveName| {
        !drive.named_as.contains(&name) || rest.held().any(|other| other.named_as.contains(&name))
    };
    spec.pcie_allow_list
        .retain(|address| stays(DriveName::Address(*address)));
    spec.device_names.retain(|text| stays(device(text)));
    spec.serials.retain(|text| stays(serial(text)));
    spec.wwids.retain(|text| stays(wwid(text)));
    if had_names && !has_names(spec) {
        // Filters that narrowed the names would now start from every drive of the host.
        spec.pcie_deny_list.clear();
        (spec.pcie_model, spec.drive_size_range) = (None, None);
    }
}

fn device(text: &str) -> DriveName {
    DriveName::Device(text.trim().trim_start_matches("/dev/").to_ascii_lowercase())
}

fn serial(text: &str) -> DriveName {
    DriveName::Serial(text.trim().to_owned())
}

fn wwid(text: &str) -> DriveName {
    DriveName::Wwid(text.trim().to_ascii_lowercase())
}

impl Selector {
    pub fn names(&self) -> Vec<DriveName> {
        let addresses = self.pcie_allow_list.iter().copied().map(DriveName::Address);
        addresses
            .chain(self.device_names.iter().map(|text| device(text)))
            .chain(self.serials.iter().map(|text| serial(text)))
            .chain(self.wwids.iter().map(|text| wwid(text)))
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
