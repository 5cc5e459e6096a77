//! What a head's owner may ask about it.

use super::Head;
use super::link::Session;
use crate::{Moment, NodeId, REGION_SIZE, Region};

impl<D: Clone> Head<D> {
    /// Until then a read would go to the head's own leg at once, whatever its region.
    pub fn reads_locally_until(&self, now: Moment) -> Option<Moment> {
        let roster = &self.roster;
        let mut required = roster.required_sessions();
        let (_, own) = required.find(|(seat, _)| roster.is_own(*seat))?;
        let is_current = own.stale.is_empty() && own.size >= roster.record.size;
        let leases = roster.required_sessions().map(|(_, it)| it.leased_until);
        leases.min().filter(|_| is_current && self.is_serving(now))
    }

    /// Whether tidying would still spare the next head some copying.
    pub fn is_untidy(&self) -> bool {
        let is_clear = self.roster.marked.is_empty() && self.queue.works().next().is_none();
        self.roster.is_complete() && !is_clear
    }

    /// In-sync legs may differ only in such a region.
    pub fn is_marked(&self, region: Region) -> bool {
        self.roster.marked.contains(region)
    }

    /// The bytes that are yet to be copied to each connected leg, at most.
    pub fn backlog(&self) -> impl Iterator<Item = (NodeId, u64)> {
        let bytes = |it: &Session| {
            let later = it.missed.len() as u64 * u64::from(self.roster.marked.len());
            (u64::from(it.stale.len()) + later) * REGION_SIZE
        };
        let sessions = self.roster.sessions();
        sessions.filter_map(move |(seat, it)| Some((self.roster.node(seat)?, bytes(it))))
    }
}
