//! What the agent reports of nodes, their drives and their plans.

use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{Name, NodeSpec};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub name: Name,
    pub uuid: Uuid,
    pub status: NodeStatus,
    /// Why the node is not online.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The sidecar's, while it lives.
    pub pid: Option<u32>,
    /// How often this run of the agent has found the sidecar dead.
    pub crashes: u32,
    pub cpus: Vec<u32>,
    pub memory: u64,
    #[schema(value_type = String)]
    pub data_address: IpAddr,
    pub nvmf_port: u16,
    pub drives: Vec<Drive>,
    pub spec: NodeSpec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum NodeStatus {
    Starting,
    /// It serves the volumes of its online drives.
    Online,
    /// It was shut down, and stays so until it is restarted.
    Offline,
    /// It does not start or does not answer. The agent keeps trying.
    Failed,
    Removing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drive {
    pub id: Uuid,
    #[schema(value_type = String)]
    pub path: PathBuf,
    pub status: DriveStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub size: u64,
    /// Bytes for volumes. Known only while the drive is online, like `free`.
    pub capacity: Option<u64>,
    pub free: Option<u64>,
    /// The sum of its volumes' sizes.
    pub provisioned: u64,
    pub volumes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum DriveStatus {
    Online,
    /// Its node is not online.
    Offline,
    /// Nothing is at its path.
    Missing,
    Failed,
}

/// What a node spec would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub cpus: Vec<u32>,
    pub memory: u64,
    #[schema(value_type = String)]
    pub data_address: IpAddr,
    pub nvmf_port: u16,
    pub drives: Vec<PlannedDrive>,
    /// Whether a running sidecar must restart.
    pub restart: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedDrive {
    #[schema(value_type = String)]
    pub path: PathBuf,
    pub size: u64,
    pub block_size: u32,
    pub action: DriveAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum DriveAction {
    /// Make the file, then format it.
    Create,
    Format,
    /// Take a Davit drive with its volumes.
    Adopt,
    Keep,
    Remove,
}
