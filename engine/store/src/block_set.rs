//! A set of places, kept by the leaves of the free map.

use std::collections::BTreeMap;
use std::ops::Range;

use davit_format::store::{PAGE_SIZE, Place};
use roaring::RoaringBitmap;

/// The blocks that one leaf of the free map stands for.
pub const GROUP: u64 = 8 * PAGE_SIZE as u64;

#[derive(Clone, Debug, Default)]
pub struct BlockSet {
    groups: BTreeMap<u64, RoaringBitmap>,
    len: u64,
}

impl BlockSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Returns whether the place is new.
    pub fn insert(&mut self, place: Place) -> bool {
        let group = self.groups.entry(place / GROUP).or_default();
        let is_new = group.insert((place % GROUP) as u32);
        self.len += u64::from(is_new);
        is_new
    }

    pub fn insert_range(&mut self, places: Range<Place>) {
        for (group, bits) in by_group(places) {
            self.len += self.groups.entry(group).or_default().insert_range(bits);
        }
    }

    pub fn remove_range(&mut self, places: Range<Place>) {
        for (group, bits) in by_group(places) {
            self.shrink(group, |ours| _ = ours.remove_range(bits));
        }
    }

    pub fn remove_all(&mut self, other: &Self) {
        for (group, theirs) in &other.groups {
            self.shrink(*group, |ours| *ours -= theirs);
        }
    }

    fn shrink(&mut self, group: u64, change: impl FnOnce(&mut RoaringBitmap)) {
        let Some(bits) = self.groups.get_mut(&group) else {
            return;
        };
        let before = bits.len();
        change(bits);
        self.len -= before - bits.len();
        if bits.is_empty() {
            self.groups.remove(&group);
        }
    }

    pub fn groups(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.groups.keys().copied()
    }

    pub fn within(&self, places: Range<Place>) -> impl Iterator<Item = Place> {
        let groups = self
            .groups
            .range(places.start / GROUP..places.end.div_ceil(GROUP));
        groups.flat_map(move |(group, bits)| {
            let inside = bits.range(clip(&places, *group));
            inside.map(move |bit| group * GROUP + u64::from(bit))
        })
    }

    pub fn last(&self) -> Option<Place> {
        let (group, bits) = self.groups.last_key_value()?;
        Some(group * GROUP + u64::from(bits.max()?))
    }
}

impl Extend<Place> for BlockSet {
    fn extend<T: IntoIterator<Item = Place>>(&mut self, places: T) {
        places.into_iter().for_each(|place| _ = self.insert(place));
    }
}

pub fn places_of(group: u64) -> Range<Place> {
    group * GROUP..(group + 1) * GROUP
}

fn by_group(places: Range<Place>) -> impl Iterator<Item = (u64, Range<u32>)> {
    let groups = places.start / GROUP..places.end.div_ceil(GROUP);
    let parts = groups.map(move |group| (group, clip(&places, group)));
    parts.filter(|(_, bits)| !bits.is_empty())
}

fn clip(places: &Range<Place>, group: u64) -> Range<u32> {
    let bit = |place: Place| place.saturating_sub(group * GROUP).min(GROUP) as u32;
    bit(places.start)..bit(places.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_cross_the_edges_of_groups() {
        let mut set = BlockSet::default();
        set.insert_range(GROUP - 2..3 * GROUP + 1);
        set.remove_range(GROUP..3 * GROUP - 1);
        assert!(!set.insert(3 * GROUP));
        let places: Vec<_> = set.within(GROUP - 1..9 * GROUP).collect();
        assert_eq!(places, [GROUP - 1, 3 * GROUP - 1, 3 * GROUP]);
        assert_eq!(set.groups().collect::<Vec<_>>(), [0, 2, 3]);
        assert_eq!((set.len(), set.last()), (4, Some(3 * GROUP)));
    }
}
