//! The built programs on files, with real initiators. It needs no privilege.

#![allow(clippy::unwrap_used)]

mod access;
mod bounds;
mod changes;
mod connections;
mod crashes;
mod damage;
mod drives;
mod encryption;
mod evacuation;
mod fairness;
mod fences;
mod input;
mod leaks;
mod limits;
mod losses;
mod monitoring;
mod node_edits;
mod protection;
mod rpc;
mod secrets;
mod sends;
mod snapshots;
mod snode;
mod space;
mod state_damage;
mod stored;
mod tcp_api;
mod tcp_limits;
mod tls;
mod usage;
