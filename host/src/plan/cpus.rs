//! Which CPUs a node's reactors get.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use davit_api::CpuSet;
use davit_api::inventory::{Inventory, NumaNode};

use super::{Blocker, Draft, Given};

pub(super) fn choose(given: Given, draft: &mut Draft) {
    let Given { host, request, .. } = given;
    if !host.cpus.missing_flags.is_empty() {
        draft.block(Blocker::CpuTooOld(host.cpus.missing_flags.clone()));
    }
    for &socket in &request.sockets_to_use {
        if host
            .numa_node(socket)
            .is_none_or(|node| node.cpus.is_empty())
        {
            draft.block(Blocker::NoSuchSocket(socket));
        }
    }
    let cpus = match &request.cpus {
        Some(cpus) => as_given(given, cpus, draft),
        None => pick(given, draft),
    };
    for (node, plan) in given.others() {
        let shared = cpus.filter(|cpu| plan.cpus.contains(&cpu));
        if !shared.is_empty() {
            draft.explain(format!("It shares CPUs {shared} with node {node}."));
        }
    }
    draft.plan.cpus = cpus.iter().collect();
}

fn as_given(given: Given, cpus: &CpuSet, draft: &mut Draft) -> CpuSet {
    let allowed = &given.host.cpus.allowed;
    let outside = cpus.filter(|cpu| !allowed.contains(cpu));
    if !outside.is_empty() {
        draft.block(Blocker::CpusNotAllowed {
            cpus: outside,
            allowed: allowed.clone(),
        });
    }
    draft.explain(format!("The spec lists CPUs {cpus}."));
    cpus.clone()
}

fn pick(given: Given, draft: &mut Draft) -> CpuSet {
    let Given { host, request, .. } = given;
    let wanted = request.reactors() as usize;
    let own: CpuSet = given
        .own()
        .iter()
        .flat_map(|plan| &plan.cpus)
        .copied()
        .collect();
    let reserved = request
        .reserved_system_cpu
        .as_ref()
        .filter(|cpus| !cpus.is_empty());
    let users = |cpu| {
        given
            .others()
            .filter(move |(_, plan)| plan.cpus.contains(&cpu))
    };
    let sockets = &request.sockets_to_use;
    let eligible = host.cpus.allowed.filter(|cpu| {
        let on_socket = sockets.is_empty()
            || numa_node_of(host, cpu).is_some_and(|node| sockets.contains(&node.id));
        let ours = own.contains(cpu) || users(cpu).next().is_some();
        on_socket
            && (ours || !host.cpus.locked.contains(cpu))
            && reserved.is_none_or(|reserved| !reserved.contains(cpu))
    });
    if own.len() == wanted && own.iter().all(|cpu| eligible.contains(cpu)) {
        draft.explain(format!("The node keeps CPUs {own}."));
        return own;
    }

    let system = reserved
        .or(host.cpus.cores.first())
        .cloned()
        .unwrap_or_default();
    let unclaimed = eligible.filter(|cpu| users(cpu).next().is_none());
    let mut free = unclaimed.filter(|cpu| !system.contains(cpu));
    let only_paths = !request.paths.is_empty() && draft.plan.held().next().is_none();
    if free.len() < wanted && only_paths {
        // Nodes without PCIe drives are not built for speed, so they may crowd together.
        let shareable =
            eligible.filter(|cpu| users(cpu).all(|(_, plan)| plan.held().next().is_none()));
        let mut ranked: Vec<_> = shareable.iter().collect();
        ranked.sort_by_key(|&cpu| (users(cpu).count(), system.contains(cpu), Reverse(cpu)));
        if let Some(cpus) = ranked.get(..wanted) {
            draft
                .explain("No core is to spare, so the node shares the system's or another node's.");
            return cpus.iter().copied().collect();
        }
    }
    if free.is_empty() && wanted == 1 && !unclaimed.is_empty() {
        draft.explain("No core is to spare, so the node shares the system's.");
        free = unclaimed;
    } else {
        draft.explain(format!("The system keeps CPUs {system}."));
    }
    if free.len() < wanted {
        draft.block(Blocker::TooFewCpus {
            wanted,
            free: free.len(),
            system,
        });
        return free;
    }
    if !request.enable_cpu_topology {
        draft.explain("enableCpuTopology is off, so the node takes the lowest free CPUs.");
        return free.iter().take(wanted).collect();
    }

    let home = home(given, draft);
    let cpus = nearest(host, home, &free, wanted);
    draft.explain(match home {
        Some(home) => format!(
            "CPUs {cpus} are the free ones nearest to NUMA node {}, where its devices are.",
            home.id
        ),
        None => format!("CPUs {cpus} are the first free ones; its devices favour no NUMA node."),
    });
    cpus
}

pub(super) fn numa_node_of(host: &Inventory, cpu: u32) -> Option<&NumaNode> {
    host.numa_nodes.iter().find(|node| node.cpus.contains(cpu))
}

/// The NUMA node with the most of the node's drives, or else that of its data interface.
fn home<'a>(Given { host, request, .. }: Given<'a>, draft: &Draft) -> Option<&'a NumaNode> {
    let mut weights = BTreeMap::<u32, (usize, u64)>::new();
    for drive in draft.plan.held() {
        if let Some(id) = drive.numa_node {
            let (count, bytes) = weights.entry(id).or_default();
            (*count, *bytes) = (*count + 1, bytes.saturating_add(drive.size));
        }
    }
    let by_drives = weights
        .into_iter()
        .max_by_key(|(_, weight)| *weight)
        .map(|(id, _)| id);
    let mut data = host.interfaces.iter().filter(|nic| {
        request
            .data_ifnames
            .iter()
            .any(|name| name.trim() == nic.name)
    });
    host.numa_node(by_drives.or_else(|| data.find_map(|nic| nic.numa_node))?)
}

/// Takes the nearest CPUs, and among those the ones on idle cores first.
fn nearest(host: &Inventory, home: Option<&NumaNode>, free: &CpuSet, wanted: usize) -> CpuSet {
    let distance = |cpu| {
        let index = host
            .numa_nodes
            .iter()
            .position(|node| node.cpus.contains(cpu));
        let distance = home
            .zip(index)
            .and_then(|(home, index)| home.distances.get(index));
        (distance.copied().unwrap_or(u32::MAX), index)
    };
    let mut ranked = BTreeSet::new();
    for core in &host.cpus.cores {
        let busy = core.iter().filter(|cpu| !free.contains(*cpu)).count();
        for (earlier, cpu) in core.iter().filter(|cpu| free.contains(*cpu)).enumerate() {
            ranked.insert((distance(cpu), busy + earlier, cpu));
        }
    }
    ranked
        .into_iter()
        .take(wanted)
        .map(|(.., cpu)| cpu)
        .collect()
}
