//! The facts about the host that planning one spec needs. Nothing is changed to learn them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use davit_api::inventory::Inventory;
use davit_api::{Code, NodeSpec};
use davit_host::HostError;
use davit_host::drive::{self, DriveError, Found, Identity, Kind, kernel, probe};
use davit_host::plan::address_on;
use uuid::Uuid;

use super::Context;
use crate::listen::{self, TcpError};
use crate::plan::read_inventory;

const FIRST_PORT: u16 = 4420;

pub struct ObservedHost {
    pub(super) host: Inventory,
    pub(super) endpoint: Endpoint,
    pub(super) drives: Vec<Candidate>,
}

pub(super) struct Endpoint {
    /// With the port that is asked for, kept or first free.
    pub address: SocketAddr,
    /// Those of the further interfaces.
    pub more_addresses: Vec<SocketAddr>,
    pub is_local: bool,
    /// Why the node cannot listen.
    pub error: Option<TcpError>,
}

/// A drive that the spec names.
pub(super) struct Candidate {
    pub path: PathBuf,
    pub kind: Kind,
    /// The kernel's name for a block device.
    pub device: Option<String>,
    pub desired_size: Option<u64>,
    pub identities: Vec<Identity>,
    /// The recorded drives, of any node, whose paths lead here.
    pub recorded_here: Vec<Uuid>,
    pub found: Result<Found, DriveError>,
    /// Why a Davit drive that the node does not have yet cannot be taken.
    pub busy: Option<DriveError>,
    pub in_state_folder: bool,
}

/// `reserved` are the folders whose content the agent deletes as it sees fit.
pub fn observe(
    root: &Path,
    spec: &NodeSpec,
    context: &Context,
    reserved: &[PathBuf],
) -> Result<ObservedHost, HostError> {
    let (host, live) = (read_inventory(root)?, root == Path::new("/"));
    let files = spec.device_files.iter().map(|file| {
        let size = file.size.map(|size| size.0);
        candidate(&file.path, Kind::File, size, None, context, reserved)
    });
    let devices = spec.block_devices.iter().map(|path| {
        if live {
            return candidate(path, Kind::BlockDevice, None, Some(root), context, reserved);
        }
        // In a sysroot a file stands in for the device.
        let stand_in = root.join(path.strip_prefix("/").unwrap_or(path));
        let size = stand_in.metadata().ok().map(|metadata| metadata.len());
        let observed = candidate(&stand_in, Kind::File, size, Some(root), context, reserved);
        Candidate {
            path: path.clone(),
            found: size.map_or(Err(DriveError::Missing), |_| observed.found),
            ..observed
        }
    });
    Ok(ObservedHost {
        endpoint: endpoint(spec, context, &host, live),
        drives: files.chain(devices).collect(),
        host,
    })
}

fn kernel_name(device: &Path) -> Option<String> {
    let real = device.canonicalize().ok()?;
    Some(real.file_name()?.to_str()?.to_owned())
}

/// `root` is given for a block device, which the sysfs below it describes.
fn candidate(
    path: &Path,
    kind: Kind,
    size: Option<u64>,
    root: Option<&Path>,
    context: &Context,
    reserved: &[PathBuf],
) -> Candidate {
    let device = root.and_then(|_| kernel_name(path));
    let ask_kernel = |check: fn(&Path, &str) -> Result<(), DriveError>| {
        let known = root.zip(device.as_deref());
        known.map_or(Ok(()), |(root, name)| check(root, name))
    };
    // Before any read, which would hang on an export of ours that is down.
    let found = ask_kernel(kernel::ensure_local).and_then(|()| {
        ask_kernel(kernel::ensure_writable)?;
        let found = probe(path, move |path| drive::classify(path, kind, size));
        if !matches!(found, Ok(Found::Ours(_))) {
            ask_kernel(kernel::ensure_no_user)?;
        }
        found
    });
    let has = |id| context.current_drives().any(|drive| drive.id == id);
    let busy = match &found {
        Ok(Found::Ours(ours)) if !has(ours.label.drive) => ask_kernel(kernel::ensure_no_user)
            .and_then(|()| probe(path, move |path| drive::ensure_unused(path, kind)))
            .err(),
        _ => None,
    };
    let resolve = |path: &Path| Ok(path.ancestors().find_map(|path| path.canonicalize().ok()));
    let real = probe(path, resolve).ok().flatten().unwrap_or_default();
    let identities_of =
        |path: &Path| probe(path, |path| Ok(drive::identities(path))).unwrap_or_default();
    let identities = identities_of(path);
    let leads_here = |other: &Path| {
        other == path
            || identities_of(other)
                .iter()
                .any(|identity| identities.contains(identity))
    };
    let others = context.other_configs().flat_map(|config| &config.drives);
    let recorded = context.current_drives().chain(others);
    let recorded_here = recorded.filter(|drive| drive.locator.path().is_some_and(leads_here));
    Candidate {
        path: path.to_owned(),
        kind,
        device,
        desired_size: size,
        recorded_here: recorded_here.map(|drive| drive.id).collect(),
        identities,
        found,
        busy,
        in_state_folder: reserved.iter().any(|folder| real.starts_with(folder)),
    }
}

/// Only on a `live` host can a port be tried.
fn endpoint(spec: &NodeSpec, context: &Context, host: &Inventory, live: bool) -> Endpoint {
    let interface = |name: &String| host.interfaces.iter().find(|it| it.name == name.trim());
    let mut named = (spec.data_ifname.iter().filter_map(interface)).filter_map(address_on);
    let ip = spec
        .data_address
        .or_else(|| named.next())
        .unwrap_or(Ipv4Addr::LOCALHOST.into());
    let more: Vec<_> = named.collect();
    let is_local = is_local(ip, host);

    let current = context.current.as_ref().map(|config| &config.launch);
    let try_address = |address| {
        let is_held = current.is_some_and(|launch| launch.addresses().any(|it| it == address));
        (live && is_local && !is_held).then(|| listen::probe(address))?
    };
    let try_port = |port| {
        let mut all = [&ip].into_iter().chain(&more);
        all.find_map(|ip| try_address(SocketAddr::new(*ip, port)))
    };
    let is_free = |port: &u16| {
        (context.other_configs()).all(|other| other.launch.address.port() != *port)
            && try_port(*port).is_none_or(|error| error.code() != Code::PortInUse)
    };
    let port = spec
        .nvmf_port
        .or(current.map(|launch| launch.address.port()));
    let port = port
        .or_else(|| (FIRST_PORT..=u16::MAX).find(is_free))
        .unwrap_or(FIRST_PORT);
    Endpoint {
        address: SocketAddr::new(ip, port),
        more_addresses: more.iter().map(|ip| SocketAddr::new(*ip, port)).collect(),
        is_local,
        error: try_port(port),
    }
}

fn is_local(address: IpAddr, host: &Inventory) -> bool {
    // The loopback interface lists one address, and answers on its whole network.
    let loopback =
        address.is_ipv4() && address.is_loopback() && address != Ipv4Addr::new(127, 255, 255, 255);
    let mut lists = host
        .interfaces
        .iter()
        .map(|interface| interface.addresses.as_ref());
    loopback || lists.any(|addresses| addresses.is_none_or(|known| known.contains(&address)))
}
