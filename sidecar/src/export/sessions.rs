//! Follows one volume's hosts across their connections. A host that has lost its connection keeps
//! its caches and its queue, and sends that queue when it is back.

use std::collections::BTreeMap;
use std::net::IpAddr;

use davit_api::mirror::ClientHost;
use serde::{Deserialize, Serialize};

/// A volume that lists no hosts can be reached under any number of names.
const MOST_AWAY: usize = 256;

/// Each has a controller of its own, which reconnects or gives up by itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Path {
    pub host: String,
    /// The node's.
    pub address: IpAddr,
}

/// What outlasts the sidecar.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    #[serde(flatten)]
    pub path: Path,
    pub revoked: bool,
}

#[derive(Default)]
pub struct Sessions(BTreeMap<Path, Session>);

#[derive(Default)]
struct Session {
    state: State,
    controllers: u32,
    /// The login of the newest controller.
    newest: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// It can have no queue.
    #[default]
    Idle,
    Active,
    Absent,
    /// Its queue must not land, so it is to be told once not to retry.
    Revoked,
}

impl Sessions {
    pub fn restore(stored: Vec<Stored>) -> Self {
        let restore = |Stored { path, revoked }| {
            let state = if revoked {
                State::Revoked
            } else {
                State::Absent
            };
            (
                path,
                Session {
                    state,
                    ..Session::default()
                },
            )
        };
        Self(stored.into_iter().map(restore).collect())
    }

    pub fn store(&self) -> Vec<Stored> {
        let known = self.0.iter().filter(|(_, it)| it.state != State::Idle);
        let store = |(path, session): (&Path, &Session)| Stored {
            path: path.clone(),
            revoked: session.state == State::Revoked,
        };
        known.map(store).collect()
    }

    /// Those that are connected, or may come back with a queue.
    pub fn hosts(&self) -> Vec<ClientHost> {
        let mut hosts = BTreeMap::<_, bool>::new();
        for (path, session) in &self.0 {
            if session.controllers > 0 || session.state == State::Absent {
                *hosts.entry(path.host.clone()).or_default() |= session.controllers > 0;
            }
        }
        let host = |(nqn, connected)| ClientHost { nqn, connected };
        hosts.into_iter().map(host).collect()
    }

    pub fn is_revoked(&self, path: &Path) -> bool {
        self.0
            .get(path)
            .is_some_and(|it| it.state == State::Revoked)
    }

    pub fn revoke(&mut self, is_meant: impl Fn(&str) -> bool) {
        for (path, session) in &mut self.0 {
            if session.state != State::Idle && is_meant(&path.host) {
                session.state = State::Revoked;
            }
        }
    }

    /// A host that still has another path is not absent.
    pub fn revoke_absent(&mut self) {
        let hosts = self.hosts();
        self.revoke(|host| hosts.iter().any(|it| it.nqn == host && !it.connected));
    }

    pub fn told_to_give_up(&mut self, path: &Path) {
        self.change(path, |session| session.state = State::Idle);
    }

    pub fn controller_connected(&mut self, path: &Path, login: u64) {
        self.change(path, |session| {
            (session.controllers, session.newest) = (session.controllers + 1, login);
        });
    }

    pub fn io_queue_connected(&mut self, path: &Path) {
        self.change(path, |session| match session.state {
            State::Revoked => {}
            _ if session.controllers == 0 => {}
            _ => session.state = State::Active,
        });
    }

    pub fn controller_ended(&mut self, path: &Path, login: u64, shut_down: bool) {
        self.change(path, |session| {
            session.controllers = session.controllers.saturating_sub(1);
            let is_last = session.controllers == 0;
            session.state = match session.state {
                State::Active if shut_down && is_last => State::Idle,
                // The end of an older controller may be noticed only after its host is back.
                State::Active if !shut_down && (is_last || login == session.newest) => {
                    State::Absent
                }
                state => state,
            };
        });
    }

    fn change(&mut self, path: &Path, change: impl FnOnce(&mut Session)) {
        change(self.0.entry(path.clone()).or_default());
        let mut away = 0;
        self.0.retain(|_, session| {
            let is_away = session.controllers == 0 && session.state != State::Idle;
            away += usize::from(is_away);
            session.controllers > 0 || is_away && away <= MOST_AWAY
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Sessions {
        fn absent_hosts(&self) -> Vec<String> {
            let absent = self.hosts().into_iter().filter(|it| !it.connected);
            absent.map(|it| it.nqn).collect()
        }
    }

    fn path(host: &str, address: u8) -> Path {
        Path {
            host: host.into(),
            address: [192, 0, 2, address].into(),
        }
    }

    fn connect(sessions: &mut Sessions, path: &Path, login: u64) {
        sessions.controller_connected(path, login);
        sessions.io_queue_connected(path);
    }

    #[test]
    fn a_host_is_absent_from_a_lost_connection_until_it_is_back() {
        let (mut sessions, a) = (Sessions::default(), path("a", 1));
        connect(&mut sessions, &a, 1);
        assert_eq!(Sessions::restore(sessions.store()).absent_hosts(), ["a"]);
        sessions.controller_ended(&a, 1, false);
        // An attempt that gets no further than the admin queue changes nothing.
        sessions.controller_connected(&a, 2);
        sessions.controller_ended(&a, 2, true);
        assert_eq!(sessions.absent_hosts(), ["a"]);

        connect(&mut sessions, &a, 3);
        connect(&mut sessions, &a, 4);
        sessions.controller_ended(&a, 3, false);
        assert!(sessions.absent_hosts().is_empty());
        sessions.controller_ended(&a, 4, true);
        assert_eq!(sessions.store(), []);
    }

    #[test]
    fn each_path_of_a_revoked_host_is_told_once() {
        let (mut sessions, paths) = (
            Sessions::default(),
            [path("a", 1), path("a", 2), path("b", 1)],
        );
        paths.iter().for_each(|it| connect(&mut sessions, it, 1));
        sessions.revoke(|host| host == "a");
        let mut sessions = Sessions::restore(sessions.store());
        sessions.told_to_give_up(&paths[0]);
        assert_eq!(
            paths.map(|it| sessions.is_revoked(&it)),
            [false, true, false]
        );
        assert_eq!(sessions.absent_hosts(), ["b"]);
    }

    #[test]
    fn absent_hosts_are_bounded() {
        let mut sessions = Sessions::default();
        for count in 1..=MOST_AWAY + 1 {
            let path = path(&count.to_string(), 1);
            connect(&mut sessions, &path, 1);
            sessions.controller_ended(&path, 1, false);
            assert_eq!(sessions.absent_hosts().len(), count.min(MOST_AWAY));
        }
    }
}
