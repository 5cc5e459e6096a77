//! The agent: it runs a host's storage nodes, and serves the API that manages them.
//!
//! Imports run one way, from the top of this list to its end:
//!
//! - [`http`]: the server, access control, metrics, and a thin handler for each route. Here, and in
//!   `tasks`, errors become problem documents.
//! - `services`: volumes, snapshots, pools, backups and so on. Each owns its state and its locks.
//!   [`Agent`] builds and holds them.
//! - `node`: one storage node, and the supervision that keeps it running.
//! - [`sidecar`]: a node's process. [`hooks`] run the operator's programs around its steps.
//! - [`plan`]: the decisions, as pure functions of a spec and of what was observed.
//! - [`state`]: what is stored. Intent is stored before each step, and each step is safe to repeat,
//!   so an agent that was killed finishes or undoes its work when it returns.
//!
//! Below them all are `tasks`, for work that outlives its caller, the host's [`hugepages`], [`pods`]
//! and ports ([`listen`]), and small shared tools.

mod agent;
mod changes;
pub mod hooks;
pub mod http;
pub mod hugepages;
pub mod listen;
mod node;
pub mod plan;
pub mod pods;
mod services;
pub mod sidecar;
pub mod state;
mod step;
pub mod sync;
mod tasks;
mod token;

pub use agent::Agent;
pub use services::{Planner, PlanningGuard};
