//! Sweeps the free map for the supply, waits for space, and gives space back to the drive.

use std::ops::Range;
use std::time::Duration;

use davit_format::store::{Entry, PAGE_SIZE, Page, Place};

use super::shared::Store;
use crate::block_set::GROUP;
use crate::device::{Device, DeviceError};
use crate::error::{Error, Result};
use crate::guard::Guard;
use crate::node::{Address, Node, cut, push_range};
use crate::state::Space;
use crate::state::admission::{Demand, Grant, Shortage};
use crate::state::allocator::{DISCARD_UNIT, Stream};

/// How many blocks are looked at with the lock held.
const WINDOW: u64 = 2048;
const UNITS_PER_DISCARD: usize = 256;

/// What one look at the free map has claimed.
struct Claim {
    runs: Vec<Range<Place>>,
    /// Where to look next.
    end: Place,
}

impl<D: Device> Store<D> {
    pub fn space(&self) -> Space {
        self.state().space()
    }

    /// Once this many blocks are used, writes that need more fail.
    pub fn limit_fill(&self, blocks: Option<u64>) {
        self.state().fill_limit = blocks.unwrap_or(u64::MAX);
    }

    /// Replaces those of the [`Settings`](crate::Settings).
    pub fn limit_memory(&self, cache_pages: usize, change_memory: u64) {
        let mut state = self.state();
        state.cache.set_capacity(cache_pages as u64);
        (state.settings.cache_pages, state.settings.change_memory) = (cache_pages, change_memory);
        self.wake_jobs(&state);
        self.note_progress();
    }

    /// Adds the end of an enlarged drive. The next open must be given that area too.
    pub fn grow(&self, area: Range<Place>) -> Result<()> {
        let (mut state, mut geometry) = (self.sound()?, self.geometry.clone());
        geometry.areas.clone_from(&state.allocator.areas);
        push_range(&mut geometry.areas, area);
        geometry.validate()?;
        state.allocator.set_areas(geometry.areas);
        Ok(())
    }

    pub(super) async fn admit(&self, demand: Demand) -> Result<Grant> {
        loop {
            let lacks_capacity = {
                let mut state = self.sound()?;
                if state.waiting == 0
                    && let Ok(grant) = state.admit(demand)
                {
                    return Ok(grant);
                }
                let lacks_capacity = state.lacks_capacity(demand);
                state.waiting += usize::from(!lacks_capacity);
                lacks_capacity
            };
            if lacks_capacity {
                Box::pin(self.wait_for_deletion(demand)).await?;
                continue;
            }
            let granted = Box::pin(self.wait_for_space(demand)).await;
            self.state().waiting -= 1;
            if let Some(grant) = granted? {
                return Ok(grant);
            }
        }
    }

    /// It takes no turn, so overwrites and trims go on meanwhile.
    async fn wait_for_deletion(&self, demand: Demand) -> Result<()> {
        self.until(|state| match state.lacks_capacity(demand) {
            true if !state.is_deleting() => Err(Error::NoSpace),
            lacks => Ok((!lacks).then_some(())),
        })
        .await
    }

    /// `None` if the drive has become full.
    async fn wait_for_space(&self, demand: Demand) -> Result<Option<Grant>> {
        let _turn = self.turns.admission.lock().await;
        loop {
            // Either the grant, or how many blocks a sweep should look for.
            let outcome = self.until(|state| match state.admit(demand) {
                Ok(grant) => Ok(Some(Ok(Some(grant)))),
                Err(Shortage::Supply(missing)) if !state.allocator.is_exhausted(Stream::Small) => {
                    Ok(Some(Err(missing)))
                }
                Err(Shortage::Capacity) => Ok(Some(Ok(None))),
                Err(_) if !state.is_space_coming() && !state.has_outdated_catalog() => {
                    Err(Error::NoSpace)
                }
                Err(_) => {
                    state.is_compaction_asked |= !state.is_space_coming();
                    state.is_checkpoint_asked |= state.is_dirty() || state.is_compaction_asked;
                    self.jobs.checkpoint.notify_one();
                    Ok(None)
                }
            });
            match outcome.await? {
                Ok(grant) => return Ok(grant),
                Err(missing) => self.refill(missing).await?,
            }
        }
    }

    pub(super) fn end_unused_grant(&self, grant: Grant) {
        self.state().end_grant(grant, false);
        self.note_progress();
    }

    /// Brings both supplies up to their targets, and adds at least `least` blocks if there are any.
    pub(super) async fn refill(&self, least: u64) -> Result<()> {
        let _turn = self.turns.refill.lock().await;
        for (stream, least) in [(Stream::Small, least), (Stream::Large, 0)] {
            let wanted = self.sound()?.wanted(stream).max(least);
            // What is freed during the sweep may lie behind it.
            let frees = self.state().allocator.frees;
            if wanted > 0 && !self.sweep(stream, wanted).await? {
                self.state().allocator.supply_mut(stream).exhausted_at = Some(frees);
            }
        }
        self.note_progress();
        Ok(())
    }

