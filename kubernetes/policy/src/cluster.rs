//! A StorageCluster, and the state that its nodes and volumes add up to.
//!
//! [`action`] runs `spec.action`, [`redundancy`] sums up the legs, [`identity`] recovers the UUID
//! from the drives, and [`settings`] holds the defaults and limits.

pub mod action;
pub mod identity;
mod observed;
pub mod redundancy;
pub mod settings;
pub mod vault;

pub use observed::{ClusterState, Member, ObservedCluster};
