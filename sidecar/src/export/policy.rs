//! Answers the transport's questions about one volume's clients, on any reactor.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use arc_swap::ArcSwap;
use davit_spdk::disk::Direction;
use davit_spdk::nvmf::{Login, Policy, Verdict};
use uuid::Uuid;

use super::sessions::{Path, Sessions};
use super::{Door, client_file};
use crate::head::Head;

pub struct VolumePolicy {
    pub door: ArcSwap<Door>,
    volume: Uuid,
    head: Arc<Head>,
    sessions: Mutex<Sessions>,
}

fn path(login: &Login) -> Path {
    Path {
        host: login.host.clone(),
        address: login.local.ip(),
    }
}

impl VolumePolicy {
    pub fn new(volume: Uuid, head: Arc<Head>) -> Self {
        Self {
            door: ArcSwap::default(),
            volume,
            head,
            sessions: Mutex::new(Sessions::restore(client_file::sessions(volume))),
        }
    }

    pub fn sessions(&self) -> MutexGuard<'_, Sessions> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn change_sessions<T>(&self, change: impl FnOnce(&mut Sessions) -> T) -> T {
        let mut sessions = self.sessions();
        let outcome = change(&mut sessions);
        client_file::set_sessions(self.volume, sessions.store());
        outcome
    }
}

impl Policy for VolumePolicy {
    fn judge(&self, login: &Login) -> Verdict {
        let (door, path) = (self.door.load(), path(login));
        let verdict = door.judge(&login.host, || login.is_from_own_user());
        if !self.sessions().is_revoked(&path) {
            return verdict;
        }
        self.change_sessions(|sessions| sessions.judge(&path, verdict, Instant::now()))
    }

    fn connected(&self, login: &Login) {
        self.change_sessions(|sessions| match login.is_admin {
            true => sessions.controller_connected(&path(login), login.id),
            false => sessions.io_queue_connected(&path(login)),
        });
    }

    fn disconnected(&self, login: &Login, shut_down: bool) {
        self.change_sessions(|it| it.controller_ended(&path(login), login.id, shut_down));
    }

    fn requests_per_second(&self) -> Option<u64> {
        self.head.requests_per_second()
    }

    fn try_pass(&self, direction: Direction, bytes: u64) -> bool {
        self.head.try_pass(direction, bytes)
    }

    fn pace(
        self: Arc<Self>,
        direction: Direction,
        bytes: u64,
        deadline: Instant,
    ) -> Pin<Box<dyn Future<Output = ()>>> {
        Box::pin(async move { self.head.pace(direction, bytes, deadline).await })
    }
}
