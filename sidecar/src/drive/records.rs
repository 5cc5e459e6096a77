//! A drive's record table.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use davit_format::{Extent, FormatError, RECORD_SLOT_SIZE, Record, Slotted};
use davit_spdk::{Errno, Result};
use uuid::Uuid;

use super::OpenError;
use super::block_device::BlockDevice;
use super::scan::scan;

const ENTRY_SIZE: usize = 2 * RECORD_SLOT_SIZE;

pub struct RecordTable {
    device: Arc<BlockDevice>,
    start: u64,
    used: HashMap<Uuid, Entry>,
    /// The records of moves that are pending.
    pub moves: HashMap<Uuid, Record>,
    /// The number of the next write, by offset in the table.
    free: BTreeMap<u64, u64>,
}

#[derive(Clone, Copy)]
struct Entry {
    offset: u64,
    next_write: u64,
}

impl RecordTable {
    /// Reads the table. A record that this release cannot read refuses the whole drive.
    pub async fn load(
        device: Arc<BlockDevice>,
        extent: Extent,
    ) -> Result<(Self, Vec<Record>), OpenError> {
        let mut found = Vec::new();
        scan(&device, extent, ENTRY_SIZE, |offset, pair| {
            found.push((offset, Record::decode(pair)))
        })
        .await?;
        let mut table = Self {
            device,
            start: extent.start,
            used: HashMap::new(),
            moves: HashMap::new(),
            free: BTreeMap::new(),
        };
        let mut records = Vec::new();
        for (offset, stored) in found {
            let (record, next_write) = match stored {
                Ok(Some(stored)) => (stored.value, stored.sequence + 1),
                Ok(None) => (Record::Free, 0),
                // A power cut tore its first write, or the drive is failing.
                Err(FormatError::Damaged) => {
                    tracing::warn!("the record at byte {} is damaged", extent.start + offset);
                    (Record::Free, 0)
                }
                Err(error) => return Err(OpenError::Record(error)),
            };
            if let Some(uuid) = record.uuid() {
                table.note(uuid, Entry { offset, next_write }, &record);
                records.push(record);
            } else {
                table.free.insert(offset, next_write);
            }
        }
        Ok((table, records))
    }

    pub fn contains(&self, uuid: Uuid) -> bool {
        self.used.contains_key(&uuid)
    }

    pub fn is_full(&self) -> bool {
        self.free.is_empty()
    }

    /// Stores a record in place of the one with its UUID.
    pub async fn put(&mut self, record: &Record) -> Result<()> {
        let uuid = record.uuid().ok_or(Errno::EINVAL)?;
        let entry = match (self.used.get(&uuid), record) {
            (None, _) => self.insert(record).await?,
            // In both slots, or damage to one would bring back what they were before.
            (Some(entry), Record::Volume(_) | Record::Snapshot(_)) => {
                self.replace(self.replace(*entry, record).await?, record)
                    .await?
            }
            (Some(entry), _) => self.replace(*entry, record).await?,
        };
        self.note(uuid, entry, record);
        Ok(())
    }

    fn note(&mut self, uuid: Uuid, entry: Entry, record: &Record) {
        self.used.insert(uuid, entry);
        self.moves.remove(&uuid);
        if matches!(record, Record::Arriving { .. } | Record::Departed { .. }) {
            self.moves.insert(uuid, record.clone());
        }
    }

    pub async fn free(&mut self, uuid: Uuid) -> Result<()> {
        let entry = self
            .replace(*self.used.get(&uuid).ok_or(Errno::ENOENT)?, &Record::Free)
            .await?;
        self.used.remove(&uuid);
        self.free.insert(entry.offset, entry.next_write);
        Ok(())
    }

    /// A new record goes to both slots, so that damage to one cannot hide a volume, and so that a
    /// sparse file on a full file system can still record its deletion.
    async fn insert(&mut self, record: &Record) -> Result<Entry> {
        let (offset, next_write) = self.free.pop_first().ok_or(Errno::ENOSPC)?;
        let first = next_write.next_multiple_of(2);
        let slot = |write| {
            record
                .encode(write)
                .map(|slot| slot.bytes)
                .map_err(|_| Errno::E2BIG)
        };
        self.device
            .write_durably(
                self.start + offset,
                &[slot(first)?, slot(first + 1)?].concat(),
            )
            .await?;
        Ok(Entry {
            offset,
            next_write: first + 2,
        })
    }

    async fn replace(&self, entry: Entry, record: &Record) -> Result<Entry> {
        let slot = record.encode(entry.next_write).map_err(|_| Errno::E2BIG)?;
        self.device
            .write_durably(self.start + entry.offset + slot.offset, &slot.bytes)
            .await?;
        Ok(Entry {
            next_write: entry.next_write + 1,
            ..entry
        })
    }
}
