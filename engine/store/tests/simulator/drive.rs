//! A drive that is as bad as `davit_store::Device` allows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use davit_format::store::{LogPage, Page, Root};
use davit_store::{Device, DeviceError, PAGE_SIZE, Place, Run, Transfer};
use futures_util::future::join_all;

use crate::profile::Damage;
use crate::world::{Stop, World};

const SECTOR: usize = 512;
const GARBAGE: Page = [0xdb; PAGE_SIZE];

#[derive(Default)]
pub struct Medium {
    /// What reads see.
    current: BTreeMap<Place, Rc<Page>>,
    durable: BTreeMap<Place, Rc<Page>>,
    /// The oldest first, each with the tick at which it completed.
    cache: Vec<(u64, Place, Rc<Page>)>,
    /// By the tick at which they were sent.
    in_flight: BTreeMap<u64, Vec<(Place, Rc<Page>)>>,
    /// Those of a killed process.
    late: Vec<(Place, Rc<Page>)>,
    /// The places of all writes, in order.
    landed: Vec<Place>,
    unreadable: BTreeSet<Place>,
    /// These have failed a read once, and do not again.
    flaky: BTreeSet<Place>,
    backed: BTreeSet<Place>,
}

#[derive(Clone)]
pub struct Drive(pub Rc<World>);

impl Medium {
    pub fn put(&mut self, place: Place, page: Rc<Page>) {
        self.current.insert(place, Rc::clone(&page));
        self.durable.insert(place, page);
    }

    fn get(&self, place: Place) -> &Page {
        self.current.get(&place).map_or(&GARBAGE, |page| page)
    }

    fn land(&mut self, world: &World, place: Place, page: Rc<Page>) {
        self.unreadable.remove(&place);
        self.landed.push(place);
        if !world.profile.has_cache {
            return self.put(place, page);
        }
        self.current.insert(place, Rc::clone(&page));
        self.cache.push((world.scheduler.tick(), place, page));
    }

    /// Returns whether a sparse file has room for the blocks.
    fn back(&mut self, world: &World, places: impl Iterator<Item = Place>) -> bool {
        let Some(limit) = world.profile.backing else {
            return true;
        };
        let log_end = world.profile.geometry.log.end;
        let missing: Vec<_> = places
            .filter(|it| *it >= log_end && !self.backed.contains(it))
            .collect();
        let has_room = self.backed.len() + missing.len() <= limit;
        self.backed.extend(missing.into_iter().filter(|_| has_room));
        has_room
    }

    /// Each write in flight lands whole, in part, or not at all.
    pub fn kill(&mut self, world: &World) {
        for (place, page) in std::mem::take(&mut self.in_flight).into_values().flatten() {
            if world.profile.lands_late {
                self.late.push((place, page));
            } else if let Some(page) = what_lands(world, self.get(place), page) {
                self.land(world, place, page);
            }
        }
    }

    pub fn lose_cache(&mut self, world: &World) {
        for (_, place, page) in std::mem::take(&mut self.cache) {
            let old = self.durable.get(&place).map_or(&GARBAGE, |page| page);
            if let Some(page) = what_lands(world, old, page) {
                self.durable.insert(place, page);
            }
        }
        self.current = self.durable.clone();
    }

    pub fn damage(&mut self, world: &World, damage: Damage) -> Option<()> {
        let log = &world.profile.geometry.log;
        // The few blocks that matter most would seldom be hit by chance.
        let place = match (damage, world.number(..6)) {
            (Damage::LogPage, _) => self.buried_log_page(world)?,
            (Damage::LastLogPage, _) => self.log_pages(world).last()?.1,
            (_, 0) => world.pick(world.profile.geometry.roots)?,
            (_, 1) => world.pick(self.log_pages(world).iter().rev().take(4).map(|it| it.1))?,
            (_, 2 | 3) => world.pick(self.landed.iter().rev().take(30).copied())?,
            _ => world.pick(self.current.range(log.end..).map(|(place, _)| *place))?,
        };
        world.trace(format_args!("{damage:?} at {place}"));
        let mut page = *self.get(place);
        match damage {
            Damage::Unreadable => _ = self.unreadable.insert(place),
            Damage::LastLogPage => self.unreadable.extend([place, place ^ 1]),
            Damage::Misdirected => page = **world.pick(self.current.values())?,
            Damage::Rot => page[world.number(..64) as usize] ^= 1 << world.number(..8),
            Damage::LogPage => {
                page = GARBAGE;
                self.put(place ^ 1, Rc::new(page));
            }
        }
        if !self.unreadable.contains(&place) {
            self.cache.retain(|it| it.1 != place);
            self.put(place, Rc::new(page));
        }
        Some(())
    }

    /// The number and place of each copy, and how many pages it says are durable.
    fn log_pages(&self, world: &World) -> BTreeSet<(u64, Place, u64)> {
        let pages = self.durable.range(world.profile.geometry.log.clone());
        let found = pages.filter_map(|(place, page)| Some((*place, LogPage::decode(page).ok()?.0)));
        found
            .map(|(place, it)| (it.number, place, it.durable_pages))
            .collect()
    }

    /// Only a later page can tell that a page is missing.
    fn buried_log_page(&self, world: &World) -> Option<Place> {
        let first = Root::decode(self.durable.get(&world.profile.geometry.roots[0])?)
            .ok()?
            .log
            .page;
        let pages = self.log_pages(world);
        let (.., last) = pages.last()?;
        world.pick(
            pages
                .iter()
                .filter(|it| (first..*last).contains(&it.0))
                .map(|it| it.1),
        )
    }
}

