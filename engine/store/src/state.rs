//! All of a store that changes, and every decision about it. Nothing here does I/O or waits.

pub mod admission;
pub mod allocator;
pub mod ancestry;
pub mod changes;
pub mod freeze;
pub mod images;
pub mod log;
pub mod reports;
pub mod tail;

use std::sync::Arc;

use davit_format::store::{Checksum, Link, Op, Page, Place, Position, Root};
use quick_cache::UnitWeighter;
use quick_cache::unsync::{Cache, DefaultLifecycle};
use rustc_hash::FxBuildHasher;

pub use self::admission::Space;
use self::allocator::{Allocator, Stream};
use self::changes::{Cost, PAGES_PER_PATH};
use self::images::Images;
use self::log::Log;
pub use self::reports::{ImageInfo, Usage};
use self::tail::Tail;
use crate::error::{Error, Result};
use crate::node::{Address, Node};
use crate::settings::Settings;

/// A lookup passes through each version that has no root.
const MAX_ROOTLESS: usize = 64;

/// A page never changes, so its place and checksum name it for good.
type PageCache = Cache<(Place, Checksum), Arc<Page>, UnitWeighter, FxBuildHasher>;

pub struct State {
    pub settings: Settings,
    /// The last checkpoint. Blocks are freed only at the moment that it changes.
    pub root: Root,
    pub images: Images,
    pub log: Log,
    pub allocator: Allocator,
    pub cache: PageCache,
    /// The cost of all open changes, and of those that the checkpoint under way merges.
    pub open: Cost,
    pub frozen: Cost,
    /// Writes that need more space fail once this many blocks are used.
    pub fill_limit: u64,
    /// Changes that have their space, and are not in the log yet.
    pub grants: u64,
    /// The pages of trees that those may need.
    pub granted_pages: u64,
    /// Changes that wait for space.
    pub waiting: usize,
    pub is_checkpointing: bool,
    pub is_checkpoint_asked: bool,
    /// An operation has found no room since the last checkpoint ended.
    pub has_lacked_room: bool,
    /// Where the log ended when the store last fell quiet.
    pub quiet_at: Option<Position>,
    /// The next checkpoint leaves out the catalog's outdated entries.
    pub is_compaction_asked: bool,
    /// What the checkpoint under way may still take from the supply.
    pub granted_to_checkpoint: u64,
    /// What it has taken. Most of that replaces pages which it will free.
    pub taken_by_checkpoint: u64,
    /// Once it is set, every request ends with it.
    pub failure: Option<Error>,
}

impl State {
    pub fn new(settings: Settings, root: Root, areas: Vec<std::ops::Range<Place>>) -> Self {
        let mut allocator = Allocator::default();
        allocator.set_areas(areas);
        allocator.least_reserve = 3 * settings.largest_write + 24 * PAGES_PER_PATH;
        allocator.recorded = root.free_map.count;
        let (pages, lifecycle) = (settings.cache_pages, DefaultLifecycle::default());
        Self {
            settings,
            root,
            images: Images::default(),
            log: Log::default(),
            allocator,
            cache: Cache::with(pages, pages as u64, UnitWeighter, FxBuildHasher, lifecycle),
            open: Cost::default(),
            frozen: Cost::default(),
            fill_limit: u64::MAX,
            grants: 0,
            granted_pages: 0,
            waiting: 0,
            is_checkpointing: false,
            is_checkpoint_asked: false,
            has_lacked_room: false,
            quiet_at: None,
            is_compaction_asked: false,
            granted_to_checkpoint: 0,
            taken_by_checkpoint: 0,
            failure: None,
        }
    }

    /// What a link leads to, unless that has to be read.
    pub fn cached(&self, link: Link) -> Option<Node> {
        match link.page() {
            Some(key) => self.cache.get(&key).cloned().map(Node::Page),
            None => Some(Node::Implied(link.target)),
        }
    }

