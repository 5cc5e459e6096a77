//! The host's boot, within which a drive's cache and a file's pages last.

use std::sync::LazyLock;

use uuid::Uuid;

/// If the boot id cannot be read, each start counts as a new boot.
pub static BOOT: LazyLock<Uuid> = LazyLock::new(|| {
    let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let boot = text.ok().and_then(|text| text.trim().parse().ok());
    boot.unwrap_or_else(Uuid::new_v4)
});
