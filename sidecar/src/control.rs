//! Carries out the agent's commands, on the main reactor.
//!
//! `server` reads each command from the socket, and `Node::dispatch` below picks its handler. The
//! other modules hold the handlers, by subject. `mirror_requests` and `journals` serve what a running
//! mirror needs from its node. A new command needs an arm in `dispatch`, and a handler.

mod chunks;
mod drives;
mod exports;
mod journals;
mod mirror_requests;
mod mirrors;
mod moves;
mod secrets;
mod server;
mod snapshots;
mod volumes;

use std::rc::Rc;

use davit_sidecar_protocol::{Command, Reply, Response};
use davit_spdk::reactor;
use uuid::Uuid;

use crate::node::Node;
pub use server::{bind, serve};

impl Node {
    /// `payload` holds the bytes that follow the order, and then those that follow the reply.
    pub async fn handle(self: &Rc<Self>, command: Command, payload: &mut Vec<u8>) -> Reply {
        let is_last = command == Command::Shutdown;
        let reply = self.dispatch(command, payload).await;
        // It may have found its volume gone only because the drives are closing. Without an
        // answer, the agent asks the next sidecar.
        if self.stopping.get() && !is_last && !matches!(reply, Ok(Response::Status(_))) {
            return std::future::pending().await;
        }
        reply
    }

    async fn dispatch(self: &Rc<Self>, command: Command, payload: &mut Vec<u8>) -> Reply {
        let status = |()| Response::Status(self.status(None));
        let done = |()| Response::Done;
        match command {
            Command::Hello | Command::Status | Command::Watch { .. } => {
                Ok(Response::Status(self.status(None)))
            }
            Command::StatusOf { volumes } => {
                reactor::ping_all().await;
                Ok(Response::Status(self.status(Some(&volumes))))
            }
            Command::Traffic => Ok(Response::Traffic(self.traffic())),
            Command::OpenDrives { drives, discard } => {
                for gone in discard.iter().filter(|uuid| self.volume(**uuid).is_err()) {
                    crate::target::note_deleted(*gone);
                }
                self.open_drives(&drives, &discard).await;
                Ok(Response::Status(self.status(None)))
            }
            Command::CloseDrive { id } => {
                let _drives = self.lock_drive_set().await;
                self.close_drive(id).await;
                Ok(Response::Done)
            }
            Command::LabelDrives { cluster } => self.label_drives(cluster).await.map(status),
            Command::DriveHealth { id } => self.drive_health(id).await.map(Response::Health),
            Command::Evacuate { drive } => self.evacuate(drive).await.map(status),
            Command::CancelEvacuation => {
                self.cancel_evacuation();
                Ok(Response::Done)
            }
            Command::Serve => self.serve().await.map(status),
            Command::PutVolume(desired) => {
                self.put_volume(desired, None).await.map(Response::Volume)
            }
            Command::PutLeg(desired, leg) => self
                .put_volume(desired, Some(&leg))
                .await
                .map(Response::Volume),
            Command::GetMirrorSecret { volume } => self
                .ensure_mirror_secret(volume)
                .await
                .map(Response::Secret),
            Command::PutMirrorSecret { volume, secret } => {
                (self.put_mirror_secret(volume, secret.secret).await).map(Response::Volume)
            }
            Command::AddSecretsKeys(keys) => self.add_secrets_keys(keys).await.map(done),
            Command::WrapSecrets { volume } => self.wrap_secrets(volume).await.map(done),
            Command::CompareSecrets { volume, secrets } => {
                self.compare_secrets(volume, secrets).map(done)
            }
            Command::CompareSnapshot { uuid } => self.compare_snapshot(uuid).await.map(done),
            Command::PutMirror { volume, spec } => {
                self.put_mirror(volume, spec).await.map(Response::Volume)
            }
            Command::SnapshotMirror { volume, uuid } => self
                .snapshot_mirror(volume, uuid)
                .await
                .map(Response::MirrorSnapshot),
            Command::Scrub { volume, bytes } => {
                self.scrub(volume, bytes).await.map(Response::Scrub)
            }
            Command::CountClients { volume } => {
                self.count_clients(volume).await.map(Response::Clients)
            }
            Command::RevokeAbsentClients { volume } => {
                self.lock_export(volume).await?.revoke_absent_hosts().await;
                self.count_clients(volume).await.map(Response::Clients)
            }
            Command::Unlock { volume, key } => {
                self.unlock(volume, &key).await.map(Response::Volume)
            }
            Command::DeleteVolume { uuid, force } => {
                self.delete_volume(uuid, force).await.map(done)
            }
            Command::LimitPools(pools) => {
                self.limit_pools(&pools);
                Ok(Response::Done)
            }
            Command::LimitFill { percent } => {
                crate::drive::limit_fill(percent);
                Ok(Response::Done)
            }
            Command::PutSnapshot { uuid, name, volume } => self
                .put_snapshot(uuid, name, volume)
                .await
                .map(Response::Snapshot),
            Command::PutSnapshotAs { volume, identity } => self
                .put_snapshot_as(volume, identity)
                .await
                .map(Response::Snapshot),
            Command::RewrapSnapshot { uuid, wrapped_key } => self
                .rewrap_snapshot(uuid, wrapped_key)
                .await
                .map(Response::Snapshot),
            Command::DeleteSnapshot { uuid } => self.delete_snapshot(uuid).await.map(done),
            Command::Revert {
                volume,
                snapshot,
                force,
            } => self
                .revert(volume, snapshot, force)
                .await
                .map(Response::Volume),
            Command::Chunks(command) => self.handle_chunks(command, payload).await,
            Command::Shutdown => {
                self.shut_down().await;
                Ok(Response::Done)
            }
        }
    }

    async fn shut_down(&self) {
        let guard = self.lock_drive_set().await;
        self.stopping.set(true);
        let drives: Vec<Uuid> = self.drives.borrow().keys().copied().collect();
        for id in drives {
            self.close_drive(id).await;
        }
        // The process is about to exit, and no drive may open before it does.
        std::mem::forget(guard);
    }
}
