//! A drive that an SPDK process has, and shows to the kernel as a network block device.

use std::path::Path;

use uuid::Uuid;

use super::device::Device;
use super::openers::is_nbd_server;
use super::write::{Partition, write_table};
use super::{DriveError, Kind};

/// Proof that the expected process serves the device, and that nobody else holds it.
pub struct Exported(Device);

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
    pub fn partition(mut self, partitions: &[Partition]) -> Result<(), DriveError> {
        write_table(&mut self.0, Uuid::new_v4(), partitions.iter())
    }
}
