//! Follows one volume's hosts across their connections. A host that has lost its connection keeps
//! its caches and its queue, and sends that queue when it is back.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use davit_spdk::nvmf::ConnectDecision;
use davit_types::mirror::ClientHost;
use serde::{Deserialize, Serialize};

/// A volume that lists no hosts can be reached under any number of names.
const MAX_ABSENT: usize = 256;

/// Linux before 6.10 ignores Do Not Retry, and tries again after a pause of at least a second, by
/// default of ten. An attempt that comes sooner or later than that is a new controller's.
const RETRY_PAUSE: Range<Duration> = Duration::from_millis(900)..Duration::from_secs(25);

/// Linux gives a controller up after this, by default.
pub const LONGEST_ABSENCE: Duration = Duration::from_secs(600);

/// Each path has a controller of its own, which reconnects or gives up by itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Path {
    pub host: String,
    /// The node's address.
    pub address: IpAddr,
}

/// What outlasts the sidecar.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSession {
    #[serde(flatten)]
    pub path: Path,
    pub revoked: bool,
}

#[derive(Default)]
pub struct Sessions {
    paths: BTreeMap<Path, Session>,
    /// Until then, a path counts as revoked when it is first seen. With it are those that were.
    unknown_revoked: Option<(Instant, BTreeSet<Path>)>,
}

#[derive(Default)]
struct Session {
    state: State,
    controllers: u32,
    /// The id of the newest controller's admin queue.
    newest: u64,
    /// When the host last tried to connect, once it has been told not to retry.
    refused: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// The host can have no queued requests.
    #[default]
    Idle,
    Active,
    Absent,
    /// The host's queued requests must not land, so the host is refused until it has given up.
    Revoked,
}

impl Sessions {
    pub fn restore(stored: Vec<StoredSession>) -> Self {
        let mut sessions = Self::default();
        for StoredSession { path, revoked } in stored {
            sessions.paths.entry(path).or_default().state = match revoked {
                true => State::Revoked,
                false => State::Absent,
            };
        }
        sessions
    }

    pub fn store(&self) -> Vec<StoredSession> {
        let known = self.paths.iter().filter(|(_, it)| it.state != State::Idle);
        let store = |(path, session): (&Path, &Session)| StoredSession {
            path: path.clone(),
            revoked: session.state == State::Revoked,
        };
        known.map(store).collect()
    }

    /// The hosts that are connected, or may come back with a queue.
    pub fn hosts(&self) -> Vec<ClientHost> {
        let mut hosts = BTreeMap::<_, bool>::new();
        for (path, session) in &self.paths {
            if session.controllers > 0 || session.state == State::Absent {
                *hosts.entry(path.host.clone()).or_default() |= session.controllers > 0;
            }
        }
        let host = |(nqn, connected)| ClientHost { nqn, connected };
        hosts.into_iter().map(host).collect()
    }

    /// Notes an attempt to connect, given the ACL's decision, and returns the final decision.
    pub fn check_connect(
        &mut self,
        path: &Path,
        decision: ConnectDecision,
        now: Instant,
    ) -> ConnectDecision {
        self.unknown_revoked.take_if(|(until, _)| now >= *until);
        if let Some((_, seen)) = &mut self.unknown_revoked
            && matches!(decision, ConnectDecision::Accept { .. })
            && seen.len() < MAX_ABSENT
            && seen.insert(path.clone())
        {
            self.change(path, |it| it.state = State::Revoked);
        }
        let Some(session) = self
            .paths
            .get_mut(path)
            .filter(|it| it.state == State::Revoked)
        else {
            return decision;
        };
        let is_admitted = matches!(decision, ConnectDecision::Accept { .. });
        match session.refused.map(|then| now - then) {
            Some(pause) if pause >= RETRY_PAUSE.end || is_admitted && pause < RETRY_PAUSE.start => {
                self.change(path, |it| (it.state, it.refused) = (State::Idle, None));
                decision
            }
            None if matches!(decision, ConnectDecision::TryLater) => decision,
            _ => {
                session.refused = Some(now);
                ConnectDecision::DoNotRetry
            }
        }
    }

    pub fn may_be_revoked(&self, path: &Path) -> bool {
        self.unknown_revoked.is_some()
            || (self.paths.get(path)).is_some_and(|it| it.state == State::Revoked)
    }

