//! Loads a drive, and finishes or undoes whatever a crash interrupted.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use davit_format::{BlobTag, DataArea, Record};
use davit_spdk::Result;
use davit_spdk::blob::Blob;
use uuid::Uuid;

use super::OpenError;
use super::contents::Contents;
use super::records::RecordTable;
use super::store_io::StoreIo;
use crate::medium::Medium;

/// Returns the drive's contents with the records that count, having deleted those in `discard`.
pub async fn load(
    medium: &Arc<Medium>,
    area: &DataArea,
    discard: &[Uuid],
) -> Result<(Contents, Vec<Record>), OpenError> {
    let (contents, records, cut_short) = load_once(medium, area, discard).await?;
    if !cut_short {
        return Ok((contents, records));
    }
    // SPDK counts a half-deleted snapshot's clusters as used, and then drops it without them.
    contents.unload().await;
    load_once(medium, area, discard)
        .await
        .map(|(contents, records, _)| (contents, records))
}

/// Also says whether the blob of a deletion was gone already.
async fn load_once(
    medium: &Arc<Medium>,
    area: &DataArea,
    discard: &[Uuid],
) -> Result<(Contents, Vec<Record>, bool), OpenError> {
    let (table, records) = RecordTable::load(Arc::clone(medium), area.records).await?;
    let (io, store) = StoreIo::load(Arc::clone(medium), area)
        .await
        .map_err(OpenError::Blobstore)?;
    let mut contents = Contents {
        medium: Arc::clone(medium),
        io,
        store,
        records: table,
        blobs: HashMap::new(),
        legs: HashMap::new(),
        doomed: HashSet::new(),
        sweeping: true,
    };
    let repair = async {
        contents.io.flush().await?;
        let blobs = contents.store.open_all().await?;
        contents.adopt(blobs, &records).await?;
        let is_cut_short =
            |record| matches!(record, &Record::Deleting { uuid } if contents.blob(uuid).is_err());
        let cut_short = records.iter().any(is_cut_short);
        contents
            .finish_deletions(records, discard)
            .await
            .map(|records| (records, cut_short))
    };
    match repair.await {
        Ok((records, cut_short)) => Ok((contents, records, cut_short)),
        Err(errno) => {
            contents.unload().await;
            Err(OpenError::Io(errno))
        }
    }
}

impl Contents {
    /// Gives each record its blob, and gets rid of the blobs that are left.
    async fn adopt(&mut self, blobs: Vec<Blob>, records: &[Record]) -> Result<()> {
        let wanted: HashMap<_, _> = records
            .iter()
            .filter_map(Record::tag)
            .map(|tag| (tag.uuid, tag))
            .collect();
        let (mut outdated, mut strays) = (Vec::new(), Vec::new());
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
                None => strays.push(blob),
            }
        }
        // Data is never deleted without a record that says so.
        for blob in strays {
            tracing::warn!(
                "{} MiB of data have no record; they are kept",
                blob.own_clusters()
            );
            blob.close().await?;
        }
        // Each is deleted even if the drive has failed, since one left open would pin the store.
        let mut result = Ok(());
        for blob in outdated {
            result = result.and(self.erase(blob).await);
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
                self.doomed.insert(uuid);
            } else if discard.contains(&uuid) {
                self.store_record(&Record::Deleting { uuid }).await?;
            } else if self.blobs.contains_key(&uuid) {
                kept.push(record);
            } else {
                tracing::error!("{uuid} has a record but no data");
            }
        }
        self.sweep().await?;
        Ok(kept)
    }
}
