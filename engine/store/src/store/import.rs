//! Makes a new store, which may take over data where format 1 has left it.

use std::ops::Range;

use davit_format::store::{
    Block, Checksum, Entry, Generation, ImportedChecksums, ImportedImage, Kind, LogStart,
    PAGE_SIZE, Page, Place, Replaced, Root,
};

use super::pages;
use super::shared::Store;
use super::space::bitmap;
use crate::block_set::{BlockSet, GROUP};
use crate::device::Device;
use crate::error::{Error, Result, Structure};
use crate::node::{Address, BLOCKS_PER_LEAF, MAX_LEAVES, overlap};
use crate::settings::{Geometry, Settings};
use crate::state::State;
use crate::state::admission::{Demand, Purpose};
use crate::state::allocator::is_set;
use crate::state::changes::PAGES_PER_PATH;

/// Each leaf of the table takes a read of up to 2 MiB.
const CHECKSUM_LEAVES_AT_ONCE: u64 = 64;

/// Makes an empty store. `nonce` is random.
pub async fn format<D: Device>(device: D, geometry: Geometry, nonce: u64) -> Result<()> {
    let unused = geometry.areas.clone();
    import(device, geometry, &unused, &[], nonce).await
}

/// Makes a store around these images. It writes only to the roots and to `unused`, so what the drive
/// held stays whole until the store is first opened.
pub async fn import<D: Device>(
    device: D,
    geometry: Geometry,
    unused: &[Range<Place>],
    images: &[ImportedImage],
    nonce: u64,
) -> Result<()> {
    geometry.validate()?;
    let end = validate(&geometry, unused, images)?;
    let root = Root {
        store: nonce,
        log: LogStart::default(),
        imported: ImportedChecksums {
            end: end.div_ceil(ImportedChecksums::PER_LEAF),
            ..ImportedChecksums::default()
        },
        ..Root::default()
    };
    let mut state = State::new(Settings::default(), root, unused.to_vec());
    // No tail has this session.
    (state.log.session, state.log.ring_pages) = (nonce | 1, geometry.log_pages());
    state.allocator.high_water = end;
    // The log must have its room before the drive can be full.
    for places in (geometry.roots.map(|it| it..it + 1).into_iter()).chain([geometry.log.clone()]) {
        device.reserve(places).await?;
    }
    let store = Store::new(device, geometry, state);
    for image in images {
        store.add_imported(image).await?;
    }
    store.checkpoint().await
}

/// Returns where the last chunk ends.
fn validate(
    geometry: &Geometry,
    unused: &[Range<Place>],
    images: &[ImportedImage],
) -> Result<Place> {
    let is_inside = |it: &Range<Place>| geometry.areas.iter().any(|area| overlap(area, it) == *it);
    let mut claimed = BlockSet::default();
    let mut claim = |places: Range<Place>| {
        let expected = claimed
            .len()
            .saturating_add(places.end.saturating_sub(places.start));
        is_inside(&places) && {
            claimed.insert_range(places);
            claimed.len() == expected
        }
    };
    if !unused.is_sorted_by_key(|it| it.start) || !unused.iter().cloned().all(&mut claim) {
        return Err(Error::Geometry);
    }
    let mut end = 0;
    for (index, image) in images.iter().enumerate() {
        let is_frozen = |parent: usize| parent < index && images[parent].kind != Kind::Volume;
        let is_sound = image.parent.is_none_or(is_frozen)
            && image.chunks.is_sorted_by(|a, b| a.0 < b.0)
            && image.chunks.iter().all(|&(leaf, place)| {
                let places = place.map(|it| it..it.saturating_add(BLOCKS_PER_LEAF));
                end = end.max(places.as_ref().map_or(0, |it| it.end));
                leaf < MAX_LEAVES && places.is_none_or(&mut claim)
            });
        if !is_sound {
            return Err(Error::Inconsistent(Structure::Catalog));
        }
    }
    Ok(end)
}

impl<D: Device> Store<D> {
    async fn add_imported(&self, imported: &ImportedImage) -> Result<()> {
        let birth = {
            let images = &mut self.state().images;
            let parent = imported.parent.map(|index| Generation(index as u64 + 1));
            images.add(images.new_image(imported.kind, &imported.record)?, parent);
            images.last
        };
        for (leaf, place) in imported.chunks.iter().copied() {
            let block = |place| Block {
                place,
                birth,
                checksum: None,
            };
            let first = place.map(block).map_or(Entry::Lost, Entry::Block);
            let is_full = {
                let mut state = self.state();
                let changes = &mut state.images.version_to_change(birth)?.open;
                let cost = changes.replace_leaf(leaf, first, Replaced::default());
                state.open = state.open + cost;
                state.open.memory >= state.settings.change_memory
            };
            if is_full {
                self.checkpoint().await?;
            }
        }
        Ok(())
    }

    /// How many blocks of the drive are still to be read for their checksums, at most.
    pub fn unchecked_blocks(&self) -> u64 {
        let ImportedChecksums { next, end, .. } = self.state().root.imported;
        end.saturating_sub(next)
            .saturating_mul(ImportedChecksums::PER_LEAF)
    }

    /// Gives some more of the imported blocks their checksums. Such a block never changes, and its
    /// place is never another imported one's, so the table cannot become wrong.
    pub async fn checksum_imported(&self) -> Result<()> {
        // What little room a full drive has is for its overwrites.
        if !self.sound()?.allocator.has_reserve() {
            return Err(Error::NoSpace);
        }
        let ImportedChecksums { next, end, .. } = self.sound()?.root.imported;
        let mut leaves = Vec::new();
        for leaf in next..end.min(next.saturating_add(CHECKSUM_LEAVES_AT_ONCE)) {
            leaves.push(self.read_checksums(leaf).await?);
        }
        let demand = Demand {
            purpose: Purpose::Metadata,
            blocks: 0,
            record: (leaves.len() * PAGE_SIZE) as u64,
        };
        let grant = self.admit(demand).await?;
        let _turn = self.turns.checkpoint.lock().await;
        {
            let mut state = self.state();
            state.end_grant(grant, true);
            if state.root.imported.next != next {
                leaves.clear();
            }
            state.open.pages += leaves.len() as u64 + PAGES_PER_PATH;
        }
        self.checkpoint_in_turn(leaves).await
    }

    async fn read_checksums(&self, leaf: u64) -> Result<Page> {
        let first = leaf * ImportedChecksums::PER_LEAF;
        let free_map = self.sound()?.root.free_map;
        // If a checkpoint has freed this page meanwhile, all blocks count as used.
        let used = bitmap(&self.find(free_map, Address::leaf(first / GROUP)).await?.1);
        let places = first..first + ImportedChecksums::PER_LEAF;
        let places: Vec<_> = places.filter(|place| is_set(&used, *place)).collect();
        let mut checksums = [0; PAGE_SIZE];
        let note = |index: usize, page: Option<&Page>| {
            if let Some(page) = page {
                ImportedChecksums::write(&mut checksums, places[index], Checksum::of(page));
            }
        };
        pages::scan(&self.device, &places, note).await?;
        Ok(checksums)
    }
}
