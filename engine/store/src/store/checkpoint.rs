//! Stores all changes so far in new trees, switches the root to them, and frees what they replace.

use std::collections::BTreeSet;

use davit_format::store::{CatalogEntry, Generation, Link, Page, Place, Root};

use super::deletion::Trees;
use super::rewrite::{Content, OldPage, Rewrite};
use super::shared::Store;
use super::{merge, pages};
use crate::device::Device;
use crate::error::Result;
use crate::guard::Guard;
use crate::state::freeze::{Committed, Effects, Frozen, Merge};

/// The next leaves for the table of imported checksums.
pub type Checksums = Vec<Page>;

impl<D: Device> Store<D> {
    /// Afterwards every earlier change is in its tree, and the blocks that it replaced are free.
    pub async fn checkpoint(&self) -> Result<()> {
        let _turn = self.turns.checkpoint.lock().await;
        self.checkpoint_in_turn(Checksums::new()).await
    }

    pub(super) async fn checkpoint_in_turn(&self, checksums: Checksums) -> Result<()> {
        self.refill(0).await?;
        let frozen = self.sound()?.freeze();
        self.note_progress();
        let written = self.write_checkpoint(&frozen, checksums).await;
        let committed = written.map_err(|cause| self.fail(cause))?;
        {
            let mut state = self.state();
            state.commit(&committed);
            self.wake_jobs(&state);
        }
        self.jobs.discard.notify_one();
        self.jobs.quiet.notify_one();
        self.note_progress();
        Ok(())
    }

    async fn write_checkpoint(&self, frozen: &Frozen, checksums: Checksums) -> Result<Committed> {
        let (mut root, mut trees, mut recorded) = (frozen.root, Trees::new(), Effects::default());
        for merge in &frozen.merges {
            self.merge(merge, &mut trees, &mut recorded).await?;
        }
        let mut removed = None;
        if let Some(deletion) = root.deletion {
            let limit = frozen.deletion_leaves;
            root.deletion = self
                .free_some(deletion, limit, &mut trees, &mut recorded)
                .await?;
            removed = Some(deletion.tree).filter(|_| root.deletion.is_none());
        }
        let entries = catalog_entries(frozen, &trees, removed);
        let old_catalog;
        (root.catalog, old_catalog) = self.write_catalog(frozen, &entries, &mut recorded).await?;

        let table = Rewrite::unshared(root.imported.table, false, &mut recorded);
        let leaves = (root.imported.next..).zip(&checksums);
        root.imported.table =
            (self.rewrite(table, leaves, |_, page, _| Content::Page(*page, 0))).await?;
        root.imported.next += checksums.len() as u64;

        let (mut unrecorded, mut freed_units) = (Effects::default(), Vec::new());
        let groups = recorded
            .allocated
            .groups()
            .chain(recorded.released.groups());
        let groups: BTreeSet<_> = groups.collect();
        let edit = |old: OldPage, (), _: &mut Effects| {
            merge::free_map_leaf(&old, &recorded, &mut freed_units)
        };
        let free_map = Rewrite::unshared(root.free_map, true, &mut unrecorded);
        root.free_map =
            (self.rewrite(free_map, groups.into_iter().map(|it| (it, ())), edit)).await?;

        if Guard::FlushBeforeRoot.is_on() {
            self.device.flush().await?;
        }
        self.write_roots(&root).await?;
        pages::erase(&self.device, &old_catalog).await?;
        Ok(Committed {
            root,
            trees,
            removed,
            recorded,
            unrecorded,
            freed_units,
        })
    }

    async fn merge(&self, merge: &Merge, trees: &mut Trees, effects: &mut Effects) -> Result<()> {
        let mut tree = merge.tree;
        if let Some(parent) = tree.parent.filter(|_| !merge.has_root) {
            tree.root = self.tree(trees, parent)?.root;
        }
        effects
            .released
            .extend(merge.changes.superseded.iter().copied());
        let rewrite = Rewrite {
            root: tree.root,
            birth: merge.generation,
            ancestry: merge.ancestry,
            copies_leaves: false,
            effects,
        };
        let leaves = merge.changes.leaves.iter().map(|(index, it)| (*index, it));
        let edit = |old: OldPage, changes, effects: &mut Effects| {
            merge::image_leaf(&old, changes, (&mut tree, merge.ancestry), effects)
        };
        tree.root = self.rewrite(rewrite, leaves, edit).await?;
        trees.insert(merge.generation, tree);
        Ok(())
    }

    /// Also returns the places of the pages that it has replaced.
    async fn write_catalog(
        &self,
        frozen: &Frozen,
        entries: &[CatalogEntry],
        effects: &mut Effects,
    ) -> Result<(Link, Vec<Place>)> {
        let old = frozen.root.catalog;
        if entries.is_empty() && !frozen.restarts_catalog {
            return Ok((old, Vec::new()));
        }
        let bytes = match entries {
            [] => Vec::new(),
            _ => CatalogEntry::encode(entries)?,
        };
        let pages: &[Page] = bytes.as_chunks().0;
        let first = if frozen.restarts_catalog {
            0
        } else {
            old.count
        };
        let end = old.count.max(first + pages.len() as u64);
        let leaves = (first..end).map(|index| (index, pages.get((index - first) as usize)));
        let mut replaced = Vec::new();
        let edit = |old: OldPage, page: Option<&Page>, _: &mut Effects| {
            replaced.extend(old.link.places());
            match page {
                None => Content::Link(Link::HOLE),
                Some(page) => Content::Page(*page, 1),
            }
        };
        let new = self.rewrite(Rewrite::unshared(old, true, effects), leaves, edit);
        Ok((new.await?, replaced))
    }

    /// One after the other, so that a power cut or a bad block always leaves one that is whole.
    pub(super) async fn write_roots(&self, root: &Root) -> Result<()> {
        let page = root.encode()?;
        let copies = if Guard::CopyRoot.is_on() || root.checkpoint <= 1 {
            2
        } else {
            1
        };
        for place in self.geometry.roots.into_iter().take(copies) {
            pages::write(&self.device, &[(place, &page)]).await?;
            if Guard::FlushRoots.is_on() {
                self.device.flush().await?;
            }
        }
        Ok(())
    }
}

fn catalog_entries(
    frozen: &Frozen,
    changed: &Trees,
    removed: Option<Generation>,
) -> Vec<CatalogEntry> {
    let mut trees = frozen.trees.clone();
    trees.extend(changed);
    let images = frozen.images.iter().cloned();
    let images = images.map(|(generation, image)| CatalogEntry::Image(generation, image));
    let trees = trees
        .into_iter()
        .map(|(generation, tree)| CatalogEntry::Tree(generation, tree));
    images
        .chain(trees)
        .chain(removed.map(CatalogEntry::Removed))
        .collect()
}
