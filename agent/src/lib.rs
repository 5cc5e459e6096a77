//! The `davit` program: the agent that runs a host's storage nodes, and its command line.
//!
//! A call enters through `http`, becomes one of the `tasks`, and is carried out by `agent`. For a
//! node spec, `plan` observes the host and decides without side effects; `node` stores that
//! decision and applies it, and from then on keeps its `sidecar` running.

mod agent;
pub mod cli;
mod daemon;
mod http;
mod node;
mod plan;
mod sidecar;
mod store;
mod sync;
mod tasks;
