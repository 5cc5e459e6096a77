//! Every decision of the controller, as functions from what was observed to what must be done.
//!
//! Nothing here imports Kubernetes, reads a clock or does I/O, so a plain unit test can check
//! each rule.

#![forbid(unsafe_code)]

pub mod backup;
pub mod balance;
pub mod cluster;
pub mod drain;
pub mod failover;
pub mod migration;
pub mod node;
pub mod node_ops;
pub mod node_set;
mod outcome;
pub mod pin;
pub mod placement;
pub mod qos;
mod reason;
pub mod replication;
pub mod snapshot;
mod time;
pub mod volume;

pub use outcome::{Cause, Outcome, shortened, some_of, unsupported};
pub use reason::Reason;
pub use time::Time;
