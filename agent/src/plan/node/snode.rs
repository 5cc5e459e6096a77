//! Keeps nodes off the share that simplyblock's control plane has.
//!
//! The host's planner does most of that. But it takes listed CPUs and block devices as given.

use davit_api::host_plan::{HostPlan, PlannedPath};
use davit_api::inventory::Inventory;
use davit_api::{Code, CpuSet};

use crate::plan::Violations;

/// The name under which the share is planned and bound. No node can have it.
pub const SNODE_OWNER: &str = "/snode";

pub(super) fn check(
    share: &HostPlan,
    plan: &HostPlan,
    host: &Inventory,
    violations: &mut Violations,
) {
    let cpus = plan.cpus.iter().copied();
    let shared: CpuSet = cpus.filter(|cpu| share.cpus.contains(cpu)).collect();
    if !shared.is_empty() {
        let detail = format!("node {SNODE_OWNER} has CPUs {shared}; list others");
        violations.add(Code::CpuUnavailable, detail);
    }
    for drive in plan
        .paths
        .iter()
        .filter(|path| is_in_share(path, share, host))
    {
        let detail = format!("node {SNODE_OWNER} has {}", drive.path.display());
        violations.add(Code::DriveInUse, detail);
    }
}

fn is_in_share(path: &PlannedPath, share: &HostPlan, host: &Inventory) -> bool {
    host.controllers.iter().any(|controller| {
        let mut serials = share.held().map(|drive| &drive.serial);
        serials.any(|serial| controller.serial.as_ref() == Some(serial))
            && davit_host::plan::serves(controller, path)
    })
}
