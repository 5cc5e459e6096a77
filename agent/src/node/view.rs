//! How the API shows a node, its drives, its volumes and its snapshots.

use std::path::Path;

use davit_api::{
    Connection, Drive, DriveStatus, Node, NodeStatus, Snapshot, Transport, Volume, VolumeStatus,
};
use davit_keys::version_of;
use davit_sidecar_protocol::{self as sidecar, DriveState, SecretsState};

use super::error::DAMAGE_ADVICE;
use super::state::{State, Unavailable};
use crate::state::record::DriveRecord;

impl State {
    pub fn view(&self) -> Node {
        let config = &self.record.config;
        let status = match self.status() {
            NodeStatus::Online if self.record.suspended => NodeStatus::Suspended,
            status => status,
        };
        Node {
            name: self.record.name.clone(),
            uuid: config.launch.node,
            status,
            reason: self.failure_reason(),
            pid: self.pid(),
            crashes: self.crashes,
            last_crash: self.last_crash.as_ref().map(ToString::to_string),
            suspended: self.record.suspended,
            frozen: self.record.frozen,
            comment: self.record.comment.clone(),
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            agent_peer_protocol: Some(sidecar::PEER_PROTOCOL),
            sidecar: config.programs.current.clone(),
            previous_sidecar: config.programs.previous.clone(),
            unapplied_limits: self.unapplied_limits.clone(),
            cpus: match self.serving {
                Some(_) if !self.reactor_cpus.is_empty() => self.reactor_cpus.clone(),
                _ => config.launch.cpus.clone(),
            },
            memory: config.launch.memory,
            store_memory: config.host.store_memory(),
            max_clients: Some(self.clients.limit).filter(|it| *it > 0 && self.serving.is_some()),
            refused_clients: self.clients.refused,
            hugepages: config.host.hugepages.clone(),
            mgmt_address: config.host.mgmt_address,
            notes: config.host.reasons.clone(),
            data_address: config.launch.address.ip(),
            nvmf_port: config.launch.address.port(),
            rpc_port: self.rpc_port,
            drives: Vec::from_iter(config.drives.iter().map(|it| self.drive_view(it))),
            spec: config.spec.clone(),
        }
    }

    pub fn drive_view(&self, drive: &DriveRecord) -> Drive {
        let online = self.status() == NodeStatus::Online;
        let (status, reason, space) =
            match (self.drives.get(&drive.id), self.unavailable.get(&drive.id)) {
                (Some(&DriveState::Online { capacity, free }), _) if online => {
                    (DriveStatus::Online, None, Some((capacity, free)))
                }
                (_, Some(Unavailable::Missing)) => (DriveStatus::Missing, None, None),
                (_, Some(Unavailable::Unusable(reason)))
                | (Some(DriveState::Failed { reason }), _) => {
                    (DriveStatus::Failed, Some(reason.clone()), None)
                }
                _ => (DriveStatus::Offline, None, None),
            };
        let volumes = self.volumes.values().map(|it| &it.desired);
        let volumes = volumes.filter(|it| it.drive == drive.id);
        let pcie = self.record.config.pcie(drive);
        let last_online = self.last_online.get(&drive.id);
        Drive {
            id: drive.id,
            path: drive.locator.path().map(Path::to_owned),
            serial: drive.locator.serial().map(str::to_owned),
            address: pcie.map(|planned| planned.address),
            driver: self.record.config.driver(drive),
            cluster: self.clusters.get(&drive.id).copied(),
            health: None,
            status,
            reason,
            size: last_online.and_then(|it| it.size).unwrap_or(drive.size),
            scrubbed: last_online.and_then(|it| it.scrubbed),
            capacity: space.map(|(capacity, _)| capacity),
            free: space.map(|(_, free)| free),
            provisioned: volumes.clone().map(|it| it.size).sum(),
            volumes: volumes.count(),
        }
    }

    /// Why a node that should serve does not.
    pub(super) fn failure_reason(&self) -> Option<String> {
        if let Some(damage) = &self.damage {
            return Some(format!(
                "its record cannot be read: {damage}\n{DAMAGE_ADVICE}"
            ));
        }
        let advice = match self.status() {
            NodeStatus::Unresponsive if self.record.frozen => {
                "its sidecar does not answer, and is left alone while the node is frozen"
            }
            NodeStatus::Unresponsive => "its sidecar does not answer, and is killed if that lasts",
            NodeStatus::Failed if self.record.frozen => "it is frozen; thaw or restart it",
            NodeStatus::Failed if self.backoff.retry_at().is_none() => {
                "the agent gave up at `supervision.restartLimit`; fix the cause, then restart it"
            }
            NodeStatus::Failed => "the agent keeps trying",
            _ => return None,
        };
        Some(match &self.failure {
            Some(failure) if !self.is_unresponsive() => format!("{failure}\n{advice}"),
            _ => advice.to_owned(),
        })
    }

    pub fn volume_views(&self) -> Vec<Volume> {
        Vec::from_iter(self.volumes.values().map(|it| self.volume_view(it)))
    }

    pub fn snapshot_views(&self) -> Vec<Snapshot> {
        Vec::from_iter(self.snapshots.values().map(|it| self.snapshot_view(it)))
    }

    pub fn volume_view(&self, volume: &sidecar::Volume) -> Volume {
        let (desired, settings) = (&volume.desired, &volume.desired.settings);
        let paths = (self.record.config.launch.addresses()).map(|address| Connection {
            transport: Transport::Tcp,
            ip: address.ip(),
            port: address.port(),
        });
        Volume {
            name: desired.name.clone(),
            uuid: desired.uuid,
            status: match self.status_on(desired.drive) {
                VolumeStatus::Online if volume.locked => VolumeStatus::Locked,
                status => status,
            },
            size: desired.size,
            used: volume.used,
            damage: volume.damage.clone(),
            block_size: volume.block_size,
            nqn: volume.nqn.clone(),
            serial: volume.serial.clone(),
            nsid: volume.nsid,
            connections: paths.collect(),
            allowed_hosts: desired.allowed_hosts.clone(),
            access_mode: settings.access_mode,
            authentication: volume.authentication,
            dhchap_id: volume.dhchap_id.clone(),
            secrets_unreadable: volume.locked && volume.secrets_state == SecretsState::Unreadable,
            encryption: settings.wrapped_key.is_some(),
            wrapped_by: settings.wrapped_key.as_deref().and_then(version_of),
            origin: settings.origin,
            qos: settings.limits,
            pool: settings.pool.clone(),
            formatted: settings.formatted,
            node: self.record.name.clone(),
            drive: desired.drive,
            created: volume.created,
            mirror: volume.mirror.clone(),
            replica: settings.replica,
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
            reclaimable: snapshot.reclaimable,
            damage: snapshot.damage.clone(),
            encryption: snapshot.wrapped_key.is_some(),
            wrapped_by: snapshot.wrapped_key.as_deref().and_then(version_of),
            node: self.record.name.clone(),
            drive: snapshot.drive,
            created: snapshot.created,
            epoch: snapshot.epoch,
        }
    }
}
