//! What the simulated clients and controller remember.

use std::sync::Arc;
use std::time::Duration;

use davit_mirror::{Report, Request, RequestError};
use davit_policy::volume::MirrorStatus;
use davit_types::membership::{Membership, SnapshotId};
use jiff::Timestamp;

use crate::drive::{Content, Data};
use crate::host::{ENDPOINTS, HostId, host_id};
use crate::oracle::{Hosts, Stamp};

#[derive(Default)]
pub struct Clients {
    pub is_paused: bool,
    pub pending: Vec<Pending>,
    /// When the latest write that was acknowledged had been issued.
    pub last_success: Duration,
    pub failures: Vec<RequestError>,
}

pub struct Pending {
    pub head: HostId,
    pub issued: Stamp,
    pub at: Duration,
    pub request: Request<Data>,
}

pub struct Controller {
    /// As Kubernetes stores it.
    pub status: MirrorStatus,
    /// That of `status`.
    pub membership: Arc<Membership>,
    pub leading_since: Timestamp,
    pub links: [Link; ENDPOINTS],
    pub down_until: Duration,
    /// The content of each snapshot when it was taken.
    pub snapshots: Vec<(SnapshotId, Content)>,
    pub restore: RestoreState,
    /// The legs that a head has asked to drop in this epoch. The volume no longer counts on them.
    pub leaving: Vec<HostId>,
}

/// The controller's connection to one host.
#[derive(Default)]
pub struct Link {
    /// The host has answered in this term.
    pub is_heard: bool,
    pub lost_at: Option<Duration>,
    pub report: Option<Report>,
}

impl Controller {
    pub fn new(status: MirrorStatus, now: Timestamp) -> Self {
        Self {
            membership: Arc::new(status.membership().unwrap()),
            status,
            leading_since: now,
            links: Default::default(),
            down_until: Duration::ZERO,
            snapshots: Vec::new(),
            restore: RestoreState::default(),
            leaving: Vec::new(),
        }
    }

    pub fn refresh_membership(&mut self) {
        self.membership = Arc::new(self.status.membership().unwrap());
    }

    /// The newest membership that there has been, whether or not the controller knows it.
    pub fn newest(&self) -> &Membership {
        self.restore.lost.as_ref().unwrap_or(&self.membership)
    }

    pub fn in_sync(&self) -> Hosts {
        self.newest().in_sync().map(|node| 1 << host_id(node)).sum()
    }
}

/// What outlasts a restore, and what the controller has learnt since.
#[derive(Default)]
pub struct RestoreState {
    /// Every earlier status of the present history, any of which may have been saved.
    pub past: Vec<MirrorStatus>,
    /// What each host holds as a witness. The last entry is a host without a leg.
    pub witnessed: [Option<Arc<Membership>>; ENDPOINTS],
    pub witness_away_until: Duration,
    /// The membership that the last restore replaced, until the controller has recovered from that.
    pub lost: Option<Arc<Membership>>,
}
