//! Which files a caller over TCP may name.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use davit_api::{Code, Problem};
use rustix::process::{getegid, geteuid};

/// The refusal is the same whatever lies at `path`, so that it tells nothing about the host.
pub fn confine(path: &Path, folders: &[PathBuf]) -> Result<(), Problem> {
    let real = resolve(path).unwrap_or_default();
    let listed = folders.iter().find_map(|written| {
        let folder = resolve(written).filter(|it| real.starts_with(it) && real != *it)?;
        Some([written.clone(), folder])
    });
    if let Some(listed) = listed {
        return ensure_stable([path, &real], &listed);
    }
    Err(Code::PathNotAllowed.because(format!(
        "over TCP, `deviceFiles` must lie below the `deviceFileFolders` of the agent's config, \
         which are {folders:?}, and {path:?} does not; choose another path, or use the Unix socket"
    )))
}

/// The file is opened again at each start of its node, so nobody else may be able to put a link in
/// the way. The path to the `listed` folder itself is up to the config.
fn ensure_stable(paths: [&Path; 2], listed: &[PathBuf; 2]) -> Result<(), Problem> {
    let steps = paths.into_iter().flat_map(Path::ancestors);
    let steps = steps.filter(|step| !listed.iter().any(|folder| folder.starts_with(step)));
    match steps
        .filter_map(Path::parent)
        .find(|it| others_can_write(it))
    {
        None => Ok(()),
        Some(folder) => Err(Code::PathNotAllowed.because(format!(
            "other users can write to {folder:?}, and could redirect a drive in it; let only root \
             and the agent's user write there, or use the Unix socket"
        ))),
    }
}

fn others_can_write(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|it| {
        let is_own_group = [0, getegid().as_raw()].contains(&it.gid());
        let others = if is_own_group { 0o002 } else { 0o022 };
        ![0, geteuid().as_raw()].contains(&it.uid()) || it.mode() & others != 0
    })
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
