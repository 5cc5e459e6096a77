//! Which files a caller over TCP may name.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use davit_api::{Code, Problem};

/// The refusal is the same whatever lies at `path`, so that it tells nothing about the host.
pub fn confine(path: &Path, folders: &[PathBuf]) -> Result<(), Problem> {
    let is_below = |real: PathBuf| {
        let mut folders = folders.iter().filter_map(|folder| resolve(folder));
        folders.any(|folder| real.starts_with(&folder) && real != folder)
    };
    if resolve(path).is_some_and(is_below) {
        return Ok(());
    }
    Err(Code::PathNotAllowed.because(format!(
        "over TCP, `deviceFiles` must lie below the `deviceFileFolders` of the agent's config, \
         which are {folders:?}, and {path:?} does not; choose another path, or use the Unix socket"
    )))
}

/// Where a path leads, though its end may not exist yet. A dangling link leads nowhere.
fn resolve(path: &Path) -> Option<PathBuf> {
    if path.is_relative() || path.components().any(|part| part == Component::ParentDir) {
        return None;
    }
    // With a slash at its end, a dangling link would look like a free name.
    let path: PathBuf = path.components().collect();
    let is_absent = |path: &&Path| {
        path.symlink_metadata()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let existing = path.ancestors().find(|path| !is_absent(path))?;
    let rest = path.strip_prefix(existing).ok()?;
    Some(existing.canonicalize().ok()?.join(rest))
}
