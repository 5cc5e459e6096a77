//! The agent's stream of events.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Node, Pool, Snapshot, Task, Thresholds, Volume};

/// Each carries the whole object: as it is now, or as it last was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema, strum::VariantNames)]
#[serde(tag = "type", content = "object", rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Event {
    Node(Box<Node>),
    NodeRemoved(Box<Node>),
    Volume(Volume),
    VolumeRemoved(Volume),
    Snapshot(Snapshot),
    SnapshotRemoved(Snapshot),
    Pool(Pool),
    PoolRemoved(Pool),
    /// Sent at first only if some are set.
    Thresholds(Thresholds),
    /// Why Vault does not serve the host, or null once it does again. Sent at first only if it fails.
    Vault {
        error: Option<String>,
    },
    Task(Task),
    /// All that exists has been sent; what follows are changes.
    Synced {},
}
