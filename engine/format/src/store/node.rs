//! The pages of a tree. A leaf maps one MiB of an image, and four levels of nodes lie above it.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Checksum, Generation, PAGE_SIZE, Page, Place};

pub const ENTRIES_PER_LEAF: usize = PAGE_SIZE / 16;
pub const LINKS_PER_NODE: usize = PAGE_SIZE / 32;
/// The level of a tree's top node. Leaves have level 0.
pub const TREE_HEIGHT: u32 = 4;

const PLACE_BITS: u32 = 40;
const BIRTH_BITS: u32 = 38;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    /// Reads as zeros.
    #[default]
    Hole,
    /// The page that mapped this was damaged. Reads fail until it is written or trimmed.
    Lost,
    Block(Block),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    #[serde(deserialize_with = "place")]
    pub place: Place,
    /// The tree that wrote the block.
    pub birth: Generation,
    /// A block that format 1 wrote has none here.
    pub checksum: Option<Checksum>,
}

/// Leads to a page one level down. A link to a leaf that has no checksum stands for a whole MiB of
/// format 1, which starts at its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub target: Entry,
    /// Where the page's second copy lies.
    #[serde(deserialize_with = "place")]
    pub copy: Option<Place>,
    /// The blocks that are mapped below the link. In the free map, those that are used.
    pub count: u64,
}

/// Refuses a place that no entry could hold.
fn place<'de, D: Deserializer<'de>, T>(input: D) -> Result<T, D::Error>
where
    T: Deserialize<'de> + Copy + Into<Option<Place>>,
{
    let place = T::deserialize(input)?;
    match place.into().unwrap_or(0) >> PLACE_BITS {
        0 => Ok(place),
        _ => Err(D::Error::custom("a place lies beyond any drive")),
    }
}

impl Entry {
    pub fn block(self) -> Option<Block> {
        match self {
            Self::Block(block) => Some(block),
            Self::Hole | Self::Lost => None,
        }
    }

    /// From the lowest bit: the kind (2 bits), place (40), birth (38) and checksum (48).
    pub fn pack(self) -> u128 {
        let block = match self {
            Self::Hole => return 0,
            Self::Lost => return 1,
            Self::Block(block) => block,
        };
        let kind = 2 + u128::from(block.checksum.is_some());
        let checksum = u128::from(block.checksum.unwrap_or_default().0);
        let birth = checksum << BIRTH_BITS | u128::from(block.birth.0);
        (birth << PLACE_BITS | u128::from(block.place)) << 2 | kind
    }

    pub fn unpack(bits: u128) -> Self {
        #[expect(clippy::cast_possible_truncation, reason = "no field has 64 bits")]
        let field = |start: u32, length: u32| (bits >> start) as u64 & ((1 << length) - 1);
        let checksum = Checksum(field(2 + PLACE_BITS + BIRTH_BITS, Checksum::BITS));
        match field(0, 2) {
            0 => Self::Hole,
            1 => Self::Lost,
            kind => Self::Block(Block {
                place: field(2, PLACE_BITS),
                birth: Generation(field(2 + PLACE_BITS, BIRTH_BITS)),
                checksum: (kind == 3).then_some(checksum),
            }),
        }
    }

    pub fn read(leaf: &Page, slot: usize) -> Self {
        Self::unpack(u128::from_le_bytes(leaf.as_chunks().0[slot]))
    }

    pub fn write(self, leaf: &mut Page, slot: usize) {
        leaf.as_chunks_mut().0[slot] = self.pack().to_le_bytes();
    }
}

impl Link {
    pub const HOLE: Self = Self::bare(Entry::Hole);
    pub const LOST: Self = Self::bare(Entry::Lost);

    const fn bare(target: Entry) -> Self {
        Self {
            target,
            copy: None,
            count: 0,
        }
    }

    /// The place and checksum of the page that the link leads to, if it leads to one.
    pub fn page(self) -> Option<(Place, Checksum)> {
        let block = self.target.block()?;
        Some((block.place, block.checksum?))
    }

    /// The places of the page's copies.
    pub fn places(self) -> impl Iterator<Item = Place> {
        let page = self.page().into_iter();
        page.flat_map(move |(place, _)| [place].into_iter().chain(self.copy))
    }

    /// An entry, then the place of the copy or 0, then the count.
    pub fn read(node: &Page, slot: usize) -> Self {
        let word = |index: usize| u64::from_le_bytes(node.as_chunks().0[4 * slot + index]);
        Self {
            target: Entry::read(node, 2 * slot),
            copy: Some(word(2)).filter(|place| (1..1 << PLACE_BITS).contains(place)),
            count: word(3),
        }
    }

    pub fn write(self, node: &mut Page, slot: usize) {
        self.target.write(node, 2 * slot);
        let words = node.as_chunks_mut().0;
        words[4 * slot + 2] = self.copy.unwrap_or(0).to_le_bytes();
        words[4 * slot + 3] = self.count.to_le_bytes();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MAX_DRIVE_SIZE;

    #[test]
    fn the_largest_values_fit_beside_each_other() {
        let block = |checksum| Block {
            place: MAX_DRIVE_SIZE / PAGE_SIZE as u64,
            birth: Generation((1 << BIRTH_BITS) - 1),
            checksum,
        };
        let blocks = [None, Some(Checksum(0)), Some(Checksum::from_bits(u64::MAX))].map(block);
        let targets = blocks.map(Entry::Block).into_iter();
        let mut node = [0xaa; PAGE_SIZE];
        for target in targets.chain([Entry::Hole, Entry::Lost]) {
            let (copy, count) = (Some(7), u64::MAX);
            let link = Link {
                target,
                copy,
                count,
            };
            link.write(&mut node, LINKS_PER_NODE - 1);
            assert_eq!(Link::read(&node, LINKS_PER_NODE - 1), link);
        }
        assert_eq!(Link::read(&[0; PAGE_SIZE], 0), Link::HOLE);
    }

    #[test]
    fn a_tree_maps_256_tib() {
        let leaves = (LINKS_PER_NODE as u64).pow(TREE_HEIGHT);
        assert_eq!(leaves * (ENTRIES_PER_LEAF * PAGE_SIZE) as u64, 256 << 40);
    }
}
