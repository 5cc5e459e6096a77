//! A node's states, and the commands that change them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    InCreation,
    Online,
    Suspended,
    InShutdown,
    Offline,
    InRestart,
    Unreachable,
    Down,
    Schedulable,
    Removed,
    Timeout,
    #[serde(other)]
    Unknown,
}

impl NodeState {
    /// Whether the node does I/O. A suspended node only gets no new volumes.
    pub fn serves(self) -> bool {
        matches!(self, Self::Online | Self::Suspended)
    }
}

/// How long an add, an operation or a step of an action may take.
pub const STEP_LIMIT: Duration = Duration::from_mins(10);

/// Whether something that began at `since` has taken too long.
pub fn is_overdue(since: Option<Timestamp>, now: Timestamp) -> bool {
    since.is_some_and(|it| now >= it + STEP_LIMIT)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeCommand {
    Shutdown { force: bool },
    Restart { force: bool },
    Suspend,
    Resume,
    Upgrade,
    ReplaceDrive(Uuid),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommandState {
    Running,
    Done,
    Failed(String),
}
