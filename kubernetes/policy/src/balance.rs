//! Moves that no user asks for one by one.
//!
//! `realignment` restores failure domains and affinity, `expansion` fills new nodes, and
//! `auto_placement` relieves nodes whose latency has risen. Each chooses from one [`Layout`].

pub mod auto_placement;
pub mod expansion;
pub mod latency;
mod layout;
pub mod realignment;
pub mod settings;

pub use layout::{Layout, Move, ObservedVolume, REALIGNMENT};
