//! Whose data is on a drive.

use std::fs;
use std::io::BufReader;
use std::os::fd::AsRawFd;

use davit_format::{
    DATA_PARTITION_TYPE, FormatError, JOURNAL_PARTITION_TYPE, LABEL_OFFSET, LABEL_SLOT_SIZE, Label,
    Slotted,
};
use gptman::GPT;
use libblkid_rs::{BlkidProbe, BlkidSafeprobeRet};
use uuid::Uuid;

use super::device::Device;
use super::identity::sysfs_folder;
use super::{DriveError, Kind};

const SAMPLE_SIZE: usize = 8192;

pub(super) enum Content {
    Ours {
        label: Label,
        partitioned: bool,
    },
    /// Zeros, or bytes with no known signature.
    Unrecognised,
}

impl Content {
    /// Someone else's data is an error, even beside our label, which can outlive a `mkfs`.
    pub fn of(device: &Device) -> Result<Self, DriveError> {
        if device.geometry.size == 0 {
            return Ok(Self::Unrecognised);
        }
        let signatures = Signatures::probe(device)?;
        if let Some(superblock) = signatures.superblock {
            return Err(DriveError::Foreign(format!("a signature of {superblock}")));
        }
        let label = Label::decode(&device.read(LABEL_OFFSET, 2 * LABEL_SLOT_SIZE)?)?;
        let our_table = our_table(device);
        let label = label.map(|stored| stored.value);
        match (label, signatures.table.as_deref()) {
            (Some(label), Some("gpt")) if our_table == Some(label.drive) => Ok(Self::Ours {
                label,
                partitioned: true,
            }),
            (Some(label), None | Some("PMBR")) => Ok(Self::Ours {
                label,
                partitioned: false,
            }),
            (None, _) if our_table.is_some() => Err(FormatError::Damaged.into()),
            (_, Some(table)) => Err(DriveError::Foreign(format!("a {table} partition table"))),
            (None, None) if is_our_partition(device)? => Err(DriveError::PartOfDrive),
            (None, None) => match unsigned_content(device)? {
                Some(what) => Err(DriveError::Foreign(what)),
                None => Ok(Self::Unrecognised),
            },
        }
    }
}

/// What libblkid sees.
struct Signatures {
    superblock: Option<String>,
    table: Option<String>,
}

impl Signatures {
    fn probe(device: &Device) -> Result<Self, DriveError> {
        let mut probe = BlkidProbe::new()?;
        probe.set_device(device.file.as_raw_fd(), 0, 0)?;
        probe.enable_superblocks(true)?;
        probe.enable_partitions(true)?;
        if probe.do_safeprobe()? == BlkidSafeprobeRet::Ambiguous {
            return Err(DriveError::Foreign(
                "the signatures of several filesystems".to_owned(),
            ));
        }
        let value = |name| {
            let text = probe.lookup_value(name).ok()?;
            Some(text.trim_end_matches('\0').to_owned())
        };
        Ok(Self {
            superblock: value("TYPE"),
            table: value("PTTYPE"),
        })
    }
}

/// The disk GUID of a GPT that has our partitions and no others.
fn our_table(device: &Device) -> Option<Uuid> {
    let table = GPT::find_from(&mut BufReader::new(&device.file)).ok()?;
    let used = table.iter().filter(|(_, partition)| partition.is_used());
    let types: Vec<_> = used
        .map(|(_, partition)| Uuid::from_bytes_le(partition.partition_type_guid))
        .collect();
    let ours = |guid| [DATA_PARTITION_TYPE, JOURNAL_PARTITION_TYPE].contains(guid);
    (!types.is_empty() && types.iter().all(ours))
        .then(|| Uuid::from_bytes_le(table.header.disk_guid))
}

/// Recognises what libblkid does not.
fn unsigned_content(device: &Device) -> Result<Option<String>, DriveError> {
    let sample = device.read(0, SAMPLE_SIZE)?;
    Ok(if sample.starts_with(b"SPDKBLOB") {
        Some("an SPDK blobstore (SPDKBLOB)".to_owned())
    } else if sample.iter().all(|byte| Some(byte) == sample.first()) {
        // A fill pattern, even if its byte is a space.
        None
    } else {
        let known = infer::get(&sample).map(|kind| format!("data of type {}", kind.mime_type()));
        known.or_else(|| is_text(&sample).then(|| "text".to_owned()))
    })
}

/// A journal partition has no mark of its own, so this asks the disk around it.
fn is_our_partition(device: &Device) -> Result<bool, DriveError> {
    let disk = || {
        let folder = fs::canonicalize(sysfs_folder(&device.file.metadata().ok()?)?).ok()?;
        let disk = folder
            .parent()
            .filter(|_| folder.join("partition").exists())?;
        let path = std::path::Path::new("/dev").join(disk.file_name()?);
        our_table(&Device::inspect(&path, Kind::BlockDevice).ok()?)
    };
    Ok(device.read(0, Label::MAGIC.len())? == Label::MAGIC || disk().is_some())
}

/// Lines without control bytes, in any encoding that extends ASCII; or UTF-16 by its mark.
fn is_text(sample: &[u8]) -> bool {
    let printable = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    let lines = sample.iter().any(u8::is_ascii_whitespace) && sample.iter().all(printable);
    lines || matches!(sample, [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..])
}
