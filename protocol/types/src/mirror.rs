//! Volumes with several legs. The controller keeps their records, and tells each leg's agent.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{ALLOCATION_UNIT, DataKey, MAX_VOLUME_SIZE};

/// Three copies, and one more while a volume moves.
pub const SEATS: u8 = 4;
/// They must fit the volume's record on a drive.
pub const MAX_SNAPSHOTS: usize = 100;

/// Where the node that serves clients at this address listens for its peers.
pub fn peer_address(clients: SocketAddr) -> SocketAddr {
    let port = clients.port();
    SocketAddr::new(
        clients.ip(),
        port.checked_add(1000).unwrap_or_else(|| port - 1000),
    )
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = MirrorRecord)]
pub struct Record {
    /// It rises with every change. A record of an earlier one is ignored.
    pub epoch: u64,
    /// The UUID of the node that serves clients.
    pub head: Uuid,
    pub size: u64,
    pub legs: Vec<Leg>,
    /// Oldest first. A leg deletes those that it took for the mirror and that are not listed.
    pub snapshots: Vec<KeptSnapshot>,
    /// A leg that is in sync in a record of one of these epochs refuses this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
}

/// The epochs between these two were skipped, since a lost history may have used them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Gap {
    pub after: u64,
    pub before: u64,
    /// The nodes whose legs were in sync at its end.
    pub legs: Vec<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Leg {
    pub node: Uuid,
    /// From 0 to 3. A leg keeps it.
    pub seat: u8,
    pub state: LegState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum LegState {
    InSync,
    Syncing,
    Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeptSnapshot {
    pub uuid: Uuid,
    /// The one in which it was taken, or 0 if the volume had one leg then.
    pub epoch: u64,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MirrorSpec {
    pub record: Record,
    /// Where each node serves clients. One that is left out keeps its address.
    #[schema(value_type = BTreeMap<Uuid, String>)]
    pub peers: BTreeMap<Uuid, SocketAddr>,
    /// The head is to ask for this node's leg to be dropped, once the others can do without it.
    pub retire: Option<Uuid>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`record`: {0}")]
pub struct InvalidMirror(String);

impl MirrorSpec {
    pub fn check(&self) -> Result<(), InvalidMirror> {
        let Record {
            head,
            size,
            legs,
            snapshots,
            ..
        } = &self.record;
        let is_size = |size: &u64| {
            (1..=MAX_VOLUME_SIZE).contains(size) && size.is_multiple_of(ALLOCATION_UNIT)
        };
        let is_alone = |leg: &Leg| {
            let rivals = legs
                .iter()
                .filter(|it| it.seat == leg.seat || it.node == leg.node);
            leg.seat < SEATS && rivals.count() == 1
        };
        let flaw = if !legs.iter().all(is_alone) {
            format!("each leg needs a node of its own, and a seat below {SEATS}")
        } else if legs.iter().all(|leg| leg.node != *head) {
            "the head must have a leg".to_owned()
        } else if legs.iter().all(|leg| leg.state != LegState::InSync) {
            "a leg must be in sync".to_owned()
        } else if !is_size(size) || !snapshots.iter().all(|it| is_size(&it.size)) {
            "a size must be whole MiB, up to 16 TiB".to_owned()
        } else if snapshots.len() > MAX_SNAPSHOTS {
            format!("a mirror has at most {MAX_SNAPSHOTS} snapshots")
        } else {
            return Ok(());
        };
        Err(InvalidMirror(flaw))
    }
}

/// What a new leg needs from one that exists.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Introduction {
    #[schema(value_type = Vec<u8>)]
    pub secret: [u8; 32],
    /// That of an encrypted volume, which the new leg's agent wraps with its own keys.
    #[schema(value_type = Option<Vec<Vec<u8>>>)]
    pub key: Option<DataKey>,
}

impl fmt::Debug for Introduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Introduction").finish_non_exhaustive()
    }
}

/// Replaces the secret by which a leg knows the others.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MirrorSecret {
    #[schema(value_type = Vec<u8>)]
    pub secret: [u8; 32],
}

impl fmt::Debug for MirrorSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MirrorSecret").finish_non_exhaustive()
    }
}

/// Makes a new volume a leg of one that exists on other nodes. If the record has it as in sync, no
/// client may ever have written to the volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLeg {
    pub mirror: MirrorSpec,
    /// The one that it has in the record, or will get.
    pub seat: u8,
    pub introduction: Introduction,
}

/// A mirror as one of its nodes sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Mirror {
    /// The one that the node has stored.
    pub record: Record,
    #[schema(value_type = BTreeMap<Uuid, String>)]
    pub peers: BTreeMap<Uuid, SocketAddr>,
    /// A fingerprint of the secret, if the node can unwrap it.
    #[serde(default, rename = "secretId", skip_serializing_if = "Option::is_none")]
    pub secret_id: Option<String>,
    #[serde(flatten)]
    pub activity: Activity,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Activity {
    /// It is the head, and its path is accessible to clients.
    pub serving: bool,
    /// No head has renewed its lease for a second.
    pub headless: bool,
    /// It has not been part of the mirror since it was loaded, so it may have been dropped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
    /// What it asks of the controller, as head of this record.
    pub request: Option<Ask>,
    pub retiring: Option<Uuid>,
    /// The bytes that are yet to be copied to each leg that lacks any, at most.
    pub remaining: BTreeMap<Uuid, u64>,
    /// The bytes that its leg has read for copies since it was loaded.
    pub copied: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Ask {
    Drop(Uuid),
    Join(Uuid),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Clients {
    /// The NVMe controllers that are connected to this node's path.
    pub connected: usize,
    #[serde(default)]
    pub hosts: Vec<ClientHost>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ClientHost {
    pub nqn: String,
    /// Otherwise it has lost its connection, and may come back with its queue.
    pub connected: bool,
}

/// How the in-sync legs compare.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Scrub {
    /// Bytes.
    pub equal: u64,
    /// Bytes that could not be compared, since clients were changing them.
    pub skipped: u64,
    /// Bytes in regions where the legs differ, or one cannot be read.
    pub differing: u64,
    /// Where the first of those regions start.
    pub offsets: Vec<u64>,
}

impl Scrub {
    pub fn add(&mut self, other: Self) {
        self.equal += other.equal;
        self.skipped += other.skipped;
        self.differing += other.differing;
        self.offsets.extend(other.offsets);
        self.offsets.truncate(100);
    }
}
