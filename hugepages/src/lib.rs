//! How much memory a storage node needs, and the hugepages that provide it.
//!
//! [`Workload`] sizes a node. [`Reservations`] grows the kernel's pools for it and shrinks them
//! again. [`ensure_mount`] gives the sidecar a way to map the pages, and [`cgroup`] tells whether
//! it may. Every path lies below a root that the caller names, which is `/` on a real host.

#![forbid(unsafe_code)]

mod boot;
pub mod cgroup;
mod error;
mod ledger;
mod model;
mod mount;
mod pool;
mod pool_id;
mod reserve;

pub use error::Error;
pub use ledger::Claim;
pub use model::Workload;
pub use mount::{ensure_mount, mounts, remove_mount};
pub use pool::{Pool, pools};
pub use pool_id::{PageSize, PoolId};
pub use reserve::{ClaimsByOwner, Reservations};
