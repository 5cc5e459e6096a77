//! Hands out free blocks, without the free map in memory.
//!
//! A sweep reads the free map and claims free runs. Once the drive has reserved room for them, they
//! form the supply, from which writes and checkpoints take blocks without waiting.

use std::collections::VecDeque;
use std::ops::Range;

use davit_format::store::{Page, Place};

use crate::block_set::{BlockSet, GROUP};
use crate::node::{overlap, push_range};

/// A request of this many blocks is large.
pub const LONG_RUN: u64 = 16;

/// Small writes fill holes, and large ones look for long runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Small,
    Large,
}

#[derive(Default)]
pub struct Supply {
    runs: VecDeque<Range<Place>>,
    pub blocks: u64,
    /// Where the sweep goes on.
    pub cursor: Place,
    /// [`Allocator::frees`] at the start of the last sweep that found too little.
    pub exhausted_at: Option<u64>,
}

#[derive(Default)]
pub struct Allocator {
    pub areas: Vec<Range<Place>>,
    total: u64,
    /// Room for a few of the largest writes, with their checkpoints.
    pub least_reserve: u64,
    /// The blocks that the durable free map has as used.
    pub recorded: u64,
    /// Those that it has as free, but which are not to be claimed.
    pub taken: BlockSet,
    /// How many of those are claimed and hold nothing.
    pub idle: u64,
    /// No place from here on is used.
    pub high_water: Place,
    /// How often blocks have become free.
    pub frees: u64,
    small: Supply,
    large: Supply,
    pub has_large_writes: bool,
    /// Where blocks were freed that the drive has not been told of, in units of [`DISCARD_UNIT`].
    pub freed_units: BlockSet,
}

pub const DISCARD_UNIT: u64 = 64;

impl Stream {
    /// In windows. An aged drive may have no long run at all, and small writes wait for the sweep.
    pub fn longest_search(self) -> u64 {
        match self {
            Self::Small => u64::MAX,
            Self::Large => 32,
        }
    }

    pub fn shortest_run(self) -> u64 {
        match self {
            Self::Small => 1,
            Self::Large => 2 * LONG_RUN,
        }
    }
}

impl Allocator {
    pub fn set_areas(&mut self, areas: Vec<Range<Place>>) {
        self.total = areas.iter().map(|area| area.end - area.start).sum();
        self.areas = areas;
        self.expect_more();
    }

    /// What is held back for overwrites, checkpoints and deletions.
    pub fn reserve(&self) -> u64 {
        (self.total * 3 / 100).max(self.least_reserve)
    }

    pub fn capacity(&self) -> u64 {
        self.total.saturating_sub(self.reserve())
    }

    /// The supply is kept this far ahead of what is needed.
    pub fn slack(&self) -> u64 {
        (self.reserve() / 2).min(2048)
    }

    pub fn used(&self) -> u64 {
        self.recorded
            .saturating_add(self.taken.len().saturating_sub(self.idle))
    }

    /// Whether half of the reserve is really there. It is not on a drive that format 1 had filled.
    pub fn has_reserve(&self) -> bool {
        self.total.saturating_sub(self.used()) >= self.reserve() / 2
    }

    pub fn supplied(&self) -> u64 {
        self.small.blocks + self.large.blocks
    }

    /// Whether claimed blocks are on their way to the supply, or back to being free.
    pub fn has_claims(&self) -> bool {
        self.idle > self.supplied()
    }

    pub fn supply(&self, stream: Stream) -> &Supply {
        match stream {
            Stream::Small => &self.small,
            Stream::Large => &self.large,
        }
    }

    pub fn supply_mut(&mut self, stream: Stream) -> &mut Supply {
        match stream {
            Stream::Small => &mut self.small,
            Stream::Large => &mut self.large,
        }
    }

    pub fn expect_more(&mut self) {
        self.frees += 1;
    }

    /// Whether another sweep would be in vain.
    pub fn is_exhausted(&self, stream: Stream) -> bool {
        self.supply(stream).exhausted_at == Some(self.frees)
    }

    /// Where a sweep turns back while it finds enough. Twice what is used leaves runs
    /// for small writes to share, and keeps a sparse file from swelling further.
    pub fn sweep_limit(&self) -> Place {
        let mut blocks = self.used().saturating_mul(2) + self.idle + 4 * self.slack();
        for area in &self.areas {
            match blocks.checked_sub(area.end - area.start) {
                Some(rest) => blocks = rest,
                None => return area.start + blocks,
            }
        }
        self.end()
    }

    pub fn end(&self) -> Place {
        self.areas.last().map_or(0, |area| area.end)
    }

    /// The first part of `places` that lies within one area and one group.
    pub fn first_window(&self, places: &Range<Place>) -> Option<Range<Place>> {
        let mut parts = self.areas.iter().map(|area| overlap(area, places));
        let part = parts.find(|part| !part.is_empty())?;
        Some(part.start..part.end.min((part.start + 1).next_multiple_of(GROUP)))
    }

    /// The free runs of a window, given its group's leaf of the free map.
    pub fn free_runs(&self, window: Range<Place>, bitmap: &Page) -> Vec<Range<Place>> {
        let mut taken = self.taken.within(window.clone()).peekable();
        let mut runs = Vec::new();
        for place in window {
            if taken.next_if_eq(&place).is_none() && !is_set(bitmap, place) {
                push_range(&mut runs, place..place + 1);
            }
        }
        runs
    }

    pub fn claim(&mut self, run: Range<Place>) {
        self.idle += run.end - run.start;
        self.taken.insert_range(run);
    }

    pub fn unclaim(&mut self, run: Range<Place>) {
        self.idle -= run.end - run.start;
        self.taken.remove_range(run);
    }

    /// The run must be claimed, and reserved on the drive.
    pub fn add(&mut self, stream: Stream, run: Range<Place>) {
        self.high_water = self.high_water.max(run.end);
        let supply = self.supply_mut(stream);
        supply.blocks += run.end - run.start;
        supply.runs.push_back(run);
    }

    /// Takes all or nothing.
    pub fn take<T: Default + Extend<Place>>(&mut self, blocks: u64) -> Option<T> {
        self.supplied().checked_sub(blocks)?;
        self.idle -= blocks;
        let supplies = match blocks >= LONG_RUN {
            true => [&mut self.large, &mut self.small],
            false => [&mut self.small, &mut self.large],
        };
        let (mut places, mut missing) = (T::default(), blocks);
        for supply in supplies {
            while missing > 0
                && let Some(run) = supply.runs.front_mut()
            {
                let length = missing.min(run.end - run.start);
                places.extend(run.start..run.start + length);
                run.start += length;
                (missing, supply.blocks) = (missing - length, supply.blocks - length);
                supply.runs.pop_front_if(|run| run.is_empty());
            }
        }
        Some(places)
    }

    /// For blocks that nothing has come to refer to.
    pub fn give_back(&mut self, places: impl IntoIterator<Item = Place>) {
        for place in places {
            self.taken.remove_range(place..place + 1);
        }
        self.expect_more();
    }
}

pub fn is_set(bitmap: &Page, place: Place) -> bool {
    bitmap[(place % GROUP / 8) as usize] >> (place % 8) & 1 == 1
}

pub fn set_bit(bitmap: &mut Page, place: Place, is_used: bool) {
    let byte = &mut bitmap[(place % GROUP / 8) as usize];
    *byte = *byte & !(1 << (place % 8)) | u8::from(is_used) << (place % 8);
}
