//! A drive with a volatile cache, and what else a node stores.

use std::ops::Range;

use davit_mirror::{
    DriveError, Extent, Output, PersistedState, REGION_SIZE, Region, RegionSet, Search,
    StartupState, Step, View, Write,
};
use davit_types::membership::SnapshotId;
use fastrand::Rng;

use crate::violation::Violation;

/// Two to a region, so that a copy is wider than a write. A region is also the atomic unit.
pub const BLOCK: u64 = REGION_SIZE / 2;
pub const BLOCKS: usize = 8;

/// The number of the write that a block holds, or 0.
pub type Value = u32;
/// An extent's blocks.
pub type Data = [Value; 2];
pub type Content = [Value; BLOCKS];

pub fn blocks(extent: Extent) -> Range<usize> {
    let Range { start, end } = extent.bytes();
    (start / BLOCK) as usize..(end / BLOCK) as usize
}

pub struct Drive {
    pub state: PersistedState,
    pub bitmap: Option<RegionSet>,
    pub content: Content,
    pub snapshots: Vec<(SnapshotId, Content)>,
    pub full: bool,
    /// Every step fails.
    pub dead: bool,
    /// A block that cannot be read until it is written.
    pub bad_block: Option<usize>,
    durable: Content,
    /// Each is kept whole by a power cut, or not at all.
    cached: Vec<(Range<usize>, Data)>,
    clean: bool,
}

impl Drive {
    pub fn new(state: PersistedState, bitmap: Option<RegionSet>) -> Self {
        Self {
            state,
            bitmap,
            content: Content::default(),
            snapshots: Vec::new(),
            full: false,
            dead: false,
            bad_block: None,
            durable: Content::default(),
            cached: Vec::new(),
            clean: false,
        }
    }

    pub fn startup_state(&self) -> StartupState {
        StartupState {
            state: self.state.clone(),
            bitmap: self.bitmap.clone(),
            clean: self.clean,
            snapshots: self.snapshots.iter().map(|it| it.0).collect(),
        }
    }

    pub fn store(&mut self, state: PersistedState) {
        self.state = state;
        let is_obsolete = self.state.membership.obsolete_snapshots();
        self.snapshots.retain(|(id, _)| !is_obsolete(*id));
    }

    /// Any of the cached writes may be kept. A drive that had none may know that it has lost nothing.
    pub fn lose_power(&mut self, random: &mut Rng) {
        self.clean &= self.cached.is_empty() && random.bool();
        for (blocks, data) in self.cached.drain(..) {
            if random.u8(..3) == 0 {
                blocks
                    .zip(data)
                    .for_each(|(block, value)| self.durable[block] = value);
            }
        }
        self.content = self.durable;
    }

    pub fn repair(&mut self) {
        (self.full, self.dead, self.bad_block) = (false, false, None);
    }

    pub fn is_dirty(&self, block: usize) -> bool {
        let region = Region((block as u64 * BLOCK / REGION_SIZE) as u32);
        self.bitmap.as_ref().is_none_or(|it| it.contains(region))
    }

    pub fn snapshot(&self, id: SnapshotId) -> Option<Content> {
        self.snapshots.iter().find(|it| it.0 == id).map(|it| it.1)
    }

    pub fn check_bounds(&self, step: &Step<Data>) -> Result<(), Violation> {
        match step {
            Step::Read { extent, .. } | Step::Write(Write { extent, .. })
                if extent.bytes().end > self.state.membership.size =>
            {
                Err(Violation::PastEndOfLeg)
            }
            _ => Ok(()),
        }
    }

    pub fn apply(&mut self, step: &Step<Data>) -> Result<Output<Data>, DriveError> {
        match step {
            _ if self.dead => return Err(DriveError::Io),
            Step::Read { extent, view, .. } => return self.read(*extent, *view).map(Output::Data),
            Step::FindChange(search) => return self.find_change(*search).map(Output::Change),
            Step::Write(_) if self.full => return Err(DriveError::Full),
            Step::Write(write) => self.write(write),
            Step::Flush => self.flush(),
            Step::SetBits(regions) => self
                .bitmap
                .get_or_insert_default()
                .insert_all(regions.clone()),
            Step::ClearBits(regions) => self.bitmap.iter_mut().for_each(|it| it.subtract(regions)),
            Step::RecordClean => self.clean = true,
            Step::Snapshot(id) => {
                self.flush();
                self.snapshots.retain(|it| it.0 != *id);
                self.snapshots.push((*id, self.content));
            }
        }
        Ok(Output::None)
    }

    fn find_change(&self, Search { from, view, since }: Search) -> Result<Region, DriveError> {
        let snapshot = |id| self.snapshot(id).ok_or(DriveError::Io);
        let old = since.map_or(Ok(Content::default()), snapshot)?;
        let new = match view {
            View::Live => self.content,
            View::Snapshot(id) => snapshot(id)?,
        };
        let mut later = (from.start() / BLOCK) as usize..BLOCKS;
        let changed = later.find(|block| old[*block] != new[*block]);
        Ok(changed.map_or(Region(u32::MAX), |it| Region::at(it as u64 * BLOCK)))
    }

    fn read(&self, extent: Extent, view: View) -> Result<Data, DriveError> {
        let content = match view {
            View::Live
                if self
                    .bad_block
                    .is_some_and(|bad| blocks(extent).contains(&bad)) =>
            {
                return Err(DriveError::Io);
            }
            View::Live => self.content,
            View::Snapshot(id) => self.snapshot(id).ok_or(DriveError::Io)?,
        };
        let (mut data, values) = (Data::default(), &content[blocks(extent)]);
        data[..values.len()].copy_from_slice(values);
        Ok(data)
    }

    fn write(&mut self, write: &Write<Data>) {
        let blocks = blocks(write.extent);
        for (block, value) in blocks.clone().zip(write.data) {
            self.content[block] = value;
            self.bad_block.take_if(|bad| *bad == block);
            self.cached
                .extend((!write.atomic).then_some((block..block + 1, [value; 2])));
        }
        self.cached
            .extend(write.atomic.then_some((blocks.clone(), write.data)));
        // Earlier writes to the region become durable too, or they would be torn.
        if write.durable {
            let region = blocks.start / 2 * 2..blocks.start / 2 * 2 + 2;
            self.durable[region.clone()].copy_from_slice(&self.content[region.clone()]);
            self.cached.retain(|it| !region.contains(&it.0.start));
        }
    }

    fn flush(&mut self) {
        self.durable = self.content;
        self.cached.clear();
    }
}
