//! hugetlbfs mounts, through which a sidecar maps its pages.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::mount::{MsFlags, mount, umount};

use crate::PageSize;
use crate::error::{Error, at, names, read_if_present, unless_absent};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub path: PathBuf,
    pub page_size: PageSize,
}

/// The writable hugetlbfs mounts of this process that have no quota.
pub fn mounts(root: &Path) -> Result<Vec<Mount>, Error> {
    let table = read_if_present(&root.join("proc/self/mountinfo"))?.unwrap_or_default();
    Ok(table.lines().filter_map(parse).collect())
}

fn parse(line: &str) -> Option<Mount> {
    let (head, tail) = line.split_once(" - hugetlbfs ")?;
    let mut fields = head.split(' ').skip(4);
    let (path, access) = (fields.next()?, fields.next()?);
    let mut options = tail.rsplit(' ').next()?.split(',');
    if !access.starts_with("rw") || options.clone().any(|option| option.starts_with("size=")) {
        return None;
    }
    let page_size = match options.find_map(|option| option.strip_prefix("pagesize="))? {
        "2M" => PageSize::TwoMib,
        "1024M" => PageSize::OneGib,
        _ => return None,
    };
    let escapes = [
        ("\\040", " "),
        ("\\011", "\t"),
        ("\\012", "\n"),
        ("\\134", "\\"),
    ];
    let path = escapes
        .iter()
        .fold(path.to_owned(), |path, (from, to)| path.replace(from, to));
    Some(Mount {
        path: path.into(),
        page_size,
    })
}

/// Returns a mount for `page_size`: one that exists, or else a new one at `fallback`.
pub fn ensure_mount(root: &Path, page_size: PageSize, fallback: &Path) -> Result<PathBuf, Error> {
    // Only the usual place is shared: any other mount is somebody's, and may go when they do.
    let fits = |mount: &Mount| {
        mount.page_size == page_size
            && (mount.path == fallback
                || mount.path.to_string_lossy().starts_with("/dev/hugepages"))
    };
    if let Some(found) = mounts(root)?.into_iter().find(fits) {
        return Ok(found.path);
    }
    fs::create_dir_all(fallback).map_err(at(fallback))?;
    let options = format!("pagesize={},mode=0700", page_size.bytes());
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(
        Some("davit"),
        fallback,
        Some("hugetlbfs"),
        flags,
        Some(options.as_str()),
    )
    .map_err(|errno| at(fallback)(errno.into()))?;
    Ok(fallback.to_owned())
}

/// Undoes whatever [`ensure_mount`] did at `fallback`.
pub fn remove_mount(fallback: &Path) -> Result<(), Error> {
    if !fallback.exists() {
        return Ok(());
    }
    match umount(fallback) {
        Ok(()) | Err(Errno::EINVAL) => fs::remove_dir(fallback).map_err(at(fallback)),
        Err(errno) => Err(at(fallback)(errno.into())),
    }
}

/// Deletes the page files that a killed sidecar with this DPDK file prefix left, and counts them.
pub fn remove_stale_files(mount: &Path, prefix: &str) -> Result<usize, Error> {
    let ours = format!("{prefix}map_");
    let mut removed = 0;
    for name in names(mount)?.iter().filter(|name| name.starts_with(&ours)) {
        let path = mount.join(name);
        // DPDK holds a shared lock on each file for as long as it maps it.
        if let Some(file) = unless_absent(&path, File::open(&path))?
            && file.try_lock().is_ok()
        {
            unless_absent(&path, fs::remove_file(&path))?;
            removed += 1;
        }
    }
    Ok(removed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_writable_mounts_without_a_quota_count() {
        let line = |access, options| {
            parse(&format!(
                "1 2 0:3 / /a\\040b {access} - hugetlbfs none rw,{options}"
            ))
        };
        let expected = Mount {
            path: "/a b".into(),
            page_size: PageSize::OneGib,
        };
        assert_eq!(line("rw", "pagesize=1024M"), Some(expected));
        assert_eq!(line("ro", "pagesize=2M"), None);
        assert_eq!(line("rw", "pagesize=2M,size=4194304"), None);
    }

    #[test]
    fn held_and_foreign_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let files = ["n1map_0", "n1map_1", "n10map_0"]
            .map(|name| File::create(folder.path().join(name)).unwrap());
        files[0].lock_shared().unwrap();
        assert_eq!(remove_stale_files(folder.path(), "n1").unwrap(), 1);
        assert!(!folder.path().join("n1map_1").exists());
    }
}
