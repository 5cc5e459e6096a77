//! How a node's volumes and snapshots read to a user.

use davit_api::{Connection, NodeStatus, Snapshot, Transport, Volume, VolumeStatus};
use davit_sidecar_protocol as sidecar;
use davit_sidecar_protocol::SecretsState;
use uuid::Uuid;

use super::State;

impl State {
    /// The UUID of each volume and snapshot, with that of its drive.
    pub fn holdings(&self) -> impl Iterator<Item = (Uuid, Uuid)> {
        let volumes = self
            .catalog
            .values()
            .map(|it| (it.desired.uuid, it.desired.drive));
        volumes.chain(self.snapshots.values().map(|it| (it.uuid, it.drive)))
    }

    /// How many volumes and snapshots lie on the drive.
    pub fn held_on(&self, drive: Uuid) -> usize {
        self.holdings().filter(|(_, on)| *on == drive).count()
    }

    pub fn status_on(&self, drive: Uuid) -> VolumeStatus {
        // The stand-in for a damaged record has no drives.
        let gone = !self.is_damaged()
            && (self.record.config.drive(drive).is_none() || self.absent.contains_key(&drive));
        match self.status() {
            NodeStatus::Online if self.has_loaded(drive) => VolumeStatus::Online,
            NodeStatus::Online => VolumeStatus::Lost,
            _ if gone => VolumeStatus::Lost,
            _ => VolumeStatus::Offline,
        }
    }

    pub fn volume_view(&self, volume: &sidecar::Volume) -> Volume {
        let (wish, services) = (&volume.desired, &volume.desired.services);
        let paths = (self.record.config.launch.addresses()).map(|address| Connection {
            transport: Transport::Tcp,
            ip: address.ip(),
            port: address.port(),
        });
        Volume {
            name: wish.name.clone(),
            uuid: wish.uuid,
            status: match self.status_on(wish.drive) {
                VolumeStatus::Online if volume.locked => VolumeStatus::Locked,
                status => status,
            },
            size: wish.size,
            used: volume.used,
            block_size: volume.block_size,
            nqn: volume.nqn.clone(),
            serial: volume.serial.clone(),
            nsid: volume.nsid,
            connections: paths.collect(),
            allowed_hosts: wish.allowed_hosts.clone(),
            access_mode: services.access_mode,
            authentication: volume.authentication,
            dhchap_id: volume.dhchap_id.clone(),
            secrets_unreadable: volume.locked && volume.secrets_state == SecretsState::Unreadable,
            encryption: services.wrapped_key.is_some(),
            wrapped_by: services
                .wrapped_key
                .as_deref()
                .and_then(davit_keys::version_of),
            origin: services.origin,
            qos: services.limits,
            pool: services.pool.clone(),
            formatted: services.formatted,
            node: self.record.name.clone(),
            drive: wish.drive,
            created: volume.created,
            mirror: volume.mirror.clone(),
            replica: services.replica,
        }
    }

    pub fn snapshot_view(&self, snapshot: &sidecar::Snapshot) -> Snapshot {
        Snapshot {
            name: snapshot.name.clone(),
            uuid: snapshot.uuid,
            volume: snapshot.volume_name.clone(),
            volume_uuid: snapshot.volume,
            status: self.status_on(snapshot.drive),
            size: snapshot.size,
            used: snapshot.used,
            encryption: snapshot.wrapped_key.is_some(),
            wrapped_by: snapshot
                .wrapped_key
                .as_deref()
                .and_then(davit_keys::version_of),
            node: self.record.name.clone(),
            drive: snapshot.drive,
            created: snapshot.created,
            epoch: snapshot.epoch,
        }
    }
}
