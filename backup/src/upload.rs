//! Sends the chunks that the bucket lacks, a page at a time, and then the tables that name them.

use std::future::ready;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use davit_api::Progress;
use davit_api::chunks::{CHUNK_SIZE, ChunkState};
use futures_util::{StreamExt, stream};
use tokio::task::spawn_blocking;
use uuid::Uuid;

use crate::history::AttemptState;
use crate::layout::{Attempt, Digest, Folder, ObjectId, PAGE};
use crate::record::Done;
use crate::reuse::{self, Inventory};
use crate::table::{self, Entry, Root, Table};
use crate::{BackupMetadata, Bucket, Error, IN_FLIGHT, OnProgress, Result, Source, object};

pub struct BackupRequest {
    /// Without an id, the caller must ensure that a node runs one backup of a volume at a time.
    pub id: Option<Uuid>,
    pub metadata: BackupMetadata,
    pub compress: bool,
    pub full: bool,
}

pub struct Upload<'a, S> {
    bucket: &'a Bucket,
    attempt: Attempt,
    request: &'a BackupRequest,
    source: &'a S,
    parent: Option<Root>,
    /// The parent's snapshot, if ours can be compared with that. It only saves reading.
    since: Option<Uuid>,
    sequence: u64,
    /// Whether every chunk that is shared is read first.
    checks_all: bool,
    sent: AtomicU64,
}

pub struct Uploaded {
    pub root: ObjectId,
    pub used: u64,
    pub sent: u64,
}

impl<'a, S: Source> Upload<'a, S> {
    pub fn new(
        bucket: &'a Bucket,
        attempt: Attempt,
        request: &'a BackupRequest,
        source: &'a S,
        parent: Option<Done>,
        sequence: u64,
    ) -> Self {
        let snapshot = parent.as_ref().map(|it| it.metadata.snapshot);
        Self {
            bucket,
            attempt,
            request,
            source,
            parent: parent.map(|it| it.root()),
            since: snapshot.filter(|it| source.can_compare_with(*it)),
            sequence,
            checks_all: false,
            sent: AtomicU64::new(0),
        }
    }

    /// Damage tends to cluster, so every object shared with a damaged parent is read first.
    pub async fn run(mut self, on_progress: OnProgress<'_>) -> Result<Uploaded> {
        self.checks_all = self.has_damaged_parent().await?;
        loop {
            let (uploaded, found_bad) = self.send_all(on_progress).await?;
            if self.checks_all || !(found_bad || self.has_damaged_parent().await?) {
                return Ok(uploaded);
            }
            self.checks_all = true;
        }
    }

    async fn has_damaged_parent(&self) -> Result<bool> {
        match self.parent {
            Some(root) => self.bucket.is_damaged(root).await,
            None => Ok(false),
        }
    }

    /// Also says whether an object of the parent has turned out to be unusable.
    async fn send_all(&self, on_progress: OnProgress<'_>) -> Result<(Uploaded, bool)> {
        let (mut progress, mut filled) = (Progress { done: 0, total: 0 }, Vec::new());
        let mut left = table::pages(self.request.metadata.size);
        while let Some(page) = left.next() {
            left.start = (self.source.skip_empty(left.start * PAGE).await / PAGE).max(left.start);
            let count = self.diff(page, None).await?.len();
            progress.total += (count * CHUNK_SIZE) as u64;
            filled.extend((count > 0).then_some(page));
            on_progress(progress)?;
        }
        let marks = self.bucket.marks_of(self.attempt.volume).await?;
        let roots = Inventory::take(self.bucket, self.attempt, Folder::Root, &marks).await?;
        let old_pages = match self.parent {
            Some(root) => (roots.record_damage(root.object, self.bucket.pages(root).await)).await?,
            None => None,
        };
        let old_pages = old_pages.unwrap_or_default();
        let (mut pages, mut used, mut found_bad) = (Table::new(), 0, false);
        for page in filled {
            let folder = Folder::Page(page);
            let folder = Inventory::take(self.bucket, self.attempt, folder, &marks).await?;
            let old_table = old_pages.get(&page).map(|it| it.object);
            let old = match self.parent.zip(old_table) {
                Some((root, object)) => {
                    let chunks = self.bucket.chunks(root, page, object).await;
                    folder.record_damage(object, chunks).await?
                }
                None => None,
            };
            let old_table = old_table.filter(|_| old.is_some());
            let old = old.unwrap_or_default();
            let chunks = (self.send_page(page, &folder, &old, &mut progress, on_progress)).await?;
            if !chunks.is_empty() {
                pages.insert(page, self.send_table(&folder, &chunks, old_table).await?);
                used += (chunks.len() * CHUNK_SIZE) as u64;
            }
            found_bad |= folder.found_bad();
            if self.bucket.state(self.attempt).await? == AttemptState::Gone {
                return Err(Error::Deleted(self.attempt.id));
            }
        }
        let uploaded = Uploaded {
            root: self.send_table(&roots, &pages, None).await?.object,
            used,
            sent: self.sent.load(Relaxed),
        };
        Ok((uploaded, found_bad))
    }

