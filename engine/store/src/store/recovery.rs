//! Opens a store: the root, the catalog, the top of the free map, and the log. It reads no image's
//! tree, so its time depends on neither the images' sizes nor their snapshots' depth.

use std::collections::BTreeSet;

use davit_format::FormatError;
use davit_format::store::{CatalogEntry, ImageId, Op, Root};

use super::pages::{self, all};
use super::replay::Stream;
use super::shared::Store;
use crate::block_set::GROUP;
use crate::device::Device;
use crate::error::{Error, Result, Structure};
use crate::guard::Guard;
use crate::node::{Address, MAX_BLOCKS, MAX_LEAVES, Node};
use crate::settings::{Geometry, Settings};
use crate::state::State;
use crate::state::images::Images;
use crate::state::log::Log;

const CATALOG_PAGES_AT_ONCE: usize = 32;
const LINKS_AT_ONCE: usize = 4096;

/// A store that has been read, and not written to.
pub struct Loaded<D> {
    pub store: Store<D>,
    pub stream: Stream,
    /// The volumes that may have lost writes which were answered.
    pub lost: BTreeSet<ImageId>,
    pub has_both_roots: bool,
}

impl<D: Device> Store<D> {
    /// `nonce` is random. Before the call, all I/O of earlier processes must have ended.
    pub async fn open(
        device: D,
        geometry: Geometry,
        settings: Settings,
        nonce: u64,
    ) -> Result<Self> {
        // What a killed process has left in the drive's cache must not go away once it is relied on.
        if Guard::FlushBeforeOpening.is_on() {
            device.flush().await?;
        }
        let Loaded {
            store,
            stream,
            lost,
            has_both_roots,
        } = Self::load_all(device, geometry, settings).await?;
        if Guard::RepairCopies.applies(!has_both_roots) {
            let root = store.state().root;
            store.write_roots(&root).await?;
        }
        if Guard::RepairCopies.applies(!stream.repairs.is_empty()) {
            let repairs = stream.repairs.iter().map(|(place, page)| (*place, &**page));
            pages::write(&store.device, &repairs.collect::<Vec<_>>()).await?;
            store.device.flush().await?;
        }
        store.state().log.nonce = nonce;
        if !stream.is_complete {
            store.begin_session(&stream, nonce)?;
        }
        store.count_losses(lost).await?;
        // Afterwards all that the store shows is durable, even what was never answered. The first
        // mark makes the end of the stream final, and the second confirms it.
        for _ in 0..2 {
            store.log_while_opening(&Op::Mark).await?;
        }
        Ok(store)
    }

    /// No earlier tail counts from here on.
    fn begin_session(&self, stream: &Stream, nonce: u64) -> Result<()> {
        // A tail that is new has the session 0.
        let session = nonce | 1;
        self.state().log.session = session;
        if let Some(tail) = self.tail()? {
            tail.reset(session, stream.paged, stream.unpaged());
        }
        Ok(())
    }

    /// The first page or root of a new session makes the end of the stream final, so it must have
    /// the losses too.
    async fn count_losses(&self, lost: BTreeSet<ImageId>) -> Result<()> {
        if lost.is_empty() {
            return Ok(());
        }
        let op = Op::Lost(Vec::from_iter(lost));
        if self.state().has_room_for(&op, op.encode()?.len()) {
            return self.log_while_opening(&op).await;
        }
        if Guard::CheckpointLosses.is_on() {
            let mut state = self.state();
            let end = state.log.end;
            state.images.apply(&op, end)?;
        }
        self.checkpoint().await
    }

    /// Nothing runs in the background yet, so this makes its own room.
    async fn log_while_opening(&self, op: &Op) -> Result<()> {
        let bytes = op.encode()?;
        while !self.state().has_room_for(op, bytes.len()) {
            self.checkpoint().await?;
            self.sync_all().await?;
        }
        let tail = self.tail()?;
        self.state().append(op, &bytes, tail)?;
        self.sync_all().await
    }

