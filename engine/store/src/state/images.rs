//! The catalog in memory: every tree, what it is used for, and its changes.
//!
//! Operations change a version's image and its open changes. Only checkpoints change its tree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use davit_format::store::{
    Block, CatalogEntry, Deletion, ENTRIES_PER_LEAF, Entry, Generation, Image, ImageId, Kind, Link,
    MAX_RECORD, Op, Position, Replaced, Tree,
};
use rustc_hash::FxHashMap;

use super::ancestry::Ancestry;
use super::changes::{Changes, Cost};
use crate::error::{Error, Result, Structure};
use crate::node::Span;

/// No version's entries in the catalog take more, apart from its record.
const BYTES_PER_VERSION: u64 = 128;

pub struct Version {
    pub image: Image,
    pub tree: Tree,
    /// Until its first checkpoint, a version has no root, and its changes lie over its parent.
    pub has_root: bool,
    pub children: BTreeSet<Generation>,
    pub open: Changes,
    /// What the checkpoint that is under way merges.
    pub frozen: Option<Arc<Changes>>,
    /// The end of the operation that recorded the volume as unflushed.
    pub recorded_at: Position,
    /// The end of its last write or trim.
    pub changed_at: Position,
}

#[derive(Default)]
pub struct Images {
    pub versions: BTreeMap<Generation, Version>,
    current: FxHashMap<ImageId, Generation>,
    pub last: Generation,
    /// The versions whose image has changed since the last checkpoint began.
    pub dirty: BTreeSet<Generation>,
    /// Those that have open changes, or are new.
    pub changed: BTreeSet<Generation>,
    deleted: BTreeSet<Generation>,
    pub unflushed: BTreeSet<ImageId>,
    /// How many versions have no root.
    pub rootless: usize,
    /// The most that a catalog without outdated entries takes.
    pub bytes: u64,
}

impl Version {
    fn new(image: Image, tree: Tree, has_root: bool) -> Self {
        Self {
            image,
            tree,
            has_root,
            children: BTreeSet::new(),
            open: Changes::default(),
            frozen: None,
            recorded_at: 0,
            changed_at: 0,
        }
    }

    /// The newest first.
    pub fn changes(&self) -> impl Iterator<Item = &Changes> {
        [&self.open].into_iter().chain(self.frozen.as_deref())
    }
}

impl Images {
    pub fn load(entries: Vec<CatalogEntry>, last: Generation) -> Result<Self> {
        let (mut images, mut trees) = (BTreeMap::new(), BTreeMap::new());
        for entry in entries {
            match entry {
                CatalogEntry::Image(generation, image) => _ = images.insert(generation, image),
                CatalogEntry::Tree(generation, tree) => _ = trees.insert(generation, tree),
                CatalogEntry::Removed(generation) => _ = images.remove(&generation),
            }
        }
        let mut all = Self {
            last,
            ..Self::default()
        };
        for (generation, image) in images {
            let is_frozen = |parent| all.kind(parent).is_some_and(|it| it != Kind::Volume);
            let is_new = image.kind == Kind::Deleted || !all.current.contains_key(&image.id);
            let tree = trees
                .remove(&generation)
                .filter(|tree| tree.parent.is_none_or(is_frozen))
                .filter(|_| is_new && (1..=last.0).contains(&generation.0))
                .ok_or(Error::Inconsistent(Structure::Catalog))?;
            all.insert(generation, Version::new(image, tree, true));
        }
        Ok(all)
    }

    pub fn count(&self) -> usize {
        self.current.len()
    }

    fn kind(&self, generation: Generation) -> Option<Kind> {
        self.versions.get(&generation).map(|it| it.image.kind)
    }

    pub fn find(&self, id: ImageId) -> Result<(Generation, &Version)> {
        let version = |generation: &Generation| Some((*generation, self.versions.get(generation)?));
        (self.current.get(&id).and_then(version)).ok_or(Error::NotFound(id))
    }

    pub fn volume(&self, id: ImageId) -> Result<(Generation, &Version)> {
        let found = self.find(id)?;
        match found.1.image.kind {
            Kind::Volume => Ok(found),
            _ => Err(Error::NotVolume(id)),
        }
    }

    fn snapshot(&self, id: ImageId) -> Result<Generation> {
        let (generation, version) = self.find(id)?;
        match version.image.kind {
            Kind::Snapshot => Ok(generation),
            _ => Err(Error::NotSnapshot(id)),
        }
    }

