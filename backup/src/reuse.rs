//! Whether a new backup may build on an object that is in the bucket already.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::backend::{ObjectInfo, Tier};
use crate::damage::DamageMarks;
use crate::layout::{Attempt, Folder, ObjectId};
use crate::table::Entry;
use crate::{Bucket, Error, ObjectError, Result};

/// Of this many backups that each build on the one before, one reads any chunk that they share.
pub const CHECK_CYCLE: u64 = 64;

pub fn is_due(chunk: u64, sequence: u64) -> bool {
    chunk % CHECK_CYCLE == sequence % CHECK_CYCLE
}

/// A folder, with what it held when an upload came to it.
pub struct Inventory<'a> {
    bucket: &'a Bucket,
    attempt: Attempt,
    pub folder: Folder,
    present: HashMap<ObjectId, ObjectInfo>,
    marked: HashSet<ObjectId>,
    /// Whether an object of the parent has turned out to be unusable.
    found_bad: AtomicBool,
}

impl<'a> Inventory<'a> {
    pub async fn take(
        bucket: &'a Bucket,
        attempt: Attempt,
        folder: Folder,
        marks: &DamageMarks<'_>,
    ) -> Result<Self> {
        let objects = bucket.inventory(&folder.path(attempt.volume)).await?;
        let named = |(name, listed): (String, _)| Some((ObjectId::named(&name)?, listed));
        Ok(Self {
            bucket,
            attempt,
            folder,
            present: objects.into_iter().filter_map(named).collect(),
            marked: marks.ids_in(folder).await?,
            found_bad: AtomicBool::new(false),
        })
    }

    /// The object with the size that it has now.
    pub fn entry(&self, object: ObjectId) -> Option<Entry> {
        let size = self
            .present
            .get(&object)?
            .size
            .try_into()
            .unwrap_or(u32::MAX);
        Some(Entry { object, size })
    }

    pub fn is_marked(&self, object: ObjectId) -> bool {
        self.marked.contains(&object)
    }

    pub fn found_bad(&self) -> bool {
        self.found_bad.load(Relaxed)
    }

    /// Gives the object if it is fit to be shared. It is read if `must_read`, or if its size is not
    /// the expected one.
    pub async fn check(&self, expected: Entry, must_read: bool) -> Result<Option<Entry>> {
        let (object, volume) = (expected.object, self.attempt.volume);
        let tier = self.present.get(&object).map(|it| it.tier);
        if self.is_marked(object) || tier == Some(Tier::Archived) {
            return Ok(None);
        }
        let key = self.folder.key(volume, object);
        let outcome = match self.entry(object) {
            None => Err(self.bucket.object_error(&key, ObjectError::Missing)),
            Some(found) if must_read || found.size != expected.size => {
                (self.bucket.fetch(volume, self.folder, object).await).map(|_| found)
            }
            Some(found) if tier == Some(Tier::Unknown) => match self.bucket.head(&key).await {
                // The others are asked about too, so this is no reason to read them all.
                Err(Error::Archived(_)) => return Ok(None),
                asked => asked.map(|()| found),
            },
            Some(found) => Ok(found),
        };
        self.record_damage(object, outcome).await
    }

    /// Turns a failure that is the object's own into `None`, and tells other hosts of damage.
    pub async fn record_damage<T>(
        &self,
        object: ObjectId,
        outcome: Result<T>,
    ) -> Result<Option<T>> {
        match outcome {
            // This attempt writes it again.
            Err(Error::Damaged { .. } | Error::Archived(_)) if object.tag == self.attempt.tag => {}
            Err(Error::Damaged { .. }) if self.is_marked(object) => {}
            Err(Error::Damaged { .. }) => {
                self.found_bad.store(true, Relaxed);
                (self.bucket.mark(self.attempt.volume, self.folder, object)).await?;
            }
            Err(Error::Archived(_)) => {
                let is_listed_so =
                    self.present.get(&object).map(|it| it.tier) != Some(Tier::Online);
                self.found_bad.fetch_or(!is_listed_so, Relaxed);
            }
            outcome => return outcome.map(Some),
        }
        Ok(None)
    }
}
