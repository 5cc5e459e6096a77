//! The structures of the store, which fills a drive's data partition in format 2.
//!
//! A [`Root`] names the last checkpoint: a catalog of [`Image`]s, a [`Tree`] for each of them, and
//! the free map. The log's [`Op`]s follow it. Trees are made of [`Link`]s, and of [`Entry`]s in
//! their leaves.

mod catalog;
mod frame;
mod log;
mod node;
mod record;
mod root;

use serde::{Deserialize, Serialize};

pub use self::catalog::{CatalogEntry, Image, Kind, Tree};
pub use self::log::{LOG_PAYLOAD, LogPage, Op, Replaced};
pub use self::node::{Block, ENTRIES_PER_LEAF, Entry, LINKS_PER_NODE, Link, TREE_HEIGHT};
pub use self::record::{ImageRecord, MAX_RECORD};
pub use self::root::{Deletion, ImportedChecksums, LogStart, Root};

pub const PAGE_SIZE: usize = 4096;
pub type Page = [u8; PAGE_SIZE];

/// A block's number, counted from the start of the drive.
pub type Place = u64;

/// A byte's number in the log, counted from the store's creation.
pub type Position = u64;

/// Names a volume or snapshot for as long as it exists. No id is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ImageId(pub u64);

/// Numbers a tree. A volume gets a new tree at each snapshot and revert, so a parent's number is
/// always lower than its child's. No tree has the number 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub u64);

/// An image whose data lies where format 1 has left it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImportedImage {
    /// Its index among the images, which must be an earlier one's.
    pub parent: Option<usize>,
    pub kind: Kind,
    pub record: Vec<u8>,
    /// The number of each MiB that the image has of its own, in rising order, with the place where
    /// it starts. One without a place is lost.
    pub chunks: Vec<(u64, Option<Place>)>,
}

/// The low 48 bits of CRC-64/NVME. CRC-32C would not do: file systems write blocks that end in
/// their own CRC-32C, and all such blocks have the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Checksum(u64);

impl Checksum {
    const BITS: u32 = 48;

    pub fn of(bytes: &[u8]) -> Self {
        Self::from_bits(crc_fast::crc64_nvme(bytes))
    }

    fn from_bits(bits: u64) -> Self {
        Self(bits & ((1 << Self::BITS) - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_that_of_the_nvme_specification() {
        assert_eq!(Checksum::of(b"123456789"), Checksum(0x1486_0a79_9888));
    }

    /// A CRC is linear, so one block stands for all.
    #[test]
    fn no_flip_of_one_or_two_bits_keeps_a_blocks_checksum() {
        let mut block = [0; PAGE_SIZE];
        let mut seen = std::collections::HashSet::from([Checksum::of(&block)]);
        for bit in 0..8 * PAGE_SIZE {
            block[bit / 8] ^= 1 << (bit % 8);
            assert!(seen.insert(Checksum::of(&block)), "bit {bit}");
            block[bit / 8] = 0;
        }
    }
}
