//! The start of everything in a store. It is kept twice, and rewritten in place.

use serde::{Deserialize, Serialize};

use super::frame::Frame;
use super::node::Link;
use super::{Checksum, Generation, PAGE_SIZE, Page, Place, Position};
use crate::slots::FormatError;

/// One sector, so that a power cut leaves it old or new.
const FRAME: Frame = Frame {
    magic: *b"DAVITROT",
    length: 512,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Root {
    /// Random. It tells this store's log from what the drive held before.
    pub store: u64,
    pub checkpoint: u64,
    /// The highest number that a tree or an image has had.
    pub last: Generation,
    pub log: LogStart,
    /// Each leaf has a bit for each of 32,768 blocks, which is set if the block is used. A leaf
    /// that is lost counts as all ones. The free map's own pages have no bits set.
    pub free_map: Link,
    /// Its leaves, in order, hold the catalog.
    pub catalog: Link,
    pub deletion: Option<Deletion>,
    pub imported: ImportedChecksums,
}

/// Where replay begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogStart {
    pub page: u64,
    /// The checksum of the page before it.
    pub previous: Checksum,
    pub session: u64,
    /// The checkpoint has everything before this.
    pub position: Position,
}

/// A tree that is partly freed. What lies wholly before the cursor is free, or its child's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletion {
    pub tree: Generation,
    /// A leaf's number.
    pub cursor: u64,
}

/// The checksums of blocks that format 1 wrote. They are kept by place, so that filling them in
/// changes no snapshot's tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportedChecksums {
    pub table: Link,
    /// The leaves of the table that are still to be filled.
    pub next: u64,
    pub end: u64,
}

impl Root {
    pub fn encode(&self) -> Result<Page, FormatError> {
        FRAME.encode(self).map(|(page, _)| page)
    }

    pub fn decode(page: &Page) -> Result<Self, FormatError> {
        FRAME.decode(page).map(|(root, _)| root)
    }
}

impl ImportedChecksums {
    pub const PER_LEAF: u64 = PAGE_SIZE as u64 / 8;
    const IS_KNOWN: u64 = 1 << 63;

    pub fn read(leaf: &Page, place: Place) -> Option<Checksum> {
        let word = u64::from_le_bytes(leaf.as_chunks().0[Self::slot(place)]);
        (word & Self::IS_KNOWN != 0).then_some(Checksum::from_bits(word))
    }

    pub fn write(leaf: &mut Page, place: Place, checksum: Checksum) {
        leaf.as_chunks_mut().0[Self::slot(place)] = (checksum.0 | Self::IS_KNOWN).to_le_bytes();
    }

    fn slot(place: Place) -> usize {
        (place % Self::PER_LEAF) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Block, Entry};
    use super::*;

    #[test]
    fn the_largest_root_fits_a_sector() {
        let (most, last, checksum) = (u64::MAX, Generation(u64::MAX), Checksum(u64::MAX));
        let link = Link {
            target: Entry::Block(Block {
                place: (1 << 40) - 1,
                birth: last,
                checksum: Some(checksum),
            }),
            copy: Some((1 << 40) - 1),
            count: most,
        };
        let root = Root {
            store: most,
            checkpoint: most,
            last,
            log: LogStart {
                page: most,
                previous: checksum,
                session: most,
                position: most,
            },
            free_map: link,
            catalog: link,
            deletion: Some(Deletion {
                tree: last,
                cursor: most,
            }),
            imported: ImportedChecksums {
                table: link,
                next: most,
                end: most,
            },
        };
        let mut page = root.encode().unwrap();
        page[512..].fill(0xaa);
        assert_eq!(Root::decode(&page), Ok(root));
    }
}
