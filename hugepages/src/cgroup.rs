//! hugetlb limits of a cgroup. A process that passes one dies of SIGBUS on touching a page.

use std::path::{Path, PathBuf};

use davit_api::inventory::HugepageLimit;

use crate::PageSize;
use crate::error::{Error, parse_number, read_if_present};

/// Version 1 spells "no limit" as a number close to 2^63.
const UNLIMITED: u64 = 1 << 62;

/// The cgroup that charges a process for hugepages.
#[derive(Clone, Debug)]
pub struct Cgroup {
    root: PathBuf,
    /// Below `root`: the cgroup itself, then its ancestors.
    folders: Vec<PathBuf>,
}

impl Cgroup {
    /// The cgroup of `pid`, or of this process.
    pub fn of(root: &Path, pid: Option<u32>) -> Result<Self, Error> {
        let process = pid.map_or_else(|| "self".to_owned(), |pid| pid.to_string());
        let table =
            read_if_present(&root.join(format!("proc/{process}/cgroup")))?.unwrap_or_default();
        let find = |marker, base| {
            table
                .lines()
                .find_map(|line| Some((base, line.split_once(marker)?.1)))
        };
        let found =
            find(":hugetlb:/", "sys/fs/cgroup/hugetlb").or_else(|| find("0::/", "sys/fs/cgroup"));
        let folders = found
            .into_iter()
            // A cgroup outside our namespace is shown with `..`, and cannot be read.
            .filter(|(_, path)| !path.starts_with(".."))
            .flat_map(|(base, path)| {
                Path::new(path)
                    .ancestors()
                    .map(move |path| Path::new(base).join(path))
            })
            .collect();
        Ok(Self {
            root: root.to_owned(),
            folders,
        })
    }

    /// The tightest limit on the cgroup or an ancestor.
    pub fn limit(&self, size: PageSize) -> Result<Option<HugepageLimit>, Error> {
        let endings = ["max", "rsvd.max", "limit_in_bytes", "rsvd.limit_in_bytes"];
        let mut limits = Vec::new();
        for file in self.files(size, &endings) {
            let path = self.root.join(&file);
            if let Some(text) = read_if_present(&path)?.filter(|text| text.trim() != "max") {
                limits.push(HugepageLimit {
                    bytes: parse_number(&path, &text)?,
                    file: Path::new("/").join(file),
                    page_size: size.bytes(),
                });
            }
        }
        Ok(limits
            .into_iter()
            .filter(|limit| limit.bytes < UNLIMITED)
            .min_by_key(|limit| limit.bytes))
    }

    /// How often a limit refused a page. A rise explains a SIGBUS.
    pub fn refusals(&self, size: PageSize) -> Result<u64, Error> {
        for file in self.files(size, &["events", "failcnt"]) {
            let path = self.root.join(file);
            if let Some(text) = read_if_present(&path)? {
                return parse_number(&path, text.trim_start_matches("max "));
            }
        }
        Ok(0)
    }

    fn files(&self, size: PageSize, endings: &[&str]) -> Vec<PathBuf> {
        let size = match size {
            PageSize::TwoMib => "2MB",
            PageSize::OneGib => "1GB",
        };
        let file = |folder: &PathBuf, ending| folder.join(format!("hugetlb.{size}.{ending}"));
        self.folders
            .iter()
            .flat_map(|folder| endings.iter().map(move |ending| file(folder, ending)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_ancestors_limit_binds() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("proc/self/cgroup", "0::/pod/agent\n"),
            ("sys/fs/cgroup/pod/hugetlb.2MB.max", "4194304\n"),
            ("sys/fs/cgroup/pod/agent/hugetlb.2MB.max", "max\n"),
            ("sys/fs/cgroup/pod/agent/hugetlb.2MB.events", "max 3\n"),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let cgroup = Cgroup::of(root.path(), None).unwrap();
        let expected = HugepageLimit {
            file: "/sys/fs/cgroup/pod/hugetlb.2MB.max".into(),
            page_size: 2 << 20,
            bytes: 4 << 20,
        };
        assert_eq!(cgroup.limit(PageSize::TwoMib).unwrap(), Some(expected));
        assert_eq!(cgroup.limit(PageSize::OneGib).unwrap(), None);
        assert_eq!(cgroup.refusals(PageSize::TwoMib).unwrap(), 3);
    }
}
