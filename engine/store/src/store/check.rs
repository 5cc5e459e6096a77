//! Examines a store that nobody has open. It writes nothing.

use std::collections::BTreeMap;
use std::ops::Range;

use davit_format::store::{ENTRIES_PER_LEAF, Entry, ImageId, Link, Place};

use super::recovery::Loaded;
use super::scrub::{Repair, Scope, TREES};
use super::shared::Store;
use super::space::bitmap;
use super::tree::Pair;
use crate::block_set::{GROUP, places_of};
use crate::device::Device;
use crate::error::{Error, Result, Structure};
use crate::node::{Address, MAX_BLOCKS, MAX_LEAVES, push_range};
use crate::settings::{Geometry, Settings};
use crate::state::ImageInfo;
use crate::state::allocator::is_set;
use crate::state::ancestry::{Ancestry, Owner};

const PAGES_AT_ONCE: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub images: Vec<ImageInfo>,
    /// The blocks that cannot be read, under the oldest image that has them.
    pub damaged: BTreeMap<ImageId, Vec<Range<u64>>>,
    pub damaged_structures: Vec<Structure>,
    /// Bad copies of pages that have a sound one.
    pub bad_copies: u64,
    /// The volumes that may have lost writes which were not flushed.
    pub unflushed: Vec<ImageId>,
    /// Blocks that count as used and that nothing refers to. A damaged leaf leaves such blocks.
    pub leaked: u64,
    /// Blocks that count as free though something refers to them, or that have two owners. No
    /// damage causes these.
    pub misallocated: u64,
}

/// Fails if the store cannot be opened.
pub async fn check<D: Device>(device: D, geometry: Geometry, settings: Settings) -> Result<Report> {
    let Loaded {
        store,
        stream,
        lost,
        has_both_roots,
    } = Store::load_all(device, geometry, settings).await?;
    let mut report = Report {
        images: store.images(),
        bad_copies: stream.repairs.len() as u64 + u64::from(!has_both_roots),
        unflushed: lost.into_iter().collect(),
        ..Report::default()
    };
    for structure in TREES {
        match store.scrub_structure(structure, Repair::No).await {
            Ok(bad_copies) => report.bad_copies += bad_copies,
            Err(Error::Unreadable(structure)) => report.damaged_structures.push(structure),
            Err(error) => return Err(error),
        }
    }
    for ImageInfo { id, .. } in store.images() {
        let mut next = 0;
        while next < MAX_BLOCKS {
            let scrubbed = store.scrub_some(id, Scope::Own, next, Repair::No).await?;
            for blocks in scrubbed.damaged {
                push_range(report.damaged.entry(id).or_default(), blocks);
            }
            report.bad_copies += scrubbed.bad_copies;
            next = scrubbed.end;
        }
    }
    store.check_allocation(&mut report).await?;
    Ok(report)
}

impl<D: Device> Store<D> {
    /// Compares the free map with what the last checkpoint's trees own and the log has written.
    async fn check_allocation(&self, report: &mut Report) -> Result<()> {
        let root = self.state().root;
        let mut owned = self.state().allocator.taken.clone();
        let unrecorded = owned.clone();
        let mut trees = vec![(root.catalog, None, 0), (root.imported.table, None, 0)];
        {
            let images = &self.state().images;
            for (generation, version) in images.versions.iter().filter(|(_, it)| it.has_root) {
                let freed = root.deletion.filter(|it| it.tree == *generation);
                let ancestry = images.ancestry(version, root.deletion);
                trees.push((
                    version.tree.root,
                    Some(ancestry),
                    freed.map_or(0, |it| it.cursor),
                ));
            }
        }
        for (root, ancestry, first) in trees {
            let own = |place| report.misallocated += u64::from(!owned.insert(place));
            self.visit_own(root, ancestry, first, own).await?;
        }

        let end = self.state().allocator.end();
        report.misallocated += owned.within(end..Place::MAX - GROUP).count() as u64;
        for group in 0..end.div_ceil(GROUP) {
            let (link, node) = self.find(root.free_map, Address::leaf(group)).await?;
            let (bitmap, mut used) = (bitmap(&node), link.count);
            for place in owned.within(places_of(group)) {
                let is_unrecorded = unrecorded.within(place..place + 1).next().is_some();
                used = used.saturating_sub(is_set(&bitmap, place).into());
                report.misallocated +=
                    u64::from(is_set(&bitmap, place) == is_unrecorded && !node.is_unreadable());
            }
            report.leaked += used;
        }
        Ok(())
    }

    /// Without an ancestry, the tree is no image's, and its leaves map nothing.
    async fn visit_own(
        &self,
        root: Link,
        image: Option<Ancestry>,
        mut next: u64,
        mut visit: impl FnMut(Place),
    ) -> Result<()> {
        let ancestry = image.unwrap_or_default();
        let owns = |address, birth| ancestry.at(address).of(birth) == Owner::Itself;
        // Below a node that is shared, what a deletion has passed may be the tree's own.
        let may_own = |pair: &Pair| {
            let first = Address::leaf(pair.address.leaves().start);
            pair.old
                .target
                .block()
                .is_some_and(|it| owns(first, it.birth))
        };
        while next < MAX_LEAVES {
            let walk = self
                .walk((root, Link::HOLE), next..MAX_LEAVES, PAGES_AT_ONCE, may_own)
                .await?;
            for pair in walk
                .pairs
                .iter()
                .filter(|it| it.address.leaves().end <= walk.end)
            {
                let is_own = |entry: Entry| entry.block().filter(|it| owns(pair.address, it.birth));
                if is_own(pair.old.target).is_some() {
                    pair.old.places().for_each(&mut visit);
                }
                if pair.address.level == 0 && image.is_some() {
                    let leaf = self.load(pair.old).await?;
                    let blocks = (0..ENTRIES_PER_LEAF).filter_map(|slot| is_own(leaf.entry(slot)));
                    blocks.for_each(|block| visit(block.place));
                }
            }
            next = walk.end;
        }
        Ok(())
    }
}
