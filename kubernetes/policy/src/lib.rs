//! Every decision of the controller, as functions from what was observed to what must be done.
//!
//! Nothing here imports Kubernetes, reads a clock or does I/O, so a plain unit test can check
//! each rule.

#![forbid(unsafe_code)]

pub mod backup;
pub mod cluster;
pub mod node;
mod outcome;
mod reason;

pub use outcome::{Cause, Outcome};
pub use reason::Reason;
