//! Regions: the parts of a volume that share a bit in the bitmap, and are copied as one.

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub const REGION_SIZE: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Region(pub u32);

impl Region {
    /// The regions of a volume of this size.
    pub fn all(size: u64) -> Range<Self> {
        Self(0)..Self(u32::try_from(size.div_ceil(REGION_SIZE)).unwrap_or(u32::MAX))
    }

    pub(crate) fn as_range(self) -> Range<Self> {
        self..Self(self.0 + 1)
    }

    /// The last region of a volume may be short.
    pub fn within(self, size: u64) -> Extent {
        let start = u64::from(self.0) * REGION_SIZE;
        Extent {
            start,
            end: size.clamp(start + 1, start + REGION_SIZE),
        }
    }
}

/// Bytes of one region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Range<u64>")]
pub struct Extent {
    start: u64,
    end: u64,
}

impl TryFrom<Range<u64>> for Extent {
    type Error = &'static str;

    fn try_from(bytes: Range<u64>) -> Result<Self, Self::Error> {
        Self::new(bytes).ok_or("the bytes are not of one region")
    }
}

impl Extent {
    /// `None` if the range is empty, or reaches into a second region.
    pub fn new(bytes: Range<u64>) -> Option<Self> {
        let Range { start, end } = bytes;
        let region = start / REGION_SIZE;
        (start < end && (end - 1) / REGION_SIZE == region && region < u32::MAX.into())
            .then_some(Self { start, end })
    }

    pub fn bytes(self) -> Range<u64> {
        self.start..self.end
    }

    pub fn region(self) -> Region {
        Region(u32::try_from(self.start / REGION_SIZE).unwrap_or(u32::MAX))
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<u64>")]
pub struct RegionSet {
    words: Vec<u64>,
    /// Cached, since every flush asks whether a set is empty.
    #[serde(skip)]
    count: u32,
}

impl From<Vec<u64>> for RegionSet {
    fn from(words: Vec<u64>) -> Self {
        let count = words.iter().map(|word| word.count_ones()).sum();
        Self { words, count }
    }
}

impl RegionSet {
    /// A bit for each region, from the lowest bit of the first word on.
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn len(&self) -> u32 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn contains(&self, region: Region) -> bool {
        let (index, bit) = locate(region);
        self.words.get(index).is_some_and(|word| word & bit != 0)
    }

    pub fn insert(&mut self, region: Region) {
        let (index, bit) = locate(region);
        self.change(index, |word| word | bit);
    }

    pub fn insert_all(&mut self, regions: Range<Region>) {
        (regions.start.0..regions.end.0).for_each(|number| self.insert(Region(number)));
    }

    pub fn remove(&mut self, region: Region) {
        let (index, bit) = locate(region);
        self.change(index, |word| word & !bit);
    }

    pub fn add(&mut self, other: &Self) {
        for (index, bits) in other.words.iter().enumerate() {
            self.change(index, |word| word | bits);
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        for (index, bits) in other.words.iter().enumerate() {
            self.change(index, |word| word & !bits);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Region> {
        let filled = self.words.iter().zip(0..).filter(|(word, _)| **word != 0);
        filled.flat_map(|(word, index)| {
            let bits = (0..u64::BITS).filter(move |bit| word >> bit & 1 == 1);
            bits.map(move |bit| Region(index * u64::BITS + bit))
        })
    }

    fn change(&mut self, index: usize, change: impl FnOnce(u64) -> u64) {
        let before = self.words.get(index).copied().unwrap_or(0);
        let after = change(before);
        if after != before {
            self.words.resize(self.words.len().max(index + 1), 0);
            self.words[index] = after;
            self.count = self.count - before.count_ones() + after.count_ones();
        }
    }
}

fn locate(Region(number): Region) -> (usize, u64) {
    ((number / u64::BITS) as usize, 1 << (number % u64::BITS))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn an_extent_lies_in_one_region() {
        let region = |bytes| Extent::new(bytes).map(Extent::region);
        assert_eq!(region(0..REGION_SIZE), Some(Region(0)));
        assert_eq!(region(REGION_SIZE..REGION_SIZE + 1), Some(Region(1)));
        assert_eq!(region(1..REGION_SIZE + 1), None);
        assert_eq!(region(0..0), None);
        assert_eq!(region(u64::MAX - 1..u64::MAX), None);
    }

    #[test]
    fn the_last_region_ends_with_the_volume() {
        let size = REGION_SIZE + 4096;
        assert_eq!(Region::all(size), Region(0)..Region(2));
        assert_eq!(Region(0).within(size).bytes(), 0..REGION_SIZE);
        assert_eq!(Region(1).within(size).bytes(), REGION_SIZE..size);
    }

    #[test]
    fn regions_act_as_a_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut model) = (RegionSet::default(), BTreeSet::new());
        for _ in 0..2000 {
            let (start, mut run) = (random.u32(..300), RegionSet::default());
            let numbers = start..start + random.u32(..80);
            run.insert_all(Region(numbers.start)..Region(numbers.end));
            match random.u8(..3) {
                0 => {
                    set.add(&run);
                    model.extend(numbers.map(Region));
                }
                1 => {
                    set.subtract(&run);
                    model.retain(|region| !numbers.contains(&region.0));
                }
                _ => {
                    set.remove(Region(start));
                    model.remove(&Region(start));
                }
            }
            assert!(set.iter().eq(model.iter().copied()));
            assert_eq!(set.len() as usize, model.len());
            assert_eq!(set.contains(Region(start)), model.contains(&Region(start)));
        }
    }
}