    pub(super) async fn load_all(
        device: D,
        geometry: Geometry,
        settings: Settings,
    ) -> Result<Loaded<D>> {
        geometry.validate()?;
        let (root, has_both_roots) = read_root(&device, &geometry).await?;
        let state = State::new(settings, root, geometry.areas.clone());
        let store = Self::new(device, geometry, state);
        let images = store.read_catalog(&root).await?;
        store.state().images = images;
        store.read_free_map(&root).await?;

        let mut stream = Stream::read(&store.device, &store.geometry, &root).await?;
        let tail = store.tail()?;
        tail.inspect(|tail| stream.add_tail(*tail));
        let cut = stream.verify(&store.device).await?;
        let lost = {
            let mut state = store.state();
            replay(&mut state, &stream)?;
            state.log = Log {
                store: root.store,
                session: stream.session,
                ring_pages: store.geometry.log_pages(),
                tail_bytes: tail.map_or(0, |it| it.capacity()),
                first_page: root.log.page,
                next_page: stream.next_page,
                previous: stream.previous,
                uncut: stream.unpaged().to_vec(),
                end: stream.end(),
                durable: stream.paged,
                last_write: stream.end(),
                ..Log::default()
            };
            let dropped = cut.filter(|_| Guard::ReportDroppedWrites.is_on());
            let mut lost = dropped.map(|it| it.volumes).unwrap_or_default();
            lost.extend(
                state
                    .images
                    .unflushed
                    .iter()
                    .filter(|_| !stream.is_complete),
            );
            lost
        };
        Ok(Loaded {
            store,
            stream,
            lost,
            has_both_roots,
        })
    }

    async fn read_catalog(&self, root: &Root) -> Result<Images> {
        if root.catalog.count > root.free_map.count.min(self.state().allocator.end()) {
            return Err(Error::Inconsistent(Structure::Catalog));
        }
        let (indexes, mut bytes) = (Vec::from_iter(0..root.catalog.count), Vec::new());
        for indexes in indexes.chunks(CATALOG_PAGES_AT_ONCE) {
            let find = |index: &u64| self.find(root.catalog, Address::leaf(*index));
            for (_, node) in all(indexes.iter().map(find)).await? {
                match node {
                    Node::Page(page) => bytes.extend(*page),
                    _ => return Err(Error::Unreadable(Structure::Catalog)),
                }
            }
        }
        Images::load(CatalogEntry::decode(&bytes)?, root.last)
    }

    /// Keeps the free map's own pages from being handed out.
    async fn read_free_map(&self, root: &Root) -> Result<()> {
        let groups = self.state().allocator.end().div_ceil(GROUP).min(MAX_LEAVES);
        let mut next = 0;
        while next < groups {
            let walk = self
                .walk_one(root.free_map, next..groups, LINKS_AT_ONCE)
                .await?;
            if walk.pairs.iter().any(|pair| pair.is_unreadable) {
                return Err(Error::Unreadable(Structure::FreeMap));
            }
            let allocator = &mut self.state().allocator;
            (allocator.taken).extend(walk.pairs.iter().flat_map(|pair| pair.old.places()));
            if let Some(last) = walk.leaves().last() {
                allocator.high_water = allocator.end().min((last.address.index + 1) * GROUP);
            }
            next = walk.end;
        }
        Ok(())
    }
}

/// Also says whether both copies have it.
async fn read_root(device: &impl Device, geometry: &Geometry) -> Result<(Root, bool)> {
    let mut roots = Vec::new();
    for page in pages::read_all(device, &geometry.roots)
        .await?
        .iter()
        .flatten()
    {
        match Root::decode(page) {
            Ok(root) => roots.push(root),
            Err(FormatError::Damaged) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let newest = roots.iter().max_by_key(|root| root.checkpoint);
    let root = *newest.ok_or(Error::Unreadable(Structure::Root))?;
    // No store lives long enough to count so far, and nothing that is added to these overflows.
    let counts = [root.checkpoint, root.log.page, root.log.position];
    if counts.iter().any(|it| *it > u64::MAX / 2) || root.last.0 > MAX_BLOCKS {
        return Err(Error::Inconsistent(Structure::Root));
    }
    Ok((root, roots == [root; 2]))
}

fn replay(state: &mut State, stream: &Stream) -> Result<()> {
    for op in stream.ops() {
        let (op, end) = op?;
        if let Op::Write { blocks, .. } = &op {
            let places = blocks.iter().map(|(place, _)| *place);
            let is_inside = |place| state.allocator.areas.iter().any(|it| it.contains(&place));
            if !places.clone().all(is_inside) {
                return Err(Error::Inconsistent(Structure::Log));
            }
            state.allocator.taken.extend(places);
        }
        let cost = state.images.apply(&op, end);
        state.open = state.open + cost.map_err(|_| Error::Inconsistent(Structure::Log))?;
    }
    let allocator = &mut state.allocator;
    let taken = allocator.taken.last().map_or(0, |it| it.saturating_add(1));
    allocator.high_water = allocator.high_water.max(taken).min(allocator.end());
    Ok(())
}
