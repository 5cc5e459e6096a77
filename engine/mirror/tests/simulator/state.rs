//! What the simulated clients and controller remember.

use std::sync::Arc;
use std::time::Duration;

use davit_mirror::{Request, RequestError};
use davit_types::membership::{Membership, SnapshotId};

use crate::drive::{Content, Data};
use crate::host::{CONTROLLER, HostId, host_id};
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
    pub membership: Arc<Membership>,
    pub down_until: Duration,
    /// The content of each snapshot when it was taken.
    pub snapshots: Vec<(SnapshotId, Content)>,
    pub restore: RestoreState,
    /// The legs that a head has asked to drop in this epoch. The volume no longer counts on them.
    pub leaving: Vec<HostId>,
}

impl Controller {
    pub fn new(membership: Membership) -> Self {
        Self {
            membership: Arc::new(membership),
            down_until: Duration::ZERO,
            snapshots: Vec::new(),
            restore: RestoreState::default(),
            leaving: Vec::new(),
        }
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
    /// Every membership of the present history, any of which may have been saved.
    pub past: Vec<Arc<Membership>>,
    /// What each host holds as a witness. The last entry is a host without a leg.
    pub witnessed: [Option<Arc<Membership>>; CONTROLLER + 1],
    pub witness_away_until: Duration,
    /// The hosts that have not answered since the last restore.
    pub unheard: Vec<HostId>,
    pub must_skip: bool,
    /// The membership that the last restore replaced, until the controller has recovered from that.
    pub lost: Option<Arc<Membership>>,
}

impl RestoreState {
    pub fn is_recovered(&self) -> bool {
        self.lost.is_none() && self.unheard.is_empty()
    }
}
