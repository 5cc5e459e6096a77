//! A StorageNode.
//!
//! [`settings`] and [`desired`] make the spec that its agent gets, and [`provision`] says when that
//! may be applied. [`health`] turns the agent's report into a state. [`stop`] says when a node may be
//! stopped, [`rollout`] and [`peer_protocol`] when its pod or program may be replaced, and
//! [`deletion`] when it may go.

pub mod deletion;
pub mod desired;
pub mod health;
pub mod images;
pub mod peer_protocol;
pub mod provision;
pub mod rollout;
pub mod settings;
mod state;
pub mod stop;

pub use state::{CommandState, NodeCommand, NodeState, STEP_LIMIT, is_overdue};
