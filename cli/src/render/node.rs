//! Nodes, their drives and their plans as text.

use std::net::SocketAddr;

use davit_api::health::DriveHealth;
use davit_api::host_plan::AnyDrive;
use davit_api::{Drive, Node, Plan, SidecarVersion, Size, wire_name};

use super::{Column, join, or_dash, table};

pub fn nodes(nodes: &[Node]) -> String {
    let columns: &[Column<Node>] = &[
        ("NAME", |it| it.name.to_string()),
        ("STATUS", |it| wire_name(it.status)),
        ("PID", |it| or_dash(it.pid)),
        ("ADDRESS", |it| {
            SocketAddr::new(it.data_address, it.nvmf_port).to_string()
        }),
        ("CPUS", |it| join(&it.cpus, ",")),
        ("DRIVES", |it| it.drives.len().to_string()),
        ("VOLUMES", |it| {
            let counts = it.drives.iter().map(|drive| drive.volumes);
            counts.sum::<usize>().to_string()
        }),
        ("SIDECAR", |it| or_dash(it.sidecar.as_ref().map(version))),
        ("AGENT", |it| it.agent_version.clone()),
        ("UUID", |it| it.uuid.to_string()),
    ];
    let mut text = table(nodes, columns);
    for node in nodes {
        text.extend(remarks(node).map(|remark| format!("\n{}: {remark}", node.name)));
    }
    text
}

fn version(program: &SidecarVersion) -> String {
    format!("{}+{}", or_dash(program.version.as_ref()), program.build)
}

fn remarks(node: &Node) -> impl Iterator<Item = String> {
    let frozen = node.frozen.then(|| "frozen".to_owned());
    let limits = (node.unapplied_limits.iter())
        .map(|it| format!("`resources.{}` is not in force: {}", it.field, it.reason));
    let texts = [frozen, node.comment.clone(), node.reason.clone()];
    texts.into_iter().flatten().chain(limits)
}

pub fn node(node: Node) -> String {
    let drives = drives(&node.drives);
    let crash = node.last_crash.as_ref().filter(|_| node.reason.is_none());
    let crash = crash.map(|crash| format!("\n\nLast crash: {crash}"));
    format!("{}\n\n{drives}", nodes(&[node])) + &crash.unwrap_or_default()
}

pub fn drives(drives: &[Drive]) -> String {
    let columns: &[Column<Drive>] = &[
        ("DRIVE", Drive::name),
        ("ADDRESS", |it| or_dash(it.address)),
        ("DRIVER", |it| wire_name(it.driver)),
        ("HEALTH", |it| or_dash(it.health.as_ref().map(health))),
        ("STATUS", |it| wire_name(it.status)),
        ("SIZE", |it| Size(it.size).to_string()),
        ("FREE", |it| or_dash(it.free.map(Size))),
        ("PROVISIONED", |it| Size(it.provisioned).to_string()),
        ("VOLUMES", |it| it.volumes.to_string()),
        ("ID", |it| it.id.to_string()),
    ];
    let mut text = table(drives, columns);
    for Drive { id, reason, .. } in drives {
        text.extend(reason.iter().map(|reason| format!("\n{id}: {reason}")));
    }
    text
}

fn health(health: &DriveHealth) -> String {
    let worn = format!("{}% worn", health.percentage_used);
    join(health.warnings.iter().map(wire_name).chain([worn]), ", ")
}

pub fn plan(plan: Plan) -> String {
    let (cpus, memory) = (join(&plan.cpus, ","), Size(plan.memory));
    let (port, address) = (plan.nvmf_port, plan.data_address);
    let mut summary = format!("CPUs {cpus}, {memory} of memory, port {port} on {address}.");
    summary.extend(plan.restart.then_some(" The node will restart."));

    let mut notes = plan.reasons;
    for it in plan.changes {
        notes.push(format!("`{}` changes: {}.", it.field, wire_name(it.effect)));
    }
    for it in plan.hugepages {
        let (pages, size, numa_node) = (it.pages, Size(it.page_size), it.numa_node);
        notes.push(format!(
            "It takes {pages} pages of {size} on NUMA node {numa_node}."
        ));
    }
    for it in plan.skipped {
        notes.push(format!("{} is skipped: {}.", it.address, it.reason));
    }
    [summary, planned_drives(&plan.drives), notes.join("\n")].join("\n\n")
}

fn planned_drives(drives: &[AnyDrive]) -> String {
    let rows = drives.iter().map(|drive| match drive {
        AnyDrive::Path(it) => (it.path.display().to_string(), it.size, wire_name(it.action)),
        AnyDrive::Pcie(it) => {
            let mut action = wire_name(it.action);
            action.extend(it.format_4k.then_some(", 4 KiB blocks"));
            (format!("{} at {}", it.serial, it.address), it.size, action)
        }
    });
    let columns: &[Column<(String, u64, String)>] = &[
        ("DRIVE", |(name, ..)| name.clone()),
        ("SIZE", |(_, size, _)| Size(*size).to_string()),
        ("ACTION", |(.., action)| action.clone()),
    ];
    table(&Vec::from_iter(rows), columns)
}
