//! Names everything on a host that stops or hampers a node, and its remedy.

use std::path::Path;

use davit_api::host_plan::{Driver, PlannedPath, SkipCause};
use davit_api::inventory::{Controller, DriveContent, Inventory, Namespace, NumaNode};
use davit_api::{Hugepages, NodeSpec};
use serde::Serialize;

use crate::plan::{self, Applied, Blocker, DriverConflict, Request};
use crate::sysroot::{HostError, Sysroot};

const CAP_IPC_LOCK: u32 = 14;
const CAP_SYS_ADMIN: u32 = 21;

/// What the doctor needs to know beyond the inventory. The default is a host with no faults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub unprivileged: bool,
    /// Bytes; `None` if there is no limit or it does not bind this process.
    pub memlock_limit: Option<u64>,
    pub io_uring_disabled: bool,
    pub nvme_multipath_off: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// No node can run.
    Blocker,
    /// Some nodes cannot run, or run slower or less safely.
    Warning,
    Note,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub problem: String,
    pub remedy: String,
}

impl Severity {
    fn finding(self, problem: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding {
            severity: self,
            problem: problem.into(),
            remedy: remedy.into(),
        }
    }
}

impl Facts {
    pub fn read(root: &Path) -> Result<Self, HostError> {
        Self::read_from(&Sysroot::open(root)?)
    }

    pub(crate) fn read_from(sys: &Sysroot) -> Result<Self, HostError> {
        let capabilities = sys
            .field("proc/self/status", "CapEff")?
            .and_then(|hex| u64::from_str_radix(&hex, 16).ok());
        let lacks = |capability: u32| capabilities.is_some_and(|set| set >> capability & 1 == 0);
        let limits = sys.text("proc/self/limits")?.unwrap_or_default();
        let memlock = limits.lines().find_map(|line| {
            line.strip_prefix("Max locked memory")?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        });
        Ok(Self {
            unprivileged: lacks(CAP_SYS_ADMIN),
            memlock_limit: memlock.filter(|_| lacks(CAP_IPC_LOCK)),
            io_uring_disabled: match sys.value("proc/sys/kernel/io_uring_disabled")? {
                None | Some(0) => false,
                Some(1) => lacks(CAP_SYS_ADMIN),
                Some(_) => true,
            },
            nvme_multipath_off: sys.exists("sys/module/nvme_core")
                && sys
                    .text("sys/module/nvme_core/parameters/multipath")?
                    .as_deref()
                    != Some("Y"),
        })
    }
}

/// The most severe findings come first.
pub fn diagnose(host: &Inventory, facts: &Facts) -> Vec<Finding> {
    let mut findings = smallest_node(host);
    findings.extend(process(facts));
    findings.extend(hugepages(host));
    let controllers = host.controllers.iter();
    for controller in controllers.filter(|it| it.bound_for.is_none()) {
        findings.extend(occupancy(host, controller));
        findings.extend(passthrough(host, controller));
    }
    if host.controllers.is_empty() {
        findings.push(Severity::Note.finding(
            "The host has no PCIe NVMe drive.",
            "Use deviceFiles or blockDevices.",
        ));
    }
    if host.cpus.cores.len() == 1 {
        findings.push(Severity::Warning.finding(
            "A node would share the only core with the system.",
            "Give the host a second core.",
        ));
    }
    findings.sort_by_key(|finding| finding.severity);
    findings
}

/// Asks the planner, so that the two never disagree.
fn smallest_node(host: &Inventory) -> Vec<Finding> {
    let request = Request {
        paths: vec![PlannedPath::default()],
        spec: NodeSpec {
            max_subsystem_count: 1,
            hugepages: Hugepages::Off,
            ..NodeSpec::default()
        },
        ..Request::default()
    };
    let blockers = plan::plan(host, &request, &Applied::new())
        .err()
        .unwrap_or_default();
    let finding = |blocker: Blocker| {
        let remedy = match blocker {
            Blocker::CpuTooOld(_) => {
                "Use a newer processor; in a VM, pass the host's through (QEMU: -cpu host)."
            }
            Blocker::TooFewCpus { .. } => {
                "Widen the cpuset (systemd: AllowedCPUs=), or stop the other SPDK process."
            }
            _ => "Give the host more memory.",
        };
        Severity::Blocker.finding(
            format!("Not even the smallest node fits: {blocker}."),
            remedy,
        )
    };
    blockers.into_iter().map(finding).collect()
}

