//! The blocks in which two images differ. Shared pages are skipped, so it takes time only for what
//! has changed.

use std::collections::BTreeSet;
use std::ops::Range;

use davit_format::store::{Entry, ImageId, Link};

use super::pages::all;
use super::shared::{Certainty, Store};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::node::{BLOCKS_PER_LEAF, MAX_BLOCKS, MAX_LEAVES, Span, overlap};

const LEAVES_AT_ONCE: usize = 16;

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
    /// Compares the start of these blocks with an earlier image's, or with zeros. Each MiB of a
    /// volume is compared as it was at some moment during the call.
    pub async fn diff(
        &self,
        image: ImageId,
        since: Option<ImageId>,
        blocks: Range<u64>,
    ) -> Result<Diff> {
        if blocks.end > MAX_BLOCKS || blocks.start > blocks.end {
            return Err(Error::OutOfRange);
        }
        (self.reread_if_moved(async || self.diff_once(image, since, &blocks).await)).await
    }

    /// Those of these MiBs in which the image has data, and some that it has trimmed since the last
    /// checkpoint. It reads no leaf.
    pub async fn used_leaves(&self, image: ImageId, mut leaves: Range<u64>) -> Result<Vec<u64>> {
        let mut used = Vec::new();
        while !leaves.is_empty() {
            let search = async || self.differing_leaves(image, None, leaves.clone()).await;
            let (found, next) = self.reread_if_moved(search).await?;
            used.extend(found);
            leaves.start = next;
        }
        Ok(used)
    }

    /// A block before which, from `from` on, the images do not differ. It reads a few nodes and no
    /// leaf, so they may be equal at that block too.
    pub async fn skip_unchanged(
        &self,
        image: ImageId,
        since: Option<ImageId>,
        from: u64,
    ) -> Result<u64> {
        let leaves = (from / BLOCKS_PER_LEAF).min(MAX_LEAVES)..MAX_LEAVES;
        let search = async || self.differing_leaves(image, since, leaves.clone()).await;
        let (found, next) = self.reread_if_moved(search).await?;
        Ok(from.max(found.first().unwrap_or(&next) * BLOCKS_PER_LEAF))
    }

    async fn diff_once(
        &self,
        image: ImageId,
        since: Option<ImageId>,
        blocks: &Range<u64>,
    ) -> Result<(Diff, Certainty)> {
        let leaves = blocks.start / BLOCKS_PER_LEAF..blocks.end.div_ceil(BLOCKS_PER_LEAF);
        let ((leaves, end), mut certainty) = self.differing_leaves(image, since, leaves).await?;
        let compare = async |leaf: &u64| {
            let span = Span::whole(*leaf);
            let old = match since {
                Some(since) => Some(self.map(since, &span).await?),
                None => None,
            };
            Ok((span.first(), old, self.map(image, &span).await?))
        };
        let mut diff = Diff {
            extents: Vec::new(),
            end: blocks.end.min(end * BLOCKS_PER_LEAF),
        };
        for (first, old, new) in all(leaves.iter().map(compare)).await? {
            for ((slot, entry), block) in new.entries.iter().enumerate().zip(first..) {
                let earlier = old.as_ref().map_or(Entry::Hole, |it| it.entries[slot]);
                let change = match (earlier, *entry) {
                    (Entry::Lost, _) | (_, Entry::Lost) => {
                        certainty = Certainty::Doubtful;
                        Change::Written
                    }
                    _ if earlier == *entry => continue,
                    (_, Entry::Hole) => Change::Trimmed,
                    _ => Change::Written,
                };
                diff.push(overlap(&(block..block + 1), blocks), change);
            }
        }
        Ok((diff, certainty))
    }

    /// The first few of these leaves in which the images may differ, and the leaf to go on from.
    pub(super) async fn differing_leaves(
        &self,
        image: ImageId,
        since: Option<ImageId>,
        leaves: Range<u64>,
    ) -> Result<((Vec<u64>, u64), Certainty)> {
        let (limit, mut found) = (LEAVES_AT_ONCE, BTreeSet::new());
        let roots = {
            let state = self.sound()?;
            let mut root = |image| -> Result<Link> {
                Ok(state.images.layers(state.images.find(image)?.1, |changes| {
                    found.extend(changes.leaves_within(leaves.clone()).take(limit + 1));
                }))
            };
            (since.map_or(Ok(Link::HOLE), &mut root)?, root(image)?)
        };
        let walk = self.walk(roots, leaves.clone(), limit, |_| true).await?;
        for pair in &walk.pairs {
            if pair.address.level == 0 || pair.is_unreadable {
                found.extend(overlap(&pair.address.leaves(), &leaves).take(limit + 1));
            }
        }
        let next = (found.iter().nth(limit)).map_or(walk.end, |it| walk.end.min(*it));
        let certainty = Certainty::doubtful_if(walk.pairs.iter().any(|it| it.is_unreadable));
        Ok(((found.range(..next).copied().collect(), next), certainty))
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
