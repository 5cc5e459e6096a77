//! Decides what a node takes from its host. Nothing here does I/O.
//!
//! Drives come first, since cores follow drives and pages follow cores. A stage that meets a
//! blocker carries on as best it can, so that the caller learns of all of them at once.

mod blocker;
mod cpus;
mod driver;
mod drives;
mod journal;
mod memory;
mod network;
mod occupancy;
mod request;

use std::collections::BTreeMap;

use davit_api::NodeSpec;
use davit_api::host_plan::HostPlan;
use davit_api::inventory::Inventory;

pub use blocker::{Blocker, DriverConflict};
pub(crate) use driver::conflict as driver_conflict;
pub use journal::has_only_journals;
pub use network::address_on;
pub use occupancy::serves;
pub(crate) use occupancy::unavailable;
pub use request::{Request, drive_names, remove_drive_names};

/// The plan that each of the host's nodes last applied, by the node's name.
pub type Applied = BTreeMap<String, HostPlan>;

/// Plans a new node, or changes to one that is in `applied`. A node keeps a drive for as long as
/// the request has a name that chose it, or chooses by filters alone.
pub fn plan(
    host: &Inventory,
    request: &Request,
    applied: &Applied,
) -> Result<HostPlan, Vec<Blocker>> {
    let inputs = Inputs {
        host,
        request,
        spec: &request.spec,
        applied,
    };
    let mut builder = PlanBuilder {
        plan: HostPlan::default(),
        blockers: request.errors(),
    };
    let page_size = memory::page_size(inputs, &mut builder);
    drives::select(inputs, &mut builder);
    driver::choose(inputs, page_size.is_some(), &mut builder);
    journal::assign(inputs, &mut builder);
    network::resolve(inputs, &mut builder);
    cpus::choose(inputs, &mut builder);
    memory::size(inputs, page_size, &mut builder);
    if builder.blockers.is_empty() {
        Ok(builder.plan)
    } else {
        Err(builder.blockers)
    }
}

#[derive(Clone, Copy)]
struct Inputs<'a> {
    host: &'a Inventory,
    request: &'a Request,
    /// That of `request`.
    spec: &'a NodeSpec,
    applied: &'a Applied,
}

impl<'a> Inputs<'a> {
    fn own(self) -> Option<&'a HostPlan> {
        self.applied.get(&self.request.name)
    }

    fn others(self) -> impl Iterator<Item = (&'a String, &'a HostPlan)> {
        self.applied
            .iter()
            .filter(move |(name, _)| **name != self.request.name)
    }
}

struct PlanBuilder {
    plan: HostPlan,
    blockers: Vec<Blocker>,
}

impl PlanBuilder {
    fn block(&mut self, blocker: Blocker) {
        if !self.blockers.contains(&blocker) {
            self.blockers.push(blocker);
        }
    }

    fn explain(&mut self, reason: impl Into<String>) {
        let reason = reason.into();
        if !self.plan.reasons.contains(&reason) {
            self.plan.reasons.push(reason);
        }
    }
}
