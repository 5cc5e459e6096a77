//! The list of a store's volumes and snapshots. Each checkpoint appends the entries that have
//! changed, from the start of a new page.

use serde::{Deserialize, Serialize};

use super::node::Link;
use super::{Generation, ImageId, PAGE_SIZE};
use crate::slots::FormatError;

/// A later entry replaces an earlier one of the same kind and generation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CatalogEntry {
    Image(Generation, Image),
    Tree(Generation, Tree),
    Removed(Generation),
}

/// What a tree is used for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub id: ImageId,
    pub kind: Kind,
    /// Writes may have been answered that are not durable.
    pub unflushed: bool,
    /// How often such writes may have been lost.
    pub losses: u64,
    /// The store's user says here what the image is.
    pub record: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Volume,
    Snapshot,
    /// The tree is freed once it has at most one child.
    Deleted,
}

/// A tree owns the blocks and pages that were born after its parent. It shares the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    pub parent: Option<Generation>,
    pub root: Link,
    /// The data blocks that it owns. While its parent is being freed, this may be below zero.
    pub own: i64,
    /// The data blocks that its parent owns, and that it no longer has.
    pub dropped: i64,
}

impl CatalogEntry {
    /// One checkpoint's entries, as whole pages.
    pub fn encode(entries: &[Self]) -> Result<Vec<u8>, FormatError> {
        let mut bytes = postcard::to_stdvec(entries)?;
        bytes.resize(bytes.len().next_multiple_of(PAGE_SIZE), 0);
        Ok(bytes)
    }

    /// The entries of all checkpoints, the oldest first.
    pub fn decode(mut pages: &[u8]) -> Result<Vec<Self>, FormatError> {
        let mut all = Vec::new();
        while !pages.is_empty() {
            let (entries, rest): (Vec<Self>, _) = postcard::take_from_bytes(pages)?;
            all.extend(entries);
            pages = &rest[rest.len() % PAGE_SIZE..];
        }
        Ok(all)
    }
}
