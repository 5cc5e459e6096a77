//! A tree's pages in memory, and their places in the tree.

use std::ops::Range;
use std::sync::Arc;

use davit_format::store::{
    Block, ENTRIES_PER_LEAF, Entry, LINKS_PER_NODE, Link, PAGE_SIZE, Page, TREE_HEIGHT,
};

use crate::error::{Error, Result};

pub const BLOCKS_PER_LEAF: u64 = ENTRIES_PER_LEAF as u64;
pub const FAN_OUT: u64 = LINKS_PER_NODE as u64;
pub const MAX_LEAVES: u64 = FAN_OUT.pow(TREE_HEIGHT);
/// The size of every image. Its user may choose a smaller one.
pub const MAX_BLOCKS: u64 = MAX_LEAVES * BLOCKS_PER_LEAF;

/// What a link leads to.
#[derive(Clone, Debug)]
pub enum Node {
    Page(Arc<Page>),
    /// The link has no page, and tells all itself.
    Implied(Entry),
    /// No copy of the page is sound. It reads as lost, but nobody knows what it held.
    Unreadable,
}

impl Node {
    pub fn entry(&self, slot: usize) -> Entry {
        match self {
            Self::Page(page) => Entry::read(page, slot),
            Self::Implied(Entry::Block(first)) => Entry::Block(Block {
                place: first.place.saturating_add(slot as u64),
                ..*first
            }),
            Self::Implied(entry) => *entry,
            Self::Unreadable => Entry::Lost,
        }
    }

    pub fn link(&self, slot: usize) -> Link {
        match self {
            Self::Page(page) => Link::read(page, slot),
            Self::Implied(Entry::Hole) => Link::HOLE,
            Self::Implied(_) | Self::Unreadable => Link::LOST,
        }
    }

    pub fn is_unreadable(&self) -> bool {
        matches!(self, Self::Unreadable)
    }

    /// A page at this level that says the same.
    pub fn to_page(&self, level: u32) -> Page {
        let mut page = [0; PAGE_SIZE];
        match (self, level) {
            (Self::Page(own), _) => page = **own,
            (Self::Implied(Entry::Hole), _) => {}
            (_, 0) => (0..ENTRIES_PER_LEAF).for_each(|it| self.entry(it).write(&mut page, it)),
            _ => (0..LINKS_PER_NODE).for_each(|it| self.link(it).write(&mut page, it)),
        }
        page
    }
}

/// A page's place in a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub level: u32,
    /// Among the pages of its level.
    pub index: u64,
}

impl Address {
    pub const TOP: Self = Self {
        level: TREE_HEIGHT,
        index: 0,
    };

    pub fn leaf(index: u64) -> Self {
        Self { level: 0, index }
    }

    pub fn leaves(self) -> Range<u64> {
        let span = FAN_OUT.pow(self.level);
        self.index * span..(self.index + 1) * span
    }

    pub fn child(self, slot: usize) -> Self {
        Self {
            level: self.level - 1,
            index: self.index * FAN_OUT + slot as u64,
        }
    }

    /// The slot of the link that leads towards a page further down.
    pub fn slot_towards(self, below: Self) -> usize {
        let shift = FAN_OUT.ilog2() * (self.level - 1 - below.level);
        ((below.index >> shift) % FAN_OUT) as usize
    }
}

/// Consecutive blocks of one leaf.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub leaf: u64,
    pub slots: Range<usize>,
}

impl Span {
    pub fn new(first: u64, blocks: usize) -> Result<Self> {
        let (leaf, start) = (first / BLOCKS_PER_LEAF, (first % BLOCKS_PER_LEAF) as usize);
        if leaf >= MAX_LEAVES || !(1..=ENTRIES_PER_LEAF - start).contains(&blocks) {
            return Err(Error::OutOfRange);
        }
        let slots = start..start + blocks;
        Ok(Self { leaf, slots })
    }

    pub fn of_bytes(first: u64, bytes: &[u8]) -> Result<Self> {
        match bytes.as_chunks::<PAGE_SIZE>() {
            (blocks, []) => Self::new(first, blocks.len()),
            _ => Err(Error::OutOfRange),
        }
    }

    pub fn whole(leaf: u64) -> Self {
        let slots = 0..ENTRIES_PER_LEAF;
        Self { leaf, slots }
    }

    pub fn first(&self) -> u64 {
        self.leaf * BLOCKS_PER_LEAF + self.slots.start as u64
    }
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

/// Adds a range to rising ones, and joins it to the last if they touch.
pub fn push_range(ranges: &mut Vec<Range<u64>>, range: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}

/// The pieces between multiples of `step`.
pub fn cut(range: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    let steps = range.start / step..range.end.div_ceil(step);
    steps.map(move |it| overlap(&range, &(it * step..(it + 1) * step)))
}
