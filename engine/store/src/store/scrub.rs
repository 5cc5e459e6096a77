//! Reads all of an image from the drive, to find damage before a client does.

use std::ops::Range;

use davit_format::store::{Checksum, Entry, Generation, ImageId, Link, Page};

use super::pace::Pace;
use super::pages;
use super::read::is_sound;
use super::shared::Store;
use crate::device::Device;
use crate::error::{Error, Result, Structure};
use crate::node::{BLOCKS_PER_LEAF, MAX_BLOCKS, MAX_LEAVES, Node, Span, push_range};
use crate::state::reports::is_live;

const PAGES_AT_ONCE: usize = 16;
const THROTTLED_BLOCKS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    /// Leaves out what the image shares with its parent, so that a drive's scrub reads it once.
    Own,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scrubbed {
    /// The data blocks that were read.
    pub read: u64,
    /// The image's blocks that cannot be read, in rising order.
    pub damaged: Vec<Range<u64>>,
    /// Bad copies of pages that had a sound one. A scrub has rewritten them.
    pub bad_copies: u64,
    /// The first block that has not been looked at.
    pub end: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Repair {
    Yes,
    No,
}

impl<D: Device> Store<D> {
    /// Scrubs a few MiB from the start of the MiB of this block on. The scrub is done once it
    /// returns [`MAX_BLOCKS`] as its end.
    pub async fn scrub(&self, image: ImageId, scope: Scope, from: u64) -> Result<Scrubbed> {
        self.scrub_some(image, scope, from, Repair::Yes).await
    }

    pub(super) async fn scrub_some(
        &self,
        image: ImageId,
        scope: Scope,
        from: u64,
        repair: Repair,
    ) -> Result<Scrubbed> {
        let _nothing_is_freed = self.turns.checkpoint.lock().await;
        let first = from.min(MAX_BLOCKS) / BLOCKS_PER_LEAF;
        let mut leaves = std::collections::BTreeSet::new();
        let (root, parent) = {
            let state = self.sound()?;
            let (_, version) = state.images.find(image)?;
            let parent = state.images.ancestors(version).find(|(_, it)| is_live(it));
            let root = state.images.layers(version, |changes| {
                leaves.extend(
                    changes
                        .leaves_within(first..MAX_LEAVES)
                        .take(PAGES_AT_ONCE + 1),
                );
            });
            let parent = parent.filter(|_| scope == Scope::Own);
            (
                root,
                parent.map_or(Generation(0), |(generation, _)| generation),
            )
        };
        let end = leaves
            .iter()
            .nth(PAGES_AT_ONCE)
            .copied()
            .unwrap_or(MAX_LEAVES);
        let is_own =
            |it: &super::tree::Pair| it.old.target.block().is_none_or(|it| it.birth > parent);
        let walk = self
            .walk((root, Link::HOLE), first..end, PAGES_AT_ONCE, is_own)
            .await?;
        let mut scrubbed = Scrubbed {
            end: walk.end * BLOCKS_PER_LEAF,
            ..Scrubbed::default()
        };
        let mut end = walk.end;
        for pair in &walk.pairs {
            let covered = crate::node::overlap(&pair.address.leaves(), &(first..end));
            // A node that an earlier step has reached has been checked there.
            if pair.address.leaves().start >= first {
                scrubbed.bad_copies += self.check_copies(pair.old, repair).await?.unwrap_or(0);
            }
            if pair.address.level == 0 || pair.is_unreadable {
                leaves.extend(covered.clone().take(PAGES_AT_ONCE));
                end = covered.clone().nth(PAGES_AT_ONCE).unwrap_or(end);
            }
        }
        scrubbed.end = end * BLOCKS_PER_LEAF;
        for leaf in leaves.range(..end) {
            self.scrub_leaf(image, *leaf, parent, &mut scrubbed).await?;
        }
        Ok(scrubbed)
    }

    async fn scrub_leaf(
        &self,
        image: ImageId,
        leaf: u64,
        parent: Generation,
        scrubbed: &mut Scrubbed,
    ) -> Result<()> {
        let span = Span::whole(leaf);
        let mapping = self.map_for_reading(image, &span).await?;
        let mut is_bad: Vec<_> = mapping
            .entries
            .iter()
            .map(|it| *it == Entry::Lost)
            .collect();
        let blocks: Vec<_> = mapping
            .blocks()
            .filter(|(_, it)| it.birth > parent)
            .collect();
        let mut rest = &blocks[..];
        while !rest.is_empty() {
            let step;
            (step, rest) = rest.split_at(match self.pace().await {
                Pace::Full => rest.len(),
                Pace::Throttled => rest.len().min(THROTTLED_BLOCKS_AT_ONCE),
            });
            let places: Vec<_> = step.iter().map(|(_, it)| it.place).collect();
            let check = |index: usize, page: Option<&Page>| {
                let (slot, block) = step[index];
                is_bad[slot] = !page.is_some_and(|page| is_sound(block, page));
            };
            pages::scan(&self.device, &places, check).await?;
        }
        scrubbed.read += blocks.len() as u64;
        for (block, _) in (span.first()..).zip(is_bad).filter(|(_, is_bad)| *is_bad) {
            push_range(&mut scrubbed.damaged, block..block + 1);
        }
        Ok(())
    }

    /// Reads each copy of a page from the drive. Returns how many are bad, unless none is sound and
    /// the cache lacks the page too. Rewriting a bad copy in place is safe, since it is no use.
    async fn check_copies(&self, link: Link, repair: Repair) -> Result<Option<u64>> {
        let Some((_, checksum)) = link.page() else {
            return Ok((link.target == Entry::Hole || link.count > 0).then_some(0));
        };
        let (places, mut bad) = (Vec::from_iter(link.places()), Vec::new());
        let check = |index: usize, page: Option<&Page>| {
            if page.is_none_or(|page| Checksum::of(page) != checksum) {
                bad.push(places[index]);
            }
        };
        pages::scan(&self.device, &places, check).await?;
        if bad.is_empty() {
            return Ok(Some(0));
        }
        let Node::Page(page) = self.load(link).await? else {
            return Ok(None);
        };
        if repair == Repair::Yes {
            let copies: Vec<_> = bad.iter().map(|place| (*place, &*page)).collect();
            pages::write(&self.device, &copies).await?;
            self.device.flush().await?;
        }
        Ok(Some(bad.len() as u64))
    }

    /// Scrubs what belongs to no image, and returns how many bad copies it has rewritten. Its
    /// checkpoint rewrites the roots, and outdates the log.
    pub async fn scrub_structures(&self) -> Result<u64> {
        self.checkpoint().await?;
        let mut bad_copies = 0;
        for structure in TREES {
            bad_copies += self.scrub_structure(structure, Repair::Yes).await?;
        }
        Ok(bad_copies)
    }

    pub(super) async fn scrub_structure(
        &self,
        structure: Structure,
        repair: Repair,
    ) -> Result<u64> {
        let (mut next, mut bad_copies, mut is_whole) = (0, 0, true);
        while next < MAX_LEAVES {
            let _nothing_is_freed = self.turns.checkpoint.lock().await;
            let root = self.sound()?.root;
            let root = match structure {
                Structure::Catalog => root.catalog,
                Structure::FreeMap => root.free_map,
                _ => root.imported.table,
            };
            let walk = self.walk_one(root, next..MAX_LEAVES, PAGES_AT_ONCE).await?;
            for pair in walk
                .pairs
                .iter()
                .filter(|it| it.address.leaves().start >= next)
            {
                let bad = self.check_copies(pair.old, repair).await?;
                (bad_copies, is_whole) = (bad_copies + bad.unwrap_or(0), is_whole && bad.is_some());
            }
            next = walk.end;
        }
        is_whole
            .then_some(bad_copies)
            .ok_or(Error::Unreadable(structure))
    }
}

pub(super) const TREES: [Structure; 3] = [
    Structure::Catalog,
    Structure::FreeMap,
    Structure::ImportedChecksums,
];