    /// Goes once round the low part of the drive, and only then beyond. Returns whether it has found
    /// all that is wanted.
    async fn sweep(&self, stream: Stream, mut wanted: u64) -> Result<bool> {
        let (cursor, limit, mut end) = {
            let allocator = &self.state().allocator;
            (
                allocator.supply(stream).cursor,
                allocator.sweep_limit(),
                allocator.end(),
            )
        };
        let cursor = cursor.min(limit);
        for mut places in [cursor..limit, 0..cursor, limit..end] {
            let mut windows = 0..stream.longest_search();
            while wanted > 0
                && windows.next().is_some()
                && let Some(claim) = self
                    .claim(
                        places.start..places.end.min(end),
                        stream.shortest_run(),
                        wanted,
                    )
                    .await?
            {
                places.start = claim.end;
                if claim.end <= limit {
                    self.state().allocator.supply_mut(stream).cursor = claim.end;
                }
                let claimed: u64 = claim.runs.iter().map(|run| run.end - run.start).sum();
                let added = self.add_to_supply(stream, claim.runs).await?;
                wanted = wanted.saturating_sub(added);
                if added < claimed {
                    // The file system is full, and has given no room where nothing has been.
                    end = end.min(self.state().allocator.high_water.max(limit));
                }
            }
        }
        Ok(wanted == 0)
    }

    /// Claims about `most` free blocks at the start of `places`, in runs of at least `shortest`.
    async fn claim(&self, places: Range<Place>, shortest: u64, most: u64) -> Result<Option<Claim>> {
        loop {
            let (window, root) = {
                let state = self.sound()?;
                (state.allocator.first_window(&places), state.root)
            };
            let Some(mut window) = window else {
                return Ok(None);
            };
            let leaf = Address::leaf(window.start / GROUP);
            let (link, node) = self.find(root.free_map, leaf).await?;
            self.device.sleep(Duration::ZERO).await;
            let mut state = self.sound()?;
            if Guard::RecheckFreeMap.applies(state.root.checkpoint != root.checkpoint) {
                continue;
            }
            let mut runs = Vec::new();
            if GROUP.saturating_sub(link.count) >= shortest {
                window.end = window.end.min(window.start + WINDOW);
                runs = state.allocator.free_runs(window.clone(), &bitmap(&node));
            }
            let (mut claim, mut left) = (
                Claim {
                    runs: Vec::new(),
                    end: window.end,
                },
                most,
            );
            for run in runs.into_iter().filter(|it| it.end - it.start >= shortest) {
                let run = run.start..run.end.min(run.start + left.max(shortest));
                left = left.saturating_sub(run.end - run.start);
                state.allocator.claim(run.clone());
                claim.runs.push(run.clone());
                if left == 0 {
                    claim.end = run.end;
                    break;
                }
            }
            return Ok(Some(claim));
        }
    }

    /// Returns for how many of the blocks the drive has room.
    async fn add_to_supply(&self, stream: Stream, runs: Vec<Range<Place>>) -> Result<u64> {
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else {
            return Ok(0);
        };
        let has_room_for_all = self.reserve(first.start..last.end).await?;
        let runs = match has_room_for_all {
            true => runs,
            false => (runs.into_iter().flat_map(|run| cut(run, DISCARD_UNIT))).collect(),
        };
        let mut added = 0;
        for run in runs {
            if has_room_for_all || self.reserve(run.clone()).await? {
                added += run.end - run.start;
                self.state().allocator.add(stream, run);
            } else {
                self.state().allocator.unclaim(run);
            }
        }
        Ok(added)
    }

    async fn reserve(&self, places: Range<Place>) -> Result<bool> {
        match self.device.reserve(places).await {
            Err(DeviceError::Gone) => Err(self.fail(DeviceError::Gone.into())),
            result => Ok(Guard::ReserveBacking.allows(result.is_ok())),
        }
    }

    /// The supply is served first, since a file system may not give back what it gets.
    pub(super) async fn discard_freed(&self) -> Result<()> {
        self.refill(0).await?;
        while let Some(mut places) = self.next_to_discard()? {
            while let Some(claim) = self.claim(places.clone(), DISCARD_UNIT, WINDOW).await? {
                places.start = claim.end;
                for run in claim.runs {
                    self.discard(run).await;
                }
                self.pause_after_discard().await;
            }
        }
        Ok(())
    }

    async fn discard(&self, run: Range<Place>) {
        let units = run.start.next_multiple_of(DISCARD_UNIT)..run.end - run.end % DISCARD_UNIT;
        let release = || {
            let allocator = &mut self.state().allocator;
            allocator.unclaim(run.clone());
            allocator.expect_more();
        };
        if !Guard::HoldWhileDiscarding.is_on() {
            release();
            return self.device.discard(units).await;
        }
        if !units.is_empty() {
            self.device.discard(units).await;
        }
        release();
        self.note_progress();
    }

    fn next_to_discard(&self) -> Result<Option<Range<Place>>> {
        let mut state = self.sound()?;
        let (from, allocator) = (state.first_place_to_discard(), &mut state.allocator);
        if allocator.is_exhausted(Stream::Small) {
            return Ok(None);
        }
        let later = from.div_ceil(DISCARD_UNIT)..allocator.end();
        let mut runs = Vec::new();
        for unit in allocator.freed_units.within(later).take(UNITS_PER_DISCARD) {
            push_range(&mut runs, unit..unit + 1);
        }
        Ok(runs.into_iter().next().map(|units| {
            allocator.freed_units.remove_range(units.clone());
            units.start * DISCARD_UNIT..units.end * DISCARD_UNIT
        }))
    }
}

/// A leaf of the free map. One that cannot be read has no free block.
pub fn bitmap(node: &Node) -> Page {
    match node {
        Node::Page(page) => **page,
        Node::Implied(Entry::Hole) => [0; PAGE_SIZE],
        Node::Implied(_) | Node::Unreadable => [0xff; PAGE_SIZE],
    }
}
