//! An open drive, and the checks that no one else is using it.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use davit_format::Lease;
use rustix::fs::{FileType, OFlags};

use super::identity::{Identity, backing_file, loop_device_over, overlapping, sysfs_folder};
use super::openers::retry_briefly;
use super::{DriveError, Geometry, Kind, ensure_not_served, kernel, persistent_opener};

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
        let device = Self::hold(path, kind, OFlags::RDWR)?;
        ensure_not_served(&device.file, Lease::TAKEOVER_WAIT)?;
        Ok(device)
    }

    /// Fails if anything else on this host uses the drive.
    pub fn hold(path: &Path, kind: Kind, access: OFlags) -> Result<Self, DriveError> {
        let locked = Self::lock(path, kind, access);
        if !matches!(locked, Ok(_) | Err(DriveError::InUse(_))) {
            return locked;
        }
        let parts = overlapping(&metadata_at(path)?);
        match (persistent_opener(Path::new("/"), &parts), locked) {
            (None, locked) => locked,
            (Some(user), Err(DriveError::InUse(how))) => {
                Err(DriveError::InUse(format!("{how}, and {user}")))
            }
            (Some(user), _) => Err(DriveError::InUse(user.to_string())),
        }
    }

    fn lock(path: &Path, kind: Kind, access: OFlags) -> Result<Self, DriveError> {
        let exclusive = if kind == Kind::BlockDevice {
            OFlags::EXCL
        } else {
            OFlags::empty()
        };
        let mut device = Self::open(path, kind, access | exclusive)?;
        lock(
            &device.file,
            "a process holds its lock, as another Davit node would",
        )?;
        // Whoever had the lock until now may have filled the file, or removed it.
        device.geometry = measure(&device.file, kind)?;
        let metadata = device.file.metadata()?;
        if Identity::of(&metadata) != Identity::of(&metadata_at(path)?) {
            return Err(DriveError::Replaced);
        }
        if let Some(name) = loop_device_over(&metadata) {
            return Err(DriveError::InUse(format!(
                "it backs the loop device {}",
                name.display()
            )));
        }
        ensure_no_named_user(&metadata)?;
        let backing = sysfs_folder(&metadata).and_then(|folder| backing_file(&folder));
        if let Some(backing) = backing.and_then(|path| File::open(path).ok()) {
            lock(&backing, "a process holds the lock of the file behind it")?;
            backing.unlock()?;
        }
        Ok(device)
    }

    fn open(path: &Path, kind: Kind, flags: OFlags) -> Result<Self, DriveError> {
        // Merely opening a FIFO or a character device can block or have effects.
        let metadata = metadata_at(path)?;
        check_type(&metadata, kind)?;
        let mut options = File::options();
        options
            .read(true)
            .write(flags.contains(OFlags::RDWR))
            .custom_flags((flags | OFlags::NONBLOCK).bits().cast_signed());
        let holder = "it is mounted elsewhere, or opened exclusively by a process";
        let file = once_free(holder, || match options.open(path) {
            // A user that has a name will not go by itself.
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                ensure_no_named_user(&metadata).map(|()| None)
            }
            opened => Ok(Some(opened?)),
        })?;
        check_type(&file.metadata()?, kind)?;
        let geometry = measure(&file, kind)?;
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

fn metadata_at(path: &Path) -> Result<Metadata, DriveError> {
    fs::metadata(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => DriveError::Missing,
        _ => error.into(),
    })
}

fn measure(mut file: &File, kind: Kind) -> io::Result<Geometry> {
    let mut geometry = Geometry::of_file(file.seek(SeekFrom::End(0))?);
    if kind == Kind::BlockDevice {
        geometry.sector_size = rustix::fs::ioctl_blksszget(file)?;
    }
    Ok(geometry)
}

/// Takes the lock of an open block device, as [`Device::hold`] does.
pub(crate) fn lock_disk(file: &File) -> Result<(), DriveError> {
    lock(file, "a process holds its lock")
}

fn lock(file: &File, holder: &str) -> Result<(), DriveError> {
    once_free(holder, || match file.try_lock() {
        Ok(()) => Ok(Some(())),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error.into()),
    })
}

/// Repeats `take` while it gives nothing, and blames `holder` if that lasts.
fn once_free<T>(
    holder: &str,
    take: impl Fn() -> Result<Option<T>, DriveError>,
) -> Result<T, DriveError> {
    retry_briefly(|| take().transpose())
        .unwrap_or_else(|| Err(DriveError::InUse(holder.to_owned())))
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

/// An exclusive open misses a loop device on a partition, or on the disk around one.
fn ensure_no_named_user(device: &Metadata) -> Result<(), DriveError> {
    let folder = sysfs_folder(device).and_then(|folder| folder.canonicalize().ok());
    let name = folder.as_deref().and_then(|it| it.file_name()?.to_str());
    name.map_or(Ok(()), |name| kernel::ensure_no_user(Path::new("/"), name))
}

#[cfg(test)]
mod tests {
    use std::thread;

    use tempfile::NamedTempFile;

    use super::*;

    fn locked_file() -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        file.as_file().lock().unwrap();
        file
    }

    fn times_open(path: &Path) -> usize {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
        descriptors
            .filter(|it| fs::read_link(it.path()).is_ok_and(|target| target == path))
            .count()
    }

    /// The size that a claim finds, if it has to wait while the holder does `last_act`.
    fn claim_after(last_act: impl FnOnce(&NamedTempFile)) -> Result<u64, DriveError> {
        let file = locked_file();
        let path = file.path().canonicalize().unwrap();
        thread::scope(|scope| {
            let claim = scope.spawn(|| Device::claim(&path, Kind::File));
            while times_open(&path) < 2 && !claim.is_finished() {
                thread::yield_now();
            }
            last_act(&file);
            file.as_file().unlock().unwrap();
            claim.join().unwrap().map(|it| it.geometry.size)
        })
    }

    #[test]
    fn a_file_is_claimed_as_its_last_holder_left_it() {
        let size = claim_after(|file| file.as_file().set_len(4096).unwrap());
        assert_eq!(size.unwrap(), 4096);
    }

    #[test]
    fn a_file_that_was_replaced_during_the_wait_is_not_claimed() {
        let claim = claim_after(|file| {
            NamedTempFile::new().unwrap().persist(file.path()).unwrap();
        });
        assert!(matches!(claim, Err(DriveError::Replaced)));
    }

    #[test]
    fn a_file_that_stays_locked_is_in_use() {
        let file = locked_file();
        let claim = Device::claim(file.path(), Kind::File);
        assert!(matches!(claim, Err(DriveError::InUse(_))));
    }
}
