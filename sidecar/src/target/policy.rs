//! Answers the transport's questions about one volume's clients, on any reactor.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use arc_swap::ArcSwap;
use davit_spdk::disk::Direction;
use davit_spdk::lock;
use davit_spdk::nvmf::{ClientQueue, ConnectDecision, Policy};
use uuid::Uuid;

use super::acl::HostAcl;
use super::client_file;
use super::sessions::{Path, Sessions};
use crate::volume::VolumeIo;

pub struct VolumePolicy {
    pub acl: ArcSwap<HostAcl>,
    volume: Uuid,
    io: Arc<VolumeIo>,
    sessions: Mutex<Sessions>,
}

fn path(client: &ClientQueue) -> Path {
    Path {
        host: client.host.clone(),
        address: client.local.ip(),
    }
}

impl VolumePolicy {
    pub fn new(volume: Uuid, io: Arc<VolumeIo>) -> Self {
        Self {
            acl: ArcSwap::default(),
            volume,
            io,
            sessions: Mutex::new(Sessions::restore(client_file::sessions(volume))),
        }
    }

    pub fn sessions(&self) -> MutexGuard<'_, Sessions> {
        lock(&self.sessions)
    }

    pub fn change_sessions<T>(&self, change: impl FnOnce(&mut Sessions) -> T) -> T {
        let mut sessions = self.sessions();
        let outcome = change(&mut sessions);
        client_file::set_sessions(self.volume, sessions.store());
        outcome
    }
}

impl Policy for VolumePolicy {
    fn check_connect(&self, client: &ClientQueue) -> ConnectDecision {
        let (acl, path) = (self.acl.load(), path(client));
        let decision = acl.check_connect(&client.host, || client.is_from_own_user());
        if !self.sessions().is_revoked(&path) {
            return decision;
        }
        self.change_sessions(|sessions| sessions.check_connect(&path, decision, Instant::now()))
    }

    fn connected(&self, client: &ClientQueue) {
        self.change_sessions(|sessions| match client.is_admin {
            true => sessions.controller_connected(&path(client), client.id),
            false => sessions.io_queue_connected(&path(client)),
        });
    }

    fn disconnected(&self, client: &ClientQueue, shut_down: bool) {
        self.change_sessions(|it| it.controller_ended(&path(client), client.id, shut_down));
    }

    fn requests_per_second(&self) -> Option<u64> {
        self.io.requests_per_second()
    }

    fn try_charge(&self, direction: Direction, bytes: u64) -> bool {
        self.io.try_charge(direction, bytes)
    }

    fn throttle(
        self: Arc<Self>,
        direction: Direction,
        bytes: u64,
        deadline: Instant,
    ) -> Pin<Box<dyn Future<Output = ()>>> {
        Box::pin(async move { self.io.throttle(direction, bytes, deadline).await })
    }
}
