//! The kernel's `/dev/nvme-fabrics`: what it supports, and connecting to one path of a volume.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use davit_api::Authentication;
use uuid::Uuid;

use crate::controller::CONTROLLERS;
use crate::{Credentials, Error, Export, NvmeController, Result, at, attribute, entries, tool};

const FABRICS: &str = "/dev/nvme-fabrics";
const SYMBOLS: &str = "/proc/kallsyms";
const PARAMETERS: &str = "/sys/module/nvme_core/parameters";
const HOST_FILES: &str = "/etc/nvme";

/// Giving up fails the file system, so I/O waits for a node as long as it takes.
const RETRY_FOREVER: &str = "ctrl_loss_tmo=-1,reconnect_delay=1";
/// I/O that was sent to a lost host takes another path only once this has run out.
const SHORT_KEEP_ALIVE: &str = ",keep_alive_tmo=3";

/// A node takes two attempts within this time for those of a host without a queue.
const QUICK_RETRY: Duration = Duration::from_secs(1);

/// An existing device may have I/O from before a fence, unless the volume's head serves it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Device {
    New,
    Existing,
}

pub fn connect(
    volume: &Export,
    address: SocketAddr,
    options: &str,
    device: Device,
) -> Result<NvmeController> {
    let mut fabrics = open_fabrics()?;
    if volume.addresses.len() > 1 && !has_multipath() {
        return Err(Error::NoMultipath);
    }
    // A host that was fenced is let in only if it asks again at once, which says that it has no old
    // queue. So must no first attempt follow the kernel's last one too closely.
    let is_served = NvmeController::to(volume.uuid)
        .any(|it| it.is_live && it.has_namespace() && !it.is_standby());
    let has_queue = device == Device::Existing && !is_served;
    if has_queue {
        thread::sleep(QUICK_RETRY);
    }
    let mut written = fabrics.write_all(options.as_bytes());
    for _ in 0..if has_queue { 0 } else { 3 } {
        if written
            .as_ref()
            .is_err_and(|error| error.raw_os_error() == Some(libc::EIO))
        {
            written = fabrics.write_all(options.as_bytes());
        }
    }
    written.map_err(|error| Error::Connect(address, error))?;
    // It reads `instance=3,cntlid=1`.
    let mut answer = String::new();
    (fabrics.read_to_string(&mut answer)).map_err(at(FABRICS.as_ref()))?;
    let instance = answer
        .split(',')
        .find_map(|it| it.strip_prefix("instance="));
    let folder = instance.map(|it| Path::new(CONTROLLERS).join(format!("nvme{it}")));
    let ctrl = folder
        .and_then(NvmeController::read)
        .ok_or(Error::NoDevice)?;
    if volume.authentication != Authentication::None {
        ctrl.hide_secrets()?;
    }
    Ok(ctrl)
}

pub fn has_multipath() -> bool {
    attribute(PARAMETERS.as_ref(), "multipath").is_some_and(|it| it == "Y")
}

/// Whether any path to the volume carries I/O now.
pub fn is_reachable(volume: Uuid) -> bool {
    NvmeController::to(volume).any(|ctrl| ctrl.is_live && !ctrl.is_standby())
}

pub fn options(volume: &Export, address: SocketAddr, credentials: &Credentials) -> Result<String> {
    if credentials.authentication() != volume.authentication {
        return Err(Error::Secrets(volume.authentication));
    }
    let given = credentials
        .host_nqn
        .as_ref()
        .map(|nqn| nqn.as_str().to_owned());
    let host = given
        .or_else(|| attribute(HOST_FILES.as_ref(), "hostnqn"))
        .filter(|it| !it.is_empty());
    let allowed = &volume.allowed_hosts;
    if !allowed.is_empty() && host.as_ref().is_none_or(|host| !allowed.contains(host)) {
        return Err(Error::NotAllowed(
            host.unwrap_or_else(|| "a host without an NQN".to_owned()),
        ));
    }
    let (ip, port, nqn) = (address.ip(), address.port(), checked_nqn(&volume.nqn)?);
    let mut options = format!("transport=tcp,traddr={ip},trsvcid={port},nqn={nqn},{RETRY_FOREVER}");
    if volume.addresses.len() > 1 {
        options += SHORT_KEEP_ALIVE;
    }
    if let Some(host) = &host {
        options += &format!(",hostnqn={},hostid={}", checked_nqn(host)?, host_id(host));
    }
    for (name, secret) in credentials.secrets() {
        options += &format!(",{name}={secret}");
    }
    Ok(options)
}

/// The kernel's options have no quoting.
fn checked_nqn(nqn: &str) -> Result<&str> {
    if nqn.contains(|c: char| c == ',' || c.is_control()) {
        return Err(Error::InvalidNqn(nqn.to_owned()));
    }
    Ok(nqn)
}

/// The kernel refuses an NQN that it knows with another id.
fn host_id(nqn: &str) -> Uuid {
    let mut places = entries(CONTROLLERS).chain([HOST_FILES.into()]);
    let known = places.find(|place| attribute(place, "hostnqn").as_deref() == Some(nqn));
    let known = known.and_then(|place| attribute(&place, "hostid")?.parse().ok());
    known
        .or_else(|| nqn.rsplit_once(":uuid:")?.1.parse().ok())
        .unwrap_or_else(Uuid::new_v4)
}

fn open_fabrics() -> Result<File> {
    if !Path::new(FABRICS).exists() {
        tool::run(Command::new("modprobe").arg("nvme-tcp"))?;
    }
    let fabrics = File::options().read(true).write(true).open(FABRICS);
    fabrics.map_err(at(FABRICS.as_ref()))
}

/// Whether the kernel has DH-HMAC-CHAP.
pub fn can_authenticate() -> Result<bool> {
    static KNOWN: OnceLock<bool> = OnceLock::new();
    if let Some(known) = KNOWN.get() {
        return Ok(*known);
    }
    let mut options = String::new();
    match open_fabrics()?.read_to_string(&mut options) {
        // It is too old to list its options.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
        read => drop(read.map_err(at(FABRICS.as_ref()))?),
    }
    let symbols = fs::read_to_string(SYMBOLS).unwrap_or_default();
    Ok(*KNOWN.get_or_init(|| has_dhchap(&options, &symbols)))
}

/// Some kernels list the option even if they were built without it, so their symbols count too.
fn has_dhchap(options: &str, symbols: &str) -> bool {
    options.contains(",dhchap_secret=")
        && (symbols.contains(" nvme_auth_init_ctrl") || !symbols.contains(" nvme_init_ctrl"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_nqn_cannot_add_options() {
        assert!(checked_nqn("nqn.2026-01.com.example:a b").is_ok());
        assert!(checked_nqn("nqn.2026-01.com.example:a,traddr=x").is_err());
        assert!(checked_nqn("nqn.2026-01.com.example:a\ntraddr=x").is_err());
    }

    #[test]
    fn the_option_counts_unless_the_symbols_contradict_it() {
        let (old, new) = ("instance=-1,tos=%d\n", "instance=-1,dhchap_secret=%s\n");
        let without = "0 T nvme_init_ctrl\t[nvme_core]\n0 T nvme_auth_get_seqnum\t[nvme_auth]\n";
        let with = format!("{without}0 T nvme_auth_init_ctrl\t[nvme_core]\n");
        assert!(has_dhchap(new, &with) && has_dhchap(new, ""));
        assert!(!has_dhchap(new, without) && !has_dhchap(old, "") && !has_dhchap("", &with));
    }
}
