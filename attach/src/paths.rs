//! Keeping a host's controllers in step with a volume's paths, which come and go as its legs move.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use davit_api::Authentication;
use uuid::Uuid;

use crate::fabric::Device;
use crate::{Credentials, Error, Export, NvmeController, Result, fabric};

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// So that no path is added to a volume that is being disconnected.
static CHANGING: Mutex<()> = Mutex::new(());

/// The difference between a host's controllers and a volume's paths.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Drift {
    missing: Vec<SocketAddr>,
    /// Controllers that can go.
    stale: Vec<SocketAddr>,
}

impl Drift {
    pub fn of(volume: &Export) -> Self {
        let controllers = NvmeController::to(volume.uuid)
            .map(|it| (it.address, it.is_live && it.has_namespace()));
        Self::between(&Vec::from_iter(controllers), &volume.addresses)
    }

    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    /// Each controller comes with whether it holds the device. Without one that does, the kernel
    /// would fail all I/O that waits.
    fn between(controllers: &[(SocketAddr, bool)], paths: &[SocketAddr]) -> Self {
        let is_connected =
            |path: &SocketAddr| controllers.iter().any(|(address, _)| address == path);
        let is_held =
            (controllers.iter()).any(|(address, holds)| *holds && paths.contains(address));
        let connected = controllers.iter().map(|(address, _)| *address);
        Self {
            missing: paths
                .iter()
                .copied()
                .filter(|it| !is_connected(it))
                .collect(),
            stale: connected
                .filter(|it| is_held && !paths.contains(it))
                .collect(),
        }
    }
}

/// Connects every path that answers. One is enough, since the others may be down for long.
pub fn connect(volume: &Export, credentials: &Credentials) -> Result<()> {
    let failures = add(volume, credentials, || true);
    let paths = &volume.addresses;
    let is_connected = NvmeController::to(volume.uuid).any(|ctrl| paths.contains(&ctrl.address));
    let is_fatal = |error: &Error| !is_connected || !matches!(error, Error::Connect(..));
    failures.into_iter().find(is_fatal).map_or(Ok(()), Err)
}

/// Gives a volume that is connected its new paths, and takes its former ones away.
pub fn sync_paths(volume: &Export) -> Result<()> {
    let Some(mut credentials) = NvmeController::to(volume.uuid)
        .next()
        .map(|it| it.credentials())
    else {
        return Ok(());
    };
    if volume.authentication == Authentication::None {
        (credentials.host_secret, credentials.controller_secret) = (None, None);
    }
    // First, since a new leg may use the controller ids of one that is gone.
    let stale = Drift::of(volume).stale;
    let mut gone = NvmeController::to(volume.uuid).filter(|ctrl| stale.contains(&ctrl.address));
    gone.try_for_each(|ctrl| ctrl.disconnect())?;
    let is_in_use = || NvmeController::to(volume.uuid).next().is_some();
    (add(volume, &credentials, is_in_use).pop()).map_or(Ok(()), Err)
}

/// All I/O that waits fails.
pub fn disconnect(volume: Uuid) -> Result<()> {
    let _changing = changing();
    NvmeController::to(volume).try_for_each(|ctrl| ctrl.disconnect())
}

fn add(volume: &Export, credentials: &Credentials, is_wanted: impl Fn() -> bool) -> Vec<Error> {
    let device = NvmeController::to(volume.uuid)
        .next()
        .map_or(Device::New, |_| Device::Existing);
    let connect = |address, probed: io::Result<()>| {
        let options = fabric::options(volume, address, credentials)?;
        probed.map_err(|error| Error::Connect(address, error))?;
        let _changing = changing();
        match is_wanted() && NvmeController::to(volume.uuid).all(|ctrl| ctrl.address != address) {
            true => fabric::connect(volume, address, &options, device).map(drop),
            false => Ok(()),
        }
    };
    let missing = Drift::of(volume).missing;
    thread::scope(|scope| {
        let probe = |&address| (address, scope.spawn(move || probe(address)));
        let outcomes = Vec::from_iter(missing.iter().map(probe)).into_iter();
        let failures = outcomes.filter_map(|(address, probed)| {
            let probed = probed.join().unwrap_or(Err(io::ErrorKind::Other.into()));
            connect(address, probed).err()
        });
        failures.collect()
    })
}

/// The kernel makes one connection at a time, and would wait minutes for a host that is silent.
fn probe(address: SocketAddr) -> io::Result<()> {
    // NVMe/TCP's ICReq, which is all zeros but for its two lengths.
    let mut pdu = [0; 128];
    (pdu[2], pdu[4]) = (128, 128);
    let mut stream = TcpStream::connect_timeout(&address, PROBE_TIMEOUT)?;
    stream.set_read_timeout(Some(PROBE_TIMEOUT))?;
    stream.write_all(&pdu)?;
    stream
        .read_exact(&mut pdu)
        .map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::ErrorKind::TimedOut.into(),
            _ => error,
        })
}

fn changing() -> MutexGuard<'static, ()> {
    CHANGING.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: Vec<u16> = Vec::new();

    fn drift(controllers: &[(u16, bool)], paths: &[u16]) -> [Vec<u16>; 2] {
        let at = |port: u16| SocketAddr::from(([192, 0, 2, 1], port));
        let controllers: Vec<_> = controllers
            .iter()
            .map(|&(port, is)| (at(port), is))
            .collect();
        let found = Drift::between(&controllers, &Vec::from_iter(paths.iter().copied().map(at)));
        [found.missing, found.stale].map(|all| all.iter().map(SocketAddr::port).collect())
    }

    #[test]
    fn a_path_that_is_down_keeps_its_controller_and_a_new_one_gets_one() {
        assert_eq!(drift(&[(1, true), (2, false)], &[1, 2, 3]), [vec![3], NONE]);
    }

    #[test]
    fn a_former_path_goes_only_once_a_present_one_holds_the_device() {
        assert_eq!(drift(&[(1, true)], &[2]), [vec![2], NONE]);
        assert_eq!(drift(&[(1, true), (2, false)], &[2]), [NONE, NONE]);
        assert_eq!(drift(&[(1, false), (2, true)], &[2]), [NONE, vec![1]]);
        assert_eq!(drift(&[(1, true)], &[]), [NONE, NONE]);
    }
}
