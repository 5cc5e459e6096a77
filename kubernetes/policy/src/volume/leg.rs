//! A leg as the status of a Volume or Snapshot lists it. A doc comment on a field is its description
//! in the CRD.

use std::net::IpAddr;

pub use davit_api::membership::LegState;
use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};
use uuid::Uuid;

use crate::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Connection {
    #[schemars(with = "String")]
    pub transport: davit_api::Transport,
    #[schemars(with = "String")]
    pub ip: IpAddr,
    #[schemars(with = "i32")]
    pub port: u16,
}

/// One copy of a volume or snapshot.
#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Leg {
    /// The name of the worker.
    pub host: String,
    /// The UUID of the storage node.
    pub node: Uuid,
    #[schemars(with = "String", extend("enum" = ["InSync", "Syncing", "Out"]))]
    pub state: LegState,
    /// Its place among the legs, from 0, which gives its range of NVMe controller ids.
    #[serde(rename = "seat")]
    #[schemars(with = "Option<i32>")]
    pub slot: Option<u8>,
    pub path: Option<Connection>,
    /// Those of its node's further interfaces, which only clients use.
    pub more_paths: Vec<Connection>,
    /// When it last went out, unless it is in sync again.
    pub since: Option<Time>,
    /// When its next resync may begin.
    pub retry_at: Option<Time>,
    /// The bytes that are yet to be copied to it, at most.
    #[schemars(with = "Option<i64>")]
    pub remaining: Option<u64>,
}

impl Leg {
    pub fn new(host: String, node: Uuid, state: LegState) -> Self {
        Self {
            host,
            node,
            state,
            slot: None,
            path: None,
            more_paths: Vec::new(),
            since: None,
            retry_at: None,
            remaining: None,
        }
    }

    /// As a status lists a leg that is no member.
    pub fn leftover(host: String, node: Uuid) -> Self {
        Self::new(host, node, LegState::Out)
    }

    pub fn into_leftover(self) -> Self {
        Self::leftover(self.host, self.node)
    }

    /// The only leg of a plain volume has none stored.
    pub fn slot(&self) -> u8 {
        self.slot.unwrap_or(0)
    }

    /// Annotations name a leg by its host or by its node's UUID.
    pub fn is_named(&self, name: &str) -> bool {
        name == self.host || name.parse() == Ok(self.node)
    }

    /// How long it waits for its next resync after going out.
    pub fn resync_pause(&self) -> SignedDuration {
        let times = self.since.zip(self.retry_at);
        times.map_or(SignedDuration::ZERO, |(since, retry)| {
            retry.0.duration_since(since.0)
        })
    }

    pub fn set_paths(&mut self, found: &davit_api::Volume) {
        let mut paths = found.connections.iter().map(|it| Connection {
            transport: it.transport,
            ip: it.ip,
            port: it.port,
        });
        (self.path, self.more_paths) = (paths.next(), paths.collect());
    }

    pub fn paths(&self) -> impl Iterator<Item = &Connection> {
        self.path.iter().chain(&self.more_paths)
    }
}
