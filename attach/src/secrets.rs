//! Giving new secrets to a volume's links, which would otherwise be refused when they next reconnect.

use std::thread;
use std::time::Instant;

use crate::device::{DEVICE_POLL, DEVICE_TIMEOUT};
use crate::{Credentials, Error, Export, Link, fabric};

/// A link that is refused is gone for good, so none is touched before a second connection has shown
/// that the secrets are right.
pub fn renew_secrets(volume: &Export, wanted: &Credentials) -> Result<(), Error> {
    if wanted.host_secret.is_none() {
        return Ok(());
    }
    let (same_kind, other_kind): (Vec<_>, Vec<_>) = Link::to(volume.uuid)
        .filter(|link| link.credentials().secrets() != wanted.secrets())
        .partition(|link| link.credentials().authentication() == wanted.authentication());
    if let Some(link) = same_kind.iter().max_by_key(|link| link.is_live) {
        duplicate(volume, link, wanted)?.disconnect()?;
    }
    (same_kind.iter()).try_for_each(|link| link.set_secrets(wanted))?;
    (other_kind.iter()).try_for_each(|link| replace(volume, link, wanted))
}

/// The kernel changes a link's secrets, but neither adds nor removes one.
fn replace(volume: &Export, old: &Link, wanted: &Credentials) -> Result<(), Error> {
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

fn duplicate(volume: &Export, link: &Link, wanted: &Credentials) -> Result<Link, Error> {
    let credentials = Credentials {
        host_nqn: link.credentials().host_nqn,
        ..wanted.clone()
    };
    let options = fabric::options(volume, link.address, &credentials)? + ",duplicate_connect";
    fabric::connect(volume, link.address, &options)
}
