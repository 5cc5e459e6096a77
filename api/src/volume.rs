//! Volumes, as wished and as reported.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{HostNqn, Name, Request, Size};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VolumeSpec {
    /// Rounded up to a whole MiB.
    pub size: Size,
    /// With none, a node on a loopback address admits anyone and any other node no one.
    #[serde(default)]
    pub allowed_hosts: Vec<HostNqn>,
    #[serde(default)]
    pub encryption: bool,
    /// The node to hold the volume. By default any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
}

impl Request for VolumeSpec {
    const UNSUPPORTED: &[&str] = &["from", "limits", "qos", "stripe"];
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub uuid: Uuid,
    pub status: VolumeStatus,
    pub size: u64,
    /// Bytes that it took on its drive when that was last online.
    pub used: u64,
    pub block_size: u32,
    pub nqn: String,
    pub serial: String,
    pub nsid: u32,
    pub connections: Vec<Connection>,
    pub allowed_hosts: Vec<String>,
    pub encryption: bool,
    pub node: Name,
    pub drive: Uuid,
    /// Seconds since 1970.
    pub created: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum VolumeStatus {
    Online,
    /// Its drive is missing or has failed. It returns with the drive.
    Lost,
    /// Its node is not online.
    Offline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Connection {
    pub transport: Transport,
    #[schema(value_type = String)]
    pub ip: IpAddr,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Transport {
    Tcp,
}
