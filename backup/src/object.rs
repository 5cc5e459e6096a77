//! Chunks and tables as they are stored. Their names hold the checksum of their content.

use std::collections::HashSet;

use bytes::Bytes;
use davit_api::chunks::CHUNK_SIZE;
use object_store::PutPayload;
use ring::digest::SHA256;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use crate::layout::{Digest, Folder, ObjectId};
use crate::{Bucket, ObjectError, Result};

/// The magic, the format's version, and the encoding.
const PLAIN: &[u8] = b"DVB\x01P";
const ZSTD: &[u8] = b"DVB\x01Z";
/// The size of a chunk's object, unless it is compressed.
#[expect(clippy::cast_possible_truncation, reason = "it is a MiB")]
pub const PLAIN_CHUNK: u32 = (PLAIN.len() + CHUNK_SIZE) as u32;
/// Higher levels gain little, and would make a core the bottleneck.
const ZSTD_LEVEL: i32 = 1;

pub fn digest(content: &[u8]) -> Digest {
    let digest = ring::digest::digest(&SHA256, content);
    digest.as_ref().try_into().unwrap_or_default()
}

pub fn encode(content: Bytes, compress: bool) -> PutPayload {
    let packed = compress.then(|| zstd::bulk::compress(&content, ZSTD_LEVEL).ok());
    let parts = match packed.flatten().filter(|it| it.len() < content.len()) {
        Some(packed) => [Bytes::from_static(ZSTD), packed.into()],
        None => [Bytes::from_static(PLAIN), content],
    };
    parts.into_iter().collect()
}

fn decode(stored: &Bytes, expected: Digest) -> Result<Bytes, ObjectError> {
    let content = match stored.split_at_checked(PLAIN.len()) {
        Some((PLAIN, content)) => stored.slice_ref(content),
        Some((ZSTD, packed)) => (zstd::bulk::decompress(packed, CHUNK_SIZE))
            .map_err(|_| ObjectError::Malformed)?
            .into(),
        // Only a record of a known format leads here, so no other version can be right.
        _ => return Err(ObjectError::Malformed),
    };
    (digest(&content) == expected)
        .then_some(content)
        .ok_or(ObjectError::Checksum)
}

impl Bucket {
    pub(crate) async fn fetch(
        &self,
        volume: Uuid,
        folder: Folder,
        object: ObjectId,
    ) -> Result<Bytes> {
        let key = folder.key(volume, object);
        let stored = self.get(&key).await?;
        let content = spawn_blocking(move || decode(&stored, object.digest)).await?;
        content.map_err(|cause| self.object_error(&key, cause))
    }

    pub(crate) async fn ids_in(&self, folder: &str) -> Result<HashSet<ObjectId>> {
        let names = self.list(folder).await?;
        Ok(names.iter().filter_map(|it| ObjectId::named(it)).collect())
    }
}