fn what_lands(world: &World, old: &Page, new: Rc<Page>) -> Option<Rc<Page>> {
    if !world.happens(world.profile.kept_writes) {
        return None;
    }
    if !world.happens(100) {
        return Some(new);
    }
    let mut torn = *old;
    for (torn, new) in torn.chunks_mut(SECTOR).zip(new.chunks(SECTOR)) {
        if world.happens(500) {
            torn.copy_from_slice(new);
        }
    }
    Some(Rc::new(torn))
}

impl Drive {
    async fn wait(&self) {
        let world = &self.0;
        let longest = if world.happens(world.profile.slow_requests) {
            5000
        } else {
            40
        };
        world.scheduler.sleep(world.number(..longest)).await;
    }

    fn errs(&self) -> bool {
        !self.0.is_calm.get() && self.0.happens(self.0.profile.errors)
    }

    async fn read_run(&self, run: &Run) -> Result<Vec<Option<Rc<Page>>>, DeviceError> {
        self.wait().await;
        if self.0.happens(self.0.profile.stalled_reads) {
            self.0.scheduler.sleep(self.0.number(..50_000)).await;
        }
        let (mut medium, places) = (self.0.medium.borrow_mut(), places(run));
        let is_unreadable = medium.unreadable.range(places.clone()).next().is_some();
        // A failure that repeats would be damage.
        if is_unreadable
            || (medium.flaky.is_empty() && self.errs() && medium.flaky.insert(run.place))
        {
            return Err(DeviceError::Io);
        }
        Ok(places.map(|it| medium.current.get(&it).cloned()).collect())
    }

    async fn write_pages(
        &self,
        pages: Vec<(Place, Rc<Page>)>,
        may_fail: bool,
    ) -> Result<(), DeviceError> {
        let world = &self.0;
        let sent = world.scheduler.tick();
        world.medium.borrow_mut().in_flight.insert(sent, pages);
        self.wait().await;
        let mut medium = world.medium.borrow_mut();
        let mut pages = medium.in_flight.remove(&sent).unwrap();
        let result = match may_fail && self.errs() {
            true => Err(DeviceError::Io),
            false => Ok(()),
        };
        if result.is_err() {
            world.has_erred.set(true);
            pages.retain(|_| world.happens(500));
        }
        if world.happens(20) {
            pages.extend(medium.late.pop());
        }
        for (place, page) in pages {
            medium.land(world, place, page);
        }
        result
    }
}

fn places(run: &Run) -> Range<Place> {
    run.place..run.place + run.blocks as u64
}

impl Transfer<Vec<u8>> for Drive {
    async fn read(&self, mut buffer: Vec<u8>, runs: &[Run]) -> (Result<(), DeviceError>, Vec<u8>) {
        let results = join_all(runs.iter().map(|run| self.read_run(run))).await;
        let copied = runs.iter().zip(results).try_for_each(|(run, pages)| {
            for (block, page) in buffer.as_chunks_mut().0[run.offset..]
                .iter_mut()
                .zip(pages?)
            {
                *block = *page.as_deref().unwrap_or(&GARBAGE);
            }
            Ok(())
        });
        (copied, buffer)
    }

    async fn write(&self, buffer: Vec<u8>, runs: &[Run]) -> (Result<(), DeviceError>, Vec<u8>) {
        if !self
            .0
            .medium
            .borrow_mut()
            .back(&self.0, runs.iter().flat_map(places))
        {
            return (Err(DeviceError::Full), buffer);
        }
        let write = |run: &Run| {
            let pages = buffer.as_chunks().0[run.offset..]
                .iter()
                .map(|it| Rc::new(*it));
            self.write_pages(places(run).zip(pages).collect(), true)
        };
        let results = join_all(runs.iter().map(write)).await;
        (results.into_iter().collect(), buffer)
    }
}

impl Device for Drive {
    type Buffer = Vec<u8>;

    async fn buffer(&self, blocks: usize) -> Result<Vec<u8>, DeviceError> {
        assert!(blocks <= davit_store::MAX_BUFFER_BLOCKS);
        Ok(vec![0xbf; blocks * PAGE_SIZE])
    }

    async fn flush(&self) -> Result<(), DeviceError> {
        let sent = self.0.scheduler.tick();
        self.wait().await;
        let Some(left) = self.0.flushes_left.get().checked_sub(1) else {
            self.0.outcome.borrow_mut().get_or_insert(Err(Stop::Failed));
            return std::future::pending().await;
        };
        self.0.flushes_left.set(left);
        let medium = &mut *self.0.medium.borrow_mut();
        let count = medium
            .cache
            .partition_point(|(completed, ..)| *completed < sent);
        let flushed = medium.cache.drain(..count);
        medium
            .durable
            .extend(flushed.map(|(_, place, page)| (place, page)));
        Ok(())
    }

    async fn reserve(&self, places: Range<Place>) -> Result<(), DeviceError> {
        self.wait().await;
        let has_room = self.0.medium.borrow_mut().back(&self.0, places);
        has_room.then_some(()).ok_or(DeviceError::Full)
    }

    async fn discard(&self, places: Range<Place>) {
        self.0.count("discards");
        let zeros = Rc::new([0; PAGE_SIZE]);
        let pages = places.clone().map(|place| (place, Rc::clone(&zeros)));
        if self.0.happens(500) {
            self.0.scheduler.sleep(self.0.number(..200_000)).await;
        }
        self.write_pages(pages.collect(), false).await.unwrap();
        self.0
            .medium
            .borrow_mut()
            .backed
            .retain(|it| !places.contains(it));
    }

    async fn sleep(&self, duration: Duration) {
        self.0.scheduler.sleep(duration.as_micros() as u64).await;
    }

    fn tail(&self) -> Option<&[AtomicU64]> {
        (self.0.profile.has_cache).then(|| &self.0.tails[self.0.host.get()][..])
    }
}
