//! What Davit's programs say to each other and to their users.

#![forbid(unsafe_code)]

#[cfg(feature = "client")]
pub mod client;
mod cpu_set;
mod event;
pub mod health;
pub mod host_plan;
pub mod inventory;
mod name;
mod node;
mod node_spec;
mod nqn;
mod pci;
mod problem;
mod request;
pub mod services;
pub mod sidecar;
mod size;
mod size_range;
mod task;
mod token;
pub mod traffic;
mod volume;

pub use cpu_set::{CpuSet, InvalidCpuSet};
pub use event::Event;
pub use host_plan::Plan;
pub use name::{InvalidName, Name};
pub use node::{Drive, DriveStatus, Node, NodeStatus};
pub use node_spec::{DeviceFile, Hugepages, JournalManager, NodeSpec, Socket, TerminationPolicy};
pub use nqn::{HostNqn, InvalidNqn};
pub use pci::{InvalidPciAddress, PciAddress};
pub use problem::{Code, PROBLEM_MEDIA_TYPE, Problem, Reason};
pub use request::{MAX_BODY_SIZE, Request};
pub use size::{InvalidSize, Size};
pub use size_range::{InvalidSizeRange, SizeRange};
pub use task::{Operation, Task, TaskStatus};
pub use token::{BearerToken, InvalidToken};
pub use volume::{Connection, Transport, Volume, VolumeSpec, VolumeStatus};

/// An enum's name in the API.
pub fn word(value: impl serde::Serialize) -> String {
    let value = serde_json::json!(value);
    value.as_str().unwrap_or_default().to_owned()
}
