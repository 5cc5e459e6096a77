//! Decides whether a change gets its space.
//!
//! A checkpoint is what frees space, so it must never lack any. The supply therefore always keeps
//! what the checkpoints of all admitted changes can need.

use davit_format::store::{PAGE_SIZE, Place, TREE_HEIGHT};
use smallvec::SmallVec;

use super::State;
use super::allocator::{LONG_RUN, Stream};
use super::changes::{Cost, PAGES_PER_PATH};
use crate::block_set::GROUP;
use crate::guard::Guard;
use crate::node::{BLOCKS_PER_LEAF, FAN_OUT};

/// The blocks that freeing one leaf can touch.
const BLOCKS_PER_FREED_LEAF: u64 = BLOCKS_PER_LEAF + PAGES_PER_PATH;

/// As the drive fills, the first of these is refused first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Growth,
    /// It takes only pages and frees nothing, like a record that grows or a trim of shared blocks.
    Metadata,
    Overwrite,
    Trim,
}

#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub purpose: Purpose,
    /// Data blocks to hand out.
    pub blocks: u64,
    /// Bytes by which the catalog grows.
    pub record: u64,
}

/// It counts as in flight until it is passed to [`State::end_grant`].
#[must_use]
pub struct Grant {
    pub places: SmallVec<[Place; 2]>,
    pages: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// The supply lacks this many blocks, which the drive may still have.
    Supply(u64),
    /// Only the pages that the next checkpoint may write are in the way.
    Estimate,
    Capacity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    /// In blocks, without the reserve.
    pub capacity: u64,
    pub free: u64,
}

impl Demand {
    fn pages(self) -> u64 {
        PAGES_PER_PATH + 2 * self.record.div_ceil(PAGE_SIZE as u64)
    }
}

impl State {
    /// Blocks that only wait for a checkpoint count as free.
    pub fn space(&self) -> Space {
        let replaced = self.open.replaced + self.frozen.replaced + self.taken_by_checkpoint;
        let used = self.allocator.used().saturating_sub(replaced);
        let capacity = self.allocator.capacity();
        let free = capacity.saturating_sub(used);
        Space { capacity, free }
    }

    pub fn lacks_capacity(&self, demand: Demand) -> bool {
        let Space { capacity, free } = self.space();
        let is_at_limit = demand.blocks > 0 && capacity - free >= self.fill_limit;
        Guard::HoldReserve.applies(demand.purpose == Purpose::Growth)
            && (is_at_limit || free < demand.blocks + demand.pages())
    }

    pub fn admit(&mut self, demand: Demand) -> Result<Grant, Shortage> {
        let pages = demand.pages();
        let promised = self.open.pages + self.frozen.pages + self.granted_pages;
        if self.lacks_capacity(demand) {
            return Err(Shortage::Capacity);
        } else if Guard::HoldReserve.applies(demand.purpose == Purpose::Growth)
            && self.space().free < demand.blocks + pages + promised
        {
            return Err(Shortage::Estimate);
        }
        let needed = demand.blocks + 2 * pages + self.owed() + self.kept_from(demand.purpose);
        if let Some(missing @ 1..) = needed.checked_sub(self.allocator.supplied()) {
            return Err(Shortage::Supply(missing));
        }
        self.allocator.has_large_writes |= demand.blocks >= LONG_RUN;
        let places = self.allocator.take(demand.blocks);
        let places = places.ok_or(Shortage::Supply(demand.blocks))?;
        (self.grants, self.granted_pages) = (self.grants + 1, self.granted_pages + pages);
        Ok(Grant { places, pages })
    }

    pub fn end_grant(&mut self, grant: Grant, is_used: bool) {
        (self.grants, self.granted_pages) = (self.grants - 1, self.granted_pages - grant.pages);
        if !is_used {
            self.allocator.give_back(grant.places);
        }
    }

    /// What must stay in the supply for the purposes that come later. It matters where the reserve
    /// is not really there: on a full file system, and on a drive that format 1 had filled.
    fn kept_from(&self, purpose: Purpose) -> u64 {
        let for_trims = 4 * PAGES_PER_PATH;
        let for_overwrites = for_trims + self.settings.largest_write + 2 * PAGES_PER_PATH;
        match purpose {
            _ if !Guard::HoldReserve.is_on() => 0,
            Purpose::Growth => self.allocator.slack().max(for_overwrites + for_trims),
            Purpose::Metadata => for_overwrites,
            Purpose::Overwrite => for_trims,
            Purpose::Trim => 0,
        }
    }

    /// The most that checkpoints will take from the supply: the one under way, the next with one
    /// more change, and one that only deletes.
    fn owed(&self) -> u64 {
        let in_flight = Cost {
            pages: self.granted_pages,
            touched: (self.grants + 1) * 2 * BLOCKS_PER_LEAF,
            ..Cost::default()
        };
        let next = self.checkpoint_pages(self.open + in_flight, 1);
        self.granted_to_checkpoint + next + self.checkpoint_pages(Cost::default(), 1)
    }

    /// The most pages that a checkpoint of these changes writes, if it also frees some leaves.
    pub fn checkpoint_pages(&self, changes: Cost, freed_leaves: usize) -> u64 {
        let catalog = doubled_tree(self.catalog_pages() + 1);
        let freed = freed_leaves as u64 * BLOCKS_PER_FREED_LEAF;
        let touched = changes.touched + 2 * changes.pages + 4 * catalog + freed;
        let groups = self.allocator.high_water.div_ceil(GROUP);
        let free_map = doubled_tree(groups).min(touched * (PAGES_PER_PATH + 1));
        changes.pages + catalog + free_map
    }

    /// The pages of a catalog without outdated entries.
    pub fn catalog_pages(&self) -> u64 {
        self.images.bytes.div_ceil(PAGE_SIZE as u64)
    }

    pub fn has_outdated_catalog(&self) -> bool {
        self.root.catalog.count > self.catalog_pages() + 1
    }

    /// How many blocks a sweep should add to a stream's supply.
    pub fn wanted(&self, stream: Stream) -> u64 {
        let allocator = &self.allocator;
        let target = match stream {
            _ if allocator.is_exhausted(stream) => 0,
            Stream::Small => {
                let for_deletion = match self.is_deleting() {
                    true => self.checkpoint_pages(Cost::default(), self.settings.deletion_leaves),
                    false => 0,
                };
                self.owed() + self.kept_from(Purpose::Growth) + allocator.slack() + for_deletion
            }
            Stream::Large if allocator.has_large_writes => allocator.slack(),
            Stream::Large => 0,
        };
        target.saturating_sub(allocator.supply(stream).blocks)
    }

    /// Whether waiting may bring more space.
    pub fn is_space_coming(&self) -> bool {
        self.grants > 0
            || self.allocator.has_claims()
            || self.is_checkpointing
            || self.open != Cost::default()
            || self.is_deleting()
    }
}

/// The pages of a tree with this many neighbouring leaves, if each page is kept twice.
fn doubled_tree(leaves: u64) -> u64 {
    2 * (leaves + leaves / (FAN_OUT - 1) + 2 * u64::from(TREE_HEIGHT))
}
