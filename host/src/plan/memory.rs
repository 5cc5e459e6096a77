//! How much memory a node gets, and from which hugepage pools.

use std::collections::BTreeMap;

use davit_api::Hugepages;
use davit_api::host_plan::{HostPlan, PlannedPages};
use davit_api::inventory::{Inventory, NumaNode};
use davit_api::store_memory::{MIN_MAP_CACHE, default_map_cache};
use davit_hugepages::{PageSize, Workload};

use super::cpus::numa_node_of;
use super::{Blocker, Inputs, PlanBuilder};

/// Left to the system on each NUMA node.
const HEADROOM: u64 = 128 << 20;
/// Ordinary memory cannot grow under a running sidecar, so drives are provided for in batches.
const DRIVE_STEP: u32 = 8;

/// The size of the pages that the node could have.
pub(super) fn page_size(inputs: Inputs, builder: &mut PlanBuilder) -> Option<PageSize> {
    let Inputs { host, spec, .. } = inputs;
    let offered = |size: PageSize| {
        host.numa_nodes
            .iter()
            .any(|node| node.pool(size.bytes()).is_some())
    };
    let forbidden = |size: PageSize| {
        host.hugepage_limits
            .iter()
            .any(|limit| limit.page_size == size.bytes() && limit.bytes == 0)
    };
    let size = match spec.hugepages {
        Hugepages::Off => return None,
        Hugepages::Auto => {
            let mut sizes = PageSize::ALL.into_iter();
            return sizes.find(|size| offered(*size) && !forbidden(*size));
        }
        Hugepages::TwoMiB => PageSize::TwoMib,
        Hugepages::OneGiB => PageSize::OneGib,
    };
    if !offered(size) {
        builder.block(Blocker::PageSizeUnsupported(size));
        return None;
    }
    Some(size)
}

pub(super) fn size(inputs: Inputs, page_size: Option<PageSize>, builder: &mut PlanBuilder) {
    let bytes = wanted_bytes(inputs, builder);
    let needless = inputs.spec.hugepages == Hugepages::Auto && builder.plan.dma.is_none();
    let page_size = page_size.filter(|_| !needless);
    let step = page_size.unwrap_or(PageSize::TwoMib);
    let pages = step.pages_for(bytes);
    builder.plan.memory = pages.saturating_mul(step.bytes());
    match page_size {
        Some(size) => {
            builder.plan.hugepages = spread(inputs.host, &builder.plan.cpus, size, pages);
            builder.explain(format!("Its memory is {size} hugepages, beside its CPUs."));
            check_pools(inputs, builder);
            check_cgroup(inputs, size, builder);
        }
        None if needless => {
            builder.explain("It runs on ordinary memory, since no drive leaves the kernel.")
        }
        None => builder.explain("It runs on ordinary memory, since hugepages are off."),
    }
    size_map_cache(inputs, builder);
    check_host(inputs, builder);
}

fn size_map_cache(Inputs { host, spec, .. }: Inputs, builder: &mut PlanBuilder) {
    let plan = &builder.plan;
    let sizes = (plan.held().map(|it| it.size)).chain(plan.paths.iter().map(|it| it.size));
    let host_memory = host.numa_nodes.iter().map(|node| node.memory).sum();
    let default = default_map_cache(sizes.fold(0, u64::saturating_add), host_memory);
    let bytes = spec.map_cache.map_or(default, |size| size.0);
    if bytes < MIN_MAP_CACHE {
        builder.block(Blocker::MapCacheTooSmall);
    }
    builder.plan.map_cache = Some(bytes);
    builder.explain(format!(
        "Its stores take up to {} MiB more, of which {} MiB cache maps.",
        builder.plan.store_memory() >> 20,
        bytes >> 20
    ));
}

fn wanted_bytes(Inputs { request, spec, .. }: Inputs, builder: &mut PlanBuilder) -> u64 {
    let plan = &builder.plan;
    let drives = u32::try_from(plan.held().count() + plan.paths.len()).unwrap_or(u32::MAX);
    let (reactors, volumes) = (request.reactors(), spec.max_subsystem_count);
    let more_paths = spec.data_ifname.len().saturating_sub(1);
    let needed = Workload {
        reactors,
        volumes,
        more_paths: u32::try_from(more_paths).unwrap_or(u32::MAX),
        drives: drives.div_ceil(DRIVE_STEP).saturating_mul(DRIVE_STEP),
    }
    .bytes();
    builder.explain(format!(
        "It needs {} MiB (reactors: {reactors}, volumes: {volumes}, drives: {drives}).",
        needed >> 20
    ));
    let floor = spec.max_huge_pages_size.map_or(0, |size| size.0);
    let given = spec.spdk_system_memory.map(|size| size.0);
    let bytes = given.unwrap_or(needed).max(floor);
    if bytes < needed {
        builder.block(Blocker::MemoryBelowNeed {
            given: bytes,
            needed,
        });
    } else if bytes > needed {
        let field = if bytes == floor {
            "maxHugePagesSize"
        } else {
            "spdkSystemMemory"
        };
        builder.explain(format!("{field} raises that to {} MiB.", bytes >> 20));
    }
    bytes
}

