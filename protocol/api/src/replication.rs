//! Shipping a snapshot from one agent to a standby volume on another.
//!
//! The controller has the sender open a shipment, and hands it to the receiver, which fetches the
//! chunks itself.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::Request;

/// The most chunks that one request fetches.
pub const LARGEST_PARCEL: usize = 4;

/// What sets a volume apart from its copy in another cluster, which has the same UUID and NQN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Replica {
    /// Its paths are inaccessible, so its clients wait or take those of the other copy.
    pub standby: bool,
    /// It takes NVMe controller ids from a spare range. One of the two copies must.
    pub spare_ids: bool,
    /// How often the two copies have swapped roles. The controller knows an old record by it.
    #[serde(skip_serializing_if = "is_zero")]
    pub term: u32,
}

fn is_zero(term: &u32) -> bool {
    *term == 0
}

impl Replica {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The chunks in which a snapshot differs from an older one, or else from a blank volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Difference {
    pub snapshot: Uuid,
    pub since: Option<Uuid>,
}

impl Request for Difference {
    const UNSUPPORTED: &[&str] = &[];
}

/// A snapshot that can be fetched. It lapses after a few minutes without a request.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Shipment {
    pub id: Uuid,
    /// A bearer token that opens this shipment and nothing else.
    pub ticket: String,
    /// The snapshot's, in bytes.
    pub size: u64,
}

impl fmt::Debug for Shipment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Shipment").field(&self.id).finish()
    }
}

/// Makes a standby volume equal to a shipment's snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Delivery {
    /// That of its task. A call that repeats it gets the same task.
    pub id: Uuid,
    pub sender: Sender,
    pub shipment: Shipment,
    /// How the volume has strayed from what the shipment is compared with, if it has.
    pub stray: Option<Difference>,
    /// The `progress.done` of an earlier task for the same snapshots. What lies before it is left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<u64>,
}

impl Request for Delivery {
    const UNSUPPORTED: &[&str] = &[];
}

/// An agent's TLS port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Sender {
    #[schema(value_type = String)]
    pub address: SocketAddr,
    /// The one in its certificate.
    pub name: String,
    /// The authority that vouches for it, in PEM.
    pub ca: String,
}

/// The result of a delivery's task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Delivered {
    /// How many were fetched.
    pub bytes: u64,
}
