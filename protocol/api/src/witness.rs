//! What the controller leaves with agents, so that it can go on when Kubernetes is restored or lost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::membership::Membership;
use crate::{Name, Request};

/// About one volume or snapshot, which need not lie on this host. The agent only keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = WitnessNote)]
pub struct Note {
    pub name: Name,
    /// That of a volume. A note with an earlier one than the agent has is ignored.
    #[serde(rename = "record")]
    pub membership: Option<Membership>,
    /// The host of each node that has the data.
    #[schema(value_type = BTreeMap<Uuid, String>)]
    pub hosts: BTreeMap<Uuid, String>,
    /// The Kubernetes objects that stand for it.
    pub manifests: Vec<Value>,
}

impl Request for Note {}

impl Note {
    pub fn epoch(&self) -> Option<u64> {
        self.membership.as_ref().map(|membership| membership.epoch)
    }
}

/// The cluster that a node's drives belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterLabel {
    pub uuid: Uuid,
}

impl Request for ClusterLabel {}
