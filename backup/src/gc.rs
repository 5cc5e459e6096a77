//! Removes a volume's objects that no backup needs, while others make and delete backups.
//!
//! A folder is listed before the records are. Whoever wrote an object in it has a record by then, so
//! the object is needed only if that attempt is open, or a table names it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};

use uuid::Uuid;

use crate::damage::DamageMarks;
use crate::history::{AttemptState, History};
use crate::layout::{self, Attempt, Folder, ObjectId, Stage};
use crate::table::{Root, Table};
use crate::{Bucket, Error, Result};

struct Collector<'a> {
    bucket: &'a Bucket,
    volume: Uuid,
    /// What has been read of records and root tables, which never change.
    parents: HashMap<Attempt, Option<Uuid>>,
    roots: HashMap<Attempt, (Root, Table)>,
}

impl Bucket {
    pub(crate) async fn collect_garbage(&self, volume: Uuid) -> Result<()> {
        let mut collector = Collector {
            bucket: self,
            volume,
            parents: HashMap::new(),
            roots: HashMap::new(),
        };
        let history = self.stable_history(volume).await?;
        let retained = collector.retained(&history).await?;
        let mut damage = None;
        let marks = self.marks_of(volume).await?;
        let names = self.folders(&layout::data_of(volume)).await?;
        let mut folders = marks.folders.clone();
        folders.extend(names.iter().filter_map(|it| Folder::named(it)));
        // Root tables go last, since they lead to the others.
        for folder in folders.into_iter().rev() {
            damage = collector.clear(folder, &marks).await?.or(damage);
        }
        damage.map_or(Ok(()), Err)?;
        let mut gone = history.in_state(AttemptState::Gone);
        gone.retain(|attempt| !retained.contains(attempt));
        // The `gone` record is the last, so that an interruption brings no backup back.
        for stage in Stage::ALL {
            let keys = gone.iter().map(|it| it.key(stage)).collect();
            self.remove(keys).await?;
        }
        Ok(())
    }
}

impl Collector<'_> {
    /// The finished backups whose objects must stay: those that are listed, and open ones' parents.
    async fn retained(&mut self, history: &History) -> Result<BTreeSet<Attempt>> {
        let (mut parents, mut any) = (HashSet::new(), false);
        for attempt in history.in_state(AttemptState::Open) {
            if let Entry::Vacant(entry) = self.parents.entry(attempt) {
                match self.bucket.begun(attempt).await {
                    Ok(begun) => drop(entry.insert(begun.parent)),
                    Err(error) if error.is_damage() => any = true,
                    Err(error) => return Err(error),
                }
            }
            parents.extend(self.parents.get(&attempt).copied().flatten());
        }
        let retained = history.attempts().filter(|(attempt, state)| {
            let is_wanted = *state != AttemptState::Gone || any || parents.contains(&attempt.id);
            is_wanted && history.has_finished(*attempt)
        });
        Ok(retained.map(|(attempt, _)| attempt).collect())
    }

    /// Gives the damage that hides what a backup needs, if there is any. Then nothing goes.
    async fn clear(&mut self, folder: Folder, marks: &DamageMarks<'_>) -> Result<Option<Error>> {
        let present = self.bucket.ids_in(&folder.path(self.volume)).await?;
        let marked = marks.ids_in(folder).await?;
        let mut history = self.bucket.stable_history(self.volume).await?;
        loop {
            let (needed, unread) = self.needed(folder, &history).await?;
            // Another garbage collection may have removed a table, since what needed it has changed.
            if !unread.is_empty() {
                let now = self.bucket.stable_history(self.volume).await?;
                if now != history {
                    history = now;
                    continue;
                }
            }
            // A backup that is not listed as complete may have lost its objects long ago.
            let matters = |(attempt, cause): &(Attempt, Error)| {
                history.state(*attempt) == AttemptState::Complete || !cause.is_missing_object()
            };
            if let Some((attempt, cause)) = unread.into_iter().find(matters) {
                let (backup, cause) = (attempt.id, Box::new(cause));
                return Ok(Some(Error::GcBlocked { backup, cause }));
            }
            let open = history.in_state(AttemptState::Open);
            let is_garbage =
                |it: &&ObjectId| !needed.contains(it) && open.iter().all(|by| by.tag != it.tag);
            let spare = present.iter().filter(is_garbage);
            let keys = spare.map(|it| folder.key(self.volume, *it)).collect();
            self.bucket.remove(keys).await?;
            let marks: Vec<_> = marked.iter().filter(is_garbage).copied().collect();
            return (self.bucket.unmark(self.volume, folder, &marks).await).map(|()| None);
        }
    }

    /// What tables name in the folder, and the backups whose tables cannot be read.
    async fn needed(
        &mut self,
        folder: Folder,
        history: &History,
    ) -> Result<(HashSet<ObjectId>, Vec<(Attempt, Error)>)> {
        let (mut needed, mut unread) = (HashSet::new(), Vec::new());
        let mut read = HashSet::new();
        for attempt in self.retained(history).await? {
            match self.collect(attempt, folder, &mut read, &mut needed).await {
                Err(cause) if cause.is_damage() => unread.push((attempt, cause)),
                marked => marked?,
            }
        }
        needed.extend(read);
        Ok((needed, unread))
    }

    /// Backups often share a table, which is `read` only once.
    async fn collect(
        &mut self,
        attempt: Attempt,
        folder: Folder,
        read: &mut HashSet<ObjectId>,
        needed: &mut HashSet<ObjectId>,
    ) -> Result<()> {
        let (root, pages) = match self.roots.entry(attempt) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let root = self.bucket.done(attempt).await?.root();
                entry.insert((root, self.bucket.pages(root).await?))
            }
        };
        match folder {
            Folder::Root => drop(needed.insert(root.object)),
            Folder::Page(page) => {
                let table = pages.get(&page).map(|it| it.object);
                if let Some(table) = table.filter(|it| !read.contains(it)) {
                    let chunks = self.bucket.chunks(*root, page, table).await?;
                    needed.extend(chunks.values().map(|it| it.object));
                    read.insert(table);
                }
            }
        }
        Ok(())
    }
}
