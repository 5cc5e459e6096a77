//! Finds and reads an image's blocks.

use davit_format::store::{Block, Checksum, Entry, ImageId, ImportedChecksums, Link, Page};
use smallvec::{SmallVec, smallvec};

use super::shared::Store;
use crate::device::{Device, DeviceError, Run, Transfer};
use crate::error::{Error, Result};
use crate::guard::Guard;
use crate::node::{Address, Node, Span};
use crate::state::ancestry::Ownership;

/// What a span of an image held at one moment.
pub struct Mapping {
    pub entries: SmallVec<[Entry; 2]>,
    pub ownership: Ownership,
    pub checkpoint: u64,
    imported: Link,
}

impl Mapping {
    fn fill(&mut self, span: &Span, changed: &[Option<Entry>], stored: impl Fn(usize) -> Entry) {
        let entries = span.slots.clone().zip(changed);
        (self.entries).extend(entries.map(|(slot, it)| it.unwrap_or_else(|| stored(slot))));
    }

    pub fn blocks(&self) -> impl Iterator<Item = (usize, Block)> {
        let entries = self.entries.iter().enumerate();
        entries.filter_map(|(index, entry)| Some((index, entry.block()?)))
    }
}

impl<D: Device> Store<D> {
    /// Fills the buffer from the block `first` on. It must not reach into the next MiB. After an
    /// error the buffer may hold anything.
    pub async fn read<B: AsMut<[u8]>>(
        &self,
        image: ImageId,
        first: u64,
        mut buffer: B,
    ) -> (Result<()>, B)
    where
        D: Transfer<B>,
    {
        self.note_request();
        loop {
            let mapping = match Span::of_bytes(first, buffer.as_mut()) {
                Ok(span) => self.map_for_reading(image, &span).await,
                Err(error) => Err(error),
            };
            let mapping = match mapping {
                Ok(mapping) => mapping,
                Err(error) => return (Err(error), buffer),
            };
            let runs = Run::join(mapping.blocks().map(|(index, it)| (index, it.place)));
            let mut result = Ok(());
            if !runs.is_empty() {
                (result, buffer) = Transfer::<B>::read(&self.device, buffer, &runs).await;
            }
            let result = match result {
                Ok(()) => verify(&mapping, first, buffer.as_mut()),
                Err(DeviceError::Gone) => return (Err(DeviceError::Gone.into()), buffer),
                Err(_) => Box::pin(self.read_singly(&mapping, first, buffer.as_mut())).await,
            };
            // A checkpoint may have freed a block meanwhile, and then the block may hold anything.
            let is_verified = mapping.blocks().all(|(_, it)| it.checksum.is_some());
            if (result.is_ok() && is_verified) || !self.has_freed_since(mapping.checkpoint) {
                return (result, buffer);
            }
        }
    }

    /// Finds out which block the drive fails to read, if it still fails.
    async fn read_singly(&self, mapping: &Mapping, first: u64, bytes: &mut [u8]) -> Result<()> {
        let (indexes, places): (Vec<_>, Vec<_>) =
            mapping.blocks().map(|(i, it)| (i, it.place)).unzip();
        let (blocks, mut unreadable) = (bytes.as_chunks_mut().0, Vec::new());
        let copy = |index: usize, page: Option<&Page>| match page {
            Some(page) => blocks[indexes[index]] = *page,
            None => unreadable.push(first + indexes[index] as u64),
        };
        super::pages::scan(&self.device, &places, copy).await?;
        match unreadable.into_iter().min() {
            Some(block) => Err(Error::Damaged(block)),
            None => verify(mapping, first, bytes),
        }
    }

    /// An entry is lost also if a checkpoint has freed its leaf meanwhile.
    pub(super) async fn map(&self, image: ImageId, span: &Span) -> Result<Mapping> {
        let leaf = Address::leaf(span.leaf);
        let mut changed: SmallVec<[_; 2]> = smallvec![None; span.slots.len()];
        let (mut mapping, (link, at)) = {
            let state = self.sound()?;
            let (_, version) = state.images.find(image)?;
            let mut root = (state.images).layers(version, |it| it.overlay(span, &mut changed));
            if changed.iter().all(Option::is_some) {
                root = Link::HOLE;
            }
            let mut mapping = Mapping {
                entries: SmallVec::new(),
                ownership: state.images.ancestry(version, state.root.deletion).at(leaf),
                checkpoint: state.root.checkpoint,
                imported: state.root.imported.table,
            };
            let (link, at) = state.descend(root, Address::TOP, leaf);
            // A descent ends above the leaf only at a page that is not cached.
            match link.page().map(|key| state.cache.get(&key)) {
                None => mapping.fill(span, &changed, |it| Node::Implied(link.target).entry(it)),
                Some(Some(page)) => mapping.fill(span, &changed, |it| Entry::read(page, it)),
                Some(None) => {}
            }
            (mapping, (link, at))
        };
        if mapping.entries.is_empty() {
            let load = async { self.load(self.find_from(link, at, leaf).await?).await };
            let node = Box::pin(load).await?;
            mapping.fill(span, &changed, |slot| node.entry(slot));
        }
        Ok(mapping)
    }

    /// Like [`Self::map`], with the checksums that are known of format 1's blocks.
    pub(super) async fn map_for_reading(&self, image: ImageId, span: &Span) -> Result<Mapping> {
        let mut mapping = self.map(image, span).await?;
        if mapping.imported != Link::HOLE {
            Box::pin(self.add_imported_checksums(&mut mapping)).await?;
        }
        Ok(mapping)
    }

    async fn add_imported_checksums(&self, mapping: &mut Mapping) -> Result<()> {
        for entry in &mut mapping.entries {
            let Entry::Block(block @ Block { checksum: None, .. }) = entry else {
                continue;
            };
            let leaf = Address::leaf(block.place / ImportedChecksums::PER_LEAF);
            match self.find(mapping.imported, leaf).await?.1 {
                Node::Page(page) => block.checksum = ImportedChecksums::read(&page, block.place),
                Node::Implied(Entry::Hole) => {}
                _ => *entry = Entry::Lost,
            }
        }
        Ok(())
    }
}

/// Also fills in the holes.
fn verify(mapping: &Mapping, first: u64, bytes: &mut [u8]) -> Result<()> {
    let blocks = bytes.as_chunks_mut().0.iter_mut().zip(first..);
    for (entry, (bytes, number)) in mapping.entries.iter().zip(blocks) {
        match entry {
            Entry::Hole => *bytes = [0; _],
            Entry::Block(block) if is_sound(*block, bytes) => {}
            _ => return Err(Error::Damaged(number)),
        }
    }
    Ok(())
}

pub fn is_sound(block: Block, bytes: &Page) -> bool {
    Guard::VerifyData.allows(block.checksum.is_none_or(|it| it == Checksum::of(bytes)))
}