fn process(facts: &Facts) -> impl Iterator<Item = Finding> {
    let checks = [
        (
            facts.unprivileged,
            "Without CAP_SYS_ADMIN, drives cannot be bound nor hugepages mounted.",
            "Run as root, or in a privileged container.",
        ),
        (
            facts.memlock_limit.is_some(),
            "Locked memory is limited, and vfio-pci locks all of a node's.",
            "ulimit -l unlimited (systemd: LimitMEMLOCK=infinity)",
        ),
        (
            facts.io_uring_disabled,
            "io_uring is disabled.",
            "sysctl kernel.io_uring_disabled=0",
        ),
        (
            facts.nvme_multipath_off,
            "Clients on this host cannot fail over between paths.",
            "Boot with nvme_core.multipath=Y.",
        ),
    ];
    checks
        .into_iter()
        .filter(|check| check.0)
        .map(|(_, problem, remedy)| Severity::Warning.finding(problem, remedy))
}

fn hugepages(host: &Inventory) -> Vec<Finding> {
    let mut findings = Vec::new();
    if host.numa_nodes.iter().all(|node| node.hugepages.is_empty()) {
        findings.push(Severity::Warning.finding(
            "The kernel offers no hugepages.",
            "Boot a kernel with CONFIG_HUGETLBFS, or set hugepages to off.",
        ));
    }
    for limit in &host.hugepage_limits {
        let file = limit.file.display();
        findings.push(Severity::Warning.finding(
            format!("{file} caps hugepages at {} MiB.", limit.bytes >> 20),
            format!("If nodes need more, raise the pod's hugepages limit or write a larger number to {file}."),
        ));
    }
    let has_surplus = |node: &&NumaNode| node.hugepages.iter().any(|pool| pool.surplus > 0);
    for node in host.numa_nodes.iter().filter(has_surplus) {
        findings.push(Severity::Note.finding(
            format!(
                "NUMA node {} has surplus hugepages, whose release is pending.",
                node.id
            ),
            "End the process that maps them, and delete its files from the hugetlbfs mount.",
        ));
    }
    findings
}

fn occupancy(host: &Inventory, controller: &Controller) -> Option<Finding> {
    let address = controller.address;
    let unusable = |namespace: &Namespace| match namespace.content.clone() {
        DriveContent::Foreign { signature } => Some(SkipCause::HoldsData {
            data: signature,
            serial: controller.serial.clone()?,
        }),
        DriveContent::Unknown { cause } => Some(SkipCause::Unreadable { cause }),
        DriveContent::Unrecognised => Some(SkipCause::Unrecognised),
        DriveContent::Blank if !namespace.has_usable_format() => {
            Some(SkipCause::format_of(namespace))
        }
        DriveContent::Blank | DriveContent::Davit { .. } => None,
    };
    let by_content = controller.namespaces.iter().find_map(unusable);
    let cause = plan::unavailable(host, controller).or(by_content)?;
    let severity = match cause {
        SkipCause::NoNamespace | SkipCause::AmbiguousIdentity | SkipCause::Unreadable { .. } => {
            Severity::Warning
        }
        _ => Severity::Note,
    };
    let remedy = match cause {
        SkipCause::OtherDriver { .. } => &format!(
            "If nothing uses it: (cd /sys/bus/pci/devices/{address} && echo >driver_override && \
             echo {address} | tee driver/unbind /sys/bus/pci/drivers_probe)"
        ),
        SkipCause::NoNamespace => {
            "modprobe nvme; if it stays empty, use nvme create-ns and attach-ns."
        }
        SkipCause::AmbiguousIdentity => {
            "Give each drive its own serial, and connect only one port of each."
        }
        SkipCause::Unreadable { .. } => "Run as root, and look for I/O errors with dmesg.",
        SkipCause::UnusableFormat { .. } => "Leave it out of the spec, or set forceFormat4K.",
        SkipCause::HoldsData { .. } | SkipCause::Unrecognised => {
            "Leave it out of the spec, or list its serial in eraseSerials."
        }
        _ => "Leave it out of the spec, or stop what uses it.",
    };
    Some(severity.finding(
        format!("The drive at {address} cannot be taken: {cause}."),
        remedy,
    ))
}

fn passthrough(host: &Inventory, controller: &Controller) -> Option<Finding> {
    let conflict = |driver| plan::driver_conflict(host.passthrough, controller, driver, true);
    let cause = conflict(Driver::VfioPci)?;
    let remedy = match cause {
        DriverConflict::NotInstalled => {
            "Install the kernel's extra modules, then: modprobe vfio-pci"
        }
        DriverConflict::SharedGroup(_) => {
            "Move the drive to another slot, or turn on ACS in the firmware."
        }
        DriverConflict::BehindVmd => "Turn off VMD in the firmware.",
        _ => "Turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on iommu=pt.",
    };
    let instead = match conflict(Driver::UioPciGeneric) {
        None => "uio_pci_generic, with unprotected DMA",
        Some(_) => "kernel I/O",
    };
    let problem = format!(
        "The drive at {} cannot use vfio-pci: {cause}. It would use {instead}.",
        controller.address
    );
    Some(Severity::Warning.finding(problem, remedy))
}
