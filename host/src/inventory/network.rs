//! Network interfaces.

use std::net::IpAddr;
use std::path::Path;

use davit_api::inventory::Interface;
use nix::ifaddrs::getifaddrs;

use super::numa_node_in;
use crate::sysroot::{HostError, Sysroot, at};

pub(super) fn read(sys: &Sysroot) -> Result<Vec<Interface>, HostError> {
    let all = sys.ask("IP addresses", || sys.is_live().then(addresses).transpose())?;
    let mut interfaces = Vec::new();
    for name in sys.list("sys/class/net")? {
        let folder = format!("sys/class/net/{name}");
        // `bonding_masters` is a file among the interfaces.
        let Some(state) = sys.text(&format!("{folder}/operstate"))? else {
            continue;
        };
        // A virtio interface sits one level below its PCI function.
        let numa_node = numa_node_in(sys, &format!("{folder}/device"))?
            .or(numa_node_in(sys, &format!("{folder}/device/.."))?);
        let addresses = all.as_ref().map(|all| {
            all.iter()
                .filter(|(owner, _)| *owner == name)
                .map(|(_, ip)| *ip)
                .collect()
        });
        interfaces.push(Interface {
            name,
            numa_node,
            up: state == "up" || state == "unknown",
            addresses,
        });
    }
    Ok(interfaces)
}

fn addresses() -> Result<Vec<(String, IpAddr)>, HostError> {
    let entries = getifaddrs().map_err(|errno| at(Path::new("getifaddrs"))(errno.into()))?;
    let addresses = entries.filter_map(|entry| {
        let address = entry.address?;
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
        Some((
            entry.interface_name,
            v4.or(address.as_sockaddr_in6().map(|v6| IpAddr::V6(v6.ip())))?,
        ))
    });
    Ok(addresses.collect())
}
