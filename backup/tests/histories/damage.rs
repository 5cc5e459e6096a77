//! What a new backup shares once objects have gone bad, and what it costs to find out.

use davit_api::backup::{Backup, BackupStatus};
use davit_backup::{CHECK_CYCLE, Error};
use object_store::ObjectStoreExt;
use object_store::path::Path;

use crate::snapshot::{Snapshot, restore};
use crate::store::Server;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Loss,
    Truncation,
    Archiving,
    /// The only one that a listing does not show.
    Rot,
}

impl Harm {
    pub const ALL: [Self; 4] = [Self::Loss, Self::Truncation, Self::Archiving, Self::Rot];

    pub async fn apply(self, server: &Server, key: &Path) {
        let mut content = server.read(key).await;
        match self {
            Self::Loss => return server.objects.delete(key).await.unwrap(),
            Self::Archiving => drop(server.archived.lock().unwrap().insert(key.clone())),
            Self::Truncation => drop(content.pop()),
            Self::Rot => content[0] ^= 1,
        }
        server.objects.put(key, content.into()).await.unwrap();
    }
}

/// A volume that does not change, with its first backup.
struct Site {
    server: Server,
    snapshot: Snapshot,
    compress: bool,
}

impl Site {
    async fn new(chunks: impl IntoIterator<Item = u64>, compress: bool) -> (Self, Backup) {
        let mut snapshot = Snapshot {
            chunks: chunks.into_iter().zip(1..).collect(),
            ..Snapshot::default()
        };
        (snapshot.earlier).insert(snapshot.uuid(), snapshot.chunks.clone());
        let site = Self {
            server: Server::default(),
            snapshot,
            compress,
        };
        let (first, _) = site.back_up().await;
        (site, first)
    }

    /// Also gives the chunks and tables that it has read.
    async fn back_up(&self) -> (Backup, Vec<Path>) {
        let (line, mut request) = (self.server.line(), self.snapshot.request(None));
        request.compress = self.compress;
        let bucket = line.bucket();
        let made = bucket.back_up(&request, &self.snapshot, &|_| Ok(())).await;
        let mut read = Vec::from_iter(line.read.lock().unwrap().clone());
        read.retain(|it| it.as_ref().contains("/data/"));
        (made.unwrap(), read)
    }

    async fn data(&self) -> Vec<Path> {
        let keys = self.server.keys().await.into_iter();
        keys.filter(|it| it.as_ref().contains("/data/")).collect()
    }

    async fn plain_chunks(&self) -> Vec<Path> {
        let mut chunks = Vec::new();
        for key in self.data().await {
            chunks.extend((self.server.read(&key).await.len() > 1 << 20).then_some(key));
        }
        chunks
    }

    async fn verify(&self, backup: &Backup) -> Result<Backup, Error> {
        let stored = self.server.line().bucket().open(backup.id).await?;
        stored.verify(&|_| Ok(())).await
    }

    async fn assert_restores(&self, backup: &Backup) {
        let restored = restore(&self.server.line().bucket(), backup.id).await;
        assert_eq!(restored.unwrap(), self.snapshot.chunks);
    }

    async fn statuses(&self) -> Vec<BackupStatus> {
        let listed = self.server.line().bucket().backups(None, false, None).await;
        listed.unwrap().iter().map(|it| it.status).collect()
    }
}

#[tokio::test]
async fn no_harm_to_a_chunk_or_a_table_passes_to_the_next_backup() {
    for (harm, compress) in Harm::ALL
        .into_iter()
        .flat_map(|it| [(it, false), (it, true)])
    {
        // Two chunks that are not due to be read, their table, and the root.
        for object in 0..4 {
            let (site, first) = Site::new([10, 11], compress).await;
            harm.apply(&site.server, &site.data().await[object]).await;
            if harm == Harm::Rot {
                site.verify(&first).await.unwrap_err();
            }
            site.assert_restores(&site.back_up().await.0).await;
            let first = match harm {
                Harm::Archiving => BackupStatus::Complete,
                _ => BackupStatus::Damaged,
            };
            assert_eq!(site.statuses().await, [first, BackupStatus::Complete]);
        }
    }
}

#[tokio::test]
async fn each_backup_reads_its_share_and_a_cycle_reads_every_chunk() {
    let (site, _) = Site::new(0..CHECK_CYCLE, true).await;
    let mut unread = site.data().await;
    for _ in 0..CHECK_CYCLE {
        assert!(!unread.is_empty());
        let (made, read) = site.back_up().await;
        assert_eq!(read.len(), 3, "the root, the page's table and one chunk");
        assert!(made.sent < 100);
        unread.retain(|it| !read.contains(it));
    }
    assert_eq!(unread, []);
}

#[tokio::test]
async fn rot_that_a_backup_finds_makes_it_check_all_that_it_shares() {
    // The second backup is due to read chunk 2.
    let (site, _) = Site::new([2, 30, 1030], false).await;
    for chunk in site.plain_chunks().await {
        Harm::Rot.apply(&site.server, &chunk).await;
    }
    site.assert_restores(&site.back_up().await.0).await;
    let (_, read) = site.back_up().await;
    let chunks = site.plain_chunks().await;
    let reads_a_chunk = chunks.iter().any(|it| read.contains(it));
    assert!(!reads_a_chunk, "the next one is cheap again");
}

#[tokio::test]
async fn a_check_marks_all_damage_and_clears_what_was_put_back() {
    let (site, first) = Site::new([10, 11, 1030], false).await;
    site.back_up().await;
    let mut sound = Vec::new();
    for chunk in site.plain_chunks().await {
        sound.push((site.server.read(&chunk).await, chunk.clone()));
        Harm::Rot.apply(&site.server, &chunk).await;
    }
    let message = site.verify(&first).await.unwrap_err().to_string();
    assert!(message.contains("; 2 more"), "{message}");
    for (content, chunk) in sound {
        assert_eq!(site.statuses().await, [BackupStatus::Damaged; 2]);
        let put = site.server.objects.put(&chunk, content.into());
        put.await.unwrap();
        let _may_fail = site.verify(&first).await;
    }
    assert_eq!(site.statuses().await, [BackupStatus::Complete; 2]);
}
