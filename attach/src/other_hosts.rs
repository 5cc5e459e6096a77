//! Making sure that no other host has a volume mounted, since a second mount ruins ext4 and xfs.
//!
//! The volume's bytes cannot tell: a host that crashed leaves the same as one that is at work, and a
//! mounted xfs may look clean. So every other host that is attached counts. Each host connects before
//! it asks, so of two that come at once at least one sees the other.

use std::thread;
use std::time::{Duration, Instant};

use davit_api::Volume;
use davit_api::mirror::Clients;

use crate::{Error, Export, NvmeController, OtherHost, Result};

/// For a host that came at the same moment to step back, or a broken connection to be noticed.
const LEAVE_LIMIT: Duration = Duration::from_secs(10);
/// A host that has only lost its connection is back within this. Linux tries every ten seconds by default.
const RECONNECT_LIMIT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(250);

impl OtherHost {
    /// For a caller that cannot ask who is connected.
    pub fn admitted(volume: &Export, own: &str) -> Option<Self> {
        let other = volume.allowed_hosts.iter().find(|host| *host != own);
        other.cloned().map(Self::Admitted)
    }

    /// Also says how long to wait for it to leave. Of two hosts that see each other, the one with the
    /// higher NQN steps back at once.
    fn among(clients: &Clients, own: &str, own_controllers: usize) -> Option<(Self, Duration)> {
        let others = || clients.hosts.iter().filter(|host| host.nqn != own);
        let connected = others().filter(|it| it.connected).map(|it| &it.nqn).min();
        match (connected, others().next()) {
            (Some(nqn), _) if nqn.as_str() < own => {
                Some((Self::Connected(nqn.clone()), Duration::ZERO))
            }
            (Some(nqn), _) => Some((Self::Connected(nqn.clone()), LEAVE_LIMIT)),
            (None, Some(host)) => Some((Self::Reconnecting(host.nqn.clone()), RECONNECT_LIMIT)),
            (None, None) => (clients.connected > own_controllers)
                .then(|| (Self::SameNqn(own.to_owned()), LEAVE_LIMIT)),
        }
    }
}

/// Returns once this host, which must be connected, is the volume's only client. One that has lost its
/// connection and stays away is taken to have crashed, and is fenced in case it has not.
/// After `revoke_absent`, no host that has lost its connection can write what it has queued.
pub fn await_sole_use<E: From<Error>>(
    volume: &Volume,
    list_clients: impl Fn() -> Result<Clients, E>,
    revoke_absent: impl Fn(OtherHost) -> Result<()>,
) -> Result<(), E> {
    // A host may lack any other path, but none can have mounted the volume without the one that serves.
    if volume.replica.standby
        || volume
            .mirror
            .as_ref()
            .is_some_and(|it| !it.activity.serving)
    {
        return Err(Error::NotServing.into());
    }
    let addresses = Export::from(volume).addresses;
    let (mut since, mut has_revoked) = (Instant::now(), false);
    loop {
        let clients = list_clients()?;
        let controllers = NvmeController::to(volume.uuid)
            .filter(|it| it.is_live && addresses.contains(&it.address));
        let controllers = Vec::from_iter(controllers);
        // While this host is not listed, another could look and find itself alone too.
        // A node that has not been upgraded yet only counts its clients.
        let is_counted = clients.hosts.is_empty() && clients.connected > 0;
        let is_listed = |own: &String| {
            is_counted || (clients.hosts.iter()).any(|it| it.connected && it.nqn == *own)
        };
        let (error, limit) = match controllers
            .first()
            .map(NvmeController::host)
            .filter(is_listed)
        {
            None => (Error::NoDevice, LEAVE_LIMIT),
            Some(own) => match OtherHost::among(&clients, &own, controllers.len()) {
                None => return Ok(()),
                Some((other, limit)) => (other.into(), limit),
            },
        };
        match error {
            _ if since.elapsed() < limit => {}
            // Its other paths would keep its queue.
            Error::OtherHost(OtherHost::Reconnecting(host)) if volume.mirror.is_some() => {
                return Err(Error::from(OtherHost::Admitted(host)).into());
            }
            Error::OtherHost(absent @ OtherHost::Reconnecting(_)) if !has_revoked => {
                revoke_absent(absent)?;
                (since, has_revoked) = (Instant::now(), true);
            }
            error => return Err(error.into()),
        }
        thread::sleep(POLL);
    }
}

#[cfg(test)]
mod tests {
    use davit_api::Authentication;
    use serde_json::{from_value, json};

    use super::*;

    fn among(
        own: &str,
        controllers: usize,
        hosts: &[(&str, bool)],
    ) -> Option<(OtherHost, Duration)> {
        let hosts =
            (hosts.iter()).map(|(nqn, connected)| json!({"nqn": nqn, "connected": connected}));
        let clients = json!({"connected": controllers, "hosts": Vec::from_iter(hosts)});
        OtherHost::among(&from_value(clients).unwrap(), own, 2)
    }

    #[test]
    fn a_host_is_alone_with_all_its_own_paths_but_not_with_one_more() {
        assert_eq!(among("a", 2, &[("a", true)]), None);
        let (other, _) = among("a", 3, &[("a", true)]).unwrap();
        assert_eq!(other, OtherHost::SameNqn("a".into()));
    }

    #[test]
    fn of_hosts_that_come_at_once_none_goes_on_and_just_one_waits() {
        let hosts = [("b", true), ("a", true), ("c", true)];
        let waits = hosts.map(|(own, _)| !among(own, 6, &hosts).unwrap().1.is_zero());
        assert_eq!(waits, [false, true, false]);
    }

    #[test]
    fn a_host_that_is_between_connections_gets_time_to_come_back() {
        let (other, limit) = among("b", 2, &[("a", false), ("b", true)]).unwrap();
        assert_eq!(other, OtherHost::Reconnecting("a".into()));
        assert_eq!(limit, RECONNECT_LIMIT);
    }

    #[test]
    fn without_the_agent_any_other_host_that_is_admitted_counts() {
        let other = |hosts: &[&str]| {
            let volume = Export {
                uuid: uuid::Uuid::nil(),
                size: 0,
                nqn: String::new(),
                addresses: Vec::new(),
                allowed_hosts: hosts.iter().map(|it| (*it).to_owned()).collect(),
                authentication: Authentication::None,
            };
            OtherHost::admitted(&volume, "a")
        };
        assert_eq!(other(&["a"]), None);
        assert_eq!(other(&["a", "b"]), Some(OtherHost::Admitted("b".into())));
    }
}
