//! Gives a store the end of a drive that was enlarged.

use std::io::{self, Read, Seek, SeekFrom, Write};

use davit_format::{DATA_PARTITION_TYPE, DataArea, Extent, Layout};
use davit_spdk::Errno;
use davit_store::places;
use gptman::{GPT, GPTPartitionEntry};
use uuid::Uuid;

use super::{Drive, OpenError};

/// Holds either copy of a GPT, whatever the size of a sector.
const TABLE_SIZE: u64 = 32 << 10;

#[derive(Debug, thiserror::Error)]
pub enum GrowthError {
    #[error("its partition table cannot be used: {0}")]
    Table(#[from] gptman::Error),
    #[error("it has a partition that its label does not list")]
    ForeignPartition,
    #[error("I/O to it failed ({0})")]
    Io(#[from] Errno),
    #[error(transparent)]
    Label(#[from] OpenError),
    #[error(transparent)]
    Store(#[from] davit_store::Error),
}

impl Drive {
    /// The partition table goes first, so that no other tool sees free space where the store has data.
    pub(super) async fn grow(&self) -> Result<(), GrowthError> {
        let mut slots = self.label.lock().await;
        let (mut label, size) = (slots.label.clone(), self.device.disk().size() / 4096 * 4096);
        let (Some(layout), Some(catalog)) = (label.layout.grown_to(size), &self.catalog) else {
            return Ok(());
        };
        let Some(DataArea::Store(davit_format::StoreArea {
            extension: Some(extension),
            ..
        })) = layout.data
        else {
            return Ok(());
        };
        let head = self.device.read(0, TABLE_SIZE).await?.to_vec();
        let tables = extend_table(head, size, &layout, extension)?;
        (self.device.write_durably(size - TABLE_SIZE, &tables.tail)).await?;
        self.device.write_durably(0, &tables.head).await?;

        let added = Extent {
            start: label.layout.end(),
            length: layout.end() - label.layout.end(),
        };
        label.layout = layout;
        slots.write(&self.device, label).await?;
        catalog.store.grow(places(added))?;
        tracing::info!("drive {} has grown by {} MiB", self.id, added.length >> 20);
        Ok(())
    }
}

fn extend_table(
    head: Vec<u8>,
    size: u64,
    layout: &Layout,
    extension: Extent,
) -> Result<Ends, GrowthError> {
    let mut ends = Ends {
        tail: vec![0; head.len()],
        head,
        size,
        position: 0,
    };
    let mut table = GPT::find_from(&mut ends)?;
    let sector = table.sector_size;
    let is_listed = |start: u64| {
        layout
            .partitions()
            .any(|it| it.extent.start / sector == start)
    };
    if !(table.iter()).all(|(_, it)| it.is_unused() || is_listed(it.starting_lba)) {
        return Err(GrowthError::ForeignPartition);
    }
    table.header.update_from(&mut ends, sector)?;
    let starting_lba = extension.start / sector;
    let mut entries = table.iter_mut().map(|(_, entry)| entry);
    let entry = entries.find(|it| it.is_unused() || it.starting_lba == starting_lba);
    *entry.ok_or(GrowthError::ForeignPartition)? = GPTPartitionEntry {
        partition_type_guid: DATA_PARTITION_TYPE.to_bytes_le(),
        unique_partition_guid: Uuid::new_v4().to_bytes_le(),
        starting_lba,
        ending_lba: extension.end() / sector - 1,
        attribute_bits: 0,
        partition_name: "extension".into(),
    };
    drop(entries);
    table.write_into(&mut ends)?;
    GPT::write_protective_mbr_into(&mut ends, sector)?;
    Ok(ends)
}

/// The two ends of a drive, in memory, as a file.
struct Ends {
    head: Vec<u8>,
    tail: Vec<u8>,
    size: u64,
    position: u64,
}

impl Ends {
    /// Lets `transfer` have the bytes from the position on, and moves past those that it has used.
    fn advance(
        &mut self,
        transfer: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let (end, offset) = match self.position.checked_sub(self.size - TABLE_SIZE) {
            Some(offset) => (&mut self.tail, offset),
            None => (&mut self.head, self.position),
        };
        let rest = usize::try_from(offset)
            .ok()
            .and_then(|it| end.get_mut(it..));
        let moved = transfer(rest.unwrap_or_default())?;
        self.position += moved as u64;
        Ok(moved)
    }
}

impl Read for Ends {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.advance(|rest| (&*rest).read(into))
    }
}

impl Write for Ends {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.advance(|mut rest| rest.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Ends {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(distance) => self.size.saturating_add_signed(distance),
            SeekFrom::Current(distance) => self.position.saturating_add_signed(distance),
        };
        Ok(self.position)
    }
}
