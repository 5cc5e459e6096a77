//! Writes, to Kubernetes or to agents, that more than one reconciler makes.

pub mod teardown;
