//! Gives each record its blob, and each blob its parent.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::blob::{Blob, BlobId, MAX_CHUNKS, Tag};
use crate::layout::CHUNK_SIZE;
use crate::record::Record;
use crate::slots::FormatError;
use crate::store::{ImageRecord, ImportedImage, Kind};

type Blobs = BTreeMap<BlobId, Blob>;

pub fn resolve(mut blobs: Blobs, records: Vec<Record>) -> Result<Vec<ImportedImage>, FormatError> {
    finish_snapshots(&mut blobs);
    add_lost_parents(&mut blobs);
    let mut owners = match_records(&mut blobs, records);
    let known: BTreeSet<_> = owners.values().filter_map(Record::uuid).collect();
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for (id, blob) in &blobs {
        children.entry(blob.parent).or_default().push(*id);
    }

    let roots = children.remove(&None).unwrap_or_default().into_iter();
    let (mut images, mut next) = (Vec::new(), Vec::from_iter(roots.map(|id| (id, None))));
    while let Some((id, parent)) = next.pop()
        && let Some(blob) = blobs.remove(&id)
    {
        let (own, record) = (children.remove(&Some(id)), owners.remove(&id));
        let is_frozen = blob.is_read_only || own.is_some();
        let is_outdated = blob.tag.is_some_and(|tag| known.contains(&tag.uuid));
        let kind = match (&record, is_frozen) {
            (None, _) if is_outdated || (blob.chunks.is_empty() && !is_frozen) => Kind::Deleted,
            // Data is never deleted without a record that says so.
            (_, true) => Kind::Snapshot,
            (_, false) => Kind::Volume,
        };
        let encode = |record| ImageRecord::new(record).encode();
        next.extend((own.into_iter().flatten()).map(|child| (child, Some(images.len()))));
        images.push(ImportedImage {
            parent,
            kind,
            record: record.map(encode).transpose()?.unwrap_or_default(),
            chunks: blob.chunks,
        });
    }
    match blobs.is_empty() {
        true => Ok(images),
        false => Err(FormatError::Invalid("a blob is its own ancestor".into())),
    }
}

/// While a snapshot is made or deleted, it and its child map the same chunks. It counts for as long
/// as it is that child's parent.
fn finish_snapshots(blobs: &mut Blobs) {
    let busy = (blobs.iter()).filter_map(|(id, blob)| Some((*id, blob.busy_with?)));
    for (id, child) in Vec::from_iter(busy) {
        let Some(snapshot) = blobs.remove(&id) else {
            continue;
        };
        match blobs.get_mut(&child) {
            Some(child) if child.parent != Some(id) => continue,
            Some(child) => {
                (child.chunks)
                    .retain(|it| it.1.is_none() || snapshot.chunks.binary_search(it).is_err());
            }
            None => {}
        }
        blobs.insert(id, snapshot);
    }
}

/// What a blob inherits from a parent that is damaged must not read as zeros.
fn add_lost_parents(blobs: &mut Blobs) {
    let mut missing = BTreeMap::<BlobId, u64>::new();
    for blob in blobs.values() {
        if let Some(parent) = blob.parent.filter(|it| !blobs.contains_key(it)) {
            let size = missing.entry(parent).or_default();
            *size = blob.size.max(*size);
        }
    }
    blobs.extend(missing.into_iter().map(|(id, size)| (id, lost(size, true))));
}

fn lost(size: u64, is_read_only: bool) -> Blob {
    Blob {
        size,
        is_read_only,
        chunks: (0..size.min(MAX_CHUNKS)).map(|it| (it, None)).collect(),
        ..Blob::default()
    }
}

/// A volume or snapshot whose blob is damaged gets one in which all is lost.
fn match_records(blobs: &mut Blobs, records: Vec<Record>) -> BTreeMap<BlobId, Record> {
    let mut tagged = BTreeMap::<Uuid, Vec<(u64, BlobId)>>::new();
    for (id, blob) in blobs.iter() {
        if let Some(Tag { uuid, generation }) = blob.tag {
            tagged.entry(uuid).or_default().push((generation, *id));
        }
    }
    let mut owners = BTreeMap::new();
    for record in records {
        let Some(uuid) = record.uuid() else { continue };
        let candidates = tagged.remove(&uuid).unwrap_or_default();
        let (generation, size, is_snapshot) = match record.content() {
            Record::Volume(volume) => (volume.generation, volume.size, false),
            Record::Snapshot(snapshot) => (0, snapshot.size, true),
            _ => {
                owners.extend(candidates.iter().min().map(|(_, id)| (*id, record)));
                continue;
            }
        };
        if let Some((_, id)) = candidates.iter().find(|it| it.0 == generation) {
            owners.insert(*id, record);
            continue;
        }
        // The blob of another generation may be all that is left of the volume.
        for (_, id) in candidates {
            blobs.entry(id).and_modify(|blob| blob.tag = None);
        }
        if let Some(id) = (owners.len() as u64..).find(|it| !blobs.contains_key(it)) {
            blobs.insert(id, lost(size / CHUNK_SIZE, is_snapshot));
            owners.insert(id, record);
        }
    }
    owners
}
