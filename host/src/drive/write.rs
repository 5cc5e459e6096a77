//! Every write that the agent makes to a drive.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use davit_format::{LABEL_OFFSET, LABEL_SLOT_SIZE, Label, Lease, Slotted};
use gptman::{GPT, GPTPartitionEntry};
use rustix::fs::{FallocateFlags, fallocate};
use uuid::Uuid;

use super::content::Content;
use super::device::Device;
use super::{Blank, Data, DriveError, Identity, Kind, Origin, blank, data_on, identities};
use crate::ioctl::reread_partitions;

const LABEL_END: u64 = LABEL_OFFSET + 2 * LABEL_SLOT_SIZE as u64;
/// The layout leaves at least this much at the end to the backup GPT.
const TAIL_SIZE: u64 = 1 << 20;

pub struct Partition {
    pub name: String,
    pub type_guid: Uuid,
    pub bytes: Range<u64>,
}

impl Blank {
    /// Writes the label, which makes the drive ours, and then the partition table.
    pub fn format(self, label: &Label) -> Result<(), DriveError> {
        let mut blocks = label.encode(0)?.bytes;
        blocks.resize(2 * LABEL_SLOT_SIZE + 2 * Lease::SLOT_SIZE, 0);
        let mut device = self.reclaim()?;
        if self.origin == Origin::EmptyFile {
            truncate(&device)?;
        } else if let Some(Data::Recognised(_)) = self.to_erase {
            blank::erase_signatures(&device.file, device.geometry.size)?;
            // Only a whole disk that can have partitions does so.
            let _refused = reread_partitions(&device.file);
        }
        device.file.write_all_at(&blocks, LABEL_OFFSET)?;
        if self.origin != Origin::UnusedSpace {
            device.file.set_len(self.geometry.size)?;
            device.geometry = self.geometry;
        }
        device.file.sync_all()?;
        partition(&mut device, label)
    }

    /// Takes hold of the drive, and checks that it is still the one that was classified.
    fn reclaim(&self) -> Result<Device, DriveError> {
        if identities(&self.path) != self.identities {
            return Err(DriveError::Replaced);
        }
        if self.origin == Origin::Nothing {
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&self.path)?;
            sync_folder_of(&self.path)?;
        }
        let device = Device::claim(&self.path, self.kind)?;
        let same = self
            .identities
            .contains(&Identity::of(&device.file.metadata()?));
        let unchanged = (same || self.origin == Origin::Nothing)
            && device.geometry == self.found
            && data_on(&device, Content::of(&device))? == self.to_erase;
        unchanged.then_some(device).ok_or(DriveError::Replaced)
    }
}

/// Writes the partition table of drive `id` if formatting was cut short before it.
pub fn finish(path: &Path, kind: Kind, id: Uuid) -> Result<(), DriveError> {
    let mut device = match Content::of(&Device::inspect(path, kind)?)? {
        Content::Ours {
            label,
            partitioned: true,
        } if label.drive == id => return Ok(()),
        _ => Device::claim(path, kind)?,
    };
    let label = label_of(&device, id)?;
    partition(&mut device, &label)
}

/// Undoes [`Blank::format`] of drive `id`, however far that got.
pub fn unformat(path: &Path, kind: Kind, id: Uuid, origin: Origin) -> Result<(), DriveError> {
    let device = Device::claim(path, kind)?;
    if device.geometry.size > 0 {
        label_of(&device, id)?;
    }
    match origin {
        Origin::Nothing => {
            fs::remove_file(path)?;
            Ok(sync_folder_of(path)?)
        }
        Origin::EmptyFile => Ok(truncate(&device)?),
        Origin::UnusedSpace => Ok(erase_metadata(&device)?),
    }
}

/// Erases drive `id` with all its data. A file is left empty.
pub fn wipe(path: &Path, kind: Kind, id: Uuid) -> Result<(), DriveError> {
    let device = Device::claim(path, kind)?;
    label_of(&device, id)?;
    if kind == Kind::File {
        return Ok(truncate(&device)?);
    }
    let rest = device.geometry.size.saturating_sub(LABEL_END);
    let zero = FallocateFlags::ZERO_RANGE | FallocateFlags::KEEP_SIZE;
    fallocate(&device.file, zero, LABEL_END, rest).map_err(io::Error::from)?;
    Ok(erase_metadata(&device)?)
}

fn label_of(device: &Device, id: Uuid) -> Result<Label, DriveError> {
    match Content::of(device)? {
        Content::Ours { label, .. } if label.drive == id => Ok(label),
        _ => Err(DriveError::Replaced),
    }
}

fn partition(device: &mut Device, label: &Label) -> Result<(), DriveError> {
    if device.geometry.size < label.layout.end() + TAIL_SIZE {
        return Err(DriveError::Truncated);
    }
    let partitions = label.layout.partitions().map(|it| Partition {
        name: it.name.to_owned(),
        type_guid: it.type_guid,
        bytes: it.extent.start..it.extent.end(),
    });
    write_table(device, label.drive, Vec::from_iter(partitions).iter())
}

/// Replaces the partition table. There are at most 128 partitions, none of them empty.
pub(super) fn write_table<'a>(
    device: &mut Device,
    id: Uuid,
    partitions: impl Iterator<Item = &'a Partition>,
) -> Result<(), DriveError> {
    let sector = u64::from(device.geometry.sector_size);
    let mut table = GPT::new_from(&mut device.file, sector, id.to_bytes_le())?;
    for ((_, entry), partition) in table.iter_mut().zip(partitions) {
        *entry = GPTPartitionEntry {
            partition_type_guid: partition.type_guid.to_bytes_le(),
            unique_partition_guid: Uuid::new_v4().to_bytes_le(),
            starting_lba: partition.bytes.start / sector,
            ending_lba: (partition.bytes.end / sector).saturating_sub(1),
            attribute_bits: 0,
            partition_name: partition.name.as_str().into(),
        };
    }
    // Old bytes left in the first sectors would read as boot code or as reserved fields.
    write_zeros(device, 0, 2 * sector)?;
    table.write_into(&mut device.file)?;
    device.file.sync_all()?;
    // The table counts only with its MBR, so that goes last.
    GPT::write_protective_mbr_into(&mut device.file, sector)?;
    Ok(device.file.sync_all()?)
}

/// Leaves the drive blank. The label goes last, so that an erasure that is cut short can be repeated.
fn erase_metadata(device: &Device) -> io::Result<()> {
    blank::make_blank(&device.file, device.geometry.size, LABEL_OFFSET..LABEL_END)?;
    write_zeros(device, LABEL_OFFSET, LABEL_END - LABEL_OFFSET)?;
    device.file.sync_all()
}

fn write_zeros(device: &Device, offset: u64, length: u64) -> io::Result<()> {
    let length = usize::try_from(length).map_err(io::Error::other)?;
    device.file.write_all_at(&vec![0; length], offset)
}

fn truncate(device: &Device) -> io::Result<()> {
    device.file.set_len(0)?;
    device.file.sync_all()
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
