//! What the controller and a leg's node tell each other about a mirror, a volume with several legs.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::membership::{Leg, LegState, MAX_LEGS, MAX_SNAPSHOTS, Membership};
use crate::{ALLOCATION_UNIT, DataKey, MAX_VOLUME_SIZE};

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
pub struct MirrorSpec {
    #[serde(rename = "record")]
    pub membership: Membership,
    /// Where each node serves clients. A node that is left out keeps its address.
    #[schema(value_type = BTreeMap<Uuid, String>)]
    pub peers: BTreeMap<Uuid, SocketAddr>,
    /// The head must request that this node's leg be dropped, once the others can do without it.
    pub retire: Option<Uuid>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`record`: {0}")]
pub struct InvalidMirror(String);

impl MirrorSpec {
    pub fn check(&self) -> Result<(), InvalidMirror> {
        let Membership {
            head,
            size,
            legs,
            snapshots,
            ..
        } = &self.membership;
        let is_size = |size: &u64| {
            (1..=MAX_VOLUME_SIZE).contains(size) && size.is_multiple_of(ALLOCATION_UNIT)
        };
        let is_unique = |leg: &Leg| {
            let same = legs
                .iter()
                .filter(|it| it.slot == leg.slot || it.node == leg.node);
            leg.slot < MAX_LEGS && same.count() == 1
        };
        let reason = if !legs.iter().all(is_unique) {
            format!("each leg needs a node of its own, and a seat below {MAX_LEGS}")
        } else if legs.iter().all(|leg| leg.node != *head) {
            "the head must have a leg".to_owned()
        } else if legs.iter().all(|leg| leg.state != LegState::InSync) {
            "a leg must be in sync".to_owned()
        } else if !is_size(size) || !snapshots.iter().all(|it| is_size(&it.size)) {
            "a size must be whole MiB, up to 256 TiB".to_owned()
        } else if snapshots.len() > MAX_SNAPSHOTS {
            format!("a mirror has at most {MAX_SNAPSHOTS} snapshots")
        } else {
            return Ok(());
        };
        Err(InvalidMirror(reason))
    }
}

/// The secrets that a new leg needs from an existing one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Introduction {
    #[schema(value_type = Vec<u8>)]
    pub secret: [u8; 32],
    /// The key of an encrypted volume, which the new leg's agent wraps with its own keys.
    #[schema(value_type = Option<Vec<Vec<u8>>>)]
    pub key: Option<DataKey>,
    /// Names the mirror's last loss of unflushed writes, if it has had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub loss: Option<NonZeroU64>,
}

crate::redacted_debug!(Introduction);

/// Replaces the secret by which a leg knows the others.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MirrorSecret {
    #[schema(value_type = Vec<u8>)]
    pub secret: [u8; 32],
}

crate::redacted_debug!(MirrorSecret);

/// Makes a new volume a leg of one that exists on other nodes. If the membership has the new leg as
/// in sync, no client may ever have written to the volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLeg {
    pub mirror: MirrorSpec,
    /// The slot that the leg has in the membership, or will get.
    #[serde(rename = "seat")]
    pub slot: u8,
    pub introduction: Introduction,
}

/// A mirror as one of its nodes sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Mirror {
    /// The membership that the node has stored.
    #[serde(rename = "record")]
    pub membership: Membership,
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
    /// The node is the head, and its path is accessible to clients.
    pub serving: bool,
    /// No head has renewed this leg's lease for a second.
    pub headless: bool,
    /// The leg has not been part of the mirror since it was loaded, so it may have been dropped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
    /// The change that the node, as head in this epoch, requests from the controller.
    pub request: Option<ChangeRequest>,
    pub retiring: Option<Uuid>,
    /// The bytes that are yet to be copied to each leg that lacks any, at most.
    pub remaining: BTreeMap<Uuid, u64>,
    /// The bytes that the node's leg has read for copies since it was loaded.
    pub copied: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Ask)]
pub enum ChangeRequest {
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
    /// If `false`, the host has lost its connection, and may come back with its queue.
    pub connected: bool,
}

/// How the in-sync legs compare, or how a volume with one leg compares with its checksums.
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
    pub fn covered(&self) -> u64 {
        self.equal + self.skipped + self.differing
    }

    pub fn add(&mut self, other: Self) {
        self.equal += other.equal;
        self.skipped += other.skipped;
        self.differing += other.differing;
        self.offsets.extend(other.offsets);
        self.offsets.truncate(100);
    }
}
