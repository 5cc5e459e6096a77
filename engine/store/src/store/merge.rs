//! How a checkpoint changes one leaf: of an image, or of the free map.

use davit_format::store::{Block, ENTRIES_PER_LEAF, Entry, Link, Tree};

use super::rewrite::{Content, OldPage};
use super::space::bitmap;
use crate::block_set::{GROUP, places_of};
use crate::node::{BLOCKS_PER_LEAF, Node};
use crate::state::allocator::{DISCARD_UNIT, set_bit};
use crate::state::ancestry::{Ancestry, Owner};
use crate::state::changes::LeafChanges;
use crate::state::freeze::Effects;

pub fn image_leaf(
    old: &OldPage,
    changes: &LeafChanges,
    (tree, ancestry): (&mut Tree, Ancestry),
    effects: &mut Effects,
) -> Content {
    let ownership = ancestry.at(old.address);
    let mut replace = |entry: Entry, effects: &mut Effects| {
        let Some(block) = entry.block() else { return };
        match ownership.of(block.birth) {
            Owner::Itself => {
                tree.own = tree.own.saturating_sub(1);
                effects.released.insert(block.place);
            }
            Owner::Parent => tree.dropped = tree.dropped.saturating_add(1),
            Owner::Older => {}
        }
    };
    let (mut start, mut count) = (old.node.clone(), old.link.count);
    if let Some(base) = changes.base {
        if old.link != Link::HOLE {
            (0..ENTRIES_PER_LEAF).for_each(|slot| replace(old.node.entry(slot), effects));
        }
        match base {
            Entry::Block(imported) => return import(imported, tree, effects),
            Entry::Lost => return Content::Link(Link::LOST),
            Entry::Hole => (start, count) = (Node::Implied(base), 0),
        }
    }
    let (mut page, mut written) = (start.to_page(0), 0);
    count = if start.is_unreadable() { 0 } else { count };
    for (slot, entry) in changes.entries() {
        let earlier = Entry::read(&page, slot);
        replace(earlier, effects);
        count = count.saturating_sub(earlier.block().is_some().into());
        if let Some(block) = entry.block() {
            effects.allocated.insert(block.place);
            written += 1;
        }
        entry.write(&mut page, slot);
    }
    tree.own = tree.own.saturating_add_unsigned(written);
    Content::Page(page, count.saturating_add(written))
}

fn import(first: Block, tree: &mut Tree, effects: &mut Effects) -> Content {
    (effects.allocated).insert_range(first.place..first.place + BLOCKS_PER_LEAF);
    tree.own = tree.own.saturating_add_unsigned(BLOCKS_PER_LEAF);
    Content::Link(Link {
        target: Entry::Block(first),
        copy: None,
        count: BLOCKS_PER_LEAF,
    })
}

/// Adds the units that have become wholly free to `freed_units`.
pub fn free_map_leaf(old: &OldPage, changes: &Effects, freed_units: &mut Vec<u64>) -> Content {
    let (mut page, places) = (bitmap(old.node), places_of(old.address.index));
    for place in changes.allocated.within(places.clone()) {
        set_bit(&mut page, place, true);
    }
    let mut units = Vec::new();
    for place in changes.released.within(places) {
        set_bit(&mut page, place, false);
        if units.last() != Some(&(place / DISCARD_UNIT)) {
            units.push(place / DISCARD_UNIT);
        }
    }
    let words = page.as_chunks::<{ DISCARD_UNIT as usize / 8 }>().0;
    let is_free = |unit: &u64| words[*unit as usize % words.len()] == [0; _];
    freed_units.extend(units.into_iter().filter(is_free));
    let ones = words.iter().map(|it| u64::from_le_bytes(*it).count_ones());
    match u64::from(ones.sum::<u32>()) {
        // A group without a free block needs no page.
        GROUP => Content::Link(Link {
            count: GROUP,
            ..Link::LOST
        }),
        count => Content::Page(page, count),
    }
}
