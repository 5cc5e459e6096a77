//! Saves a host as a tar.gz that, unpacked, serves as a sysroot.
//!
//! It holds the files that the inventory and the doctor read, and no others. Drives, the mount
//! table and the locks are there only as the answers that they gave.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use crate::doctor::Facts;
use crate::inventory;
use crate::sysroot::{ANSWERS_FILE, HostError, Sysroot, at};

/// As many links as the kernel follows in one path.
const MAX_LINKS: u32 = 40;

pub fn capture(root: &Path, output: impl Write) -> Result<(), HostError> {
    let sys = Sysroot::open(root)?;
    inventory::read_from(&sys)?;
    Facts::read_from(&sys)?;
    let mut entries = BTreeSet::new();
    for path in sys.visited.borrow().iter() {
        walk(&sys.root, PathBuf::new(), path, MAX_LINKS, &mut entries);
    }
    write(&sys, &entries, output).map_err(at(Path::new("the capture")))
}

/// Collects every folder, link and file on the way to `path`, and returns where it ends.
fn walk(
    root: &Path,
    mut here: PathBuf,
    path: &Path,
    links: u32,
    entries: &mut BTreeSet<PathBuf>,
) -> Option<PathBuf> {
    for component in path.components() {
        match component {
            Component::Normal(name) => here.push(name),
            Component::ParentDir if here.pop() => continue,
            Component::CurDir => continue,
            _ => return None,
        }
        let is_link = is_link(root, &here).ok()?;
        entries.insert(here.clone());
        if is_link {
            let target = fs::read_link(root.join(&here)).ok()?;
            here.pop();
            here = walk(root, here, &target, links.checked_sub(1)?, entries)?;
        }
    }
    Some(here)
}

/// `proc/self` is saved as a folder, since it names a process that will be gone.
fn is_link(root: &Path, path: &Path) -> io::Result<bool> {
    Ok(root.join(path).symlink_metadata()?.is_symlink() && path != Path::new("proc/self"))
}

fn write(sys: &Sysroot, entries: &BTreeSet<PathBuf>, output: impl Write) -> io::Result<()> {
    let header = |kind, mode, size: usize| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(1);
        header
    };
    let file = |bytes: &[u8]| header(EntryType::Regular, 0o644, bytes.len());
    let mut archive = Builder::new(GzEncoder::new(output, Compression::default()));
    for entry in entries {
        let source = sys.root.join(entry);
        if is_link(&sys.root, entry)? {
            let mut link = header(EntryType::Symlink, 0o777, 0);
            archive.append_link(&mut link, entry, fs::read_link(source)?)?;
        } else if source.is_dir() {
            let mut folder = header(EntryType::Directory, 0o755, 0);
            archive.append_data(&mut folder, entry, io::empty())?;
        } else {
            let bytes = fs::read(source)?;
            archive.append_data(&mut file(&bytes), entry, &bytes[..])?;
        }
    }
    let answers = serde_json::to_vec_pretty(&sys.answers)?;
    archive.append_data(&mut file(&answers), ANSWERS_FILE, &answers[..])?;
    archive.into_inner()?.finish()?.flush()
}
