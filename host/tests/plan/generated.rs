//! Made-up hosts, for the planner's tests and its benchmark.

use davit_api::inventory::{
    Controller, Cpus, DriveContent, HugepagePool, Inventory, IommuGroup, Namespace, NumaNode,
    Passthrough,
};

pub const GIB: u64 = 1 << 30;

/// A healthy host whose blank drives, `S0` at `10:00.0` and so on, are dealt over its sockets.
/// CPUs are numbered as Intel does: first one of every core, then their siblings.
pub fn host(sockets: u32, cores_per_socket: u32, threads: u32, drives: u32) -> Inventory {
    let cores = sockets * cores_per_socket;
    let siblings = |core| (0..threads).map(move |thread| core + thread * cores);
    let numa_node = |id| NumaNode {
        id,
        cpus: (id * cores_per_socket..(id + 1) * cores_per_socket)
            .flat_map(siblings)
            .collect(),
        memory: 4 * GIB,
        available_memory: 3 * GIB,
        distances: (0..sockets)
            .map(|other| if other == id { 10 } else { 20 })
            .collect(),
        hugepages: [2 << 20, GIB]
            .map(|page_size| HugepagePool {
                page_size,
                ..Default::default()
            })
            .into(),
    };
    Inventory {
        cpus: Cpus {
            online: (0..cores * threads).collect(),
            allowed: (0..cores * threads).collect(),
            cores: (0..cores).map(|core| siblings(core).collect()).collect(),
            ..Cpus::default()
        },
        numa_nodes: (0..sockets).map(numa_node).collect(),
        passthrough: Passthrough {
            vfio_pci: true,
            uio_pci_generic: true,
            ..Passthrough::default()
        },
        controllers: (0..drives)
            .filter_map(|index| controller(index, index % sockets))
            .collect(),
        ..Inventory::default()
    }
}

fn controller(index: u32, numa_node: u32) -> Option<Controller> {
    Some(Controller {
        address: format!("{:x}:00.0", 0x10 + index).parse().ok()?,
        numa_node: Some(numa_node),
        driver: Some("nvme".into()),
        iommu_group: Some(IommuGroup {
            id: index,
            translating: true,
            conflicts: Vec::new(),
        }),
        behind_vmd: false,
        locked: false,
        bound_for: None,
        serial: Some(format!("S{index}")),
        model: Some("Model".into()),
        namespaces: vec![Namespace {
            nsid: 1,
            device: Some(format!("nvme{index}n1")),
            wwid: format!("eui.{index:016x}"),
            size: u64::from(index + 1) * 100 * GIB,
            block_size: 512,
            metadata_size: 0,
            read_only: false,
            users: Vec::new(),
            content: DriveContent::Blank,
        }],
    })
}
