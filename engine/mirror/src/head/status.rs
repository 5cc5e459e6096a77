//! What the sidecar may ask about a head.

use uuid::Uuid;

use super::Head;
use super::link::Session;
use crate::{REGION_SIZE, Region, Timestamp};

impl<D: Clone> Head<D> {
    /// Until then a read would go to the head's own leg at once, whatever its region.
    pub fn reads_locally_until(&self, now: Timestamp) -> Option<Timestamp> {
        let legs = &self.legs;
        let mut required = legs.required_sessions();
        let (_, own) = required.find(|(slot, _)| legs.is_own(*slot))?;
        let is_current = own.stale.is_empty() && own.size >= legs.membership.size;
        let leases = legs.required_sessions().map(|(_, it)| it.leased_until);
        leases.min().filter(|_| is_current && self.is_serving(now))
    }

    /// Whether clearing the bitmap would still spare the next head some copying.
    pub fn has_bits_to_clear(&self) -> bool {
        let is_clear = self.legs.dirty.is_empty() && self.queue.works().next().is_none();
        self.legs.is_fully_synced() && !is_clear
    }

    /// In-sync legs may differ only in a dirty region.
    pub fn is_dirty(&self, region: Region) -> bool {
        self.legs.dirty.contains(region)
    }

    /// The bytes that are yet to be copied to each connected leg, at most.
    pub fn backlog(&self) -> impl Iterator<Item = (Uuid, u64)> {
        let bytes = |it: &Session| {
            let later = it.missed.len() as u64 * u64::from(self.legs.dirty.len());
            (u64::from(it.stale.len()) + later) * REGION_SIZE
        };
        let sessions = self.legs.sessions();
        sessions.filter_map(move |(slot, it)| Some((self.legs.node(slot)?, bytes(it))))
    }
}
