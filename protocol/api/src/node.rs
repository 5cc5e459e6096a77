//! What the agent reports of nodes and their drives.

use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::health::DriveHealth;
use crate::host_plan::{Driver, PlannedPages};
use crate::{Code, Name, NodeSpec, PciAddress, Problem, Request, UnappliedLimit};

const LONGEST_COMMENT: usize = 1024;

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
    /// The cause of the last of them, with the end of the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_crash: Option<String>,
    /// It gets no new volumes.
    pub suspended: bool,
    /// The agent does not start, kill or repair the node by itself.
    pub frozen: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    pub agent_version: String,
    /// The version of the protocol between legs in the agent's release. Absent in version 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_peer_protocol: Option<u32>,
    /// The program that it runs, and the one that a rollback returns to.
    pub sidecar: Option<SidecarVersion>,
    pub previous_sidecar: Option<SidecarVersion>,
    /// The limits in `resources` that were not in force when it last started or changed.
    pub unapplied_limits: Vec<UnappliedLimit>,
    pub cpus: Vec<u32>,
    pub memory: u64,
    /// The most ordinary memory that the stores take beside that, with the map cache.
    #[serde(default)]
    pub store_memory: u64,
    /// The NVMe controllers that it takes at once. Known while it serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_clients: Option<u32>,
    /// The connections that its sidecar has refused for that limit.
    #[serde(default)]
    pub refused_clients: u64,
    pub hugepages: Vec<PlannedPages>,
    #[schema(value_type = String)]
    pub data_address: IpAddr,
    pub nvmf_port: u16,
    /// The spec's `rpcPort`, while the agent listens on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rpc_port: Option<u16>,
    /// The address of `mgmtIfname`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub mgmt_address: Option<IpAddr>,
    /// Why the node has these cores, pages and drivers.
    pub notes: Vec<String>,
    pub drives: Vec<Drive>,
    pub spec: NodeSpec,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SidecarVersion {
    /// Known once the program has run.
    pub version: Option<String>,
    /// The version of its protocol between legs. Known with `version`, and absent in version 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_protocol: Option<u32>,
    /// The format that it gives its drives. Known with `version`, and absent for format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drive_format: Option<u32>,
    /// The start of the program's SHA-256.
    pub build: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Comment {
    pub text: String,
}

impl Request for Comment {}

impl Comment {
    /// `None` if it is blank.
    pub fn checked(self) -> Result<Option<String>, Problem> {
        let text = self.text.trim().replace("\r\n", "\n");
        let unprintable = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
        if text.chars().count() > LONGEST_COMMENT || text.contains(unprintable) {
            return Err(Code::InvalidField.because(format!(
                "`text` must be at most {LONGEST_COMMENT} printable characters"
            )));
        }
        Ok(Some(text).filter(|text| !text.is_empty()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum NodeStatus {
    Starting,
    /// It serves the volumes of its online drives.
    Online,
    /// Like `online`, but it gets no new volumes.
    Suspended,
    /// Its sidecar lives, but does not answer.
    Unresponsive,
    /// It was shut down, and stays so until it is restarted.
    Offline,
    /// It is down, and `reason` says why and whether the agent keeps trying.
    Failed,
    Removing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drive {
    pub id: Uuid,
    /// Of a file or block device.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub path: Option<PathBuf>,
    /// Of a PCIe drive, like `address`, which is where it was last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub address: Option<PciAddress>,
    pub driver: Driver,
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
    /// The StorageCluster that its label names. Known once the drive has been online.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Uuid>,
    /// When it was formatted, or a scrub last found all of it sound, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scrubbed: Option<u64>,
    /// Read from online PCIe drives when a node's drives are listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<DriveHealth>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum DriveStatus {
    Online,
    /// Its node is not online.
    Offline,
    /// Nothing is at its path, or no drive has its serial.
    Missing,
    Failed,
}

impl Node {
    /// False once the drive has been removed or replaced, though its volumes stay listed as lost.
    pub fn has_drive(&self, id: Uuid) -> bool {
        self.drives.iter().any(|drive| drive.id == id)
    }
}

impl Drive {
    /// What people know it by: its path, or else its serial.
    pub fn name(&self) -> String {
        let path = self.path.as_ref().map(|path| path.display().to_string());
        path.or_else(|| self.serial.clone()).unwrap_or_default()
    }
}

/// The latency of random 4 KiB writes over NVMe/TCP, one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub writes: usize,
}
