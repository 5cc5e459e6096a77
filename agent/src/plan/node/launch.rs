//! What a node's sidecar is started with.

use std::net::SocketAddr;

use davit_api::host_plan::HostPlan;
use davit_api::{Code, CpuSet, NodeSpec};
use davit_sidecar_protocol::Launch;
use uuid::Uuid;

use super::Context;
use super::observe::Endpoint;
use crate::hugepages;
use crate::plan::Violations;
use crate::state::record::NodeConfig;

/// Each is a connection for every client, and SPDK has room for 16.
const MAX_INTERFACES: usize = 8;

pub(super) fn launch(node: Uuid, spec: &NodeSpec, host: &HostPlan, address: SocketAddr) -> Launch {
    let more = host.data_addresses.iter().filter(|ip| **ip != address.ip());
    Launch {
        node,
        cpus: host.cpus.clone(),
        memory: host.memory,
        hugepage_mount: host
            .hugepages
            .first()
            .map(|share| hugepages::mount_point(node, share.page_size)),
        dma: host.dma,
        address,
        more_addresses: more
            .map(|ip| SocketAddr::new(*ip, address.port()))
            .collect(),
        max_volumes: spec.max_subsystem_count,
        always_poll: spec.always_poll,
    }
}

pub(super) fn check(
    spec: &NodeSpec,
    context: &Context,
    endpoint: &Endpoint,
    violations: &mut Violations,
) {
    let volumes: usize = context.volumes.values().sum();
    if volumes > spec.max_subsystem_count as usize {
        let detail = format!(
            "`maxSubsystemCount` must be at least {volumes}, the number of the node's volumes"
        );
        violations.add(Code::InvalidField, detail);
    }
    if spec.data_ifname.len() > MAX_INTERFACES {
        let detail = format!("`dataIfname` lists at most {MAX_INTERFACES} interfaces");
        violations.add(Code::InvalidField, detail);
    } else if !spec.data_ifname.is_empty() && spec.data_address.is_some() {
        let detail = "give `dataAddress` or `dataIfname`, not both";
        violations.add(Code::InvalidField, detail);
    }

    let address = endpoint.address;
    let is_ours = |it: SocketAddr| it == address || endpoint.more_addresses.contains(&it);
    let owner = context
        .others
        .iter()
        .find(|(_, other)| other.launch.addresses().any(is_ours));
    if !endpoint.is_local {
        let detail = format!(
            "`dataAddress` {} is not an address of this host; give the one that clients connect to",
            address.ip()
        );
        violations.add(Code::AddressNotLocal, detail);
    }
    if spec
        .rpc_port
        .is_some_and(|port| port == 0 || port == address.port())
    {
        let detail = "`rpcPort` must be 1 to 65535, and another than `nvmfPort`";
        violations.add(Code::InvalidField, detail);
    }
    if address.port() == 0 {
        let detail = "`nvmfPort` must be 1 to 65535; leave it out to get a free one";
        violations.add(Code::InvalidField, detail);
    } else if let Some((name, _)) = owner {
        let detail = format!("{address} is in use by node {name}; choose another `nvmfPort`");
        violations.add(Code::PortInUse, detail);
    } else if let Some(error) = &endpoint.error {
        violations.add(error.code(), error);
    }
}

/// The limits must leave the sidecar what the plan gives it.
pub(super) fn check_resources(config: &NodeConfig, violations: &mut Violations) {
    let limits = &config.spec.resources;
    if crate::pods::worker().is_some() && !limits.is_empty() {
        let detail = "a sidecar in a pod has the pod's limits; leave `resources` out";
        violations.add(Code::NotSupported, detail);
    }
    let cpus = config.host.cpus.iter().copied().collect();
    let numa_nodes = config.host.hugepages.iter().map(|share| share.numa_node);
    for (field, allowed, needed) in [
        ("cpus", &limits.cpus, cpus),
        (
            "memoryNodes",
            &limits.memory_nodes,
            numa_nodes.collect::<CpuSet>(),
        ),
    ] {
        let Some(allowed) = allowed else { continue };
        let lacking = needed.filter(|id| !allowed.contains(id));
        let mistake = if !lacking.is_empty() {
            format!("must include {lacking}, which the node uses")
        } else if allowed.is_empty() {
            "is empty; leave it out to allow all".to_owned()
        } else {
            continue;
        };
        violations.add(Code::InvalidField, format!("`resources.{field}` {mistake}"));
    }
}
