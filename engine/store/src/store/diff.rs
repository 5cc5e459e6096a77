//! The blocks in which two images differ. Shared pages are skipped, so it takes time only for what
//! has changed.

use std::ops::Range;

use davit_format::store::{ENTRIES_PER_LEAF, Entry, ImageId, Link};

use super::pages::all;
use super::shared::{Certainty, Store};
use super::tree::Pair;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::node::{BLOCKS_PER_LEAF, MAX_BLOCKS, overlap};

const PAGES_AT_ONCE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Also where damage hides what has changed, so that reading the blocks shows the damage.
    Written,
    Trimmed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diff {
    /// In rising order.
    pub extents: Vec<(Range<u64>, Change)>,
    /// The first block that has not been compared.
    pub end: u64,
}

impl<D: Device> Store<D> {
    /// Compares the start of these blocks with an earlier image's, or with zeros. A volume is
    /// compared as it was at some moment during the call.
    pub async fn diff(
        &self,
        image: ImageId,
        since: Option<ImageId>,
        blocks: Range<u64>,
    ) -> Result<Diff> {
        if blocks.end > MAX_BLOCKS || blocks.start > blocks.end {
            return Err(Error::OutOfRange);
        }
        for image in since.into_iter().chain([image]) {
            if !self.sound()?.images.find(image)?.1.is_merged() {
                self.checkpoint().await?;
            }
        }
        self.reread_if_moved(async || {
            let roots = {
                let state = self.sound()?;
                let root = |image| state.images.find(image).map(|(_, it)| it.tree.root);
                (since.map_or(Ok(Link::HOLE), root)?, root(image)?)
            };
            self.diff_trees(roots, &blocks).await
        })
        .await
    }

    async fn diff_trees(
        &self,
        roots: (Link, Link),
        blocks: &Range<u64>,
    ) -> Result<(Diff, Certainty)> {
        let leaves = blocks.start / BLOCKS_PER_LEAF..blocks.end.div_ceil(BLOCKS_PER_LEAF);
        let mut walk = self.walk(roots, leaves, PAGES_AT_ONCE, |_| true).await?;
        walk.pairs
            .retain(|it| it.address.level == 0 || it.is_unreadable);
        let load = async |it: &Pair| Ok((self.load(it.old).await?, self.load(it.new).await?));
        let nodes = all(walk.pairs.iter().map(load)).await?;

        let (mut diff, mut certainty) = (Diff::default(), Certainty::Verified);
        diff.end = blocks.end.min(walk.end * BLOCKS_PER_LEAF);
        for (pair, (old, new)) in walk.pairs.iter().zip(nodes) {
            if pair.is_unreadable || old.is_unreadable() || new.is_unreadable() {
                diff.push(overlap(&pair.address.blocks(), blocks), Change::Written);
                certainty = Certainty::Doubtful;
                continue;
            }
            for (slot, block) in (0..ENTRIES_PER_LEAF).zip(pair.address.blocks()) {
                let change = match new.entry(slot) {
                    entry if entry == old.entry(slot) => continue,
                    Entry::Hole => Change::Trimmed,
                    _ => Change::Written,
                };
                diff.push(overlap(&(block..block + 1), blocks), change);
            }
        }
        Ok((diff, certainty))
    }
}

impl Diff {
    fn push(&mut self, blocks: Range<u64>, change: Change) {
        match self.extents.last_mut() {
            _ if blocks.is_empty() => {}
            Some((last, same)) if (last.end, *same) == (blocks.start, change) => {
                last.end = blocks.end
            }
            _ => self.extents.push((blocks, change)),
        }
    }
}
