//! The agent, which runs a host's storage nodes. The `davit` program wires it up.
//!
//! A call enters through `server` and `http`, is admitted by `access`, becomes one of the `tasks`,
//! and is carried out by `agent`. For a
//! node spec, `plan` observes the host and decides without side effects; `node` stores that
//! decision and applies it, and from then on keeps its `sidecar` running.

pub mod access;
pub mod agent;
mod changes;
mod events;
pub mod hooks;
pub mod http;
pub mod listen;
pub mod metrics;
pub mod node;
pub mod plan;
pub mod pods;
pub mod server;
pub mod sidecar;
mod step;
pub mod store;
pub mod sync;
mod tasks;
pub mod witness;
