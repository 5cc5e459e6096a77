//! What the API can do, as one service for each kind of object.
//!
//! Each service owns its state and its locks, and holds the services that it calls. A service
//! takes its own locks before it calls another, and calls run only downwards in this list, so
//! locks are always taken in one order:
//!
//! 1. [`Backups`] and [`Receiver`], which first take the `transferring` lock of [`Volumes`]
//! 2. [`Sender`], [`Mirrors`], [`Pods`] and [`Witness`]
//! 3. [`Snapshots`], then [`Volumes`]
//! 4. [`Pools`], [`KeyManager`] and [`Evacuations`], then [`Nodes`]
//! 5. [`Registry`], which finds nodes, and hands out the lock of one node at a time
//!
//! [`Planner`] takes no node's lock, so it can be called with one held.

mod backups;
mod chunks;
mod error;
mod evacuations;
mod keys;
mod mirrors;
mod nodes;
mod planner;
mod pods;
mod pools;
mod receive;
mod registry;
mod send;
mod snapshots;
mod volumes;
mod witness;

pub use backups::Backups;
pub use error::Error;
pub use evacuations::Evacuations;
pub use keys::KeyManager;
pub use mirrors::Mirrors;
pub use nodes::{NodeOperation, Nodes};
pub use planner::{Planner, PlanningGuard};
pub use pods::Pods;
pub use pools::Pools;
pub use receive::Receiver;
pub use registry::Registry;
pub use send::Sender;
pub use snapshots::Snapshots;
pub use volumes::Volumes;
pub use witness::Witness;

type Result<T, E = Error> = std::result::Result<T, E>;

/// What a `PUT` does when its name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    Change,
    /// The call succeeds only if it would change nothing.
    MustMatch,
}
