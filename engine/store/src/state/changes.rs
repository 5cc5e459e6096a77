//! The writes and trims of one image that its tree does not have yet.

use std::collections::BTreeMap;
use std::ops::{Add, Range};

use davit_format::store::{ENTRIES_PER_LEAF, Entry, Place, Replaced, TREE_HEIGHT};

use crate::node::{FAN_OUT, Node, Span};

/// A leaf, and two copies of each node above it.
pub const PAGES_PER_PATH: u64 = 1 + 2 * TREE_HEIGHT as u64;
/// Both allow for the room that a growing collection keeps spare.
const MEMORY_PER_LEAF: u64 = 320;
const MEMORY_PER_ENTRY: u64 = 32;

#[derive(Default)]
pub struct Changes {
    pub leaves: BTreeMap<u64, LeafChanges>,
    /// Blocks that were written and then replaced, and so never reach the tree.
    pub superseded: Vec<Place>,
    pub cost: Cost,
}

#[derive(Default)]
pub struct LeafChanges {
    /// Stands for the whole leaf, in place of the tree's.
    pub base: Option<Entry>,
    /// A bit for each slot that has an entry.
    present: [u64; ENTRIES_PER_LEAF / 64],
    /// Packed, in the order of their slots.
    entries: Vec<u128>,
}

/// What some changes take, and what their checkpoint will need and give back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub memory: u64,
    /// At most this many pages of trees are written.
    pub pages: u64,
    /// At most this many data blocks change in the free map.
    pub touched: u64,
    pub written: u64,
    /// These two are what [`Replaced`] has counted.
    pub replaced: u64,
    pub dropped: u64,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.leaves.is_empty()
    }

    /// Returns what that has cost.
    pub fn set(
        &mut self,
        span: &Span,
        entries: impl IntoIterator<Item = Entry>,
        replaced: Replaced,
    ) -> Cost {
        let mut cost = self.cost_of(span, replaced);
        let leaf = self.leaves.entry(span.leaf).or_default();
        for (slot, entry) in span.slots.clone().zip(entries) {
            cost.written += u64::from(entry.block().is_some());
            let earlier = leaf.insert(slot, entry).and_then(Entry::block);
            self.superseded.extend(earlier.map(|block| block.place));
        }
        cost.memory += span.slots.len() as u64 * MEMORY_PER_ENTRY;
        self.cost = self.cost + cost;
        cost
    }

    /// Puts a hole, or a MiB of format 1, in place of a whole leaf.
    pub fn replace_leaf(&mut self, index: u64, base: Entry, replaced: Replaced) -> Cost {
        let cost = self.cost_of(&Span::whole(index), replaced);
        let leaf = LeafChanges {
            base: Some(base),
            ..LeafChanges::default()
        };
        if let Some(earlier) = self.leaves.insert(index, leaf) {
            let blocks = earlier.entries().filter_map(|(_, entry)| entry.block());
            self.superseded.extend(blocks.map(|block| block.place));
        }
        self.cost = self.cost + cost;
        cost
    }

    fn cost_of(&self, span: &Span, replaced: Replaced) -> Cost {
        let first = span.leaf - span.leaf % FAN_OUT;
        let pages = match self.leaves.contains_key(&span.leaf) {
            true => 0,
            false if self.leaves.range(first..first + FAN_OUT).next().is_some() => 1,
            false => PAGES_PER_PATH,
        };
        Cost {
            memory: if pages > 0 { MEMORY_PER_LEAF } else { 0 },
            pages,
            touched: 2 * span.slots.len() as u64,
            written: 0,
            replaced: replaced.own.into(),
            dropped: replaced.parents.into(),
        }
    }

    /// Fills in those of the span's entries that are still unknown and have changed here.
    pub fn overlay(&self, span: &Span, entries: &mut [Option<Entry>]) {
        let Some(leaf) = self.leaves.get(&span.leaf) else {
            return;
        };
        for (slot, entry) in span.slots.clone().zip(entries) {
            *entry = entry.or_else(|| leaf.get(slot));
        }
    }

    pub fn leaves_within(&self, leaves: Range<u64>) -> impl Iterator<Item = u64> {
        self.leaves.range(leaves).map(|(index, _)| *index)
    }
}

impl LeafChanges {
    fn get(&self, slot: usize) -> Option<Entry> {
        match self.rank(slot) {
            Ok(index) => Some(Entry::unpack(self.entries[index])),
            Err(_) => self.base.map(|base| Node::Implied(base).entry(slot)),
        }
    }

    fn insert(&mut self, slot: usize, entry: Entry) -> Option<Entry> {
        match self.rank(slot) {
            Ok(index) => {
                let earlier = std::mem::replace(&mut self.entries[index], entry.pack());
                Some(Entry::unpack(earlier))
            }
            Err(index) => {
                self.present[slot / 64] |= 1 << (slot % 64);
                self.entries.insert(index, entry.pack());
                None
            }
        }
    }

    /// Where the slot's entry is, or where it would go.
    fn rank(&self, slot: usize) -> Result<usize, usize> {
        let (word, bit) = (self.present[slot / 64], 1 << (slot % 64));
        let words: u32 = self.present[..slot / 64]
            .iter()
            .map(|word| word.count_ones())
            .sum();
        let index = (words + (word & (bit - 1)).count_ones()) as usize;
        if word & bit != 0 {
            Ok(index)
        } else {
            Err(index)
        }
    }

    /// The slots that were set one by one.
    pub fn entries(&self) -> impl Iterator<Item = (usize, Entry)> {
        let is_present = |slot: &usize| self.present[slot / 64] >> (slot % 64) & 1 == 1;
        let slots = (0..ENTRIES_PER_LEAF).filter(is_present);
        let entries = self.entries.iter().copied().map(Entry::unpack);
        entries.zip(slots).map(|(entry, slot)| (slot, entry))
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            memory: self.memory + other.memory,
            pages: self.pages + other.pages,
            touched: self.touched + other.touched,
            written: self.written + other.written,
            replaced: self.replaced + other.replaced,
            dropped: self.dropped + other.dropped,
        }
    }
}
