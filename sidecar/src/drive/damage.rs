//! Remembers where a leg is damaged, until a write replaces those blocks.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use davit_spdk::lock;
use davit_types::Damage;
use rangemap::RangeSet;

/// A drive that returns nothing but noise must not fill the memory.
const MAX_RUNS: usize = 4096;

#[derive(Default)]
pub struct DamageMap {
    bytes: Mutex<RangeSet<u64>>,
    /// Spares every write of a sound leg the lock.
    is_damaged: AtomicBool,
}

impl DamageMap {
    /// Returns whether any of it is new.
    pub fn add(&self, bytes: Range<u64>) -> bool {
        let mut known = lock(&self.bytes);
        let is_new = known.len() < MAX_RUNS && known.gaps(&bytes).next().is_some();
        if is_new {
            known.insert(bytes);
            self.is_damaged.store(true, Relaxed);
        }
        is_new
    }

    /// Returns whether any of it was damaged.
    pub fn remove(&self, bytes: Range<u64>) -> bool {
        if !self.is_damaged.load(Relaxed) || bytes.is_empty() {
            return false;
        }
        let mut known = lock(&self.bytes);
        let was_damaged = known.overlaps(&bytes);
        known.remove(bytes);
        self.is_damaged.store(!known.is_empty(), Relaxed);
        was_damaged
    }

    pub fn copy(&self) -> Self {
        let known = lock(&self.bytes).clone();
        Self {
            is_damaged: (!known.is_empty()).into(),
            bytes: known.into(),
        }
    }

    pub fn describe(&self) -> Damage {
        let known = lock(&self.bytes);
        Damage {
            bytes: known.iter().map(|run| run.end - run.start).sum(),
            offsets: (known.iter().map(|run| run.start).take(Damage::MAX_OFFSETS)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_is_counted_once_and_ends_with_its_overwrite() {
        let map = DamageMap::default();
        assert_eq!(
            [0..8, 4..8, 16..20].map(|it| map.add(it)),
            [true, false, true]
        );
        assert_eq!([8..16, 0..4].map(|it| map.remove(it)), [false, true]);
        let (bytes, offsets) = (8, vec![4, 16]);
        assert_eq!(map.describe(), Damage { bytes, offsets });
    }

    #[test]
    fn no_more_runs_are_kept_than_the_limit() {
        let map = DamageMap::default();
        let added = (0..=MAX_RUNS as u64).filter(|run| map.add(2 * run..2 * run + 1));
        assert_eq!(added.count(), MAX_RUNS);
        assert_eq!(map.describe().offsets.len(), Damage::MAX_OFFSETS);
    }
}
