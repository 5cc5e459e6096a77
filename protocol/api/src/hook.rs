//! The results of hooks: programs that the agent runs at points in a node's life cycle.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum HookPoint {
    PreProvision,
    PostProvision,
    PreStart,
    PostStart,
    PreStop,
    PostStop,
    PreUnprovision,
    PostUnprovision,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookRun {
    pub name: Name,
    pub at: HookPoint,
    pub attempts: u32,
    /// Why the last attempt failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The end of what its attempts wrote to standard output and error.
    pub output: String,
}
