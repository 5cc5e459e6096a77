//! Which NUMA nodes a sidecar takes its hugepages from.
//!
//! DPDK shares a total among nodes by its own core ids, which start at 0 in every sidecar. It
//! would take the pages of the first socket, wherever the reactors run.

use std::fs;
use std::path::Path;

/// DPDK's limit.
const MAX_NODES: usize = 32;

#[derive(Clone, Copy, Default)]
struct Node {
    reactors: u64,
    free_pages: u64,
}

/// The pages to take from each node, by its id. A host with one node leaves no choice.
pub fn pages_by_node(sysfs: &Path, cpus: &[u32], page_size: u64, pages: u64) -> Option<Vec<u64>> {
    let folder = |id: usize| sysfs.join(format!("devices/system/node/node{id}"));
    let last = (1..MAX_NODES).rfind(|id| folder(*id).exists())?;
    let read = |id| {
        let pool = format!("hugepages/hugepages-{}kB/free_hugepages", page_size >> 10);
        let free = fs::read_to_string(folder(id).join(pool)).unwrap_or_default();
        let is_here = |cpu: &&u32| folder(id).join(format!("cpu{cpu}")).exists();
        Node {
            reactors: cpus.iter().filter(is_here).count() as u64,
            free_pages: free.trim().parse().unwrap_or(0),
        }
    };
    Some(share(&(0..=last).map(read).collect::<Vec<_>>(), pages))
}

/// Shares as the reactors are shared, like the node's plan. What a node lacks comes from others.
fn share(nodes: &[Node], pages: u64) -> Vec<u64> {
    let (mut pages_left, mut reactors_left) = (pages, nodes.iter().map(|it| it.reactors).sum());
    let mut shares = Vec::new();
    for node in nodes {
        let fair = (pages_left * node.reactors).div_ceil(u64::max(reactors_left, 1));
        (pages_left, reactors_left) = (pages_left - fair, reactors_left - node.reactors);
        shares.push(fair.min(node.free_pages));
    }
    let mut lacking = pages - shares.iter().sum::<u64>();
    for (share, node) in shares.iter_mut().zip(nodes) {
        let more = lacking.min(node.free_pages - *share);
        (*share, lacking) = (*share + more, lacking - more);
    }
    // DPDK then says that the pages are not there.
    shares
        .iter_mut()
        .take(1)
        .for_each(|first| *first += lacking);
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_come_from_the_reactors_sockets_while_those_have_any() {
        let sysfs = tempfile::tempdir().unwrap();
        let shares = |cpus, pages| pages_by_node(sysfs.path(), cpus, 2 << 20, pages);
        for (id, cpus, free) in [(0, [0, 1], "500\n"), (1, [2, 3], "200\n")] {
            assert_eq!(shares(&[0], 100), None);
            let node = sysfs.path().join(format!("devices/system/node/node{id}"));
            let pool = node.join("hugepages/hugepages-2048kB");
            fs::create_dir_all(&pool).unwrap();
            fs::write(pool.join("free_hugepages"), free).unwrap();
            for cpu in cpus {
                fs::create_dir(node.join(format!("cpu{cpu}"))).unwrap();
            }
        }
        assert_eq!(shares(&[2, 3], 200), Some(vec![0, 200]));
        assert_eq!(shares(&[1, 2, 3], 100), Some(vec![34, 66]));
        assert_eq!(shares(&[2], 201), Some(vec![1, 200]));
        assert_eq!(shares(&[2], 701), Some(vec![501, 200]));
    }
}
