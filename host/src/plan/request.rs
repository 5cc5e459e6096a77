//! What a node asks of its host.

use davit_api::NodeSpec;
use davit_api::host_plan::{DriveName, HostPlan, PlannedDrive, PlannedPath};
use uuid::Uuid;

use super::Blocker;

/// A node's spec, with what the caller knows beyond it.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub name: String,
    pub spec: NodeSpec,
    /// Unknown for a new node, until it is clear whose drives it adopts.
    pub uuid: Option<Uuid>,
    /// Ignores the spec's choice of PCIe drives: the node neither gains one nor gives one up.
    pub same_drives: bool,
    /// Leaves the spec's interfaces unresolved, since they may not have addresses yet.
    pub skip_interfaces: bool,
    /// Files and block devices that the caller has found usable. New ones are given their roles.
    pub paths: Vec<PlannedPath>,
}

impl Request {
    pub fn new(name: &str, spec: &NodeSpec) -> Self {
        Self {
            name: name.to_owned(),
            spec: spec.clone(),
            ..Self::default()
        }
    }

    pub(super) fn sockets(&self) -> Vec<u32> {
        self.spec.sockets_to_use.iter().map(|it| it.0).collect()
    }

    /// Manifests often spell "unset" as an empty string.
    pub(super) fn model(&self) -> Option<&str> {
        let model = self.spec.pcie_model.as_deref().map(str::trim);
        model.filter(|model| !model.is_empty())
    }

    /// Filters narrow the named drives, or all drives if the spec names none.
    pub(super) fn has_filter(&self) -> bool {
        !self.spec.pcie_deny_list.is_empty()
            || self.model().is_some()
            || self.spec.drive_size_range.is_some()
    }

    pub(super) fn reactors(&self) -> u32 {
        let listed = self
            .spec
            .cpus
            .as_ref()
            .map(|cpus| u32::try_from(cpus.len()).unwrap_or(u32::MAX));
        listed.or(self.spec.vcpu_count.map(u32::from)).unwrap_or(1)
    }

    /// What is wrong with the request on any host.
    pub(super) fn errors(&self) -> Vec<Blocker> {
        let (spec, journal) = (&self.spec, self.spec.journal_manager);
        let last_index = spec.nodes_per_socket.saturating_sub(1);
        let cpu_field = if spec.cpus.is_some() {
            "the number of cpus"
        } else {
            "vcpuCount"
        };
        let bounds = [
            // SPDK is built for at most 128 reactors.
            (cpu_field, self.reactors(), 1, 128),
            ("maxSubsystemCount", spec.max_subsystem_count, 1, 1024),
            ("nodesPerSocket", spec.nodes_per_socket, 1, 64),
            ("nodeIndex", spec.node_index, 0, last_index),
            ("journalManager.count", journal.count, 1, 1024),
            (
                "journalManager.percentPerDevice",
                journal.percent_per_device.into(),
                1,
                50,
            ),
        ];
        let mut errors: Vec<_> = bounds
            .into_iter()
            .filter(|(_, value, min, max)| !(min..=max).contains(&value))
            .map(|(field, value, min, max)| Blocker::OutOfRange {
                field,
                value,
                min,
                max,
            })
            .collect();
        let count = spec.vcpu_count.map(u32::from);
        if let Some(count) = count.filter(|count| *count != self.reactors()) {
            errors.push(Blocker::CpuCountMismatch {
                listed: self.reactors(),
                count,
            });
        }
        errors
    }
}

/// Takes the names that chose a drive out of a spec, except those that `rest` still need.
pub fn remove_drive_names(spec: &mut NodeSpec, drive: &PlannedDrive, rest: &HostPlan) {
    let has_names = |spec: &NodeSpec| !drive_names(spec).is_empty();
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

/// The names by which a spec chooses PCIe drives. They add up.
pub fn drive_names(spec: &NodeSpec) -> Vec<DriveName> {
    let addresses = spec.pcie_allow_list.iter().copied().map(DriveName::Address);
    addresses
        .chain(spec.device_names.iter().map(|text| device(text)))
        .chain(spec.serials.iter().map(|text| serial(text)))
        .chain(spec.wwids.iter().map(|text| wwid(text)))
        .collect()
}
