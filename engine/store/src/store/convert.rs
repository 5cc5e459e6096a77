//! Builds a store around the data of a drive of format 1, which stays whole beside it.

use std::time::Duration;

use davit_format::BlobstoreArea;
use davit_format::store::{Entry, ImageId, ImportedImage, Kind, PAGE_SIZE, Page, Place};
use davit_format::v1::{Contents, ENTRY_SIZE, Reader};

use super::import::import;
use super::pages;
use super::shared::Store;
use crate::block_set::BlockSet;
use crate::device::{Device, DeviceError};
use crate::error::{Error, Result, Structure};
use crate::node::{BLOCKS_PER_LEAF, Span, cut, overlap};
use crate::settings::{Geometry, Settings, places};

const BLOCKS_AT_ONCE: u64 = 512;
const CHUNKS_PER_TURN: usize = 256;

/// What format 1's record table holds, which may include secrets.
#[must_use]
pub struct OldRecords(Vec<Place>);

impl OldRecords {
    /// For after the label is written, and before the store is opened.
    pub async fn erase(self, device: &impl Device) -> Result<()> {
        pages::erase(device, &self.0).await
    }
}

/// Moves no data, and reads the result back. The drive has format 1 until its label says otherwise,
/// which must come before the store is opened. `nonce` is random.
pub async fn convert<D: Device + Clone>(
    device: D,
    old: &BlobstoreArea,
    geometry: Geometry,
    nonce: u64,
) -> Result<OldRecords> {
    let (Contents { images, unused }, mut table) = read(&device, old).await?;
    let mut lent = BlockSet::default();
    let parts = unused.iter().map(|it| overlap(it, &places(old.records)));
    parts.for_each(|it| lent.insert_range(it));
    table.retain(|it| lent.within(*it..it + 1).next().is_none());
    let inside = |it| geometry.areas.iter().map(move |area| overlap(area, it));
    let unused: Vec<_> = (unused.iter().flat_map(inside).filter(|it| !it.is_empty())).collect();
    import(device.clone(), geometry.clone(), &unused, &images, nonce).await?;
    let loaded = Store::load_all(device, geometry, Settings::default()).await?;
    loaded.store.read_back(&images).await?;
    Ok(OldRecords(table))
}

/// Also returns the blocks of the record table that are not zeros.
async fn read(device: &impl Device, area: &BlobstoreArea) -> Result<(Contents, Vec<Place>)> {
    let first = places(area.blobstore).start;
    let superblock = read_range(device, first..first + 1).await?;
    let mut reader = Reader::new(area, &superblock[0])?;
    let (table, mut filled) = (places(area.records), Vec::new());
    for part in cut(0..table.end.saturating_sub(table.start), BLOCKS_AT_ONCE) {
        let part = table.start + part.start..table.start + part.end;
        let blocks = read_range(device, part.clone()).await?;
        let numbered = part.clone().zip(&blocks);
        filled.extend(numbered.filter_map(|(place, it)| (*it != [0; _]).then_some(place)));
        let entries = blocks.as_flattened().as_chunks().0;
        for (place, entry) in part.step_by(ENTRY_SIZE / PAGE_SIZE).zip(entries) {
            reader.add_entry(place, entry)?;
        }
    }
    for part in cut(reader.metadata(), BLOCKS_AT_ONCE) {
        for (place, page) in part.clone().zip(&read_range(device, part).await?) {
            reader.add_page(place, page);
        }
    }
    Ok((reader.finish()?, filled))
}

/// A block that cannot be read may hide a volume, so it fails the whole.
async fn read_range(device: &impl Device, range: std::ops::Range<u64>) -> Result<Vec<Page>> {
    let places = Vec::from_iter(range);
    let (mut blocks, mut result) = (vec![[0; PAGE_SIZE]; places.len()], Ok(()));
    let keep = |index: usize, page: Option<&Page>| match page {
        Some(page) => blocks[index] = *page,
        None => result = Err(DeviceError::Io),
    };
    pages::scan(device, &places, keep).await?;
    device.sleep(Duration::ZERO).await;
    Ok(result.map(|()| blocks)?)
}

impl<D: Device> Store<D> {
    async fn read_back(&self, images: &[ImportedImage]) -> Result<()> {
        let differs = Err(Error::Inconsistent(Structure::Catalog));
        for (image, id) in images.iter().zip((1..).map(ImageId)) {
            if image.kind == Kind::Deleted {
                continue;
            }
            if self.image(id)?.record != image.record {
                return differs;
            }
            for chunks in image.chunks.chunks(CHUNKS_PER_TURN) {
                for (leaf, place) in chunks {
                    let span = Span::new(leaf * BLOCKS_PER_LEAF, 1)?;
                    match self.map(id, &span).await?.entries[..] {
                        [Entry::Block(found)] if Some(found.place) == *place => {}
                        [Entry::Lost] if place.is_none() => {}
                        _ => return differs,
                    }
                }
                self.device.sleep(Duration::ZERO).await;
            }
        }
        Ok(())
    }
}
