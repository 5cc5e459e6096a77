//! The keys of a bucket's objects.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};
use uuid::Uuid;

pub const RECORDS: &str = "backups";
pub const MARKS: &str = "damaged";
/// Each page of this many chunks has its own table, and its own folder.
pub const PAGE: u64 = 1024;

pub type Digest = [u8; 32];

/// One try at making a backup, with all its resumptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attempt {
    pub volume: Uuid,
    pub id: Uuid,
    pub tag: Tag,
}

/// Part of every key that an attempt writes, so no other attempt ever writes that key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub [u8; 8]);

/// A record's kind. An attempt gains them in this order, and may skip `Done`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Begun,
    Done,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum Folder {
    /// For the tables of pages.
    #[strum(to_string = "root")]
    Root,
    /// For a page's chunks, and the tables of those.
    #[strum(to_string = "{0}")]
    Page(u64),
}

/// The name of a chunk or table in its folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct ObjectId {
    pub tag: Tag,
    pub digest: Digest,
}

impl Attempt {
    pub fn new(volume: Uuid, id: Uuid) -> Self {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let tag = Tag((high ^ low).to_be_bytes());
        Self { volume, id, tag }
    }

    pub fn key(self, stage: Stage) -> String {
        let Self { volume, id, tag } = self;
        format!("{RECORDS}/{volume}/{id}.{tag}.{stage}")
    }

    /// Reads a key back. What else lies in the bucket is not ours.
    pub fn of_key(key: &str) -> Option<(Self, Stage)> {
        let [_, volume, id, tag, suffix] = key.split(['/', '.']).collect::<Vec<_>>()[..] else {
            return None;
        };
        let attempt = Self {
            volume: volume.parse().ok()?,
            id: id.parse().ok()?,
            tag: Tag(from_hex(tag)?),
        };
        let stage = suffix.parse().ok()?;
        (attempt.key(stage) == key).then_some((attempt, stage))
    }
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Begun, Self::Done, Self::Gone];
}

pub fn data_of(volume: Uuid) -> String {
    format!("data/{volume}")
}

pub fn marks_of(volume: Uuid) -> String {
    format!("{MARKS}/{volume}")
}

impl Folder {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "root" => Some(Self::Root),
            number => number.parse().ok().map(Self::Page),
        }
    }

    pub fn path(self, volume: Uuid) -> String {
        format!("{}/{self}", data_of(volume))
    }

    /// Where the marks of its bad objects are.
    pub fn marks(self, volume: Uuid) -> String {
        format!("{}/{self}", marks_of(volume))
    }

    pub fn mark(self, volume: Uuid, object: ObjectId) -> String {
        format!("{}/{object}", self.marks(volume))
    }

    pub fn key(self, volume: Uuid, object: ObjectId) -> String {
        format!("{}/{object}", self.path(volume))
    }
}

impl ObjectId {
    pub fn named(name: &str) -> Option<Self> {
        let (tag, digest) = name.split_once('.')?;
        Some(Self {
            tag: Tag(from_hex(tag)?),
            digest: from_hex(digest)?,
        })
    }
}

impl FromStr for ObjectId {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::named(name).ok_or("it is no object's name")
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.tag, hex::encode(self.digest))
    }
}

fn from_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(text, &mut bytes).ok().map(|()| bytes)
}
