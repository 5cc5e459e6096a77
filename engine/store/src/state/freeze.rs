//! The two moments at which a checkpoint touches the state: when it begins, and when it is durable.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use davit_format::store::{Checksum, Deletion, Generation, Image, Link, Place, Root, Tree};

use super::State;
use super::ancestry::Ancestry;
use super::changes::{Changes, Cost};
use crate::block_set::BlockSet;

/// What a checkpoint stores. All of it is as of one position in the log.
pub struct Frozen {
    /// The next root, but still with the last one's trees.
    pub root: Root,
    /// Parents come before their children.
    pub merges: Vec<Merge>,
    /// The entries for the catalog: those that have changed, or all if it starts again.
    pub images: Vec<(Generation, Image)>,
    pub trees: BTreeMap<Generation, Tree>,
    pub restarts_catalog: bool,
    /// How many leaves the deletion may free.
    pub deletion_leaves: usize,
}

pub struct Merge {
    pub generation: Generation,
    pub changes: Arc<Changes>,
    pub ancestry: Ancestry,
    pub tree: Tree,
    pub has_root: bool,
}

/// What a checkpoint does to the drive's blocks.
#[derive(Default)]
pub struct Effects {
    pub allocated: BlockSet,
    pub released: BlockSet,
    pub outdated_pages: Vec<(Place, Checksum)>,
}

/// A checkpoint that is durable.
pub struct Committed {
    pub root: Root,
    pub trees: BTreeMap<Generation, Tree>,
    pub removed: Option<Generation>,
    pub recorded: Effects,
    /// The free map's own pages, for which it has no bits.
    pub unrecorded: Effects,
    pub freed_units: Vec<u64>,
}

impl State {
    pub fn freeze(&mut self) -> Frozen {
        let started = |tree| Deletion { tree, cursor: 0 };
        let deletion = (self.root.deletion).or_else(|| self.images.next_to_free().map(started));
        let root = Root {
            checkpoint: self.root.checkpoint + 1,
            last: self.images.last,
            log: self.log.start(),
            deletion,
            ..self.root
        };
        let changed = mem::take(&mut self.images.changed).into_iter();
        let merges = changed.filter_map(|it| self.freeze_version(it)).collect();
        self.frozen = mem::take(&mut self.open);
        (self.is_checkpointing, self.is_checkpoint_asked) = (true, false);

        let deletion_leaves = self.grant_to_checkpoint();
        let restarts_catalog = mem::take(&mut self.is_compaction_asked)
            || root.catalog.count >= 2 * self.catalog_pages() + 2;
        let (dirty, versions) = (mem::take(&mut self.images.dirty), &self.images.versions);
        let listed: Vec<_> = match restarts_catalog {
            true => versions.iter().collect(),
            false => (dirty.iter().filter_map(|it| versions.get_key_value(it))).collect(),
        };
        let trees = listed.iter().filter(|_| restarts_catalog);
        Frozen {
            root,
            merges,
            trees: trees.map(|(key, it)| (**key, it.tree)).collect(),
            images: (listed.iter().map(|(key, it)| (**key, it.image.clone()))).collect(),
            restarts_catalog,
            deletion_leaves,
        }
    }

    fn freeze_version(&mut self, generation: Generation) -> Option<Merge> {
        let version = self.images.versions.get(&generation)?;
        let ancestry = self.images.ancestry(version, self.root.deletion);
        let version = self.images.versions.get_mut(&generation)?;
        let changes = Arc::new(mem::take(&mut version.open));
        version.frozen = Some(Arc::clone(&changes));
        Some(Merge {
            generation,
            changes,
            ancestry,
            tree: version.tree,
            has_root: version.has_root,
        })
    }

    /// Returns how many leaves the supply has room to free.
    fn grant_to_checkpoint(&mut self) -> usize {
        let others = self.checkpoint_pages(Cost::default(), 1) + self.granted_pages;
        let room = self.allocator.supplied().saturating_sub(others);
        let mut leaves = self.settings.deletion_leaves;
        while leaves > 1 && self.checkpoint_pages(self.frozen, leaves) > room {
            leaves /= 2;
        }
        self.granted_to_checkpoint = self.checkpoint_pages(self.frozen, leaves);
        leaves
    }

    pub fn commit(&mut self, checkpoint: &Committed) {
        for (generation, tree) in &checkpoint.trees {
            self.images.set_tree(*generation, *tree);
        }
        if let Some(generation) = checkpoint.removed {
            self.images.take(generation);
        }
        let (recorded, unrecorded) = (&checkpoint.recorded, &checkpoint.unrecorded);
        for key in (recorded.outdated_pages.iter()).chain(&unrecorded.outdated_pages) {
            self.cache.remove(key);
        }
        let allocator = &mut self.allocator;
        for blocks in [
            &recorded.allocated,
            &recorded.released,
            &unrecorded.released,
        ] {
            allocator.taken.remove_all(blocks);
        }
        allocator.recorded = checkpoint.root.free_map.count;
        allocator
            .freed_units
            .extend(checkpoint.freed_units.iter().copied());
        allocator.expect_more();
        self.root = checkpoint.root;
        self.log.first_page = self.root.log.page;
        (self.frozen, self.granted_to_checkpoint) = (Cost::default(), 0);
        (self.is_checkpointing, self.taken_by_checkpoint) = (false, 0);
        self.has_lacked_room = false;
    }
}

impl Effects {
    pub fn release_page(&mut self, link: Link) {
        self.released.extend(link.places());
        self.outdated_pages.extend(link.page());
    }
}
