//! What each image may hold, going only by what the store has answered. Times are ticks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use davit_format::store::Page;
use davit_store::{ImageId, Kind, PAGE_SIZE};

/// The tick at which a write began, or 0 for zeros.
pub type Value = u64;

#[derive(Default)]
pub struct Model {
    pub images: BTreeMap<ImageId, Image>,
    /// It may or may not have been carried out.
    pub command: Option<Command>,
    /// The blocks of each write.
    pub writes: BTreeMap<Value, Range<u64>>,
    /// Whether a cache may have been lost since the images were last read back.
    pub may_have_lost: bool,
    /// The leaves in which reads have failed.
    pub damaged_leaves: BTreeSet<u64>,
    /// Whether a snapshot may have been deleted while it had several children.
    pub has_hidden_trees: bool,
    pub last_command: u64,
}

#[derive(Clone)]
pub struct Image {
    pub kind: Kind,
    pub record: Vec<u8>,
    pub losses: u64,
    pub blocks: BTreeMap<u64, Vec<Version>>,
    /// What was answered before this is durable.
    pub flushed_at: u64,
    /// What was written after this is the volume's own.
    pub shared_at: u64,
    /// Until it has been read back, an image may be as it was at any time from this on.
    pub unsettled: Option<u64>,
    /// The requests in flight.
    pub users: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Version {
    pub value: Value,
    pub answered: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Command {
    pub action: Action,
    /// It is unique, and so tells whether the command was carried out.
    pub record: Vec<u8>,
    pub sent: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Create(Option<ImageId>),
    Snapshot(ImageId),
    Revert(ImageId, ImageId),
    Update(ImageId),
    Delete(ImageId),
}

const ZEROS: Version = Version {
    value: 0,
    answered: Some(0),
};

impl Image {
    pub fn new(kind: Kind, record: Vec<u8>, now: u64) -> Self {
        Self {
            kind,
            record,
            losses: 0,
            blocks: BTreeMap::new(),
            flushed_at: now,
            shared_at: now,
            unsettled: None,
            users: 0,
        }
    }

    pub fn versions(&self, block: u64) -> &[Version] {
        self.blocks.get(&block).map_or(&[ZEROS], |it| it)
    }

    pub fn value(&self, block: u64) -> Value {
        self.versions(block).last().unwrap().value
    }

    pub fn is_changing(&self, blocks: Range<u64>) -> bool {
        (self.blocks.range(blocks)).any(|(_, it)| it.last().unwrap().answered.is_none())
    }

    pub fn begin(&mut self, block: u64, value: Value) {
        let answered = None;
        let versions = self.blocks.entry(block).or_insert_with(|| vec![ZEROS]);
        versions.push(Version { value, answered });
    }

    /// Without a time, the change has failed.
    pub fn end(&mut self, block: u64, answered: Option<u64>) {
        let versions = self.blocks.get_mut(&block).unwrap();
        match answered {
            Some(_) => versions.last_mut().unwrap().answered = answered,
            None => _ = versions.pop(),
        }
    }

    /// The index of the newest version with this value, unless another had replaced it by `time`.
    pub fn find(&self, block: u64, value: Value, time: u64) -> Option<usize> {
        let versions = self.versions(block);
        let is_earlier = |it: &Version| it.answered.is_some_and(|it| it < time);
        let oldest = versions.iter().rposition(is_earlier).unwrap_or(0);
        (versions.iter().rposition(|it| it.value == value)).filter(|index| *index >= oldest)
    }

    /// The blocks that are not zeros, with what tells each from every other on the drive.
    pub fn data(&self) -> BTreeSet<(u64, Value)> {
        let all = self.blocks.keys().map(|block| (*block, self.value(*block)));
        all.filter(|(_, value)| *value != 0).collect()
    }
}

impl Model {
    /// `id` is the one that the store has given to a new image.
    pub fn carry_out(
        &mut self,
        Command {
            action,
            record,
            sent,
        }: Command,
        id: ImageId,
        now: u64,
    ) {
        self.last_command = now;
        let blocks_of = |image| self.images[&image].blocks.clone();
        match action {
            Action::Create(origin) => {
                let mut volume = Image::new(Kind::Volume, record, now);
                volume.blocks = origin.map(blocks_of).unwrap_or_default();
                self.images.insert(id, volume);
            }
            Action::Snapshot(volume) => {
                let mut snapshot = Image::new(Kind::Snapshot, record, now);
                (snapshot.blocks, snapshot.unsettled) = (blocks_of(volume), Some(sent));
                self.images.insert(id, snapshot);
                let volume = self.images.get_mut(&volume).unwrap();
                (volume.shared_at, volume.flushed_at) = (now, volume.flushed_at.max(sent));
            }
            Action::Revert(volume, snapshot) => {
                let blocks = blocks_of(snapshot);
                let volume = self.images.get_mut(&volume).unwrap();
                (volume.blocks, volume.record) = (blocks, record);
                (volume.shared_at, volume.flushed_at) = (now, now);
            }
            Action::Update(image) => self.images.get_mut(&image).unwrap().record = record,
            Action::Delete(image) => _ = self.images.remove(&image),
        }
    }
}

/// Every sector tells the value and the block, so that a torn or misplaced one shows.
pub fn content(block: u64, value: Value) -> Page {
    let mut page = [0; PAGE_SIZE];
    for sector in page.chunks_mut(512).filter(|_| value != 0) {
        sector[..8].copy_from_slice(&value.to_le_bytes());
        sector[8..16].copy_from_slice(&block.to_le_bytes());
    }
    page
}

pub fn value_of(block: u64, page: &Page) -> Option<Value> {
    let value = u64::from_le_bytes(page.as_chunks().0[0]);
    (*page == content(block, value)).then_some(value)
}
