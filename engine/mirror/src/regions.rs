//! Regions: the parts of a volume that share a bit in the bitmap, and are copied as one.

use std::ops::Range;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

pub const REGION_SIZE: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Region(pub u32);

impl Region {
    /// The regions of a volume of this size.
    pub fn all(size: u64) -> Range<Self> {
        Self(0)..Self(u32::try_from(size.div_ceil(REGION_SIZE)).unwrap_or(u32::MAX))
    }

    pub fn at(byte: u64) -> Self {
        Self(u32::try_from(byte / REGION_SIZE).unwrap_or(u32::MAX))
    }

    pub fn start(self) -> u64 {
        u64::from(self.0) * REGION_SIZE
    }

    pub(crate) fn as_range(self) -> Range<Self> {
        self..Self(self.0 + 1)
    }

    /// The last region of a volume may be short.
    pub fn within(self, size: u64) -> Extent {
        let start = self.start();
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
        Region::at(self.start)
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}

/// Its memory follows its runs, and not the size of its volume.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RegionSet(RoaringBitmap);

impl RegionSet {
    /// From a bit for each region, from the lowest bit of the first word on.
    pub fn from_words(words: &[u64]) -> Self {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        let most = bytes.len().min(u32::MAX as usize / 8);
        let mut set = RoaringBitmap::from_lsb0_bytes(0, &bytes[..most]);
        set.optimize();
        Self(set)
    }

    pub fn len(&self) -> u64 {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, region: Region) -> bool {
        self.0.contains(region.0)
    }

    pub fn insert(&mut self, region: Region) {
        self.0.insert(region.0);
    }

    pub fn insert_all(&mut self, regions: Range<Region>) {
        self.0.insert_range(regions.start.0..regions.end.0);
    }

    pub fn remove(&mut self, region: Region) {
        self.0.remove(region.0);
    }

    pub fn remove_all(&mut self, regions: Range<Region>) {
        self.0.remove_range(regions.start.0..regions.end.0);
    }

    pub fn add(&mut self, other: &Self) {
        self.0 |= &other.0;
    }

    pub fn subtract(&mut self, other: &Self) {
        self.0 -= &other.0;
    }

    pub fn iter(&self) -> impl Iterator<Item = Region> {
        self.0.iter().map(Region)
    }

    pub fn runs(&self) -> impl Iterator<Item = Range<Region>> {
        let mut regions = self.0.iter();
        let runs = std::iter::from_fn(move || regions.next_range());
        runs.map(|run| Region(*run.start())..Region(run.end().saturating_add(1)))
    }
}

#[cfg(test)]
mod tests {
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
    fn words_become_runs() {
        let set = RegionSet::from_words(&[0b101 | 1 << 63, u64::MAX, 0]);
        let runs = set.runs().map(|run| run.start.0..run.end.0);
        assert_eq!(Vec::from_iter(runs), [0..1, 2..3, 63..128]);
    }
}
