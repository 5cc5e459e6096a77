//! The values that all of Davit's programs share.
//!
//! A type belongs here when both the HTTP API and the sidecar's protocol carry it, or when the
//! engine needs it. Names, sizes and addresses are validated when they are parsed.
//!
//! - [`membership`]: a volume's legs, their states and its head.
//! - [`mirror`]: what the controller and a leg's node tell each other.
//! - [`chunks`]: the unit in which backups and replication read and write a volume.
//! - `crypto`, with the feature of that name: wrapping keys and secrets.

#![forbid(unsafe_code)]

mod access;
pub mod chunks;
#[cfg(feature = "crypto")]
pub mod crypto;
mod damage;
mod io_stats;
pub mod membership;
pub mod mirror;
mod name;
mod nqn;
mod pci;
mod size;
pub mod store_memory;
mod volume;

pub use access::{AccessMode, Authentication, DataKey, Secrets};
pub use damage::Damage;
pub use io_stats::{IoStats, LATENCY_BUCKETS};
pub use name::{InvalidName, Name};
pub use nqn::{HostNqn, InvalidNqn};
pub use pci::{DmaAddressing, InvalidPciAddress, PciAddress};
pub use size::{InvalidSize, Size};
pub use volume::{
    ALLOCATION_UNIT, Limits, MAX_ALLOWED_HOSTS, MAX_VOLUME_SIZE, Replica, SnapshotIdentity,
    Throughput,
};

/// The name that an enum's variant has in JSON.
pub fn wire_name(value: impl serde::Serialize) -> String {
    let value = serde_json::json!(value);
    value.as_str().unwrap_or_default().to_owned()
}

/// The time as the API's `...Ms` fields give it.
pub fn now_ms() -> u64 {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX)
}
