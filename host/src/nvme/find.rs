//! Where a drive is now. Kernel names and PCI addresses move; serials do not.

use std::path::{Path, PathBuf};

use davit_api::PciAddress;

use crate::drive::DriveError;
use crate::sysfs::{addresses, kernel_view};
use crate::sysroot::Sysroot;

#[derive(Clone, Debug)]
pub struct Location {
    pub address: PciAddress,
    pub device: PathBuf,
}

/// Finds a namespace among those that the kernel has, and opens none of them.
pub fn find(root: &Path, serial: &str, nsid: u32) -> Result<Location, DriveError> {
    let sys = Sysroot::open(root)?;
    let mut found = None;
    for address in addresses(&sys)? {
        let seen = kernel_view(&sys, address)?;
        if seen.serial.as_deref() != Some(serial) {
            continue;
        }
        for disk in seen.disks {
            if sys.value(&format!("sys/class/block/{disk}/nsid"))? == Some(nsid) {
                let device = sys.root.join("dev").join(disk);
                if found.replace(Location { address, device }).is_some() {
                    return Err(DriveError::Ambiguous);
                }
            }
        }
    }
    found.ok_or(DriveError::Missing)
}
