//! What the agent stores in its state folder. Every file is versioned JSON, written by the crate `state-files`.
//!
//! ```text
//! nodes/NAME/node.json   the node's `record`
//! nodes/NAME/volumes/    its `catalog`
//! tasks/ID.json          the outcomes of recent tasks
//! witness/UUID.json      the controller's notes
//! policy.json            pools and thresholds
//! kubelet.json           the settings that kubelet last started with, unless they are the host's own
//! ```

pub(crate) mod catalog;
pub mod record;

use std::collections::BTreeMap;

use davit_api::{Name, PoolSpec, ThresholdsSpec};
use serde::{Deserialize, Serialize};

pub const NODES_FOLDER: &str = "nodes";
pub const TASKS_FOLDER: &str = "tasks";
pub const WITNESS_FOLDER: &str = "witness";
pub const POLICY_FILE: &str = "policy.json";
pub const KUBELET_FILE: &str = "kubelet.json";
/// In a node's folder.
pub const RECORD_FILE: &str = "node.json";
pub const CATALOG_FOLDER: &str = "volumes";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub pools: BTreeMap<Name, PoolSpec>,
    pub thresholds: ThresholdsSpec,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/policy.json");
        let policy: Policy = davit_state_files::read(path.as_ref()).unwrap().unwrap();
        assert_eq!(policy.pools[&Name::literal("gold")].qos.iops, 1000);
        assert_eq!(
            policy.thresholds.critical_threshold.provisioned_capacity,
            190
        );
    }
}
