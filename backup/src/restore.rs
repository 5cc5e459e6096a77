//! Reading a backup, to restore it or only to check it.

use std::collections::HashSet;

use bytes::Bytes;
use davit_api::backup::Backup;
use davit_api::chunks::{CHUNK_SIZE, ChunkState};
use davit_api::{Problem, Progress};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use uuid::Uuid;

use crate::damage::DamageMarks;
use crate::error::readable;
use crate::history::AttemptState;
use crate::layout::{Attempt, Folder, ObjectId, Stage};
use crate::record::Done;
use crate::table::{self, Entry};
use crate::{
    BackupMetadata, Bucket, Error, IN_FLIGHT, ObjectError, OnProgress, Result, Sink, Source, object,
};

/// A finished backup.
pub struct StoredBackup {
    bucket: Bucket,
    attempt: Attempt,
    done: Done,
    /// The chunks that an earlier restore has written.
    arrived: HashSet<u64>,
}

/// What reading a folder's objects has shown.
struct Findings {
    folder: Folder,
    /// The marks that the folder had before.
    marked: HashSet<ObjectId>,
    /// Marked objects that are intact again.
    repaired: Vec<ObjectId>,
    bad: Vec<(ObjectId, Error)>,
}

impl Findings {
    /// Damage gives `None`.
    fn note<T>(&mut self, object: ObjectId, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(read) => {
                self.repaired.extend(self.marked.get(&object));
                Ok(Some(read))
            }
            Err(error) if error.is_damage() => {
                self.bad.push((object, error));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OnDamage {
    Stop,
    Continue,
}

struct Discard;

impl Sink for Discard {
    async fn write(&self, _: u64, _: Bytes) -> Result<(), Problem> {
        Ok(())
    }
}

impl Bucket {
    pub async fn open(&self, id: Uuid) -> Result<StoredBackup> {
        let history = self.history(None).await?;
        let find = |state| history.find(id, state);
        let Some(attempt) = find(AttemptState::Complete).or(find(AttemptState::Orphaned)) else {
            let open = find(AttemptState::Open).ok_or(Error::NotFound(id))?;
            let lack = self.object_error(&open.key(Stage::Done), ObjectError::Missing);
            return Err(Error::Unfinished(Box::new(lack)));
        };
        Ok(StoredBackup {
            bucket: self.clone(),
            attempt,
            done: self.listed_done(attempt).await?,
            arrived: HashSet::new(),
        })
    }
}

impl StoredBackup {
    pub fn metadata(&self) -> &BackupMetadata {
        &self.done.metadata
    }

    /// Reads and checks every object, and marks all that are bad.
    pub async fn verify(&self, on_progress: OnProgress<'_>) -> Result<Backup> {
        self.copy(&Discard, on_progress, OnDamage::Continue).await?;
        match self.bucket.begun(self.attempt).await {
            Err(error) if error.is_missing_object() && self.is_deleted().await? => {
                Err(Error::Deleted(self.attempt.id))
            }
            begun => begun.map(|_| self.done.describe(self.attempt.id)),
        }
    }

    /// The sink gets no chunk that has not passed its check. It marks the first bad object.
    pub async fn restore(&self, sink: &impl Sink, on_progress: OnProgress<'_>) -> Result<()> {
        self.copy(sink, on_progress, OnDamage::Stop).await
    }

    /// Has [`Self::restore`] leave out the chunks that `partial` has right. That is a snapshot of a
    /// sink whose restore of this backup was interrupted.
    pub async fn resume_from(&mut self, partial: &impl Source) -> Result<()> {
        let root = self.done.root();
        // Damage is left for the restore to report.
        for (page, table) in readable(self.bucket.pages(root).await)?.unwrap_or_default() {
            let chunks = table::chunks(page, root.size);
            let states = chunks.clone().zip(partial.diff(chunks, None).await?);
            let written = states.filter(|(_, state)| *state != ChunkState::Empty);
            let written: Vec<_> = written.map(|(chunk, _)| chunk).collect();
            if written.is_empty() {
                continue;
            }
            let entries = readable(self.bucket.chunks(root, page, table.object).await)?;
            let entries = entries.unwrap_or_default();
            for chunk in written {
                let content = partial.read(chunk).await?;
                let digest = spawn_blocking(move || object::digest(&content)).await?;
                if entries
                    .get(&chunk)
                    .is_some_and(|it| it.object.digest == digest)
                {
                    self.arrived.insert(chunk);
                }
            }
        }
        Ok(())
    }

    async fn is_deleted(&self) -> Result<bool> {
        Ok(self.bucket.state(self.attempt).await? == AttemptState::Gone)
    }

    async fn copy(
        &self,
        sink: &impl Sink,
        on_progress: OnProgress<'_>,
        then: OnDamage,
    ) -> Result<()> {
        let (root, total) = (self.done.root(), self.done.used);
        let mut progress = Progress {
            done: (self.arrived.len() * CHUNK_SIZE) as u64,
            total,
        };
        on_progress(progress)?;
        let marks = self.bucket.marks_of(root.volume).await?;
        let mut findings = findings_in(Folder::Root, &marks).await?;
        let pages = findings.note(root.object, self.bucket.pages(root).await)?;
        let (mut count, mut first) = (findings.bad.len(), self.record(findings).await?);
        for (page, table) in pages.unwrap_or_default() {
            let mut findings = findings_in(Folder::Page(page), &marks).await?;
            let copied = async {
                let chunks = self.bucket.chunks(root, page, table.object).await;
                let mut chunks = findings.note(table.object, chunks)?.unwrap_or_default();
                chunks.retain(|chunk, _| !self.arrived.contains(chunk));
                let copy = |(chunk, Entry { object, .. })| {
                    let copied = self.copy_chunk(sink, Folder::Page(page), chunk, object);
                    copied.map(move |outcome| (object, outcome))
                };
                let mut copies = stream::iter(chunks).map(copy).buffer_unordered(IN_FLIGHT);
                while let Some((object, outcome)) = copies.next().await {
                    if findings.note(object, outcome)?.is_none() && then == OnDamage::Stop {
                        break;
                    }
                    progress.done += CHUNK_SIZE as u64;
                    on_progress(progress)?;
                }
                Ok::<_, Error>(())
            };
            let copied = copied.await;
            count += findings.bad.len();
            first = first.or(self.record(findings).await?);
            copied?;
            if first.is_some() && then == OnDamage::Stop {
                break;
            }
        }
        match (first, count.saturating_sub(1)) {
            (None, _) => Ok(()),
            (Some(only), 0) => Err(only),
            (Some(first), more) => Err(Error::SeveralDamaged {
                first: first.into(),
                more,
            }),
        }
    }

    /// Brings the marks up to date, and gives the first damage.
    async fn record(&self, findings: Findings) -> Result<Option<Error>> {
        let (bucket, volume, folder) = (&self.bucket, self.attempt.volume, findings.folder);
        // Credentials that may only read can still restore.
        if let Err(error) = bucket.unmark(volume, folder, &findings.repaired).await {
            tracing::warn!(%volume, %error, "objects that are intact again stay marked");
        }
        let mut new: HashSet<_> = findings.bad.iter().map(|(object, _)| *object).collect();
        new.retain(|it| !findings.marked.contains(it));
        let Some((_, damage)) = findings.bad.into_iter().next() else {
            return Ok(None);
        };
        // What a deletion has taken is no damage.
        if self.is_deleted().await? {
            return Err(Error::Deleted(self.attempt.id));
        }
        let marks = stream::iter(new).map(|object| bucket.mark(volume, folder, object));
        if let Err(cause) = marks.buffer_unordered(IN_FLIGHT).try_collect::<()>().await {
            let (damage, cause) = (damage.into(), Box::new(cause));
            return Err(Error::Unmarked { damage, cause });
        }
        // A deletion's garbage collection may have ended before the marks arrived.
        if self.is_deleted().await? {
            bucket.try_collect_garbage(volume).await;
        }
        Ok(Some(damage))
    }

    async fn copy_chunk(
        &self,
        sink: &impl Sink,
        folder: Folder,
        chunk: u64,
        object: ObjectId,
    ) -> Result<()> {
        let volume = self.attempt.volume;
        let content = self.bucket.fetch(volume, folder, object).await?;
        if content.len() != CHUNK_SIZE {
            return Err(self.bucket.malformed(&folder.key(volume, object)));
        }
        Ok(sink.write(chunk, content).await?)
    }
}

async fn findings_in(folder: Folder, marks: &DamageMarks<'_>) -> Result<Findings> {
    Ok(Findings {
        folder,
        marked: marks.ids_in(folder).await?,
        repaired: Vec::new(),
        bad: Vec::new(),
    })
}
