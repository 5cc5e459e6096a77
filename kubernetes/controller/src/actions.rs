//! Writes, to Kubernetes or to agents, that more than one reconciler makes.

pub mod backups;
pub mod data;
pub mod kubelet;
pub mod manifests;
pub mod membership;
pub mod notes;
pub mod openshift;
pub mod pods;
pub mod relocation;
pub mod removal;
pub mod snapshots;
pub mod teardown;
