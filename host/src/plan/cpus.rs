//! Which CPUs a node's reactors get.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use davit_api::CpuSet;
use davit_api::inventory::{Interface, Inventory, NumaNode};

use super::{Blocker, Inputs, PlanBuilder};

pub(super) fn choose(inputs: Inputs, builder: &mut PlanBuilder) {
    let Inputs { host, request, .. } = inputs;
    if !host.cpus.missing_flags.is_empty() {
        builder.block(Blocker::CpuTooOld(host.cpus.missing_flags.clone()));
    }
    for socket in request.sockets() {
        let node = host.numa_node(socket);
        if node.is_none_or(|node| node.cpus.is_empty()) {
            builder.block(Blocker::NoSuchSocket(socket));
        }
    }
    let cpus = match &inputs.spec.cpus {
        Some(cpus) => as_listed(inputs, cpus, builder),
        None => pick(inputs, builder),
    };
    for (node, plan) in inputs.others() {
        let shared = cpus.filter(|cpu| plan.cpus.contains(&cpu));
        if !shared.is_empty() {
            builder.explain(format!("It shares CPUs {shared} with node {node}."));
        }
    }
    builder.plan.cpus = cpus.iter().collect();
}

fn as_listed(inputs: Inputs, cpus: &CpuSet, builder: &mut PlanBuilder) -> CpuSet {
    let allowed = &inputs.host.cpus.allowed;
    let outside = cpus.filter(|cpu| !allowed.contains(cpu));
    if !outside.is_empty() {
        builder.block(Blocker::CpusNotAllowed {
            cpus: outside,
            allowed: allowed.clone(),
        });
    }
    builder.explain(format!("The spec lists CPUs {cpus}."));
    cpus.clone()
}

fn pick(inputs: Inputs, builder: &mut PlanBuilder) -> CpuSet {
    let Inputs { host, request, .. } = inputs;
    let wanted = request.reactors() as usize;
    let own: CpuSet = inputs
        .own()
        .iter()
        .flat_map(|plan| &plan.cpus)
        .copied()
        .collect();
    let reserved = inputs.spec.reserved_system_cpu.as_ref();
    let reserved = reserved.filter(|cpus| !cpus.is_empty());
    let users = |cpu| {
        inputs
            .others()
            .filter(move |(_, plan)| plan.cpus.contains(&cpu))
    };
    let sockets = request.sockets();
    let eligible = host.cpus.allowed.filter(|cpu| {
        let on_socket = sockets.is_empty()
            || numa_node_of(host, cpu).is_some_and(|node| sockets.contains(&node.id));
        let ours = own.contains(cpu) || users(cpu).next().is_some();
        on_socket
            && (ours || !host.cpus.locked.contains(cpu))
            && reserved.is_none_or(|reserved| !reserved.contains(cpu))
    });
    if own.len() == wanted && own.iter().all(|cpu| eligible.contains(cpu)) {
        builder.explain(format!("The node keeps CPUs {own}."));
        return own;
    }

    let system = reserved
        .or(host.cpus.cores.first())
        .cloned()
        .unwrap_or_default();
    let unclaimed = eligible.filter(|cpu| users(cpu).next().is_none());
    let mut free = unclaimed.filter(|cpu| !system.contains(cpu));
    let only_paths = !request.paths.is_empty() && builder.plan.held().next().is_none();
    if free.len() < wanted && only_paths {
        // Nodes without PCIe drives are not built for speed, so they may crowd together.
        let shareable =
            eligible.filter(|cpu| users(cpu).all(|(_, plan)| plan.held().next().is_none()));
        let mut ranked: Vec<_> = shareable.iter().collect();
        ranked.sort_by_key(|&cpu| (users(cpu).count(), system.contains(cpu), Reverse(cpu)));
        if let Some(cpus) = ranked.get(..wanted) {
            builder
                .explain("No core is to spare, so the node shares the system's or another node's.");
            return cpus.iter().copied().collect();
        }
    }
    if free.is_empty() && wanted == 1 && !unclaimed.is_empty() {
        builder.explain("No core is to spare, so the node shares the system's.");
        free = unclaimed;
    } else {
        builder.explain(format!("The system keeps CPUs {system}."));
    }
    if free.len() < wanted {
        builder.block(Blocker::TooFewCpus {
            wanted,
            free: free.len(),
            system,
        });
        return free;
    }
    if !inputs.spec.enable_cpu_topology {
        builder.explain("enableCpuTopology is off, so the node takes the lowest free CPUs.");
        return free.iter().take(wanted).collect();
    }

    let home = home(inputs, builder);
    let cpus = nearest(host, home, &free, wanted);
    builder.explain(match home {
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
fn home<'a>(inputs: Inputs<'a>, builder: &PlanBuilder) -> Option<&'a NumaNode> {
    let mut weights = BTreeMap::<u32, (usize, u64)>::new();
    for drive in builder.plan.held() {
        if let Some(id) = drive.numa_node {
            let (count, bytes) = weights.entry(id).or_default();
            (*count, *bytes) = (*count + 1, bytes.saturating_add(drive.size));
        }
    }
    let by_drives = weights
        .into_iter()
        .max_by_key(|(_, weight)| *weight)
        .map(|(id, _)| id);
    let names = &inputs.spec.data_ifname;
    let is_data = |nic: &&Interface| names.iter().any(|name| name.trim() == nic.name);
    let mut data = inputs.host.interfaces.iter().filter(is_data);
    let by_interface = data
        .find_map(|nic| nic.numa_node)
        .filter(|_| !inputs.request.skip_interfaces);
    inputs.host.numa_node(by_drives.or(by_interface)?)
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
