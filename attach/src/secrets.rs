//! Giving new secrets to a volume's controllers, which would otherwise be refused on reconnecting.

use std::thread;
use std::time::Instant;

use crate::device::{DEVICE_POLL, DEVICE_TIMEOUT};
use crate::{Credentials, Error, Export, NvmeController, Result, fabric};

/// A controller that is refused is gone for good, so none is touched before a second connection has
/// shown that the secrets are right.
pub fn renew_secrets(volume: &Export, wanted: &Credentials) -> Result<()> {
    if wanted.host_secret.is_none() {
        return Ok(());
    }
    let (same_kind, other_kind): (Vec<_>, Vec<_>) = NvmeController::to(volume.uuid)
        .filter(|ctrl| ctrl.credentials().secrets() != wanted.secrets())
        .partition(|ctrl| ctrl.credentials().authentication() == wanted.authentication());
    if let Some(ctrl) = same_kind.iter().max_by_key(|ctrl| ctrl.is_live) {
        duplicate(volume, ctrl, wanted)?.disconnect()?;
    }
    (same_kind.iter()).try_for_each(|ctrl| ctrl.set_secrets(wanted))?;
    (other_kind.iter()).try_for_each(|ctrl| replace(volume, ctrl, wanted))
}

/// The kernel changes a controller's secrets, but neither adds nor removes one.
fn replace(volume: &Export, old: &NvmeController, wanted: &Credentials) -> Result<()> {
    if !fabric::has_multipath() {
        return Err(Error::OtherAuthentication);
    }
    let new = duplicate(volume, old, wanted)?;
    let deadline = Instant::now() + DEVICE_TIMEOUT;
    while !new.has_namespace() {
        if Instant::now() > deadline {
            return new.disconnect().and(Err(Error::NoDevice));
        }
        thread::sleep(DEVICE_POLL);
    }
    old.disconnect()
}

fn duplicate(
    volume: &Export,
    ctrl: &NvmeController,
    wanted: &Credentials,
) -> Result<NvmeController> {
    let credentials = Credentials {
        host_nqn: ctrl.credentials().host_nqn,
        ..wanted.clone()
    };
    let options = fabric::options(volume, ctrl.address, &credentials)? + ",duplicate_connect";
    fabric::connect(volume, ctrl.address, &options, fabric::Device::Existing)
}
