//! Keeps nodes off the share that simplyblock's control plane has.
//!
//! The host's planner does most of that. But it takes listed CPUs and block devices as given.

use davit_api::host_plan::{HostPlan, PlannedPath};
use davit_api::inventory::Inventory;
use davit_api::{Code, CpuSet};

use super::Obstacles;

/// The name under which the share is planned and bound. No node can have it.
pub const BORROWER: &str = "/snode";

pub(super) fn check(lent: &HostPlan, plan: &HostPlan, host: &Inventory, obstacles: &mut Obstacles) {
    let cpus = plan.cpus.iter().copied();
    let shared: CpuSet = cpus.filter(|cpu| lent.cpus.contains(cpu)).collect();
    if !shared.is_empty() {
        obstacles.add(
            Code::CpuUnavailable,
            format!("node {BORROWER} has CPUs {shared}; list others"),
        );
    }
    for drive in plan.paths.iter().filter(|path| is_lent(path, lent, host)) {
        obstacles.add(
            Code::DriveInUse,
            format!("node {BORROWER} has {}", drive.path.display()),
        );
    }
}

fn is_lent(path: &PlannedPath, lent: &HostPlan, host: &Inventory) -> bool {
    host.controllers.iter().any(|controller| {
        let mut serials = lent.held().map(|drive| &drive.serial);
        serials.any(|serial| controller.serial.as_ref() == Some(serial))
            && davit_host::plan::serves(controller, path)
    })
}
