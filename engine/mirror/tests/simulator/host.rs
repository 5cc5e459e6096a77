//! A machine: its clock, its drive, and the node that may be running on it.

use std::time::Duration;

use davit_mirror::{Node, Report, Reporter, Timestamp};
use uuid::Uuid;

use crate::drive::{Data, Drive};
use crate::oracle::Stamp;

/// An index into the world's hosts.
pub type HostId = usize;

/// The hosts, including those that get a leg later, and the controller.
pub const ENDPOINTS: usize = 7;
pub const CONTROLLER: HostId = ENDPOINTS - 1;

pub fn node_id(host: HostId) -> Uuid {
    Uuid::from_u128(host as u128)
}

pub fn host_id(node: Uuid) -> HostId {
    node.as_u128() as HostId
}

pub fn host_name(host: HostId) -> String {
    host.to_string()
}

pub struct Host {
    pub drive: Drive,
    pub node: Option<Node<Data>>,
    pub reporter: Reporter,
    /// The latest of this run.
    pub report: Option<Report>,
    /// Rises at each start and each power cut. Work of an earlier run is never done.
    pub run: u64,
    /// The sidecar has found its drive dead, and has stopped the node until the drive is repaired.
    pub is_offline: bool,
    pub paused_until: Duration,
    /// The speed of its clock, in thousandths.
    pub rate: u32,
    pub booted: Duration,
    /// The host has lost power, and no head has heard from it since.
    pub loss_is_unknown: bool,
    /// The node serves no client that it had before this.
    pub revoked_at: Stamp,
}

impl Host {
    pub fn new(drive: Drive, rate: u32, now: Stamp) -> Self {
        Self {
            drive,
            node: None,
            reporter: Reporter::new(Duration::ZERO),
            report: None,
            run: 0,
            is_offline: false,
            paused_until: Duration::ZERO,
            rate,
            booted: Duration::ZERO,
            loss_is_unknown: false,
            revoked_at: now,
        }
    }

    pub fn clock(&self, now: Duration) -> Timestamp {
        Duration::from_micros((now - self.booted).as_micros() as u64 * u64::from(self.rate) / 1000)
    }

    pub fn is_serving(&self, now: Duration) -> bool {
        self.node
            .as_ref()
            .is_some_and(|node| node.is_serving(self.clock(now)))
    }

    pub fn is_running(&self, now: Duration) -> bool {
        self.node.is_some() && self.paused_until <= now
    }
}
