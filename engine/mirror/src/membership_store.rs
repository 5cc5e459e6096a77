//! A node's copy of the membership. The node acts on a membership only once it has stored it, so a
//! restart never takes the node back to an older one.

use std::sync::Arc;

use davit_types::membership::Membership;
use uuid::Uuid;

use crate::history::has_diverged;
use crate::{DriveError, Guard, LossId, Stored};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PersistedState {
    pub membership: Arc<Membership>,
    /// A leg whose join this node, as head, may have requested in this epoch.
    pub joining: Option<Uuid>,
    /// The last loss for which this node has revoked its clients.
    pub loss: LossId,
}

impl PersistedState {
    pub(crate) fn summary(&self) -> Stored {
        Stored {
            epoch: self.membership.epoch,
            size: self.membership.size,
            loss: self.loss,
        }
    }
}

pub struct MembershipStore {
    node: Uuid,
    stored: PersistedState,
    storing: Option<PersistedState>,
    newest: PersistedState,
    /// After a failed store, the drive may name either head.
    is_uncertain: bool,
}

impl MembershipStore {
    pub fn new(node: Uuid, stored: PersistedState) -> Self {
        Self {
            node,
            newest: stored.clone(),
            stored,
            storing: None,
            is_uncertain: false,
        }
    }

    pub fn stored(&self) -> &PersistedState {
        &self.stored
    }

    pub fn newest(&self) -> &Arc<Membership> {
        &self.newest.membership
    }

    /// The head that the leg serves. There is none during a change of head.
    pub fn head(&self) -> Option<Uuid> {
        let head = self.stored.membership.head;
        let mut later = self.storing.iter().chain([&self.newest]);
        (!self.is_uncertain && later.all(|state| state.membership.head == head)).then_some(head)
    }

    /// Whether the drive is known to hold what this node last heard and decided.
    pub fn is_persisted(&self) -> bool {
        self.storing.is_none() && self.stored == self.newest
    }

    pub fn update(&mut self, membership: &Arc<Membership>) {
        let known = &self.newest.membership;
        if membership.epoch > known.epoch
            && membership.size >= known.size
            && Guard::KeepOwnHistory.allows(!has_diverged(membership, self.node, known))
        {
            self.newest = PersistedState {
                membership: Arc::clone(membership),
                joining: None,
                loss: self.newest.loss,
            };
        }
    }

    pub fn set_loss(&mut self, loss: LossId) {
        self.newest.loss = loss;
    }

    pub fn set_joining(&mut self, epoch: u64, joining: Uuid) {
        if epoch == self.newest.membership.epoch {
            self.newest.joining = Some(joining);
        }
    }

    /// The state to store now, if any.
    pub fn begin_store(&mut self, lease_is_over: bool) -> Option<PersistedState> {
        let same_head = self.newest.membership.head == self.stored.membership.head;
        let due = self.storing.is_none()
            && (self.is_uncertain || self.newest != self.stored)
            && Guard::WaitOutLease.allows(same_head || lease_is_over);
        due.then(|| self.storing.insert(self.newest.clone()).clone())
    }

    pub fn end_store(&mut self, result: Result<(), DriveError>) {
        let Some(state) = self.storing.take() else {
            return;
        };
        if result.is_ok() {
            (self.stored, self.is_uncertain) = (state, false);
        } else {
            self.is_uncertain |= state.membership.head != self.stored.membership.head;
        }
    }

    /// What a head on this node may act on.
    pub fn for_head(&self) -> &PersistedState {
        if Guard::StoreBeforeFollowing.is_on() {
            &self.stored
        } else {
            &self.newest
        }
    }
}
