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

pub use self::server::{bind, serve};
use crate::node::Node;

impl Node {
    /// `payload` holds the bytes that follow the command, and then those that follow the reply.
    pub async fn handle(self: &Rc<Self>, command: Command, payload: &mut Vec<u8>) -> Reply {
        let is_last = command == Command::Shutdown;
        let reply = self.dispatch(command, payload).await;
        // The command may have found its volume gone only because the drives are closing. Without
        // an answer, the agent asks the next sidecar.
        if self.stopping.get() && !is_last && !matches!(reply, Ok(Response::Status(_))) {
            return std::future::pending().await;
        }
        reply
    }

    #[expect(clippy::unit_arg, reason = "each arm names its response")]
    async fn dispatch(self: &Rc<Self>, command: Command, payload: &mut Vec<u8>) -> Reply {
        use Response::{Clients, Health, MirrorSnapshot, Scrub, Secret, Snapshot, Traffic, Volume};

        let status = |()| Response::Status(self.status(None));
        let done = |()| Response::Done;
        Ok(match command {
            Command::Hello | Command::Status => status(()),
            Command::Watch { .. } => Response::Status(self.status_without_snapshots(None)),
            Command::StatusOf { volumes } => {
                reactor::ping_all().await;
                Response::Status(self.status(Some(&volumes)))
            }
            Command::Traffic => Traffic(self.volumes.pick(|id, it| Some(it.io.stats.read(id)))),
            Command::OpenDrives {
                drives,
                discard,
                map_cache,
            } => {
                map_cache
                    .into_iter()
                    .for_each(crate::drive::limit_map_cache);
                for gone in discard.iter().filter(|uuid| self.volume(**uuid).is_err()) {
                    crate::target::note_deleted(*gone);
                }
                self.open_drives(&drives, &discard).await;
                status(())
            }
            Command::TryConversion { drives } => done(self.try_conversion(&drives).await?),
            Command::CloseDrive { id } => {
                let _drives = self.lock_drive_set().await;
                self.close_drive(id).await;
                Response::Done
            }
            Command::LabelDrives { cluster } => status(self.label_drives(cluster).await?),
            Command::DriveHealth { id } => Health(self.drive_health(id).await?),
            Command::Evacuate { drive } => status(self.evacuate(drive).await?),
            Command::CancelEvacuation => done(self.cancel_evacuation()),
            Command::Serve => status(self.serve().await?),
            Command::PutVolume(desired) => Volume(self.put_volume(desired, None).await?),
            Command::PutLeg(desired, leg) => Volume(self.put_volume(desired, Some(&leg)).await?),
            Command::GetMirrorSecret { volume } => Secret(self.ensure_mirror_secret(volume).await?),
            Command::PutMirrorSecret { volume, secret } => {
                Volume(self.put_mirror_secret(volume, secret.secret).await?)
            }
            Command::AddSecretsKeys(keys) => done(self.add_secrets_keys(keys).await?),
            Command::WrapSecrets { volume } => done(self.wrap_secrets(volume).await?),
            Command::CompareSecrets { volume, secrets } => {
                done(self.compare_secrets(volume, secrets)?)
            }
            Command::CompareSnapshot { uuid } => done(self.compare_snapshot(uuid).await?),
            Command::PutMirror { volume, spec } => Volume(self.put_mirror(volume, spec).await?),
            Command::SnapshotMirror { volume, uuid } => {
                MirrorSnapshot(self.snapshot_mirror(volume, uuid).await?)
            }
            Command::Scrub { volume, bytes } => Scrub(self.scrub(volume, bytes).await?),
            Command::CountClients { volume } => Clients(self.count_clients(volume).await?),
            Command::RevokeAbsentClients { volume } => {
                self.lock_export(volume).await?.revoke_absent_hosts().await;
                Clients(self.count_clients(volume).await?)
            }
            Command::Unlock { volume, key } => Volume(self.unlock(volume, &key).await?),
            Command::DeleteVolume { uuid, force } => done(self.delete_volume(uuid, force).await?),
            Command::LimitPools(pools) => done(self.limit_pools(&pools)),
            Command::LimitFill { percent } => done(crate::drive::limit_fill(percent)),
            Command::PutSnapshot { uuid, name, volume } => {
                Snapshot(self.put_snapshot(uuid, name, volume).await?)
            }
            Command::PutSnapshotAs { volume, identity } => {
                Snapshot(self.put_snapshot_as(volume, identity).await?)
            }
            Command::RewrapSnapshot { uuid, wrapped_key } => {
                Snapshot(self.rewrap_snapshot(uuid, wrapped_key).await?)
            }
            Command::DeleteSnapshot { uuid } => done(self.delete_snapshot(uuid).await?),
            Command::Revert {
                volume,
                snapshot,
                force,
            } => Volume(self.revert(volume, snapshot, force).await?),
            Command::Chunks(command) => self.handle_chunks(command, payload).await?,
            Command::Shutdown => done(self.shut_down().await),
        })
    }

    async fn shut_down(&self) {
        let guard = self.lock_drive_set().await;
        self.stopping.set(true);
        for id in self.drives.uuids() {
            self.close_drive(id).await;
        }
        // The process is about to exit, and no drive may open before it does.
        std::mem::forget(guard);
    }
}
