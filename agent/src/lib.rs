//! The `davit` program: the agent that runs a host's storage nodes, and its command line.
//!
//! A call enters through `server` and `http`, is admitted by `access`, becomes one of the `tasks`,
//! and is carried out by `agent`. For a
//! node spec, `plan` observes the host and decides without side effects; `node` stores that
//! decision and applies it, and from then on keeps its `sidecar` running.

mod access;
mod agent;
mod changes;
pub mod cli;
mod config;
mod daemon;
mod events;
mod hooks;
mod http;
mod keys;
mod listen;
mod metrics;
mod node;
mod plan;
mod pods;
mod server;
mod sidecar;
mod snode;
mod step;
mod store;
mod sync;
mod tasks;
mod witness;
mod yaml;
