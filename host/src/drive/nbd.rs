//! A drive that an SPDK process has, and shows to the kernel as a network block device.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use gptman::{GPT, GPTPartitionEntry};
use uuid::Uuid;

use super::device::Device;
use super::openers::is_nbd_server;
use super::{DriveError, Kind};

/// Proof that the expected process serves the device, and that nobody else holds it.
pub struct Exported(Device);

pub struct Partition {
    pub name: String,
    pub bytes: Range<u64>,
}

impl Exported {
    /// `None` if the process `server` does not serve `/dev/nbd{index}`.
    pub fn check(index: u16, server: u32) -> Result<Option<Self>, DriveError> {
        let folder = format!("/sys/block/nbd{index}");
        let is_served = || is_nbd_server(Path::new("/"), Path::new(&folder), server);
        if !is_served() {
            return Ok(None);
        }
        let device = Device::claim(Path::new(&format!("/dev/nbd{index}")), Kind::BlockDevice)?;
        Ok(is_served().then_some(Self(device)))
    }

    pub fn size(&self) -> u64 {
        self.0.geometry.size
    }

    /// Replaces the partition table. There are at most 128 partitions, none of them empty.
    pub fn partition(mut self, kind: Uuid, partitions: &[Partition]) -> Result<(), DriveError> {
        let sector_size = self.0.geometry.sector_size;
        let (file, sector) = (&mut self.0.file, u64::from(sector_size));
        let mut table = GPT::new_from(file, sector, Uuid::new_v4().to_bytes_le())?;
        for ((_, entry), partition) in table.iter_mut().zip(partitions) {
            *entry = GPTPartitionEntry {
                partition_type_guid: kind.to_bytes_le(),
                unique_partition_guid: Uuid::new_v4().to_bytes_le(),
                starting_lba: partition.bytes.start / sector,
                ending_lba: (partition.bytes.end / sector).saturating_sub(1),
                attribute_bits: 0,
                partition_name: partition.name.as_str().into(),
            };
        }
        file.write_all_at(&vec![0; 2 * sector_size as usize], 0)?;
        table.write_into(file)?;
        GPT::write_protective_mbr_into(file, sector)?;
        Ok(file.sync_all()?)
    }
}