    /// The nearest first.
    pub fn ancestors<'a>(
        &'a self,
        version: &Version,
    ) -> impl Iterator<Item = (Generation, &'a Version)> + use<'a> {
        let parent = |version: &Version| {
            let generation = version.tree.parent?;
            Some((generation, self.versions.get(&generation)?))
        };
        std::iter::successors(parent(version), move |(_, version)| parent(version))
    }

    pub fn ancestry(&self, version: &Version, deletion: Option<Deletion>) -> Ancestry {
        let mut all = self.ancestors(version).map(|(generation, _)| generation);
        Ancestry {
            ancestors: std::array::from_fn(|_| all.next().unwrap_or_default()),
            deletion,
        }
    }

    /// Shows `visit` all changes that lie over the version's tree, the newest first, and returns
    /// the root of that tree.
    pub fn layers(&self, version: &Version, mut visit: impl FnMut(&Changes)) -> Link {
        let mut next = Some(version);
        while let Some(version) = next {
            version.changes().for_each(&mut visit);
            if version.has_root {
                return version.tree.root;
            }
            next = version.tree.parent.and_then(|it| self.versions.get(&it));
        }
        Link::HOLE
    }

    /// The deleted tree to free next. One without a child needs no comparing.
    pub fn next_to_free(&self) -> Option<Generation> {
        let children = |generation| self.versions.get(generation).map(|it| it.children.len());
        let newest = self.deleted.last().filter(|it| children(it) == Some(0));
        let any = || self.deleted.iter().find(|it| children(it) <= Some(1));
        newest.or_else(any).copied()
    }

    /// Changes nothing if it fails. `end` is where the operation ends in the log.
    pub fn apply(&mut self, op: &Op, end: Position) -> Result<Cost> {
        match op {
            Op::Write {
                volume,
                first,
                blocks,
                replaced,
            } => {
                let span = Span::new(*first, blocks.len())?;
                return self.change(*volume, end, |changes, birth| {
                    let entry = |&(place, checksum)| {
                        Entry::Block(Block {
                            place,
                            birth,
                            checksum: Some(checksum),
                        })
                    };
                    changes.set(&span, blocks.iter().map(entry), *replaced)
                });
            }
            Op::Trim {
                volume,
                first,
                count,
                replaced,
            } => {
                let span = Span::new(*first, usize::from(*count))?;
                return self.change(*volume, end, |changes, _| trim(changes, &span, *replaced));
            }
            Op::MarkDamaged {
                volume,
                block,
                replaced,
            } => {
                let (span, lost) = (Span::new(*block, 1)?, [Entry::Lost]);
                return self.change(*volume, end, |it, _| it.set(&span, lost, *replaced));
            }
            Op::Unflushed(volume) => self.set_unflushed(*volume, Some(end))?,
            Op::Flushed(volume) => self.set_unflushed(*volume, None)?,
            Op::Lost(volumes) => volumes.iter().for_each(|it| self.count_loss(*it)),
            Op::Mark => {}
            Op::Create { origin, record } => {
                let parent = origin.map(|id| self.snapshot(id)).transpose()?;
                self.add(self.new_image(Kind::Volume, record)?, parent);
            }
            Op::Snapshot { volume, record } => {
                let (generation, _) = self.volume(*volume)?;
                let snapshot = self.new_image(Kind::Snapshot, record)?;
                self.branch(generation, snapshot, generation);
            }
            Op::Revert {
                volume,
                snapshot,
                record,
            } => {
                let ((generation, _), parent) = (self.volume(*volume)?, self.snapshot(*snapshot)?);
                self.set_record(generation, record)?;
                self.branch(generation, self.new_image(Kind::Deleted, &[])?, parent);
            }
            Op::Update { image, record } => self.set_record(self.find(*image)?.0, record)?,
            Op::Delete(image) => {
                let (generation, _) = self.find(*image)?;
                self.replace_image(generation, self.new_image(Kind::Deleted, &[])?);
            }
        }
        Ok(Cost::default())
    }

    fn change(
        &mut self,
        volume: ImageId,
        end: Position,
        change: impl FnOnce(&mut Changes, Generation) -> Cost,
    ) -> Result<Cost> {
        let (generation, _) = self.volume(volume)?;
        let version = self.version_to_change(generation)?;
        version.changed_at = end;
        Ok(change(&mut version.open, generation))
    }

    pub fn version_to_change(&mut self, generation: Generation) -> Result<&mut Version> {
        let version = self.versions.get_mut(&generation);
        let version = version.ok_or(Error::Inconsistent(Structure::Catalog))?;
        if version.open.is_empty() {
            self.changed.insert(generation);
        }
        Ok(version)
    }

    fn set_unflushed(&mut self, volume: ImageId, recorded_at: Option<Position>) -> Result<()> {
        let (generation, _) = self.volume(volume)?;
        self.edit(generation, |version| {
            version.image.unflushed = recorded_at.is_some();
            version.recorded_at = recorded_at.unwrap_or(0);
        });
        Ok(())
    }

    fn count_loss(&mut self, volume: ImageId) {
        if let Ok((generation, _)) = self.volume(volume) {
            self.edit(generation, |Version { image, .. }| {
                (image.unflushed, image.losses) = (false, image.losses.wrapping_add(1));
            });
        }
    }

    fn set_record(&mut self, generation: Generation, record: &[u8]) -> Result<()> {
        let record = checked(record)?;
        self.edit(generation, |version| version.image.record = record);
        Ok(())
    }

    /// It takes its id from the next tree that is added.
    pub fn new_image(&self, kind: Kind, record: &[u8]) -> Result<Image> {
        Ok(Image {
            id: ImageId(self.last.0 + 1),
            kind,
            unflushed: false,
            losses: 0,
            record: checked(record)?,
        })
    }

    /// Leaves a volume's tree to `successor`, and gives the volume a new one under `parent`.
    fn branch(&mut self, generation: Generation, successor: Image, parent: Generation) {
        let Some(old) = self.versions.get(&generation) else {
            return;
        };
        let (volume, positions) = (old.image.clone(), (old.recorded_at, old.changed_at));
        self.replace_image(generation, successor);
        let version = self.add(volume, Some(parent));
        (version.recorded_at, version.changed_at) = positions;
    }

    pub fn add(&mut self, image: Image, parent: Option<Generation>) -> &mut Version {
        self.last.0 += 1;
        self.rootless += 1;
        self.dirty.insert(self.last);
        self.changed.insert(self.last);
        let tree = Tree {
            parent,
            ..Tree::default()
        };
        self.insert(self.last, Version::new(image, tree, false))
    }

    fn replace_image(&mut self, generation: Generation, image: Image) {
        self.edit(generation, |version| version.image = image);
    }

    fn edit(&mut self, generation: Generation, edit: impl FnOnce(&mut Version)) {
        if let Some(mut version) = self.take(generation) {
            edit(&mut version);
            self.insert(generation, version);
            self.dirty.insert(generation);
        }
    }

    /// Takes in what a checkpoint has made of a tree.
    pub fn set_tree(&mut self, generation: Generation, tree: Tree) {
        if let Some(mut version) = self.take(generation) {
            self.rootless -= usize::from(!version.has_root);
            (version.tree, version.has_root, version.frozen) = (tree, true, None);
            self.insert(generation, version);
        }
    }

    /// This and [`Self::take`] keep every index true.
    fn insert(&mut self, generation: Generation, version: Version) -> &mut Version {
        let image = &version.image;
        self.bytes += BYTES_PER_VERSION + image.record.len() as u64;
        match image.kind {
            Kind::Deleted => _ = self.deleted.insert(generation),
            _ => _ = self.current.insert(image.id, generation),
        }
        if image.unflushed {
            self.unflushed.insert(image.id);
        }
        if let Some(parent) = version
            .tree
            .parent
            .and_then(|it| self.versions.get_mut(&it))
        {
            parent.children.insert(generation);
        }
        self.versions.entry(generation).or_insert(version)
    }

    pub fn take(&mut self, generation: Generation) -> Option<Version> {
        let version = self.versions.remove(&generation)?;
        let image = &version.image;
        self.bytes -= BYTES_PER_VERSION + image.record.len() as u64;
        if !self.deleted.remove(&generation) {
            self.current.remove(&image.id);
            self.unflushed.remove(&image.id);
        }
        if let Some(parent) = version
            .tree
            .parent
            .and_then(|it| self.versions.get_mut(&it))
        {
            parent.children.remove(&generation);
        }
        Some(version)
    }
}

fn trim(changes: &mut Changes, span: &Span, replaced: Replaced) -> Cost {
    match span.slots.len() {
        ENTRIES_PER_LEAF => changes.replace_leaf(span.leaf, Entry::Hole, replaced),
        _ => changes.set(span, std::iter::repeat(Entry::Hole), replaced),
    }
}

fn checked(record: &[u8]) -> Result<Vec<u8>> {
    match record.len() {
        ..=MAX_RECORD => Ok(record.to_vec()),
        length => Err(Error::RecordTooLarge(length)),
    }
}
