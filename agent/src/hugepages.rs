//! A node's hugepages, and its own hugetlbfs mount.
//!
//! The mount is made first and removed last. So a node without one has nothing reserved, and
//! needs neither root nor `/run`.

pub(crate) mod pods;

use std::path::{Path, PathBuf};

use davit_api::host_plan::{HostPlan, PlannedPages};
use davit_hugepages::{Claim, Error, PageSize, PoolId, Reservations, ensure_mount, remove_mount};
use tokio::task::block_in_place;
use uuid::Uuid;

use crate::step;

pub const FOLDER: &str = "/run/davit";

pub fn mount_point(node: Uuid, page_size: u64) -> PathBuf {
    format!("{FOLDER}/pages-{}kB-{node}", page_size >> 10).into()
}

/// Fails if the kernel has no pages of that size.
fn claim(share: &PlannedPages) -> Result<Claim, impl std::fmt::Display + use<>> {
    share.page_size.try_into().map(|page_size: PageSize| Claim {
        pool: PoolId {
            numa_node: share.numa_node,
            page_size,
        },
        pages: share.pages,
    })
}

pub fn reserve(node: Uuid, share: &HostPlan) -> Result<(), Error> {
    let claims = Vec::from_iter(share.hugepages.iter().filter_map(|it| claim(it).ok()));
    let Some(size) = claims.first().map(|claim| claim.pool.page_size) else {
        return Ok(());
    };
    block_in_place(|| {
        ensure_mount(Path::new("/"), size, &mount_point(node, size.bytes()))?;
        match crate::pods::worker() {
            // They were reserved for its pod.
            Some(_) => Ok(()),
            None => Reservations::new("/", FOLDER).reserve(&node.to_string(), &claims),
        }
    })?;
    step::done("reserve");
    Ok(())
}

/// Gives back all but the mount `kept` and its pages. The node's sidecar must have ended.
pub fn release(node: Uuid, kept: Option<&Path>) -> Result<(), Error> {
    let mounts = PageSize::ALL.map(|size| mount_point(node, size.bytes()));
    let is_unwanted = |mount: &&PathBuf| Some(mount.as_path()) != kept && mount.exists();
    for mount in mounts.iter().filter(is_unwanted) {
        if kept.is_none() {
            for Claim { pool, pages } in
                Reservations::new("/", FOLDER).release(&node.to_string())?
            {
                tracing::warn!(
                    "{pages} {pool} are still in use, and are freed when their user ends"
                );
            }
        }
        remove_mount(mount)?;
    }
    Ok(())
}
