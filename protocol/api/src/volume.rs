//! Volumes and snapshots, as requested and as reported.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::Damage;
use crate::keys::KeyVersion;
use crate::mirror::{Mirror, NewLeg};
use crate::{
    AccessMode, Authentication, DataKey, Dhchap, HostNqn, Limits, Name, Replica, Request, Size,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VolumeSpec {
    /// Rounded up to a whole MiB.
    pub size: Size,
    /// With none, a node on a loopback address admits root and the agent's user, and any other
    /// node no one. Like the next two, it is kept when it is left out, and a clone inherits it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_hosts: Option<Vec<HostNqn>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_mode: Option<AccessMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dhchap: Option<Dhchap>,
    /// By default a new volume is plain, a clone is like its origin, and any other stays as it is.
    pub encryption: Option<bool>,
    /// The snapshot that the volume starts from.
    pub from: Option<Origin>,
    #[serde(default)]
    pub qos: Limits,
    pub pool: Option<Name>,
    /// In place of `pool`: the one with the most free space, unless the volume has one.
    #[serde(default)]
    pub emptiest_pool: bool,
    /// The node to hold the volume. By default any.
    pub node: Option<Name>,
    /// By default a new volume gets a random one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<Uuid>,
    /// For the controller. Only the volume's creation looks at it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leg: Option<Box<NewLeg>>,
    /// For the controller. It is kept when it is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica: Option<Replica>,
    /// For the controller: the key of a new volume that is to copy an encrypted one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Vec<u8>>>)]
    pub key: Option<DataKey>,
}

impl Request for VolumeSpec {
    const UNSUPPORTED: &[&str] = &["stripe"];
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    pub volume: Name,
    pub snapshot: Name,
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VolumeChange {
    pub size: Option<Size>,
    pub allowed_hosts: Option<Vec<HostNqn>>,
    pub access_mode: Option<AccessMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dhchap: Option<Dhchap>,
    pub qos: Option<Limits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<Name>,
    /// Takes it out of its pool.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_pool: bool,
    /// A client has made or found a file system on it. This cannot be taken back.
    pub formatted: Option<bool>,
}

impl Request for VolumeChange {}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub uuid: Uuid,
    pub status: VolumeStatus,
    pub size: u64,
    /// Bytes that it took on its drive when that was last online, without its snapshots.
    pub used: u64,
    #[serde(default, skip_serializing_if = "Damage::is_none")]
    pub damage: Damage,
    pub block_size: u32,
    pub nqn: String,
    pub serial: String,
    pub nsid: u32,
    pub connections: Vec<Connection>,
    pub allowed_hosts: Vec<String>,
    pub access_mode: AccessMode,
    pub authentication: Authentication,
    /// A fingerprint of its DH-HMAC-CHAP secrets, if the node can unwrap them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dhchap_id: Option<String>,
    /// Its secrets were wrapped by a key that this host lacks. Import that, or give it new ones.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub secrets_unreadable: bool,
    pub encryption: bool,
    pub wrapped_by: Option<KeyVersion>,
    /// The snapshot that it was cloned from, which may be gone.
    pub origin: Option<Uuid>,
    pub qos: Limits,
    pub pool: Option<String>,
    /// While this is false the volume is new, and `davit attach` may format it.
    pub formatted: bool,
    pub node: Name,
    pub drive: Uuid,
    /// Seconds since 1970.
    pub created: u64,
    /// If it has ever had another leg. While it is not online, this is as it was last seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror: Option<Box<Mirror>>,
    #[serde(default, skip_serializing_if = "Replica::is_default")]
    pub replica: Replica,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum VolumeStatus {
    Online,
    /// Its key or its secrets cannot be had. Its clients wait.
    Locked,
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

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SnapshotSpec {}

impl Request for SnapshotSpec {}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub name: String,
    pub uuid: Uuid,
    /// The volume that it was taken of, which may be gone.
    pub volume: String,
    pub volume_uuid: Uuid,
    /// Never `locked`.
    pub status: VolumeStatus,
    pub size: u64,
    /// Bytes that it holds and that no older snapshot does.
    pub used: u64,
    /// Bytes that deleting it would free. A sidecar of release 0.1.0 does not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reclaimable: Option<u64>,
    #[serde(default, skip_serializing_if = "Damage::is_none")]
    pub damage: Damage,
    pub encryption: bool,
    pub wrapped_by: Option<KeyVersion>,
    pub node: Name,
    pub drive: Uuid,
    /// Seconds since 1970.
    pub created: u64,
    /// On a mirror, the epoch in which the snapshot was taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u64>,
}