/// Shares the pages among NUMA nodes as the reactors are shared.
fn spread(host: &Inventory, cpus: &[u32], size: PageSize, pages: u64) -> Vec<PlannedPages> {
    let has_pool = |node: &&NumaNode| node.memory > 0 && node.pool(size.bytes()).is_some();
    let mut reactors = BTreeMap::<u32, u64>::new();
    for local in cpus.iter().filter_map(|cpu| numa_node_of(host, *cpu)) {
        // A NUMA node may have CPUs but no memory.
        let by_distance = host
            .numa_nodes
            .iter()
            .zip(&local.distances)
            .filter(|(node, _)| has_pool(node));
        let nearest = by_distance.min_by_key(|(node, distance)| (node.cpus.is_empty(), **distance));
        *reactors
            .entry(nearest.map_or(local.id, |(node, _)| node.id))
            .or_default() += 1;
    }
    let (mut pages_left, mut reactors_left) = (pages, reactors.values().sum::<u64>());
    let shares = reactors.into_iter().map(|(numa_node, reactors)| {
        let pages = pages_left.saturating_mul(reactors).div_ceil(reactors_left);
        pages_left -= pages;
        reactors_left -= reactors;
        PlannedPages {
            numa_node,
            page_size: size.bytes(),
            pages,
        }
    });
    shares.filter(|share| share.pages > 0).collect()
}

fn hugepage_bytes(plan: &HostPlan, counts: impl Fn(&PlannedPages) -> bool) -> u64 {
    let shares = plan.hugepages.iter().filter(|share| counts(share));
    shares.fold(0, |sum, share| {
        sum.saturating_add(share.pages.saturating_mul(share.page_size))
    })
}

fn check_pools(inputs: Inputs, builder: &mut PlanBuilder) {
    for share in builder.plan.hugepages.clone() {
        let Some(node) = inputs.host.numa_node(share.numa_node) else {
            continue;
        };
        let here = |plan| hugepage_bytes(plan, |other| other.numa_node == node.id);
        let promised: u64 = inputs.others().map(|(_, plan)| here(plan)).sum();
        let unused = node
            .pool(share.page_size)
            .map_or(0, |pool| pool.usable.saturating_mul(share.page_size));
        let obtainable =
            unused + node.available_memory.saturating_sub(HEADROOM) + inputs.own().map_or(0, here);
        let available = obtainable.min(node.memory.saturating_sub(HEADROOM + promised));
        let needed = share.pages.saturating_mul(share.page_size);
        if needed > available {
            builder.block(Blocker::TooLittleMemory {
                numa_node: Some(node.id),
                needed,
                available,
            });
        }
    }
}

fn check_host(inputs: Inputs, builder: &mut PlanBuilder) {
    let total: u64 = inputs
        .host
        .numa_nodes
        .iter()
        .map(|node| node.memory.saturating_sub(HEADROOM))
        .sum();
    let all_of = |plan: &HostPlan| plan.memory.saturating_add(plan.store_memory());
    let available = total.saturating_sub(inputs.others().map(|(_, plan)| all_of(plan)).sum());
    let needed = all_of(&builder.plan);
    let reported = builder
        .blockers
        .iter()
        .any(|blocker| matches!(blocker, Blocker::TooLittleMemory { .. }));
    if needed > available && !reported {
        builder.block(Blocker::TooLittleMemory {
            numa_node: None,
            needed,
            available,
        });
    }
}

fn check_cgroup(inputs: Inputs, size: PageSize, builder: &mut PlanBuilder) {
    let same_size = |plan| hugepage_bytes(plan, |share| share.page_size == size.bytes());
    let needed = builder
        .plan
        .memory
        .saturating_add(inputs.others().map(|(_, plan)| same_size(plan)).sum());
    for limit in &inputs.host.hugepage_limits {
        if limit.page_size == size.bytes() && limit.bytes < needed {
            builder.block(Blocker::CgroupLimit {
                file: limit.file.clone(),
                limit: limit.bytes,
                needed,
            });
        }
    }
}
