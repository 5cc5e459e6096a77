//! A volume's block device, known by its UUID and never by its name.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::{Error, Result, at, attribute, entries};

pub const DEVICE_TIMEOUT: Duration = Duration::from_secs(30);
pub const DEVICE_POLL: Duration = Duration::from_millis(10);
const SECTOR: u64 = 512;
/// Every signature that blkid knows lies this near to one end.
const SIGNATURE_REACH: usize = 4 << 20;

pub struct Device {
    path: PathBuf,
    /// `major:minor`
    pub(crate) number: String,
    size: u64,
}

impl Device {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Waits for the size too, since a volume that has just grown is still being rescanned.
    pub fn await_volume(volume: Uuid, size: u64) -> Result<Self> {
        let deadline = Instant::now() + DEVICE_TIMEOUT;
        while Instant::now() < deadline {
            match Self::find(volume) {
                Some(device) if device.size >= size => return Ok(device),
                _ => std::thread::sleep(DEVICE_POLL),
            }
        }
        Err(Error::NoDevice)
    }

    /// Under multipath each path has a hidden disk with the same UUID.
    pub fn find(volume: Uuid) -> Option<Self> {
        entries("/sys/block").find_map(|disk| {
            let is_it = attribute(&disk, "uuid")?.parse() == Ok(volume)
                && attribute(&disk, "hidden")? == "0";
            let path = Path::new("/dev").join(disk.file_name()?);
            let size = attribute(&disk, "size")?.parse::<u64>().ok()? * SECTOR;
            let number = attribute(&disk, "dev")?;
            // Names are used again, so a file in /dev may be left from another device.
            let named = path.metadata().ok()?.rdev();
            let is_named = number == format!("{}:{}", libc::major(named), libc::minor(named));
            (is_it && is_named).then_some(Self { path, number, size })
        })
    }

    /// A volume that cannot be read shows no signature either, so this demands real zeros.
    pub(crate) fn is_blank(&self) -> Result<bool> {
        let read = || -> io::Result<bool> {
            let file = File::open(&self.path)?;
            let mut bytes = vec![
                0;
                usize::try_from(self.size)
                    .map_or(SIGNATURE_REACH, |size| size.min(SIGNATURE_REACH))
            ];
            for offset in [0, self.size - bytes.len() as u64] {
                file.read_exact_at(&mut bytes, offset)?;
                if bytes.iter().any(|byte| *byte != 0) {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        read().map_err(at(&self.path))
    }

    /// Such as a hypervisor or a database. udev opens a device only for a moment, so it is let be.
    fn is_open_in_a_program(&self) -> bool {
        let is_udev = |process: &PathBuf| {
            attribute(process, "comm").is_some_and(|name| name.contains("udev"))
        };
        let mut descriptors = (entries("/proc").filter(|process| !is_udev(process)))
            .flat_map(|process| entries(process.join("fd")));
        descriptors.any(|link| link.read_link().is_ok_and(|file| file == self.path))
    }

    /// Mounts in other namespaces, swap and device-mapper all hold a device exclusively.
    pub(crate) fn require_unused(&self) -> Result<()> {
        if self.is_open_in_a_program() {
            return Err(Error::InUse(self.path.clone()));
        }
        match File::options()
            .read(true)
            .custom_flags(libc::O_EXCL)
            .open(&self.path)
        {
            Ok(_) => Ok(()),
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                Err(Error::InUse(self.path.clone()))
            }
            Err(error) => Err(at(&self.path)(error)),
        }
    }
}
