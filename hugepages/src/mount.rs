//! hugetlbfs mounts, through which a sidecar maps its pages.

use std::fs;
use std::path::Path;

use davit_api::inventory::HugepageMount;
use nix::errno::Errno;
use nix::mount::{MsFlags, mount, umount};

use crate::PageSize;
use crate::error::{Error, at, read_if_present};

/// The writable hugetlbfs mounts of this process that have no quota.
pub fn mounts(root: &Path) -> Result<Vec<HugepageMount>, Error> {
    let table = read_if_present(&root.join("proc/self/mountinfo"))?.unwrap_or_default();
    Ok(table.lines().filter_map(parse).collect())
}

fn parse(line: &str) -> Option<HugepageMount> {
    let (mount_fields, source_fields) = line.split_once(" - hugetlbfs ")?;
    let mut fields = mount_fields.split(' ').skip(4);
    let (path, access) = (fields.next()?, fields.next()?);
    let mut options = source_fields.rsplit(' ').next()?.split(',');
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
    Some(HugepageMount {
        path: path.into(),
        page_size: page_size.bytes(),
    })
}

/// Mounts pages of `page_size` at `place`, unless that has been done.
pub fn ensure_mount(root: &Path, page_size: PageSize, place: &Path) -> Result<(), Error> {
    if mounts(root)?.iter().any(|mount| mount.path == place) {
        return Ok(());
    }
    fs::create_dir_all(place).map_err(at(place))?;
    let options = format!("pagesize={},mode=0700", page_size.bytes());
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(
        Some("davit"),
        place,
        Some("hugetlbfs"),
        flags,
        Some(options.as_str()),
    )
    .map_err(|errno| at(place)(errno.into()))
}

/// Undoes whatever [`ensure_mount`] did at `place`, and frees the pages of any files left there.
pub fn remove_mount(place: &Path) -> Result<(), Error> {
    if !place.exists() {
        return Ok(());
    }
    match umount(place) {
        Ok(()) | Err(Errno::EINVAL) => fs::remove_dir(place).map_err(at(place)),
        Err(errno) => Err(at(place)(errno.into())),
    }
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
        let expected = HugepageMount {
            path: "/a b".into(),
            page_size: PageSize::OneGib.bytes(),
        };
        assert_eq!(line("rw", "pagesize=1024M"), Some(expected));
        assert_eq!(line("ro", "pagesize=2M"), None);
        assert_eq!(line("rw", "pagesize=2M,size=4194304"), None);
    }
}
