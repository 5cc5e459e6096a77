//! A StorageNode.
//!
//! [`settings`] and `desired` make the spec that its agent gets. `provision` says when that spec or a
//! new pod may be applied, unless [`peer_protocol`] restarts all nodes together. `health` turns the
//! agent's report into a state, [`stop`] says when a node may be stopped, and `deletion` when it may go.

mod deletion;
mod desired;
mod health;
mod images;
pub mod peer_protocol;
mod provision;
pub mod settings;
mod state;
pub mod stop;

pub use deletion::{ObservedDeletion, policy_on_agent};
pub use desired::DesiredNode;
pub use health::{Health, assess, is_shut_down, serves};
pub use images::Images;
pub use provision::{allows_restart, check_adoption, is_sound, waits_for_peers};
pub use state::{CommandState, NodeCommand, NodeState, STEP_LIMIT, is_overdue};
pub use stop::StopKind;
