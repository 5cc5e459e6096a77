//! What holds for every plan, over hosts and requests drawn from seeds.

use davit_api::host_plan::{DriveAction, Driver, HostPlan, PlannedPath};
use davit_api::inventory::{DriveContent, DriveUser, Inventory, Namespace};
use davit_api::{Hugepages, NodeSpec, Socket};
use davit_host::plan::{Applied, Request, plan};
use fastrand::Rng;

use crate::generated::{self, GIB};

fn any_host(rng: &mut Rng) -> Inventory {
    let mut host = generated::host(rng.u32(1..4), rng.u32(1..7), rng.u32(1..3), rng.u32(0..9));
    host.cpus.allowed = host
        .cpus
        .online
        .iter()
        .filter(|_| rng.u8(..8) > 0)
        .collect();
    for node in &mut host.numa_nodes {
        node.memory = rng.u64(GIB / 2..4 * GIB);
        node.available_memory = rng.u64(node.memory / 2..node.memory);
    }
    for controller in &mut host.controllers {
        let first = &mut controller.namespaces[0];
        let busy = vec![DriveUser::Swap {
            device: "swap".into(),
        }];
        match rng.u8(..14) {
            0 => first.users = busy,
            1 => {
                first.content = DriveContent::Foreign {
                    signature: "xfs".into(),
                }
            }
            2 => {
                first.content = DriveContent::Unknown {
                    cause: "EIO".into(),
                }
            }
            3 => {
                let second = Namespace {
                    nsid: 2,
                    wwid: format!("{}2", first.wwid),
                    device: None,
                    users: busy,
                    ..first.clone()
                };
                controller.namespaces.push(second);
            }
            4 => controller.iommu_group = None,
            5 => controller.numa_node = None,
            6 => controller.behind_vmd = true,
            7 => controller.driver = Some("vfio-pci".into()),
            _ => {}
        }
    }
    host
}

fn any_request(rng: &mut Rng, host: &Inventory, name: &str) -> Request {
    let spec = NodeSpec {
        vcpu_count: rng.u32(1..4).try_into().ok(),
        max_subsystem_count: rng.u32(1..150),
        hugepages: [Hugepages::Auto, Hugepages::Off, Hugepages::OneGiB][rng.usize(..3)],
        enable_cpu_topology: rng.bool(),
        enable_journal_device: rng.u8(..4) == 0,
        force_format_4k: rng.bool(),
        nodes_per_socket: rng.u32(1..3),
        sockets_to_use: (0..2).filter(|_| rng.u8(..5) == 0).map(Socket).collect(),
        erase_serials: vec![format!("S{}", rng.u8(..8))],
        ..NodeSpec::default()
    };
    let mut request = Request::new(name, &spec);
    request.spec.node_index = rng.u32(..request.spec.nodes_per_socket);
    let some = host
        .controllers
        .iter()
        .filter(|_| rng.u8(..3) == 0)
        .map(|controller| controller.address)
        .collect();
    match rng.u8(..4) {
        0 => request.spec.pcie_allow_list = some,
        1 => request.spec.pcie_deny_list = some,
        2 => request.spec.drive_size_range = "150G-600G".parse().ok(),
        _ => {
            request.paths = vec![PlannedPath {
                path: name.into(),
                size: GIB,
                ..PlannedPath::default()
            }]
        }
    }
    request
}

/// Changes the host as carrying out the plan would.
fn apply(host: &mut Inventory, name: &str, plan: &HostPlan) {
    for controller in &mut host.controllers {
        let Some(drive) = plan
            .drives
            .iter()
            .find(|drive| drive.address == controller.address)
        else {
            continue;
        };
        let namespace = &mut controller.namespaces[0];
        namespace.content = DriveContent::Davit {
            node: Default::default(),
            drive: Default::default(),
            node_name: name.into(),
            data: true,
            journal: true,
        };
        controller.driver = Some(drive.driver.module().into());
        if drive.driver != Driver::Kernel {
            controller.bound_for = Some(name.into());
        }
    }
    for node in &mut host.numa_nodes {
        for share in plan
            .hugepages
            .iter()
            .filter(|share| share.numa_node == node.id)
        {
            let bytes = share.pages * share.page_size;
            assert!(
                bytes <= node.available_memory,
                "the plan passes a NUMA node's memory"
            );
            node.available_memory -= bytes;
        }
    }
    host.cpus.locked = host
        .cpus
        .locked
        .iter()
        .chain(plan.cpus.iter().copied())
        .collect();
}

fn check_drives(host: &Inventory, request: &Request, plan: &HostPlan, seed: u64) {
    for controller in &host.controllers {
        let Some(drive) = plan
            .drives
            .iter()
            .find(|drive| drive.address == controller.address)
        else {
            continue;
        };
        assert!(
            controller
                .namespaces
                .iter()
                .all(|namespace| namespace.users.is_empty()),
            "seed {seed}"
        );
        assert_eq!(controller.driver.as_deref(), Some("nvme"), "seed {seed}");
        assert!(
            !request.spec.pcie_deny_list.contains(&drive.address),
            "seed {seed}"
        );
        let blank = controller.namespaces[0].content == DriveContent::Blank;
        assert!(
            blank || request.spec.erase_serials.contains(&drive.serial),
            "seed {seed}"
        );
    }
}

/// Only nodes without PCIe drives ever share a core, and then the plan says so.
fn check_cpus(host: &Inventory, applied: &Applied, plan: &HostPlan, seed: u64) {
    assert!(plan.cpus.is_sorted_by(|a, b| a < b), "seed {seed}");
    for cpu in &plan.cpus {
        assert!(host.cpus.allowed.contains(*cpu), "seed {seed}");
        for (name, other) in applied.iter().filter(|(_, other)| other.cpus.contains(cpu)) {
            assert!(
                plan.drives.is_empty() && other.drives.is_empty(),
                "seed {seed}"
            );
            let says_so = |reason: &String| reason.ends_with(&format!("with node {name}."));
            assert!(plan.reasons.iter().any(says_so), "seed {seed}");
        }
    }
}

#[test]
fn plans_are_safe_and_stable() {
    let mut planned = 0;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let mut host = any_host(rng);
        let (mut applied, mut requests) = (Applied::new(), Vec::new());
        for name in ["a", "b", "c", "d"] {
            let request = any_request(rng, &host, name);
            let Ok(plan) = plan(&host, &request, &applied) else {
                continue;
            };
            check_drives(&host, &request, &plan, seed);
            assert_eq!(
                u32::try_from(plan.cpus.len()).ok(),
                request.spec.vcpu_count.map(u32::from),
                "seed {seed}"
            );
            check_cpus(&host, &applied, &plan, seed);
            apply(&mut host, name, &plan);
            applied.insert(name.into(), plan);
            requests.push(request);
            planned += 1;
        }
        let memory: u64 = host.numa_nodes.iter().map(|node| node.memory).sum();
        assert!(
            applied.values().map(|plan| plan.memory).sum::<u64>() <= memory,
            "seed {seed}"
        );

        for request in requests {
            let again = plan(&host, &request, &applied)
                .unwrap_or_else(|blockers| panic!("seed {seed}: {blockers:?}"));
            let mut expected = HostPlan {
                skipped: again.skipped.clone(),
                reasons: again.reasons.clone(),
                ..applied[&request.name].clone()
            };
            for drive in &mut expected.drives {
                (drive.action, drive.format_4k) = (DriveAction::Keep, false);
            }
            assert_eq!(again, expected, "seed {seed}");
        }
    }
    assert!(planned > 2000, "only {planned} requests could be planned");
}
