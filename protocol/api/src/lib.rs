//! The types of the agent's HTTP API. The OpenAPI document is generated from them.
//!
//! A `...Spec` is what a caller asks for. It implements [`Request`], which refuses unknown fields.
//! The type without that suffix is what the agent reports, and clients ignore its unknown fields.
//! Every error is a [`Problem`], and every long operation a [`Task`].
//!
//! Nodes, volumes, snapshots and pools are at the root, with all of `davit_types`. The public modules
//! hold the other features. A field that is added to a request must be left out of the JSON while it
//! has its default, since an older agent would refuse it.

#![forbid(unsafe_code)]

pub mod backup;
mod cpu_set;
mod dhchap;
mod event;
pub mod health;
pub mod host_plan;
pub mod inventory;
pub mod keys;
mod node;
mod node_change;
mod node_policy;
mod node_spec;
mod pod;
mod pool;
mod problem;
pub mod replication;
pub mod request;
mod size_range;
mod task;
mod token;
pub mod traffic;
mod volume;
pub mod witness;

pub use cpu_set::{CpuSet, InvalidCpuSet};
pub use davit_types::*;
pub use dhchap::{Dhchap, DhchapSecret, InvalidSecret};
pub use event::Event;
pub use node::{Comment, Drive, DriveStatus, Latency, Node, NodeStatus, SidecarVersion};
pub use node_change::{EditKind, Effect, FieldChange, Plan};
pub use node_policy::{InvalidWeight, Resources, Supervision, UnappliedLimit, Weight};
pub use node_spec::{DeviceFile, Hugepages, JournalManager, NodeSpec, Socket, TerminationPolicy};
pub use pod::{HostPages, KubeletSettings, Pod, PodSpec};
pub use pool::{Level, Pool, PoolSpec, Threshold, Thresholds, ThresholdsSpec};
pub use problem::{Code, PROBLEM_MEDIA_TYPE, Problem, Violation};
pub use request::{MAX_BODY_SIZE, Request};
pub use size_range::{InvalidSizeRange, SizeRange};
pub use task::{HookPoint, HookRun, Operation, Progress, Task, TaskStatus};
pub use token::{BearerToken, InvalidToken};
pub use volume::{
    Connection, Origin, Snapshot, SnapshotSpec, Transport, Volume, VolumeChange, VolumeSpec,
    VolumeStatus,
};
