//! A node's cores, memory and address.

use std::cmp::Reverse;
use std::net::SocketAddr;

use davit_api::sidecar::Launch;
use davit_api::{Code, Hugepages, NodeSpec};
use uuid::Uuid;

use super::observe::Host;
use super::{Context, Obstacles};

const MAX_VOLUMES: u32 = 1024;

pub(super) fn launch(
    node: Uuid,
    spec: &NodeSpec,
    context: &Context,
    host: &Host,
    obstacles: &mut Obstacles,
) -> Launch {
    if matches!(spec.hugepages, Hugepages::TwoMiB | Hugepages::OneGiB) {
        obstacles.add(
            Code::NotSupported,
            "this release does not reserve pages; set `hugepages` to auto or off",
        );
    }
    let max_volumes = spec.max_subsystem_count;
    let volumes: usize = context.volumes.values().sum();
    if !(1..=MAX_VOLUMES).contains(&max_volumes) {
        obstacles.add(
            Code::InvalidField,
            format!("`maxSubsystemCount` must be 1 to {MAX_VOLUMES}, not {max_volumes}"),
        );
    } else if volumes > max_volumes as usize {
        obstacles.add(
            Code::InvalidField,
            format!(
                "`maxSubsystemCount` must be at least {volumes}, the number of the node's volumes"
            ),
        );
    }
    let cpus = cpus(spec, context, host, obstacles);
    Launch {
        node,
        memory: memory(cpus.len(), max_volumes),
        cpus,
        hugepage_mount: None,
        dma: None,
        address: address(spec, context, host, obstacles),
        max_volumes,
        always_poll: spec.always_poll,
    }
}

fn memory(reactors: usize, max_volumes: u32) -> u64 {
    let mebibytes = 512
        + 64 * reactors.saturating_sub(1) as u64
        + 4 * u64::from(max_volumes.saturating_sub(75));
    mebibytes << 20
}

fn cpus(spec: &NodeSpec, context: &Context, host: &Host, obstacles: &mut Obstacles) -> Vec<u32> {
    let Some(given) = &spec.cpus else {
        let (count, available) = (
            usize::from(spec.vcpu_count.unwrap_or(1)),
            host.allowed_cpus.len(),
        );
        if count == 0 {
            obstacles.add(Code::InvalidField, "`vcpuCount` must be at least 1");
        } else if count > available {
            obstacles.add(
                Code::CpuUnavailable,
                format!("`vcpuCount` is {count}, and this host offers {available} CPUs"),
            );
        }
        return choose_cpus(count, context, host);
    };
    let cpus = given.to_vec();
    if let Some(count) = spec
        .vcpu_count
        .filter(|count| usize::from(*count) != cpus.len())
    {
        obstacles.add(
            Code::InvalidField,
            format!(
                "`vcpuCount` is {count} and `cpus` lists {}; make them agree or give one",
                cpus.len()
            ),
        );
    }
    if let Some(cpu) = cpus.iter().find(|cpu| !host.online_cpus.contains(cpu)) {
        obstacles.add(
            Code::CpuUnavailable,
            format!("`cpus` names CPU {cpu}, which this host does not have online"),
        );
    }
    cpus
}

/// Keeps the node's own CPUs, then takes the least shared. The lowest is left to the system.
fn choose_cpus(count: usize, context: &Context, host: &Host) -> Vec<u32> {
    let mut cpus = host.allowed_cpus.clone();
    cpus.sort_by_key(|cpu| {
        let own = context
            .current
            .as_ref()
            .is_some_and(|config| config.launch.cpus.contains(cpu));
        let sharers = context
            .others
            .iter()
            .filter(|(_, other)| other.launch.cpus.contains(cpu));
        (!own, sharers.count(), Reverse(*cpu))
    });
    cpus.truncate(count);
    cpus.sort_unstable();
    cpus
}

fn address(
    spec: &NodeSpec,
    context: &Context,
    host: &Host,
    obstacles: &mut Obstacles,
) -> SocketAddr {
    let address = SocketAddr::new(spec.data_address, host.port);
    let owner = context
        .others
        .iter()
        .find(|(_, other)| other.launch.address == address);
    if !host.address_is_local {
        obstacles.add(Code::AddressNotLocal, format!("`dataAddress` {} is not an address of this host; give the one that clients connect to", address.ip()));
    }
    if host.port == 0 {
        obstacles.add(
            Code::InvalidField,
            "`nvmfPort` must be 1 to 65535; leave it out to get a free one",
        );
    } else if let Some((name, _)) = owner {
        obstacles.add(
            Code::PortInUse,
            format!("{address} is in use by node {name}; choose another `nvmfPort`"),
        );
    } else if let Some(error) = &host.port_error {
        obstacles.add(
            Code::PortInUse,
            format!("cannot listen on {address}: {error}; choose another `nvmfPort`"),
        );
    }
    address
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_grows_with_reactors_and_with_volumes_beyond_the_default() {
        assert_eq!(
            [memory(1, 1), memory(1, 75), memory(3, 100)].map(|bytes| bytes >> 20),
            [512, 512, 740]
        );
    }
}
