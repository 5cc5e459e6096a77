//! The kernel's hugepage pools.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Error, at, read_number, unless_absent};
use crate::{PageSize, PoolId};

const NODES: &str = "sys/devices/system/node";
const SYSTEM_POOLS: &str = "sys/kernel/mm/hugepages";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    pub id: PoolId,
    /// Surplus pages included.
    pub total: u64,
    pub free: u64,
    /// Pages that return to the kernel as soon as their user lets go.
    pub surplus: u64,
    /// Free pages that are promised to a mapping. The kernel counts these only for the whole
    /// host, so any of them may fall on this node.
    pub reserved: u64,
}

impl Pool {
    pub fn usable(&self) -> u64 {
        self.free.saturating_sub(self.reserved)
    }

    /// The count that a write to `nr_hugepages` sets.
    pub fn persistent(&self) -> u64 {
        self.total.saturating_sub(self.surplus)
    }
}

/// Every pool that the kernel offers, empty ones too.
pub fn pools(root: &Path) -> Result<Vec<Pool>, Error> {
    let path = root.join(NODES);
    let entries = unless_absent(&path, fs::read_dir(&path))?;
    let mut nodes = Vec::new();
    for entry in entries.into_iter().flatten() {
        let name = entry.map_err(at(&path))?.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix("node"));
        nodes.extend(number.and_then(|number| number.parse::<u32>().ok()));
    }
    nodes.sort_unstable();
    if nodes.is_empty() {
        nodes.push(0);
    }
    nodes
        .into_iter()
        .flat_map(|numa_node| {
            PageSize::ALL.map(|page_size| PoolId {
                numa_node,
                page_size,
            })
        })
        .filter(|id| folder(root, *id).exists())
        .map(|id| Sysfs(root).read(id))
        .collect()
}

fn node_folder(root: &Path, id: PoolId) -> Option<PathBuf> {
    let nodes = root.join(NODES);
    (id.numa_node != 0 || nodes.exists()).then(|| nodes.join(format!("node{}", id.numa_node)))
}

pub(crate) fn folder(root: &Path, id: PoolId) -> PathBuf {
    node_folder(root, id)
        .map_or_else(|| root.join(SYSTEM_POOLS), |node| node.join("hugepages"))
        .join(id.page_size.folder())
}

/// What reserving asks of the kernel. Tests supply one that runs short or fails midway.
pub(crate) trait Kernel {
    fn read(&self, id: PoolId) -> Result<Pool, Error>;
    /// May succeed and yet obtain fewer pages.
    fn resize(&self, id: PoolId, pages: u64) -> Result<(), Error>;
    fn compact(&self, id: PoolId);
}

pub(crate) struct Sysfs<'a>(pub &'a Path);

impl Kernel for Sysfs<'_> {
    fn read(&self, id: PoolId) -> Result<Pool, Error> {
        let folder = folder(self.0, id);
        if !folder.exists() {
            return Err(Error::NoSuchPool(id));
        }
        let system = self.0.join(SYSTEM_POOLS).join(id.page_size.folder());
        Ok(Pool {
            id,
            total: read_number(&folder.join("nr_hugepages"))?,
            free: read_number(&folder.join("free_hugepages"))?,
            surplus: read_number(&folder.join("surplus_hugepages"))?,
            reserved: read_number(&system.join("resv_hugepages"))?,
        })
    }

    fn resize(&self, id: PoolId, pages: u64) -> Result<(), Error> {
        let path = folder(self.0, id).join("nr_hugepages");
        fs::write(&path, pages.to_string()).map_err(at(&path))
    }

    fn compact(&self, id: PoolId) {
        let path = node_folder(self.0, id).map_or_else(
            || self.0.join("proc/sys/vm/compact_memory"),
            |node| node.join("compact"),
        );
        // A kernel may lack compaction. The shortfall that follows is the error worth reporting.
        let _ = fs::write(path, "1");
    }
}
