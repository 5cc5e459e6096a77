//! An open drive, and the checks that no one else is using it.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{FileType, OFlags};

use super::identity::{backing_file, loop_device_over, sysfs_folder};
use super::{DriveError, Geometry, Kind, kernel};

/// udev locks a block device while it probes it, which it does after every writer.
const UDEV_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Device {
    pub file: File,
    pub geometry: Geometry,
}

impl Device {
    /// Opens it for reading, whoever else has it.
    pub fn inspect(path: &Path, kind: Kind) -> Result<Self, DriveError> {
        Self::open(path, kind, OFlags::RDONLY)
    }

    /// Opens it for writing, and keeps out every other Davit process and the kernel's own users.
    pub fn claim(path: &Path, kind: Kind) -> Result<Self, DriveError> {
        Self::hold(path, kind, OFlags::RDWR)
    }

    pub fn hold(path: &Path, kind: Kind, access: OFlags) -> Result<Self, DriveError> {
        let exclusive = if kind == Kind::BlockDevice {
            OFlags::EXCL
        } else {
            OFlags::empty()
        };
        let device = Self::open(path, kind, access | exclusive)?;
        let patience = if kind == Kind::BlockDevice {
            UDEV_PATIENCE
        } else {
            Duration::ZERO
        };
        lock(
            &device.file,
            patience,
            "a process holds its lock, as another Davit node would",
        )?;
        let metadata = device.file.metadata()?;
        if let Some(name) = loop_device_over(&metadata) {
            return Err(DriveError::InUse(format!(
                "it backs the loop device {}",
                name.display()
            )));
        }
        ensure_no_named_user(&metadata)?;
        let backing = sysfs_folder(&metadata).and_then(|folder| backing_file(&folder));
        if let Some(backing) = backing.and_then(|path| File::open(path).ok()) {
            lock(
                &backing,
                Duration::ZERO,
                "a process holds the lock of the file behind it",
            )?;
            backing.unlock()?;
        }
        Ok(device)
    }

    fn open(path: &Path, kind: Kind, flags: OFlags) -> Result<Self, DriveError> {
        // Merely opening a FIFO or a character device can block or have effects.
        let metadata = fs::metadata(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => DriveError::Missing,
            _ => error.into(),
        })?;
        check_type(&metadata, kind)?;
        let opened = File::options()
            .read(true)
            .write(flags.contains(OFlags::RDWR))
            .custom_flags((flags | OFlags::NONBLOCK).bits().cast_signed())
            .open(path);
        let mut file = opened.map_err(|error| match error.kind() {
            ErrorKind::ResourceBusy => DriveError::InUse(kernel_user(&metadata)),
            _ => error.into(),
        })?;
        check_type(&file.metadata()?, kind)?;
        let mut geometry = Geometry::of_file(file.seek(SeekFrom::End(0))?);
        if kind == Kind::BlockDevice {
            geometry.sector_size = rustix::fs::ioctl_blksszget(&file).map_err(io::Error::from)?;
        }
        Ok(Self { file, geometry })
    }

    /// Reads `length` bytes, or as many as there are.
    pub fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let left = usize::try_from(self.geometry.size.saturating_sub(offset));
        let mut bytes = vec![0; left.unwrap_or(length).min(length)];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

impl Drop for Device {
    /// A child between fork and exec shares the descriptor, so closing alone may keep the lock.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

/// Takes the lock of an open block device, as [`Device::hold`] does.
pub(crate) fn lock_disk(file: &File) -> Result<(), DriveError> {
    lock(file, UDEV_PATIENCE, "a process holds its lock")
}

fn lock(file: &File, patience: Duration, holder: &str) -> Result<(), DriveError> {
    let deadline = Instant::now() + patience;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10))
            }
            Err(TryLockError::WouldBlock) => return Err(DriveError::InUse(holder.to_owned())),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
}

fn check_type(metadata: &Metadata, kind: Kind) -> Result<(), DriveError> {
    let wanted = match kind {
        Kind::File if metadata.is_file() => return Ok(()),
        Kind::BlockDevice if metadata.file_type().is_block_device() => return Ok(()),
        Kind::File => "a file, which `deviceFiles` needs",
        Kind::BlockDevice => "a block device, which `blockDevices` needs",
    };
    let found = match FileType::from_raw_mode(metadata.mode()) {
        FileType::RegularFile => "a file",
        FileType::BlockDevice => "a block device",
        FileType::Directory => "a directory",
        FileType::Fifo => "a FIFO",
        FileType::CharacterDevice => "a character device",
        _ => "a socket",
    };
    Err(DriveError::WrongType { found, wanted })
}

/// Names what makes an exclusive open fail. The refusal stands whether or not this finds it.
fn kernel_user(device: &Metadata) -> String {
    match ensure_no_named_user(device) {
        Err(DriveError::InUse(user)) => user,
        _ => "it is mounted elsewhere, or opened exclusively by a process".to_owned(),
    }
}

/// An exclusive open misses a loop device on a partition, or on the disk around one.
fn ensure_no_named_user(device: &Metadata) -> Result<(), DriveError> {
    let folder = sysfs_folder(device).and_then(|folder| folder.canonicalize().ok());
    let name = folder.as_deref().and_then(|it| it.file_name()?.to_str());
    name.map_or(Ok(()), |name| kernel::ensure_no_user(Path::new("/"), name))
}
