//! What an action asks of the nodes, and what comes back.

use std::collections::BTreeMap;

use crate::node::{CommandState, NodeCommand};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Node(NodeCommand),
    RefreshAgent,
}

/// By the names of the nodes that were sent a command.
pub type Replies = BTreeMap<String, CommandState>;
