//! The built programs on files, with real initiators. It needs no privilege.

#![allow(clippy::unwrap_used)]

mod access;
mod bounds;
mod changes;
mod crashes;
mod drives;
mod encryption;
mod evacuation;
mod monitoring;
mod rpc;
mod shipments;
mod snapshots;
mod snode;
mod space;
mod stored;
mod tcp_api;
mod tcp_limits;
mod tls;
mod usage;