    /// The page's chunks that take space.
    async fn diff(&self, page: u64, since: Option<Uuid>) -> Result<Vec<(u64, ChunkState)>> {
        let chunks = table::chunks(page, self.request.metadata.size);
        let states = match self.source.diff(chunks.clone(), since).await {
            // The earlier snapshot may have been deleted by now.
            Err(_) if since.is_some() => self.source.diff(chunks.clone(), None).await,
            diffed => diffed,
        }?;
        let takes_space = |(_, state): &_| matches!(state, ChunkState::Same | ChunkState::Changed);
        Ok(chunks.zip(states).filter(takes_space).collect())
    }

    async fn send_page(
        &self,
        page: u64,
        folder: &Inventory<'_>,
        old: &Table,
        progress: &mut Progress,
        on_progress: OnProgress<'_>,
    ) -> Result<Table> {
        let chunks = self.diff(page, self.since).await?;
        let send = |(chunk, state)| self.send_chunk(folder, chunk, state, old.get(&chunk).copied());
        // What is on its way is awaited, so that nothing arrives after the caller has cleared up.
        let failure = OnceLock::new();
        let wanted = stream::iter(chunks).take_while(|_| ready(failure.get().is_none()));
        let mut entries = wanted.map(send).buffer_unordered(IN_FLIGHT);
        let mut table = Table::new();
        while let Some(entry) = entries.next().await {
            let counted = entry.and_then(|entry| {
                table.extend(entry);
                progress.done += CHUNK_SIZE as u64;
                Ok(on_progress(*progress)?)
            });
            if let Err(error) = counted {
                failure.get_or_init(|| error);
            }
        }
        drop(entries);
        failure.into_inner().map_or(Ok(table), Err)
    }

    /// `None` for a chunk of zeros.
    async fn send_chunk(
        &self,
        folder: &Inventory<'_>,
        chunk: u64,
        state: ChunkState,
        mut old: Option<Entry>,
    ) -> Result<Option<(u64, Entry)>> {
        let must_read = self.checks_all || reuse::is_due(chunk, self.sequence);
        if let Some(old) = old.take_if(|_| state == ChunkState::Same)
            && let Some(shared) = folder.check(old, must_read).await?
        {
            return Ok(Some((chunk, shared)));
        }
        let content = self.source.read(chunk).await?;
        let bytes = content.clone();
        let digest = move || (!is_zero(&bytes)).then(|| object::digest(&bytes));
        let Some(digest) = spawn_blocking(digest).await? else {
            return Ok(None);
        };
        if let Some(old) = old.filter(|it| it.object.digest == digest)
            && let Some(shared) = folder.check(old, must_read).await?
        {
            return Ok(Some((chunk, shared)));
        }
        Ok(Some((chunk, self.send(folder, content, digest).await?)))
    }

    /// `old` is the parent's table, which has just been read.
    async fn send_table(
        &self,
        folder: &Inventory<'_>,
        table: &Table,
        old: Option<ObjectId>,
    ) -> Result<Entry> {
        let content = table::encode(folder.folder, table);
        let digest = object::digest(&content);
        let old = old.filter(|it| it.digest == digest);
        if let Some(old) = old.and_then(|it| folder.entry(it))
            && let Some(shared) = folder.check(old, false).await?
        {
            return Ok(shared);
        }
        self.send(folder, content, digest).await
    }

    /// Does not send again what arrived before this attempt was interrupted.
    async fn send(&self, folder: &Inventory<'_>, content: Bytes, digest: Digest) -> Result<Entry> {
        let (volume, tag) = (self.attempt.volume, self.attempt.tag);
        let object = ObjectId { tag, digest };
        // Ciphertext does not shrink.
        let compress = self.request.compress && self.request.metadata.wrapped_keys.is_empty();
        let stored = match compress {
            true => spawn_blocking(move || object::encode(content, true)).await?,
            false => object::encode(content, false),
        };
        let size = stored.content_length().try_into().unwrap_or(u32::MAX);
        let entry = Entry { object, size };
        if folder.entry(object).is_some()
            && let Some(arrived) = folder.check(entry, false).await?
        {
            return Ok(arrived);
        }
        self.sent.fetch_add(size.into(), Relaxed);
        (self.bucket.put(&folder.folder.key(volume, object), stored)).await?;
        if folder.is_marked(object) {
            self.bucket.unmark(volume, folder.folder, &[object]).await?;
        }
        Ok(entry)
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    const ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|block| block == ZEROS)
}
