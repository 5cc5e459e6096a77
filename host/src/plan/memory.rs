//! How much memory a node gets, and from which hugepage pools.

use std::collections::BTreeMap;

use davit_api::host_plan::{HostPlan, PlannedPages};
use davit_api::inventory::{Inventory, NumaNode};
use davit_hugepages::{PageSize, Workload};

use super::cpus::numa_node_of;
use super::{Blocker, Draft, Given, Hugepages};

/// Left to the system on each NUMA node.
const HEADROOM: u64 = 128 << 20;
/// Ordinary memory cannot grow under a running sidecar, so drives are provided for in batches.
const DRIVE_STEP: u32 = 8;

/// The size of the pages that the node could have.
pub(super) fn page_size(Given { host, request, .. }: Given, draft: &mut Draft) -> Option<PageSize> {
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
    match request.hugepages {
        Hugepages::Off => None,
        Hugepages::Auto => PageSize::ALL
            .into_iter()
            .find(|size| offered(*size) && !forbidden(*size)),
        Hugepages::Of(size) if offered(size) => Some(size),
        Hugepages::Of(size) => {
            draft.block(Blocker::PageSizeUnsupported(size));
            None
        }
    }
}

pub(super) fn size(given: Given, page_size: Option<PageSize>, draft: &mut Draft) {
    let bytes = wanted_bytes(given, draft);
    let needless = given.request.hugepages == Hugepages::Auto && draft.plan.dma.is_none();
    match page_size.filter(|_| !needless) {
        Some(size) => {
            draft.plan.hugepages =
                spread(given.host, &draft.plan.cpus, size, size.pages_for(bytes));
            draft.plan.memory = size.pages_for(bytes).saturating_mul(size.bytes());
            draft.explain(format!("Its memory is {size} hugepages, beside its CPUs."));
            check_pools(given, draft);
            check_cgroup(given, size, draft);
        }
        None => {
            let step = PageSize::TwoMib;
            draft.plan.memory = step.pages_for(bytes).saturating_mul(step.bytes());
            draft.explain(if needless {
                "It runs on ordinary memory, since no drive leaves the kernel."
            } else {
                "It runs on ordinary memory, since hugepages are off."
            });
        }
    }
    check_host(given, draft);
}

fn wanted_bytes(Given { request, .. }: Given, draft: &mut Draft) -> u64 {
    let plan = &draft.plan;
    let drives = u32::try_from(plan.drives.len() + plan.missing.len() + plan.paths.len())
        .unwrap_or(u32::MAX);
    let (reactors, volumes) = (request.reactors(), request.max_subsystem_count);
    let needed = Workload {
        reactors,
        volumes,
        more_paths: request.more_paths,
        drives: drives.div_ceil(DRIVE_STEP).saturating_mul(DRIVE_STEP),
    }
    .bytes();
    draft.explain(format!(
        "It needs {} MiB (reactors: {reactors}, volumes: {volumes}, drives: {drives}).",
        needed >> 20
    ));
    let floor = request.max_huge_pages_size.unwrap_or(0);
    let bytes = request.spdk_system_memory.unwrap_or(needed).max(floor);
    if bytes < needed {
        draft.block(Blocker::MemoryBelowNeed {
            given: bytes,
            needed,
        });
    } else if bytes > needed {
        let field = if bytes == floor {
            "maxHugePagesSize"
        } else {
            "spdkSystemMemory"
        };
        draft.explain(format!("{field} raises that to {} MiB.", bytes >> 20));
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

fn check_pools(given: Given, draft: &mut Draft) {
    for share in draft.plan.hugepages.clone() {
        let Some(node) = given.host.numa_node(share.numa_node) else {
            continue;
        };
        let here = |plan| hugepage_bytes(plan, |other| other.numa_node == node.id);
        let promised: u64 = given.others().map(|(_, plan)| here(plan)).sum();
        let unused = node
            .pool(share.page_size)
            .map_or(0, |pool| pool.usable.saturating_mul(share.page_size));
        let obtainable =
            unused + node.available_memory.saturating_sub(HEADROOM) + given.own().map_or(0, here);
        let available = obtainable.min(node.memory.saturating_sub(HEADROOM + promised));
        let needed = share.pages.saturating_mul(share.page_size);
        if needed > available {
            draft.block(Blocker::TooLittleMemory {
                numa_node: Some(node.id),
                needed,
                available,
            });
        }
    }
}

fn check_host(given: Given, draft: &mut Draft) {
    let total: u64 = given
        .host
        .numa_nodes
        .iter()
        .map(|node| node.memory.saturating_sub(HEADROOM))
        .sum();
    let available = total.saturating_sub(given.others().map(|(_, plan)| plan.memory).sum());
    let reported = draft
        .blockers
        .iter()
        .any(|blocker| matches!(blocker, Blocker::TooLittleMemory { .. }));
    if draft.plan.memory > available && !reported {
        draft.block(Blocker::TooLittleMemory {
            numa_node: None,
            needed: draft.plan.memory,
            available,
        });
    }
}

fn check_cgroup(given: Given, size: PageSize, draft: &mut Draft) {
    let same_size = |plan| hugepage_bytes(plan, |share| share.page_size == size.bytes());
    let needed = draft
        .plan
        .memory
        .saturating_add(given.others().map(|(_, plan)| same_size(plan)).sum());
    for limit in &given.host.hugepage_limits {
        if limit.page_size == size.bytes() && limit.bytes < needed {
            draft.block(Blocker::CgroupLimit {
                file: limit.file.clone(),
                limit: limit.bytes,
                needed,
            });
        }
    }
}
