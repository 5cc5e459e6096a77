//! Loads a drive, and finishes or undoes whatever a crash interrupted.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use davit_format::{BlobTag, DataArea, Record};
use davit_spdk::Result;
use davit_spdk::blob::Blob;
use uuid::Uuid;

use super::OpenError;
use super::block_device::BlockDevice;
use super::metadata::DriveMetadata;
use super::records::RecordTable;
use super::store_io::StoreIo;

/// Returns the drive's metadata with the records that count, having deleted those in `discard`.
pub async fn load(
    device: &Arc<BlockDevice>,
    area: &DataArea,
    discard: &[Uuid],
) -> Result<(DriveMetadata, Vec<Record>), OpenError> {
    let (metadata, records, interrupted) = load_once(device, area, discard).await?;
    if !interrupted {
        return Ok((metadata, records));
    }
    // SPDK counts a half-deleted snapshot's chunks as used, and then drops the snapshot without
    // them.
    metadata.unload().await;
    load_once(device, area, discard)
        .await
        .map(|(metadata, records, _)| (metadata, records))
}

/// Also says whether the blob of a deletion was gone already.
async fn load_once(
    device: &Arc<BlockDevice>,
    area: &DataArea,
    discard: &[Uuid],
) -> Result<(DriveMetadata, Vec<Record>, bool), OpenError> {
    let (table, records) = RecordTable::load(Arc::clone(device), area.records).await?;
    let (io, store) = StoreIo::load(Arc::clone(device), area)
        .await
        .map_err(OpenError::Blobstore)?;
    let mut metadata = DriveMetadata {
        device: Arc::clone(device),
        io,
        store,
        records: table,
        blobs: HashMap::new(),
        legs: HashMap::new(),
        pending_delete: HashSet::new(),
        is_deleting_allowed: true,
    };
    let repair = async {
        metadata.io.flush().await?;
        let blobs = metadata.store.open_all().await?;
        metadata.adopt(blobs, &records).await?;
        let is_interrupted =
            |record| matches!(record, &Record::Deleting { uuid } if metadata.blob(uuid).is_err());
        let interrupted = records.iter().any(is_interrupted);
        metadata
            .finish_deletions(records, discard)
            .await
            .map(|records| (records, interrupted))
    };
    match repair.await {
        Ok((records, interrupted)) => Ok((metadata, records, interrupted)),
        Err(errno) => {
            metadata.unload().await;
            Err(OpenError::Io(errno))
        }
    }
}

impl DriveMetadata {
    /// Gives each record its blob, and gets rid of the blobs that are left.
    async fn adopt(&mut self, blobs: Vec<Blob>, records: &[Record]) -> Result<()> {
        let wanted: HashMap<_, _> = records
            .iter()
            .filter_map(Record::tag)
            .map(|tag| (tag.uuid, tag))
            .collect();
        let (mut outdated, mut orphans) = (Vec::new(), Vec::new());
        for blob in blobs {
            let tag = blob
                .attribute(BlobTag::ATTRIBUTE)
                .and_then(|bytes| BlobTag::decode(&bytes));
            match tag.filter(|tag| wanted.contains_key(&tag.uuid)) {
                Some(tag) if wanted[&tag.uuid] == tag || !self.blobs.contains_key(&tag.uuid) => {
                    outdated.extend(self.blobs.insert(tag.uuid, blob));
                }
                Some(_) => outdated.push(blob),
                None if blob.own_clusters() == 0 && !blob.is_snapshot() => outdated.push(blob),
                None => orphans.push(blob),
            }
        }
        // Data is never deleted without a record that says so.
        for blob in orphans {
            tracing::warn!(
                "{} MiB of data have no record; they are kept",
                blob.own_clusters()
            );
            blob.close().await?;
        }
        // Each is deleted even if the drive has failed, since one left open would pin the store.
        let mut result = Ok(());
        for blob in outdated {
            result = result.and(self.delete_blob(blob).await);
        }
        result
    }

    async fn finish_deletions(
        &mut self,
        records: Vec<Record>,
        discard: &[Uuid],
    ) -> Result<Vec<Record>> {
        let mut kept = Vec::new();
        for (uuid, record) in records
            .into_iter()
            .filter_map(|record| Some((record.uuid()?, record)))
        {
            if matches!(record, Record::Deleting { .. }) {
                self.pending_delete.insert(uuid);
            } else if discard.contains(&uuid) {
                self.store_record(&Record::Deleting { uuid }).await?;
            } else if self.blobs.contains_key(&uuid) {
                kept.push(record);
            } else {
                tracing::error!("{uuid} has a record but no data");
            }
        }
        self.delete_pending().await?;
        Ok(kept)
    }
}
