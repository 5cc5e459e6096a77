//! A drive with a volatile cache, and what else a node stores.

use std::ops::Range;

use davit_mirror::{
    DriveError, Extent, PersistedState, REGION_SIZE, Region, RegionSet, StartupState, Step, View,
    Write,
};
use davit_types::membership::SnapshotId;
use fastrand::Rng;

use crate::violation::Violation;

/// Two to a region, so that a copy is wider than a write.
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
    cached: Vec<(usize, Value)>,
    same_boot: bool,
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
            same_boot: false,
        }
    }

    pub fn startup_state(&self) -> StartupState {
        StartupState {
            state: self.state.clone(),
            bitmap: self.bitmap.clone(),
            same_boot: self.same_boot,
            snapshots: self.snapshots.iter().map(|it| it.0).collect(),
        }
    }

    pub fn store(&mut self, state: PersistedState) {
        self.snapshots
            .retain(|(id, _)| !state.membership.is_obsolete(*id));
        self.state = state;
    }

    /// Each block keeps any one of the values that it had since it was last durable.
    pub fn lose_power(&mut self, random: &mut Rng) {
        for (block, value) in self.cached.drain(..) {
            if random.u8(..3) == 0 {
                self.durable[block] = value;
            }
        }
        (self.content, self.same_boot) = (self.durable, false);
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

    pub fn apply(&mut self, step: &Step<Data>) -> Result<Option<Data>, DriveError> {
        match step {
            _ if self.dead => return Err(DriveError::Io),
            Step::Read { extent, view } => return self.read(*extent, *view).map(Some),
            Step::Write(_) if self.full => return Err(DriveError::Full),
            Step::Write(Write {
                extent,
                data,
                durable,
            }) => {
                blocks(*extent)
                    .zip(*data)
                    .for_each(|(block, value)| self.write(block, value, *durable));
            }
            Step::Flush => self.flush(),
            Step::SetBits(regions) => self
                .bitmap
                .get_or_insert_default()
                .insert_all(regions.clone()),
            Step::ClearBits(regions) => self.bitmap.iter_mut().for_each(|it| it.subtract(regions)),
            Step::RecordBoot => self.same_boot = true,
            Step::Snapshot(id) => {
                self.flush();
                self.snapshots.retain(|it| it.0 != *id);
                self.snapshots.push((*id, self.content));
            }
        }
        Ok(None)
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

    fn write(&mut self, block: usize, value: Value, durable: bool) {
        self.content[block] = value;
        self.bad_block.take_if(|bad| *bad == block);
        if durable {
            self.durable[block] = value;
            self.cached.retain(|it| it.0 != block);
        } else {
            self.cached.push((block, value));
        }
    }

    fn flush(&mut self) {
        self.durable = self.content;
        self.cached.clear();
    }
}
