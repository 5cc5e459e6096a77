//! The facts about the host that planning one spec needs. Nothing is changed to learn them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use davit_api::{CpuList, NodeSpec};
use davit_host::drive::{self, DriveError, Found, Identity, Kind};
use rustix::thread::{CpuSet, sched_getaffinity};
use uuid::Uuid;

use super::Context;

const FIRST_PORT: u16 = 4420;

pub struct Observation {
    pub(super) host: Host,
    pub(super) drives: Vec<Candidate>,
}

pub(super) struct Host {
    pub online_cpus: Vec<u32>,
    /// Those that the agent itself may run on.
    pub allowed_cpus: Vec<u32>,
    pub address_is_local: bool,
    /// The port that is wished, kept or first free, and why the node cannot have it.
    pub port: u16,
    pub port_error: Option<io::Error>,
}

/// A drive that the spec names.
pub(super) struct Candidate {
    pub path: PathBuf,
    pub kind: Kind,
    pub wished_size: Option<u64>,
    pub identities: Vec<Identity>,
    /// The recorded drives, of any node, whose paths lead here.
    pub places: Vec<Uuid>,
    pub found: Result<Found, DriveError>,
    /// Why a Davit drive that the node does not have yet cannot be taken.
    pub held: Option<DriveError>,
    pub in_state_folder: bool,
}

/// `reserved` are the folders whose content the agent deletes as it sees fit.
pub fn observe(
    spec: &NodeSpec,
    context: &Context,
    reserved: &[PathBuf],
) -> io::Result<Observation> {
    let files = spec
        .device_files
        .iter()
        .map(|file| (&file.path, Kind::File, file.size));
    let devices = spec
        .block_devices
        .iter()
        .map(|path| (path, Kind::BlockDevice, None));
    let drives = files.chain(devices).map(|(path, kind, size)| {
        candidate(path, kind, size.map(|size| size.0), context, reserved)
    });
    Ok(Observation {
        host: host(spec, context)?,
        drives: drives.collect(),
    })
}

fn candidate(
    path: &Path,
    kind: Kind,
    size: Option<u64>,
    context: &Context,
    reserved: &[PathBuf],
) -> Candidate {
    let found = drive::survey(path, kind, size);
    let has = |id| {
        context
            .current
            .as_ref()
            .is_some_and(|config| config.drive(id).is_some())
    };
    let held = match &found {
        Ok(Found::Ours(ours)) if !has(ours.label.drive) => drive::ensure_unused(path, kind).err(),
        _ => None,
    };
    let real = path
        .ancestors()
        .find_map(|path| path.canonicalize().ok())
        .unwrap_or_default();
    let identities = drive::identities(path);
    let leads_here = |other: &Path| {
        other == path
            || drive::identities(other)
                .iter()
                .any(|identity| identities.contains(identity))
    };
    let configs = context
        .current
        .iter()
        .chain(context.others.iter().map(|(_, other)| other));
    let places = configs
        .flat_map(|config| &config.drives)
        .filter(|drive| leads_here(&drive.path));
    Candidate {
        path: path.to_owned(),
        kind,
        wished_size: size,
        places: places.map(|drive| drive.id).collect(),
        identities,
        found,
        held,
        in_state_folder: reserved.iter().any(|folder| real.starts_with(folder)),
    }
}

fn host(spec: &NodeSpec, context: &Context) -> io::Result<Host> {
    let online: CpuList = std::fs::read_to_string("/sys/devices/system/cpu/online")?
        .parse()
        .map_err(io::Error::other)?;
    let affinity = sched_getaffinity(None)?;
    let allowed = |cpu: &u32| (*cpu as usize) < CpuSet::MAX_CPU && affinity.is_set(*cpu as usize);
    let address_is_local = is_local(spec.data_address)?;

    let current = context.current.as_ref().map(|config| config.launch.address);
    let try_port = |port| {
        let address = SocketAddr::new(spec.data_address, port);
        let nothing_to_try = !address_is_local || current == Some(address);
        if nothing_to_try {
            None
        } else {
            TcpListener::bind(address).err()
        }
    };
    let is_free = |port: &u16| {
        context
            .others
            .iter()
            .all(|(_, other)| other.launch.address.port() != *port)
            && try_port(*port).is_none()
    };
    let port = spec.nvmf_port.or(current.map(|address| address.port()));
    let port = port
        .or_else(|| (FIRST_PORT..=u16::MAX).find(is_free))
        .unwrap_or(FIRST_PORT);
    Ok(Host {
        allowed_cpus: online.to_vec().into_iter().filter(allowed).collect(),
        online_cpus: online.to_vec(),
        address_is_local,
        port,
        port_error: try_port(port),
    })
}

fn is_local(address: IpAddr) -> io::Result<bool> {
    // The loopback interface lists one address, and answers on its whole network.
    let loopback =
        address.is_ipv4() && address.is_loopback() && address != Ipv4Addr::new(127, 255, 255, 255);
    Ok(loopback
        || if_addrs::get_if_addrs()?
            .iter()
            .any(|interface| interface.ip() == address))
}
