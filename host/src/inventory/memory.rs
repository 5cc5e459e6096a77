//! NUMA nodes, their memory and their hugepages.

use davit_api::CpuSet;
use davit_api::inventory::{HugepageLimit, HugepageMount, HugepagePool, NumaNode};
use davit_hugepages::PageSize;
use davit_hugepages::cgroup::Cgroup;

use crate::sysroot::{HostError, Sysroot};

const NODES: &str = "sys/devices/system/node";

pub(super) fn numa_nodes(sys: &Sysroot, online: &CpuSet) -> Result<Vec<NumaNode>, HostError> {
    let names = sys.list(NODES)?;
    let mut ids: Vec<u32> = names
        .iter()
        .filter_map(|name| name.strip_prefix("node")?.parse().ok())
        .collect();
    ids.sort_unstable();
    if ids.is_empty() {
        let only = node(sys, 0, "proc/meminfo", online.clone(), vec![10])?;
        return Ok(vec![only]);
    }
    let read = |id| {
        let cpus: CpuSet = sys
            .value(&format!("{NODES}/node{id}/cpulist"))?
            .unwrap_or_default();
        let path = format!("{NODES}/node{id}/distance");
        let distances = sys.text(&path)?.unwrap_or_default();
        let distances = distances
            .split_whitespace()
            .map(|text| sys.parse(&path, text))
            .collect::<Result<_, _>>()?;
        let meminfo = format!("{NODES}/node{id}/meminfo");
        let cpus = cpus.filter(|cpu| online.contains(cpu));
        node(sys, id, &meminfo, cpus, distances)
    };
    ids.into_iter().map(read).collect()
}

fn node(
    sys: &Sysroot,
    id: u32,
    meminfo: &str,
    cpus: CpuSet,
    distances: Vec<u32>,
) -> Result<NumaNode, HostError> {
    let bytes = |key| -> Result<u64, HostError> {
        let Some(text) = sys.field(meminfo, key)? else {
            return Ok(0);
        };
        let kibibytes: u64 = sys.parse(meminfo, text.trim_end_matches(" kB"))?;
        // Bounded so that sums over a made-up sysroot cannot overflow.
        Ok(kibibytes.min(1 << 42) << 10)
    };
    let mut available_memory = 0;
    for key in ["MemFree", "Active(file)", "Inactive(file)", "SReclaimable"] {
        available_memory += bytes(key)?;
    }
    let hugepages = sys.ask(&format!("hugepages of node {id}"), || {
        let pools = davit_hugepages::pools(&sys.root)?
            .into_iter()
            .filter(|pool| pool.id.numa_node == id);
        let pools = pools.map(|pool| HugepagePool {
            page_size: pool.id.page_size.bytes(),
            total: pool.total,
            usable: pool.usable(),
            surplus: pool.surplus,
        });
        Ok(pools.collect())
    })?;
    Ok(NumaNode {
        id,
        cpus,
        memory: bytes("MemTotal")?,
        available_memory,
        distances,
        hugepages,
    })
}

pub(super) fn mounts(sys: &Sysroot) -> Result<Vec<HugepageMount>, HostError> {
    sys.ask("hugepage mounts", || {
        Ok(davit_hugepages::mounts(&sys.root)?)
    })
}

pub(super) fn limits(sys: &Sysroot) -> Result<Vec<HugepageLimit>, HostError> {
    sys.ask("hugepage limits", || {
        let cgroup = Cgroup::of(&sys.root, None)?;
        let mut limits = Vec::new();
        for size in PageSize::ALL {
            limits.extend(cgroup.limit(size)?);
        }
        Ok(limits)
    })
}