    /// Follows links towards `to` for as long as their pages are in memory.
    pub fn descend(&self, mut link: Link, mut at: Address, to: Address) -> (Link, Address) {
        while at.level > to.level {
            let slot = at.slot_towards(to);
            link = match link.page().map(|key| self.cache.get(&key)) {
                Some(Some(page)) => Link::read(page, slot),
                Some(None) => break,
                None => Node::Implied(link.target).link(slot),
            };
            at = at.child(slot);
        }
        (link, at)
    }

    /// Whether an operation of this length may be appended now.
    pub fn has_room_for(&self, op: &Op, bytes: usize) -> bool {
        let (memory, limit) = (
            self.open.memory + self.frozen.memory,
            self.settings.change_memory,
        );
        self.log.has_room(bytes)
            && match op {
                Op::Write { .. } | Op::MarkDamaged { .. } => {
                    memory < limit && self.log.unflushed < self.settings.unflushed_writes
                }
                // A trim is quick to make and slow to merge, and must leave room for writes.
                Op::Trim { .. } => {
                    self.open.memory < limit.div_ceil(2) && !self.is_trimming_ahead()
                }
                Op::Create { .. } | Op::Snapshot { .. } | Op::Revert { .. } => {
                    self.images.rootless < MAX_ROOTLESS
                }
                _ => true,
            }
    }

    /// Whether the next checkpoint has as much to free as a step of a deletion.
    fn is_trimming_ahead(&self) -> bool {
        let trimmed = self.open.touched / 2 - self.open.written;
        trimmed >= self.settings.deletion_leaves as u64 * crate::node::BLOCKS_PER_LEAF
    }

    /// Applies an operation and logs it, or does neither.
    pub fn append(&mut self, op: &Op, bytes: &[u8], tail: Option<Tail>) -> Result<Position> {
        let start = self.log.end;
        self.open = self.open + self.images.apply(op, start + bytes.len() as u64)?;
        self.log.append(bytes);
        if let Op::Write { blocks, .. } = op {
            self.log.count_write(blocks.len());
        }
        if let Some(tail) = tail {
            tail.append(start, bytes);
        }
        Ok(self.log.end)
    }

    pub fn is_deleting(&self) -> bool {
        self.root.deletion.is_some() || self.images.next_to_free().is_some()
    }

    /// Whether a checkpoint would store anything.
    pub fn is_dirty(&self) -> bool {
        self.log.end > self.root.log.position
    }

    pub fn needs_checkpoint(&self) -> bool {
        // Blocks that wait to be freed make a sparse file swell, and the supply run short.
        let waiting = (self.allocator.used() / 8).max(2 * self.allocator.slack());
        let spare = self.space().free + self.allocator.reserve();
        self.is_checkpoint_asked
            || self.open.memory >= self.settings.change_memory / 2
            || self.open.replaced >= waiting.min(spare / 3)
            || self.images.rootless >= MAX_ROOTLESS / 4
            || self.is_trimming_ahead()
            || self.log.needs_checkpoint()
    }

    /// Whether clients wait for a checkpoint, or soon will. Those on a full drive wait for a
    /// deletion.
    pub fn is_checkpoint_urgent(&self) -> bool {
        self.has_lacked_room
            || self.waiting > 0
            || self.open.memory + self.frozen.memory >= self.settings.change_memory / 16 * 9
            || (self.space().free < self.allocator.reserve() && self.is_deleting())
    }

    /// What the sweep will come back to is not worth discarding while clients write.
    pub fn first_place_to_discard(&self) -> Place {
        match self.quiet_at == Some(self.log.end) {
            true => 0,
            false => self.allocator.sweep_limit(),
        }
    }

    pub fn needs_sync(&self) -> bool {
        self.log.needs_sync() || self.log.unflushed >= self.settings.unflushed_writes.div_ceil(2)
    }

    pub fn needs_refill(&self) -> bool {
        let is_low = |stream| self.wanted(stream) > self.allocator.slack() / 2;
        is_low(Stream::Small) || is_low(Stream::Large)
    }
}
