//! Each volume's I/O counters, and each drive's usage.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{IoStats, Name};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    /// Only volumes that are being served are listed, and only online drives.
    pub volumes: Vec<VolumeTraffic>,
    pub drives: Vec<DriveUsage>,
    /// The nodes that are down or did not answer in time.
    pub silent_nodes: Vec<Name>,
}

/// The counters start from zero whenever the volume is loaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeTraffic {
    pub name: String,
    pub uuid: Uuid,
    pub node: Name,
    pub drive: Uuid,
    pub size: u64,
    pub used: u64,
    pub reads: IoStats,
    pub writes: IoStats,
    /// Flushes, trims and writes of zeros.
    pub others: IoStats,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = DriveFill)]
pub struct DriveUsage {
    pub id: Uuid,
    /// Its path or PCI address.
    pub name: String,
    pub node: Name,
    pub capacity: u64,
    pub used: u64,
}
