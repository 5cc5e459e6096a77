//! Reads all of a drive that no node serves, and says what is damaged. It writes nothing.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use davit_format::store::ImageRecord;
use davit_format::{DataArea, Record};
use davit_store::{DeviceError, ImageInfo, PAGE_SIZE, Place, Run, Settings, Transfer};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::content::Content;
use super::device::Device;
use super::{DriveError, Kind};

const BLOCK: u64 = PAGE_SIZE as u64;

#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    Drive(#[from] DriveError),
    #[error("is not a Davit drive")]
    NoLabel,
    #[error("has format 1, which has no checksums; it is converted when its node next serves it")]
    NoChecksums,
    #[error("cannot be opened: {0}")]
    Store(#[from] davit_store::Error),
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckReport {
    /// How many volumes and snapshots were read.
    pub checked: usize,
    /// A snapshot's damage is listed once, though its volume and clones may share it.
    pub damaged: Vec<DamagedImage>,
    /// The parts of the drive's own metadata that are damaged beyond repair.
    pub damaged_metadata: Vec<String>,
    /// Damaged pages of metadata that have a sound copy. The next scrub rewrites them.
    pub repairable_pages: u64,
    /// Space that damage keeps from being freed.
    pub leaked_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DamagedImage {
    /// A volume's name, or `VOLUME/SNAPSHOT`. Data that users cannot see has none.
    pub name: Option<String>,
    pub uuid: Option<Uuid>,
    pub bytes: Vec<Range<u64>>,
}

impl CheckReport {
    pub fn is_sound(&self) -> bool {
        self.damaged.is_empty() && self.damaged_metadata.is_empty() && self.repairable_pages == 0
    }
}

pub async fn check(path: &Path, kind: Kind) -> Result<CheckReport, CheckError> {
    let device = Device::hold(path, kind, OFlags::RDONLY)?;
    super::ensure_not_served(&device.file, davit_format::Lease::TAKEOVER_WAIT)?;
    let Content::Ours { label, .. } = Content::of(&device)? else {
        return Err(CheckError::NoLabel);
    };
    let area = match label.layout.data.filter(|_| label.initialised) {
        Some(DataArea::Store(area)) => area,
        Some(DataArea::Blobstore(_)) => return Err(CheckError::NoChecksums),
        None => return Ok(CheckReport::default()),
    };
    let file = ReadOnly(&device.file);
    let mut found = davit_store::check(file, (&area).into(), Settings::default()).await?;
    let damaged = |image: &ImageInfo| {
        let runs = found.damaged.remove(&image.id)?.into_iter();
        let record = ImageRecord::decode(&image.record).ok().flatten();
        let record = record.map(|stored| stored.record);
        Some(DamagedImage {
            name: record.as_ref().and_then(name),
            uuid: record.as_ref().and_then(Record::uuid),
            bytes: runs.map(|it| it.start * BLOCK..it.end * BLOCK).collect(),
        })
    };
    let structures = found.damaged_structures.iter().map(ToString::to_string);
    let misallocated = (found.misallocated > 0).then(|| "allocation of blocks".to_owned());
    Ok(CheckReport {
        checked: found.images.len(),
        damaged_metadata: structures.chain(misallocated).collect(),
        damaged: found.images.iter().filter_map(damaged).collect(),
        repairable_pages: found.bad_copies,
        leaked_bytes: found.leaked * BLOCK,
    })
}

fn name(record: &Record) -> Option<String> {
    match record.content() {
        Record::Volume(volume) => Some(volume.name.clone()),
        Record::Snapshot(snapshot) => Some(format!("{}/{}", snapshot.volume_name, snapshot.name)),
        _ => None,
    }
}

struct ReadOnly<'a>(&'a File);

impl Transfer<Vec<u8>> for ReadOnly<'_> {
    async fn read(&self, mut buffer: Vec<u8>, runs: &[Run]) -> (Result<(), DeviceError>, Vec<u8>) {
        let result = runs.iter().try_for_each(|run| {
            let bytes = &mut buffer[run.offset * PAGE_SIZE..][..run.blocks * PAGE_SIZE];
            self.0.read_exact_at(bytes, run.place.saturating_mul(BLOCK))
        });
        (result.map_err(|_| DeviceError::Io), buffer)
    }

    async fn write(&self, buffer: Vec<u8>, _: &[Run]) -> (Result<(), DeviceError>, Vec<u8>) {
        (Err(DeviceError::Io), buffer)
    }
}

impl davit_store::Device for ReadOnly<'_> {
    type Buffer = Vec<u8>;

    async fn buffer(&self, blocks: usize) -> Result<Vec<u8>, DeviceError> {
        Ok(vec![0; blocks * PAGE_SIZE])
    }

    async fn flush(&self) -> Result<(), DeviceError> {
        Ok(())
    }

    async fn reserve(&self, _: Range<Place>) -> Result<(), DeviceError> {
        Err(DeviceError::Io)
    }

    async fn discard(&self, _: Range<Place>) {}

    async fn sleep(&self, _: Duration) {}

    fn tail(&self) -> Option<&[AtomicU64]> {
        None
    }
}
