//! A node's copy of the record. The node acts on a record only once it has stored it, so a restart
//! never takes it back to an older one.

use std::sync::Arc;

use crate::guard::Guard;
use crate::{Epoch, Fault, NodeId, Record};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub record: Arc<Record>,
    /// A leg that this node, as head, may have asked to join in this epoch.
    pub joining: Option<NodeId>,
}

pub struct Custody {
    node: NodeId,
    stored: Standing,
    storing: Option<Standing>,
    newest: Standing,
    /// After a failed store, the drive may hold either.
    unsure: bool,
}

impl Custody {
    pub fn new(node: NodeId, stored: Standing) -> Self {
        Self {
            node,
            newest: stored.clone(),
            stored,
            storing: None,
            unsure: false,
        }
    }

    pub fn stored(&self) -> &Standing {
        &self.stored
    }

    pub fn newest(&self) -> &Arc<Record> {
        &self.newest.record
    }

    /// The head that the leg serves. There is none while it goes over from one to the next.
    pub fn head(&self) -> Option<NodeId> {
        let head = self.stored.record.head;
        let mut later = self.storing.iter().chain([&self.newest]);
        (!self.unsure && later.all(|standing| standing.record.head == head)).then_some(head)
    }

    /// Whether the drive is known to hold what this node last heard and decided.
    pub fn is_settled(&self) -> bool {
        self.storing.is_none() && self.stored == self.newest
    }

    pub fn learn(&mut self, record: &Arc<Record>) {
        let known = &self.newest.record;
        if record.epoch > known.epoch
            && record.size >= known.size
            && Guard::KeepOwnHistory.allows(!record.is_outrun_by(self.node, known))
        {
            self.newest = Standing {
                record: Arc::clone(record),
                joining: None,
            };
        }
    }

    pub fn bind(&mut self, epoch: Epoch, joining: NodeId) {
        if epoch == self.newest.record.epoch {
            self.newest.joining = Some(joining);
        }
    }

    /// What is to be stored now, if anything.
    pub fn begin_store(&mut self, lease_is_over: bool) -> Option<Standing> {
        let same_head = self.newest.record.head == self.stored.record.head;
        let due = self.storing.is_none()
            && (self.unsure || self.newest != self.stored)
            && Guard::WaitOutLease.allows(same_head || lease_is_over);
        due.then(|| self.storing.insert(self.newest.clone()).clone())
    }

    pub fn end_store(&mut self, result: Result<(), Fault>) {
        let Some(standing) = self.storing.take() else {
            return;
        };
        if result.is_ok() {
            (self.stored, self.unsure) = (standing, false);
        } else {
            self.unsure |= standing.record.head != self.stored.record.head;
        }
    }

    /// What a head on this node may act on.
    pub fn for_head(&self) -> &Standing {
        if Guard::StoreBeforeFollowing.is_on() {
            &self.stored
        } else {
            &self.newest
        }
    }
}
