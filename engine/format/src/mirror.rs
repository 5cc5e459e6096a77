//! What a volume's record holds for the sake of its other legs.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Secret;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Mirror {
    /// By which the volume's nodes know each other.
    pub secret: Secret<[u8; 32]>,
    /// Which range of NVMe controller ids is this leg's.
    pub lane: u8,
    /// Where each node serves clients.
    pub peers: BTreeMap<Uuid, SocketAddr>,
    /// Oldest first.
    pub snapshots: Vec<KeptSnapshot>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// The leg that this node, as head, counts as in sync for the rest of the epoch.
    pub joining: Option<Uuid>,
    /// Without one, every region counts as marked.
    pub journal: Option<JournalHome>,
}

/// Its UUID, the epoch in which it was taken, and its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptSnapshot(pub Uuid, pub u64, pub u64);

/// Two epochs between which this history has none, and the nodes that were in sync after them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap(pub u64, pub u64, pub Vec<Uuid>);

/// Where a leg's marks lie. A change of any part gets a new `id`, so no old copy is believed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JournalHome {
    pub id: Uuid,
    pub pages: u64,
    pub copies: Vec<JournalPlace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JournalPlace {
    pub drive: Uuid,
    /// Bytes from the start of the drive.
    pub start: u64,
}
