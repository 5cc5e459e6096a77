//! Sends the chunks that the bucket lacks, a page at a time, and then the tables that name them.

use std::collections::HashSet;
use std::future::ready;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use davit_api::Progress;
use davit_api::chunks::{CHUNK_SIZE, ChunkState};
use futures_util::{StreamExt, stream};
use tokio::task::spawn_blocking;
use uuid::Uuid;

use crate::create::readable;
use crate::history::Standing;
use crate::layout::{Attempt, Digest, Folder, Link};
use crate::table::{self, Table};
use crate::{Bucket, Error, IN_FLIGHT, Result, Source, Watcher, Wish, object};

pub struct Upload<'a, S> {
    bucket: &'a Bucket,
    attempt: Attempt,
    wish: &'a Wish,
    source: &'a S,
    parent: Parent,
    sent: AtomicU64,
}

pub struct Uploaded {
    pub root: Link,
    pub used: u64,
    pub sent: u64,
}

#[derive(Default)]
struct Parent {
    size: u64,
    pages: Table,
    /// Its snapshot, if ours can be compared with that. It only saves reading.
    since: Option<Uuid>,
}

/// A folder, with what it held when this upload came to it.
struct Shelf {
    folder: Folder,
    present: HashSet<Link>,
}

impl<'a, S: Source> Upload<'a, S> {
    pub async fn new(
        bucket: &'a Bucket,
        attempt: Attempt,
        wish: &'a Wish,
        source: &'a S,
        parent: Option<Attempt>,
    ) -> Result<Self> {
        let mut base = Parent::default();
        if let Some(parent) = parent
            && let Some(done) = readable(bucket.done(parent).await)?
            && let Some(pages) = readable(bucket.pages_of(&done).await)?
        {
            base = Parent {
                size: done.subject.size,
                pages,
                since: Some(done.subject.snapshot).filter(|it| source.can_compare_with(*it)),
            };
        }
        Ok(Self {
            bucket,
            attempt,
            wish,
            source,
            parent: base,
            sent: AtomicU64::new(0),
        })
    }

    pub async fn run(self, watcher: Watcher<'_>) -> Result<Uploaded> {
        let (mut progress, mut filled) = (Progress { done: 0, total: 0 }, Vec::new());
        for page in table::pages(self.wish.subject.size) {
            let count = self.survey(page, None).await?.len();
            progress.total += (count * CHUNK_SIZE) as u64;
            filled.extend((count > 0).then_some(page));
            watcher(progress)?;
        }
        let (mut pages, mut used) = (Table::new(), 0);
        for page in filled {
            let shelf = self.shelf(Folder::Page(page)).await?;
            let chunks = self.send_page(page, &shelf, &mut progress, watcher).await?;
            if !chunks.is_empty() {
                let inherited = self.parent.pages.get(&page).copied();
                pages.insert(page, self.send_table(&shelf, &chunks, inherited).await?);
                used += (chunks.len() * CHUNK_SIZE) as u64;
            }
            if self.bucket.standing(self.attempt).await? == Standing::Gone {
                return Err(Error::Deleted(self.attempt.id));
            }
        }
        let shelf = self.shelf(Folder::Root).await?;
        Ok(Uploaded {
            root: self.send_table(&shelf, &pages, None).await?,
            used,
            sent: self.sent.into_inner(),
        })
    }

    /// The page's chunks that take space.
    async fn survey(&self, page: u64, since: Option<Uuid>) -> Result<Vec<(u64, ChunkState)>> {
        let chunks = table::chunks(page, self.wish.subject.size);
        let states = match self.source.survey(chunks.clone(), since).await {
            // The earlier snapshot may have been deleted by now.
            Err(_) if since.is_some() => self.source.survey(chunks.clone(), None).await,
            surveyed => surveyed,
        }?;
        let takes_space = |(_, state): &_| matches!(state, ChunkState::Same | ChunkState::Changed);
        Ok(chunks.zip(states).filter(takes_space).collect())
    }

    async fn shelf(&self, folder: Folder) -> Result<Shelf> {
        let present = self.bucket.links_in(self.attempt.volume, folder).await?;
        Ok(Shelf { folder, present })
    }

    async fn send_page(
        &self,
        page: u64,
        shelf: &Shelf,
        progress: &mut Progress,
        watcher: Watcher<'_>,
    ) -> Result<Table> {
        let extent = (self.attempt.volume, self.parent.size);
        let inherited = match self.parent.pages.get(&page) {
            Some(link) => readable(self.bucket.table(extent, shelf.folder, *link).await)?,
            None => None,
        };
        let inherited = inherited.unwrap_or_default();
        let chunks = self.survey(page, self.parent.since).await?;
        let send = |(chunk, state)| self.send_chunk(shelf, chunk, state, &inherited);
        // What is on its way is awaited, so that nothing arrives after the caller has cleared up.
        let failure = OnceLock::new();
        let wanted = stream::iter(chunks).take_while(|_| ready(failure.get().is_none()));
        let mut entries = wanted.map(send).buffer_unordered(IN_FLIGHT);
        let mut table = Table::new();
        while let Some(entry) = entries.next().await {
            let counted = entry.and_then(|entry| {
                table.extend(entry);
                progress.done += CHUNK_SIZE as u64;
                Ok(watcher(*progress)?)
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
        shelf: &Shelf,
        chunk: u64,
        state: ChunkState,
        inherited: &Table,
    ) -> Result<Option<(u64, Link)>> {
        let inherited = inherited.get(&chunk).copied();
        if let Some(link) = inherited.filter(|it| shelf.present.contains(it))
            && state == ChunkState::Same
        {
            return Ok(Some((chunk, link)));
        }
        let content = self.source.read(chunk).await?;
        let bytes = content.clone();
        let digest = move || (!is_zero(&bytes)).then(|| object::digest(&bytes));
        let Some(digest) = spawn_blocking(digest).await? else {
            return Ok(None);
        };
        let link = self.send(shelf, content, digest, inherited).await?;
        Ok(Some((chunk, link)))
    }

    async fn send_table(&self, shelf: &Shelf, table: &Table, old: Option<Link>) -> Result<Link> {
        let content = table::encode(table);
        let digest = object::digest(&content);
        self.send(shelf, content, digest, old).await
    }

    /// Sends nothing that the parent has, or that this attempt sent before it was interrupted.
    async fn send(
        &self,
        shelf: &Shelf,
        content: Bytes,
        digest: Digest,
        inherited: Option<Link>,
    ) -> Result<Link> {
        let tag = self.attempt.tag;
        let own = Link { tag, digest };
        let mut known = inherited.into_iter().chain([own]);
        if let Some(link) = known.find(|it| it.digest == digest && shelf.present.contains(it)) {
            return Ok(link);
        }
        // Ciphertext does not shrink.
        let compress = self.wish.compress && self.wish.subject.wrapped_keys.is_empty();
        let stored = match compress {
            true => spawn_blocking(move || object::encode(content, true)).await?,
            false => object::encode(content, false),
        };
        self.sent.fetch_add(stored.content_length() as u64, Relaxed);
        let key = shelf.folder.key(self.attempt.volume, own);
        self.bucket.put(&key, stored).await.map(|()| own)
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    const ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|block| block == ZEROS)
}
