//! What Davit's programs say to each other and to their users.

#![forbid(unsafe_code)]

pub mod backup;
pub mod chunks;
#[cfg(feature = "client")]
pub mod client;
mod cpu_set;
mod dhchap;
mod event;
pub mod health;
mod hook;
pub mod host_plan;
pub mod inventory;
pub mod keys;
mod latency;
pub mod mirror;
mod name;
mod node;
mod node_change;
mod node_policy;
mod node_spec;
mod nqn;
mod pci;
mod pod;
mod pool;
mod problem;
pub mod replication;
pub mod request;
pub mod seal;
pub mod services;
pub mod sidecar;
mod size;
mod size_range;
pub mod snapshot_copy;
mod task;
mod token;
pub mod traffic;
mod volume;
pub mod witness;

pub use cpu_set::{CpuSet, InvalidCpuSet};
pub use dhchap::{DhchapSecret, InvalidSecret};
pub use event::Event;
pub use hook::{HookPoint, HookRun};
pub use host_plan::Plan;
pub use latency::Latency;
pub use name::{InvalidName, Name};
pub use node::{Comment, Drive, DriveStatus, Node, NodeStatus, SidecarVersion};
pub use node_change::{Effect, FieldChange};
pub use node_policy::{InvalidWeight, Resources, Supervision, UnappliedLimit, Weight};
pub use node_spec::{DeviceFile, Hugepages, JournalManager, NodeSpec, Socket, TerminationPolicy};
pub use nqn::{HostNqn, InvalidNqn};
pub use pci::{InvalidPciAddress, PciAddress};
pub use pod::{HostPages, KubeletSettings, Pod, PodSpec};
pub use pool::{Level, Pool, PoolSpec, Threshold, Thresholds, ThresholdsSpec};
pub use problem::{Code, PROBLEM_MEDIA_TYPE, Problem, Reason};
pub use request::{MAX_BODY_SIZE, Request};
pub use size::{InvalidSize, Size};
pub use size_range::{InvalidSizeRange, SizeRange};
pub use task::{Operation, Progress, Task, TaskStatus};
pub use token::{BearerToken, InvalidToken};
pub use volume::{
    Connection, Origin, Snapshot, SnapshotSpec, Transport, Volume, VolumeChange, VolumeSpec,
    VolumeStatus,
};

/// An enum's name in the API.
pub fn word(value: impl serde::Serialize) -> String {
    let value = serde_json::json!(value);
    value.as_str().unwrap_or_default().to_owned()
}

/// The time as the API's `...Ms` fields give it.
pub fn now_ms() -> u64 {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX)
}
