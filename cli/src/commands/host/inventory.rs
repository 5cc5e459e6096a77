//! The tables of `davit inventory`.

use davit_api::Size;
use davit_api::inventory::{Controller, DriveContent, Interface, Inventory, Namespace, NumaNode};

use crate::render::{Column, join, or_dash, table};

pub fn render(host: &Inventory) -> String {
    let tables = [
        numa_nodes(&host.numa_nodes),
        controllers(&host.controllers),
        interfaces(&host.interfaces),
    ];
    tables.join("\n\n")
}

fn numa_nodes(nodes: &[NumaNode]) -> String {
    let columns: &[Column<NumaNode>] = &[
        ("NUMA", |it| it.id.to_string()),
        ("CPUS", |it| it.cpus.to_string()),
        ("MEMORY", |it| Size(it.memory).to_string()),
        ("FREE HUGEPAGES", |it| {
            let pools = it.hugepages.iter().map(|pool| {
                let size = Size(pool.page_size);
                format!("{} of {} x {size}", pool.usable, pool.total)
            });
            join(pools, ", ")
        }),
    ];
    table(nodes, columns)
}

/// One row for each namespace, and one for a controller that has none.
fn controllers(controllers: &[Controller]) -> String {
    let mut rows = Vec::new();
    for controller in controllers {
        match &controller.namespaces[..] {
            [] => rows.push((controller, None)),
            all => rows.extend(all.iter().map(|ns| (controller, Some(ns)))),
        }
    }
    let columns: &[Column<(&Controller, Option<&Namespace>)>] = &[
        ("ADDRESS", |(it, _)| it.address.to_string()),
        ("NUMA", |(it, _)| or_dash(it.numa_node)),
        ("DRIVER", |(it, _)| or_dash(it.driver.as_ref())),
        ("SERIAL", |(it, _)| or_dash(it.serial.as_ref())),
        ("MODEL", |(it, _)| or_dash(it.model.as_ref())),
        ("DEVICE", |(_, ns)| {
            or_dash(ns.and_then(|ns| ns.device.as_ref()))
        }),
        ("SIZE", |(_, ns)| or_dash(ns.map(|ns| Size(ns.size)))),
        ("USE", |(it, ns)| match &it.bound_for {
            Some(node) => format!("node {node}"),
            None => or_dash(ns.map(usage)),
        }),
    ];
    table(&rows, columns)
}

fn usage(namespace: &Namespace) -> String {
    match &namespace.content {
        _ if !namespace.users.is_empty() => join(&namespace.users, ", "),
        DriveContent::Blank => "blank".to_owned(),
        DriveContent::Unrecognised => "unrecognised bytes".to_owned(),
        DriveContent::Davit { node_name, .. } => format!("volumes of node {node_name}"),
        DriveContent::Foreign { signature } => format!("holds {signature}"),
        DriveContent::Unknown { cause } => format!("unknown: {cause}"),
    }
}

fn interfaces(interfaces: &[Interface]) -> String {
    let columns: &[Column<Interface>] = &[
        ("INTERFACE", |it| it.name.clone()),
        ("NUMA", |it| or_dash(it.numa_node)),
        ("STATE", |it| if it.up { "up" } else { "down" }.to_owned()),
        ("ADDRESSES", |it| join(it.addresses.iter().flatten(), ", ")),
    ];
    table(interfaces, columns)
}
