//! Where a store lies on its drive, and how much memory and time it may take.

use std::ops::Range;
use std::time::Duration;

use davit_format::store::{PAGE_SIZE, Place};
use davit_format::{Extent, ROOT_OFFSETS, StoreArea};

use crate::error::{Error, Result};
use crate::node::{BLOCKS_PER_LEAF, MAX_BLOCKS};

/// A quarter of such a ring holds any operation but one with a long record.
const MIN_LOG_BLOCKS: u64 = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub roots: [Place; 2],
    pub log: Range<Place>,
    /// Where data and trees go, in rising order.
    pub areas: Vec<Range<Place>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// In blocks, and at most a MiB. A full drive keeps room to overwrite so much at once.
    pub largest_write: u64,
    /// Pages of trees that stay in memory. Each leaf maps one MiB.
    pub cache_pages: usize,
    /// Bytes of memory for changes that no checkpoint has yet. It also bounds replay.
    pub change_memory: u64,
    /// How many small writes may be unflushed. Recovery reads the data of each.
    pub unflushed_writes: u64,
    /// How many leaves of a deleted image one checkpoint frees.
    pub deletion_leaves: usize,
    /// After this long without a write, a volume is flushed and a drive gets a checkpoint.
    pub quiet: Duration,
    /// Between two steps of work in the background, while clients use the store.
    pub pause: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            largest_write: BLOCKS_PER_LEAF,
            cache_pages: 16 << 10,
            change_memory: 32 << 20,
            unflushed_writes: 16 << 10,
            deletion_leaves: 4096,
            quiet: Duration::from_secs(1),
            pause: Duration::from_micros(50),
        }
    }
}

/// The whole blocks of an extent.
pub fn places(extent: Extent) -> Range<Place> {
    extent.start.div_ceil(PAGE_SIZE as u64)..extent.end() / PAGE_SIZE as u64
}

impl From<&StoreArea> for Geometry {
    fn from(area: &StoreArea) -> Self {
        Self {
            roots: ROOT_OFFSETS.map(|offset| offset / PAGE_SIZE as u64),
            log: places(area.log),
            areas: area.areas().map(places).collect(),
        }
    }
}

impl Geometry {
    pub(crate) fn validate(&self) -> Result<()> {
        let roots = self.roots.map(|place| place..place.saturating_add(1));
        let mut parts: Vec<_> = roots.iter().chain([&self.log]).chain(&self.areas).collect();
        parts.sort_by_key(|part| part.start);
        let is_inside = |part: &&Range<Place>| {
            0 < part.start && part.start < part.end && part.end <= MAX_BLOCKS
        };
        let is_sound = parts.iter().all(is_inside)
            && parts.is_sorted_by(|a, b| a.end <= b.start)
            && self.areas.is_sorted_by_key(|area| area.start)
            && !self.areas.is_empty()
            && self.log.end - self.log.start >= MIN_LOG_BLOCKS;
        is_sound.then_some(()).ok_or(Error::Geometry)
    }

    pub(crate) fn log_pages(&self) -> u64 {
        (self.log.end - self.log.start) / 2
    }

    /// Where the two copies of a page of the log lie.
    pub(crate) fn log_places(&self, page: u64) -> [Place; 2] {
        let first = self.log.start + page % self.log_pages() * 2;
        [first, first + 1]
    }
}
