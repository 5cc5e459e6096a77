//! What Davit's programs say to each other and to their users.

#![forbid(unsafe_code)]

#[cfg(feature = "client")]
pub mod client;
mod cpu_set;
mod cpus;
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
pub mod sidecar;
mod size;
mod size_range;
mod task;
mod volume;

pub use cpu_set::{CpuSet, InvalidCpuSet};
pub use cpus::{CpuList, InvalidCpuList};
pub use name::{InvalidName, Name};
pub use node::{Drive, DriveAction, DriveStatus, Node, NodeStatus, Plan, PlannedDrive};
pub use node_spec::{DeviceFile, Hugepages, JournalManager, NodeSpec, TerminationPolicy};
pub use nqn::{HostNqn, InvalidNqn};
pub use pci::{InvalidPciAddress, PciAddress};
pub use problem::{Code, PROBLEM_MEDIA_TYPE, Problem, Reason};
pub use request::{MAX_BODY_SIZE, Request};
pub use size::{InvalidSize, Size};
pub use size_range::{InvalidSizeRange, SizeRange};
pub use task::{Operation, Task, TaskStatus};
pub use volume::{Connection, Transport, Volume, VolumeSpec, VolumeStatus};
