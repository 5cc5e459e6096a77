//! Answers the transport's questions about one volume's clients, on any reactor.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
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
    /// The change of the client file that last added one of the volume's hosts, until a write has
    /// waited for it.
    host_added: AtomicU64,
}

fn path(client: &ClientQueue) -> Path {
    Path {
        host: client.host.clone(),
        address: client.local.ip(),
    }
}

impl VolumePolicy {
    pub fn new(volume: Uuid, io: Arc<VolumeIo>) -> Self {
        let mut sessions = Sessions::restore(client_file::sessions(volume));
        if client_file::is_revoking_unknown(volume) {
            sessions.revoke_unknown(Instant::now());
        }
        Self {
            acl: ArcSwap::default(),
            volume,
            io,
            sessions: Mutex::new(sessions),
            host_added: AtomicU64::new(0),
        }
    }

    pub fn sessions(&self) -> MutexGuard<'_, Sessions> {
        lock(&self.sessions)
    }

    pub fn change_sessions<T>(&self, change: impl FnOnce(&mut Sessions) -> T) -> T {
        let mut sessions = self.sessions();
        let outcome = change(&mut sessions);
        if let Some(change) = client_file::set_sessions(self.volume, sessions.store()) {
            self.host_added.store(change, Relaxed);
        }
        outcome
    }

    pub fn revoke_unknown(&self) {
        self.sessions().revoke_unknown(Instant::now());
        client_file::set_revoking_unknown(self.volume);
    }

    /// After a power cut, only the hosts in the client file are told that their writes are lost. So
    /// a new host's first write waits for the file.
    fn awaited_change(&self, direction: Direction) -> Option<u64> {
        let change = self.host_added.load(Relaxed);
        (direction == Direction::Write && change != 0).then_some(change)
    }
}

impl Policy for VolumePolicy {
    fn check_connect(&self, client: &ClientQueue) -> ConnectDecision {
        let (acl, path) = (self.acl.load(), path(client));
        let decision = acl.check_connect(&client.host, || client.is_from_own_user());
        if !self.sessions().may_be_revoked(&path) {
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
        self.awaited_change(direction).is_none() && self.io.try_charge(direction, bytes)
    }

    fn throttle(
        self: Arc<Self>,
        direction: Direction,
        bytes: u64,
        deadline: Instant,
    ) -> Pin<Box<dyn Future<Output = ()>>> {
        Box::pin(async move {
            if let Some(change) = self.awaited_change(direction) {
                client_file::flush().await;
                let is_known = client_file::is_written(change) && client_file::is_durable();
                self.io.set_write_through(!is_known);
                let _replaced = self
                    .host_added
                    .compare_exchange(change, 0, Relaxed, Relaxed);
            }
            self.io.throttle(direction, bytes, deadline).await;
        })
    }
}
