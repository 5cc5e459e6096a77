//! A StorageNodeOps.
//!
//! Most actions are one [`command`] to the node. [`remove`] and [`migrate`] have several [`steps`],
//! and both must know the node's [`contents`].

pub mod command;
pub mod contents;
pub mod migrate;
pub mod remove;
pub mod steps;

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
