//! A volume whose chunks are each one byte, repeated.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use bytes::Bytes;
use davit_api::Problem;
use davit_api::chunks::{CHUNK_SIZE, ChunkState};
use davit_backup::{BackupMetadata, BackupRequest, Bucket, Error, Sink, Source};
use uuid::Uuid;

const VOLUME: Uuid = Uuid::from_u128(1);

pub type Content = BTreeMap<u64, u8>;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Its time too.
    pub number: u64,
    pub chunks: Content,
    /// The earlier snapshots that are still there.
    pub earlier: BTreeMap<Uuid, Content>,
}

impl Snapshot {
    pub fn uuid(&self) -> Uuid {
        Uuid::from_u64_pair(2, self.number)
    }

    pub fn request(&self, id: Option<Uuid>) -> BackupRequest {
        BackupRequest {
            id,
            metadata: BackupMetadata {
                volume: VOLUME,
                volume_name: "v1".to_owned(),
                snapshot: self.uuid(),
                size: (2049 + self.number) << 20,
                created: self.number * 60,
                ..BackupMetadata::default()
            },
            compress: false,
            full: false,
        }
    }

    pub fn content(&self) -> Content {
        let filled = self.chunks.iter().filter(|(_, byte)| **byte != 0);
        filled.map(|(chunk, byte)| (*chunk, *byte)).collect()
    }
}

impl Source for Snapshot {
    fn can_compare_with(&self, snapshot: Uuid) -> bool {
        self.earlier.contains_key(&snapshot)
    }

    async fn skip_empty(&self, chunk: u64) -> u64 {
        (self.chunks.range(chunk..).next()).map_or(u64::MAX, |(next, _)| *next)
    }

    async fn diff(
        &self,
        chunks: Range<u64>,
        since: Option<Uuid>,
    ) -> Result<Vec<ChunkState>, Problem> {
        let mut states = vec![ChunkState::Empty; chunks.clone().count()];
        let other = since
            .map(|it| self.earlier[&it].clone())
            .unwrap_or_default();
        for (chunk, _) in other
            .range(chunks.clone())
            .chain(self.chunks.range(chunks.clone()))
        {
            states[usize::try_from(chunk - chunks.start).unwrap()] = match self.chunks.get(chunk) {
                None => ChunkState::Cleared,
                ours if ours == other.get(chunk) => ChunkState::Same,
                _ => ChunkState::Changed,
            };
        }
        Ok(states)
    }

    async fn read(&self, chunk: u64) -> Result<Bytes, Problem> {
        Ok(vec![self.chunks[&chunk]; CHUNK_SIZE].into())
    }
}

#[derive(Default)]
struct Blank(Mutex<Content>);

impl Sink for Blank {
    async fn write(&self, chunk: u64, bytes: Bytes) -> Result<(), Problem> {
        assert!(bytes == vec![bytes[0]; CHUNK_SIZE]);
        self.0.lock().unwrap().insert(chunk, bytes[0]);
        Ok(())
    }
}

pub async fn restore(bucket: &Bucket, id: Uuid) -> Result<Content, Error> {
    let blank = Blank::default();
    bucket.open(id).await?.restore(&blank, &|_| Ok(())).await?;
    Ok(blank.0.into_inner().unwrap())
}
