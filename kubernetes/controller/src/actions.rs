//! Writes, to Kubernetes or to agents, that more than one reconciler makes.

pub mod manifests;
pub mod migration;
pub mod relocation;
pub mod teardown;
