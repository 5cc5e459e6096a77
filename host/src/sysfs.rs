//! Facts from sysfs and procfs that drives, the inventory and bindings all need. No disk is opened.

mod pci;
mod users;

use uuid::Uuid;

use crate::sysroot::{HostError, Sysroot};
pub(crate) use pci::{KernelView, addresses, kernel_view, pci_folder};
pub(crate) use users::users;

pub(crate) fn boot_id(sys: &Sysroot) -> Result<Option<Uuid>, HostError> {
    sys.value("proc/sys/kernel/random/boot_id")
}