    pub fn revoke(&mut self, matches: impl Fn(&str) -> bool) {
        for (path, session) in &mut self.paths {
            if session.state != State::Idle && matches(&path.host) {
                session.state = State::Revoked;
            }
        }
    }

    /// For when hosts may be waiting that no session is known of.
    pub fn revoke_unknown(&mut self, now: Instant) {
        self.unknown_revoked = Some((now + LONGEST_ABSENCE, self.paths.keys().cloned().collect()));
    }

    /// A host that still has another path is not absent.
    pub fn revoke_absent(&mut self) {
        let hosts = self.hosts();
        self.revoke(|host| hosts.iter().any(|it| it.nqn == host && !it.connected));
    }

    pub fn controller_connected(&mut self, path: &Path, queue_id: u64) {
        self.change(path, |session| {
            (session.controllers, session.newest) = (session.controllers + 1, queue_id);
        });
    }

    pub fn io_queue_connected(&mut self, path: &Path) {
        self.change(path, |session| match session.state {
            State::Revoked => {}
            _ if session.controllers == 0 => {}
            _ => session.state = State::Active,
        });
    }

    pub fn controller_ended(&mut self, path: &Path, queue_id: u64, shut_down: bool) {
        self.change(path, |session| {
            session.controllers = session.controllers.saturating_sub(1);
            let is_last = session.controllers == 0;
            session.state = match session.state {
                State::Active if shut_down && is_last => State::Idle,
                // The end of an older controller may be noticed only after its host is back.
                State::Active if !shut_down && (is_last || queue_id == session.newest) => {
                    State::Absent
                }
                state => state,
            };
        });
    }

    fn change(&mut self, path: &Path, change: impl FnOnce(&mut Session)) {
        change(self.paths.entry(path.clone()).or_default());
        let mut absent = 0;
        self.paths.retain(|_, session| {
            let is_absent = session.controllers == 0 && session.state != State::Idle;
            absent += usize::from(is_absent);
            session.controllers > 0 || is_absent && absent <= MAX_ABSENT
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

    fn connect(sessions: &mut Sessions, path: &Path, queue_id: u64) {
        sessions.controller_connected(path, queue_id);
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
    fn each_path_of_a_revoked_host_is_refused_while_it_retries() {
        let paths = [path("a", 1), path("a", 2), path("b", 1)];
        let mut sessions = Sessions::default();
        paths.iter().for_each(|it| connect(&mut sessions, it, 1));
        sessions.revoke(|host| host == "a");
        let (mut sessions, mut now) = (Sessions::restore(sessions.store()), Instant::now());
        assert_eq!(sessions.absent_hosts(), ["b"]);
        let mut gets_in = |path: &Path, milliseconds| {
            now += Duration::from_millis(milliseconds);
            let decision =
                sessions.check_connect(path, ConnectDecision::Accept { with_secret: false }, now);
            matches!(decision, ConnectDecision::Accept { .. })
        };
        for (path, last) in [(&paths[0], 899), (&paths[1], 25_000)] {
            let answers = [0, 900, 10_000, 24_999, last, 1000].map(|it| gets_in(path, it));
            assert_eq!(answers, [false, false, false, false, true, true]);
        }
        assert!(gets_in(&paths[2], 0));
    }

    #[test]
    fn unknown_hosts_are_each_revoked_once_for_as_long_as_they_may_be_waiting() {
        let (mut sessions, start) = (Sessions::default(), Instant::now());
        sessions.revoke_unknown(start);
        let mut gets_in = |host, milliseconds| {
            let accept = ConnectDecision::Accept { with_secret: false };
            let now = start + Duration::from_millis(milliseconds);
            sessions.check_connect(&path(host, 1), accept, now) == accept
        };
        assert_eq!(
            [0, 1000, 1001, 2000].map(|it| gets_in("a", it)),
            [false, false, true, true]
        );
        assert_eq!(
            [gets_in("b", 599_999), gets_in("c", 600_000)],
            [false, true]
        );
    }

    #[test]
    fn absent_hosts_are_bounded() {
        let mut sessions = Sessions::default();
        for count in 1..=MAX_ABSENT + 1 {
            let path = path(&count.to_string(), 1);
            connect(&mut sessions, &path, 1);
            sessions.controller_ended(&path, 1, false);
            assert_eq!(sessions.absent_hosts().len(), count.min(MAX_ABSENT));
        }
    }
}
