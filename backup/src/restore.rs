//! Reading a backup, to restore it or only to check it.

use bytes::Bytes;
use davit_api::backup::Backup;
use davit_api::chunks::CHUNK_SIZE;
use davit_api::{Problem, Progress};
use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use crate::history::Standing;
use crate::layout::{Attempt, Folder, Link, Stage};
use crate::record::Done;
use crate::{Bucket, Error, Flaw, IN_FLIGHT, Result, Sink, Subject, Watcher};

/// A finished backup.
pub struct Stored {
    bucket: Bucket,
    attempt: Attempt,
    done: Done,
}

struct Nowhere;

impl Sink for Nowhere {
    async fn write(&self, _: u64, _: Bytes) -> Result<(), Problem> {
        Ok(())
    }
}

impl Bucket {
    pub async fn open(&self, id: Uuid) -> Result<Stored> {
        let history = self.history(None).await?;
        let find = |standing| history.find(id, standing);
        let Some(attempt) = find(Standing::Whole).or(find(Standing::Doubtful)) else {
            let open = find(Standing::Open).ok_or(Error::NotFound(id))?;
            let lack = self.flawed(&open.key(Stage::Done), Flaw::Missing);
            return Err(Error::Unfinished(Box::new(lack)));
        };
        Ok(Stored {
            bucket: self.clone(),
            attempt,
            done: self.listed_done(attempt).await?,
        })
    }
}

impl Stored {
    pub fn subject(&self) -> &Subject {
        &self.done.subject
    }

    /// Reads and checks every object.
    pub async fn verify(&self, watcher: Watcher<'_>) -> Result<Backup> {
        self.restore(&Nowhere, watcher).await?;
        self.unless_deleted(self.bucket.begun(self.attempt).await)
            .await?;
        Ok(self.done.describe(self.attempt.id))
    }

    /// The sink gets no chunk that has not passed its check.
    pub async fn restore(&self, sink: &impl Sink, watcher: Watcher<'_>) -> Result<()> {
        self.unless_deleted(self.copy(sink, watcher).await).await
    }

    /// What a deletion has taken is no damage.
    async fn unless_deleted<T>(&self, outcome: Result<T>) -> Result<T> {
        match outcome {
            Err(error) if error.is_missing_object() && self.is_deleted().await? => {
                Err(Error::Deleted(self.attempt.id))
            }
            outcome => outcome,
        }
    }

    async fn is_deleted(&self) -> Result<bool> {
        Ok(self.bucket.standing(self.attempt).await? == Standing::Gone)
    }

    async fn copy(&self, sink: &impl Sink, watcher: Watcher<'_>) -> Result<()> {
        let total = self.done.used;
        let mut progress = Progress { done: 0, total };
        watcher(progress)?;
        for (page, link) in self.bucket.pages_of(&self.done).await? {
            let folder = Folder::Page(page);
            let chunks = self.bucket.table(self.subject().extent(), folder, link);
            let copy = |(chunk, link)| self.copy_chunk(sink, folder, chunk, link);
            let copies = stream::iter(chunks.await?).map(copy);
            let mut copies = copies.buffer_unordered(IN_FLIGHT);
            while copies.try_next().await?.is_some() {
                progress.done += CHUNK_SIZE as u64;
                watcher(progress)?;
            }
        }
        Ok(())
    }

    async fn copy_chunk(
        &self,
        sink: &impl Sink,
        folder: Folder,
        chunk: u64,
        link: Link,
    ) -> Result<()> {
        let volume = self.attempt.volume;
        let content = self.bucket.fetch(volume, folder, link).await?;
        if content.len() != CHUNK_SIZE {
            return Err((self.bucket).flawed(&folder.key(volume, link), Flaw::Malformed));
        }
        Ok(sink.write(chunk, content).await?)
    }
}
