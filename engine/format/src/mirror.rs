//! The part of a volume's record that only a mirror needs.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::secret::Secret;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Mirror {
    /// The secret by which the volume's nodes know each other.
    pub secret: Secret<[u8; 32]>,
    /// Which range of NVMe controller ids is this leg's.
    #[serde(rename = "lane")]
    pub cntlid_range: u8,
    /// Where each node serves clients.
    pub peers: BTreeMap<Uuid, SocketAddr>,
    /// Oldest first.
    pub snapshots: Vec<SnapshotEntry>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// The leg that this node, as head, counts as in sync for the rest of the epoch.
    pub joining: Option<Uuid>,
    /// Names the last loss of unflushed writes for which this node has revoked its clients.
    #[serde(default, skip_serializing_if = "crate::slots::is_default")]
    pub loss: u64,
    /// Without a journal, every region counts as dirty.
    pub journal: Option<JournalLocation>,
}

/// A snapshot's UUID, the epoch in which it was taken, and its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotEntry(pub Uuid, pub u64, pub u64);

/// Two epochs between which this history has none, and the nodes that were in sync after them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap(pub u64, pub u64, pub Vec<Uuid>);

/// Where a leg's bitmap lies. A change of any part gets a new `id`, so no old copy is accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JournalLocation {
    pub id: Uuid,
    pub pages: u64,
    pub copies: Vec<JournalCopy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JournalCopy {
    pub drive: Uuid,
    /// Bytes from the start of the drive.
    pub start: u64,
}
