//! Hosts, plans and the doctor's findings as people read them.

use davit_api::health::DriveHealth;
use davit_api::host_plan::AnyDrive;
use davit_api::inventory::{Controller, DriveContent, Interface, Inventory, Namespace, NumaNode};
use davit_api::{Plan, Size};
use davit_host::doctor::Finding;

use super::{list, or_dash, table, wire_name};

pub fn inventory(host: &Inventory) -> String {
    let numa_node = |node: &NumaNode| {
        let pools = node.hugepages.iter().map(|pool| {
            format!(
                "{} of {} x {}",
                pool.usable,
                pool.total,
                Size(pool.page_size)
            )
        });
        [
            node.id.to_string(),
            node.cpus.to_string(),
            Size(node.memory).to_string(),
            joined(pools),
        ]
    };
    let interface = |interface: &Interface| {
        [
            interface.name.clone(),
            or_dash(interface.numa_node),
            if interface.up { "up" } else { "down" }.to_owned(),
            joined(interface.addresses.iter().flatten()),
        ]
    };
    [
        table(
            ["NUMA", "CPUS", "MEMORY", "FREE HUGEPAGES"],
            host.numa_nodes.iter().map(numa_node),
        ),
        table(
            [
                "ADDRESS", "NUMA", "DRIVER", "SERIAL", "MODEL", "DEVICE", "SIZE", "USE",
            ],
            host.controllers.iter().flat_map(controller),
        ),
        table(
            ["INTERFACE", "NUMA", "STATE", "ADDRESSES"],
            host.interfaces.iter().map(interface),
        ),
    ]
    .join("\n\n")
}

fn controller(controller: &Controller) -> impl Iterator<Item = [String; 8]> {
    let bare = controller.namespaces.is_empty().then_some(None);
    controller
        .namespaces
        .iter()
        .map(Some)
        .chain(bare)
        .map(|namespace| {
            let owner = controller
                .bound_for
                .as_ref()
                .map(|node| format!("node {node}"));
            [
                controller.address.to_string(),
                or_dash(controller.numa_node),
                or_dash(controller.driver.as_ref()),
                or_dash(controller.serial.as_ref()),
                or_dash(controller.model.as_ref()),
                or_dash(namespace.and_then(|namespace| namespace.device.as_ref())),
                or_dash(namespace.map(|namespace| Size(namespace.size))),
                or_dash(owner.or(namespace.map(usage))),
            ]
        })
}

fn usage(namespace: &Namespace) -> String {
    match &namespace.content {
        _ if !namespace.users.is_empty() => joined(namespace.users.iter()),
        DriveContent::Blank => "blank".to_owned(),
        DriveContent::Unrecognised => "unrecognised bytes".to_owned(),
        DriveContent::Davit { node_name, .. } => format!("volumes of node {node_name}"),
        DriveContent::Foreign { signature } => format!("holds {signature}"),
        DriveContent::Unknown { cause } => format!("unknown: {cause}"),
    }
}

pub fn plan(plan: Plan) -> String {
    let rows = plan.drives.iter().map(|drive| match drive {
        AnyDrive::Path(drive) => [
            drive.path.display().to_string(),
            Size(drive.size).to_string(),
            wire_name(drive.action),
        ],
        AnyDrive::Pcie(drive) => [
            format!("{} at {}", drive.serial, drive.address),
            Size(drive.size).to_string(),
            wire_name(drive.action)
                + if drive.format_4k {
                    ", 4 KiB blocks"
                } else {
                    ""
                },
        ],
    });
    let pages = plan.hugepages.iter().map(|share| {
        format!(
            "It takes {} pages of {} on NUMA node {}.",
            share.pages,
            Size(share.page_size),
            share.numa_node
        )
    });
    let skipped = plan
        .skipped
        .iter()
        .map(|drive| format!("{} is skipped: {}.", drive.address, drive.reason));
    let changes = (plan.changes.iter())
        .map(|change| format!("`{}` changes: {}.", change.field, wire_name(change.effect)));
    let notes: Vec<_> = plan
        .reasons
        .iter()
        .cloned()
        .chain(changes)
        .chain(pages)
        .chain(skipped)
        .collect();
    format!(
        "CPUs {}, {} of memory, port {} on {}.{}\n\n{}\n\n{}",
        list(&plan.cpus),
        Size(plan.memory),
        plan.nvmf_port,
        plan.data_address,
        if plan.restart {
            " The node will restart."
        } else {
            ""
        },
        table(["DRIVE", "SIZE", "ACTION"], rows),
        notes.join("\n"),
    )
}

pub fn findings(findings: &[Finding]) -> String {
    if findings.is_empty() {
        return "Nothing stands in a node's way.".to_owned();
    }
    let each = findings.iter().map(|finding| {
        format!(
            "{}: {}\n  {}",
            wire_name(finding.severity),
            finding.problem,
            finding.remedy
        )
    });
    each.collect::<Vec<_>>().join("\n")
}

pub(super) fn health(health: &DriveHealth) -> String {
    let worn = format!("{}% worn", health.percentage_used);
    joined(health.warnings.iter().map(wire_name).chain([worn]))
}

fn joined(items: impl Iterator<Item = impl ToString>) -> String {
    items
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
