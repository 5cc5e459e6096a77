//! The host as a whole.

use std::path::Path;

use davit_api::inventory::Inventory;
use davit_api::{Code, Problem};
use davit_host::HostError;
use tokio::task::block_in_place;

use super::Agent;
use crate::node::Turn;
use crate::plan;

impl Agent {
    pub fn inventory() -> Result<Inventory, Problem> {
        block_in_place(|| plan::inventory(Path::new("/"))).map_err(unreadable)
    }
}

pub(super) fn unreadable(error: HostError) -> Problem {
    Code::Internal.because(format!("cannot read this host: {error}"))
}

/// After a restart of the host, drives may sit elsewhere and the IOMMU may be on or off. A node
/// that cannot be planned anew tries its old plan, and its status then tells what is wrong.
pub(super) fn replan_after_boot(nodes: &[Turn]) -> Result<(), Problem> {
    let has_pcie = |turn: &&Turn| turn.state().record.config.host.held().next().is_some();
    if !nodes.iter().any(|turn| has_pcie(&turn)) {
        return Ok(());
    }
    let host = Agent::inventory()?;
    for turn in nodes.iter().filter(has_pcie) {
        let config = turn.state().record.config.clone();
        if config.boot_id == host.boot_id {
            continue;
        }
        let others = nodes.iter().filter(|other| other.name != turn.name);
        let others = others.map(|other| (other.name.clone(), other.state().record.config.clone()));
        match plan::after_boot(turn.name.as_str(), &config, others.collect(), &host) {
            Ok(config) => turn.replan(config)?,
            Err(blockers) => {
                for blocker in blockers {
                    tracing::warn!(node = %turn.name, %blocker, "it keeps its plan from before the restart");
                }
            }
        }
    }
    Ok(())
}
