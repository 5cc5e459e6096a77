//! Reading sysfs and procfs, whose entries come and go.

use std::path::{Path, PathBuf};

/// A file of sysfs. Devices come and go, so one that cannot be read is just absent.
pub fn attribute(folder: &Path, name: &str) -> Option<String> {
    Some(
        std::fs::read_to_string(folder.join(name))
            .ok()?
            .trim()
            .to_owned(),
    )
}

pub fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}
