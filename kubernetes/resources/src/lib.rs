//! The Kubernetes kinds: those of `storage.simplyblock.io`, and our own in `davit.internal`.
//!
//! What users type stays text here, since one object that cannot be read would end the watch of
//! all. A doc comment on a field is its description in the CRD.

#![forbid(unsafe_code)]

mod backup;
mod backup_status;
mod cluster;
mod columns;
mod conditions;
mod control_plane;
pub mod crd;
mod handle;
mod migration;
mod node;
mod node_ops;
mod node_set;
mod pool;
mod replication;
mod restore;
mod schema;
mod snapshot;
mod task;
mod volume;

pub use backup::*;
pub use cluster::*;
pub use conditions::{HasConditions, READY, not_ready};
pub use control_plane::*;
pub use davit_policy::Reason;
pub use handle::{Handle, InvalidHandle};
pub use migration::*;
pub use node::*;
pub use node_ops::*;
pub use node_set::*;
pub use pool::*;
pub use replication::*;
pub use restore::*;
pub use snapshot::*;
pub use task::*;
pub use volume::*;

/// The NQN by which a worker connects to volumes, from the UID of its Node.
pub fn host_nqn(node_uid: &str) -> String {
    format!("nqn.2014-08.io.simplyblock:uuid:{node_uid}")
}
