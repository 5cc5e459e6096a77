//! A StorageNodeOps.
//!
//! Most actions are one [`command`] to the node. [`remove`] and [`migrate`] have several [`steps`],
//! and both must know the node's [`contents`].

mod action;
pub mod command;
pub mod contents;
pub mod migrate;
pub mod remove;
pub mod steps;

pub use action::{NodeAction, OpsSubPhase};
