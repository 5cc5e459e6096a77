//! The addresses behind a node's interface names.

use std::net::IpAddr;

use davit_api::inventory::{Interface, Inventory};

use super::{Blocker, Inputs, PlanBuilder};

pub(super) fn resolve(inputs: Inputs, builder: &mut PlanBuilder) {
    let Inputs { host, spec, .. } = inputs;
    if inputs.request.skip_interfaces {
        return;
    }
    for name in &spec.data_ifname {
        let address = address_of(host, name, builder)
            .filter(|address| !builder.plan.data_addresses.contains(address));
        builder.plan.data_addresses.extend(address);
    }
    let name = spec.mgmt_ifname.as_ref();
    builder.plan.mgmt_address = name.and_then(|name| address_of(host, name, builder));
}

/// The address that a node listens on when it is given this interface.
pub fn address_on(interface: &Interface) -> Option<IpAddr> {
    let routable =
        |address: &IpAddr| !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
    let addresses = interface.addresses.iter().flatten().copied();
    addresses.filter(routable).min_by_key(IpAddr::is_ipv6)
}

fn address_of(host: &Inventory, name: &str, builder: &mut PlanBuilder) -> Option<IpAddr> {
    let name = Some(name.trim()).filter(|name| !name.is_empty())?;
    let Some(interface) = host.interfaces.iter().find(|it| it.name == name) else {
        builder.block(Blocker::NoSuchInterface {
            name: name.to_owned(),
            known: host.interfaces.iter().map(|it| it.name.clone()).collect(),
        });
        return None;
    };
    if !interface.up {
        builder.explain(format!("The interface {name} is down."));
    }
    let address = address_on(interface);
    if address.is_none() && interface.addresses.is_some() {
        builder.block(Blocker::NoAddress(name.to_owned()));
    }
    address
}
