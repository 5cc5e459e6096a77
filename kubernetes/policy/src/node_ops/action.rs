//! The actions of a StorageNodeOps, and the steps of those that have several.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeAction {
    #[default]
    Shutdown,
    Restart,
    Suspend,
    Resume,
    Remove,
    Migrate,
    ReplaceDrive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OpsSubPhase {
    Validating,
    Suspending,
    Migrating,
    Verifying,
    Removing,
    Preparing,
    Restarting,
    Promoting,
}
