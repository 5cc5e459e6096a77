//! What the agent knows of a node, and how that reads to a user.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use davit_api::host_plan::Driver;
use davit_api::sidecar::{self, DriveState};
use davit_api::{
    Connection, Drive, DriveStatus, Node, NodeStatus, Transport, Volume, VolumeStatus,
};
use uuid::Uuid;

use super::record::{DriveRecord, Goal, NodeRecord};
use super::supervise::Backoff;
use crate::sidecar::Sidecar;

pub struct State {
    pub record: NodeRecord,
    pub removed: bool,
    /// The volumes of the online drives, and those last seen on the others.
    pub catalog: BTreeMap<Uuid, sidecar::Volume>,
    pub(super) sidecar: Option<Arc<Sidecar>>,
    /// The generation of the sidecar's last status, while it serves and we know all that it did.
    pub(super) serving: Option<u64>,
    pub(super) drives: HashMap<Uuid, DriveState>,
    /// The drives that were not offered to the sidecar when we last looked.
    pub(super) absent: HashMap<Uuid, Absence>,
    pub(super) failure: Option<String>,
    pub(super) crashes: u32,
    pub(super) backoff: Backoff,
}

pub(super) enum Absence {
    Missing,
    Unusable(String),
}

impl State {
    pub(super) fn new(record: NodeRecord, volumes: Vec<sidecar::Volume>) -> Self {
        Self {
            record,
            removed: false,
            catalog: volumes
                .into_iter()
                .map(|volume| (volume.wish.uuid, volume))
                .collect(),
            sidecar: None,
            serving: None,
            drives: HashMap::new(),
            absent: HashMap::new(),
            failure: None,
            crashes: 0,
            backoff: Backoff::default(),
        }
    }

    fn pid(&self) -> Option<u32> {
        self.sidecar.as_ref()?.pid()
    }

    pub fn status(&self) -> NodeStatus {
        match self.record.goal {
            Goal::Remove { .. } => NodeStatus::Removing,
            Goal::Stop => NodeStatus::Offline,
            Goal::Run if self.serving.is_some() && self.pid().is_some() => NodeStatus::Online,
            Goal::Run if self.failure.is_some() => NodeStatus::Failed,
            Goal::Run => NodeStatus::Starting,
        }
    }

    /// Whether the sidecar had the drive when it last reported.
    pub fn has_loaded(&self, drive: Uuid) -> bool {
        matches!(self.drives.get(&drive), Some(DriveState::Online { .. }))
    }

    pub fn view(&self) -> Node {
        let config = &self.record.config;
        let status = self.status();
        Node {
            name: self.record.name.clone(),
            uuid: config.launch.node,
            status,
            reason: self
                .failure
                .clone()
                .filter(|_| status == NodeStatus::Failed),
            pid: self.pid(),
            crashes: self.crashes,
            cpus: config.launch.cpus.clone(),
            memory: config.launch.memory,
            hugepages: config.host.hugepages.clone(),
            mgmt_address: config.host.mgmt_address,
            notes: config.host.reasons.clone(),
            data_address: config.launch.address.ip(),
            nvmf_port: config.launch.address.port(),
            drives: config
                .drives
                .iter()
                .map(|drive| self.drive_view(drive))
                .collect(),
            spec: config.spec.clone(),
        }
    }

    pub fn drive_view(&self, drive: &DriveRecord) -> Drive {
        let online = self.status() == NodeStatus::Online;
        let (status, reason, space) = match (self.drives.get(&drive.id), self.absent.get(&drive.id))
        {
            (Some(&DriveState::Online { capacity, free }), _) if online => {
                (DriveStatus::Online, None, Some((capacity, free)))
            }
            (_, Some(Absence::Missing)) => (DriveStatus::Missing, None, None),
            (_, Some(Absence::Unusable(reason))) | (Some(DriveState::Failed { reason }), _) => {
                (DriveStatus::Failed, Some(reason.clone()), None)
            }
            _ => (DriveStatus::Offline, None, None),
        };
        let volumes = || {
            self.catalog
                .values()
                .filter(|volume| volume.wish.drive == drive.id)
        };
        let pcie = self.record.config.pcie(drive);
        Drive {
            id: drive.id,
            path: drive.place.path().map(Path::to_owned),
            serial: drive.place.serial().map(str::to_owned),
            address: pcie.map(|planned| planned.address),
            driver: pcie.map_or(Driver::Kernel, |planned| planned.driver),
            health: None,
            status,
            reason,
            size: drive.size,
            capacity: space.map(|(capacity, _)| capacity),
            free: space.map(|(_, free)| free),
            provisioned: volumes().map(|volume| volume.wish.size).sum(),
            volumes: volumes().count(),
        }
    }

    pub fn volume_view(&self, volume: &sidecar::Volume) -> Volume {
        let (wish, config) = (&volume.wish, &self.record.config);
        let gone = config.drive(wish.drive).is_none() || self.absent.contains_key(&wish.drive);
        let status = match self.status() {
            NodeStatus::Online if self.has_loaded(wish.drive) => VolumeStatus::Online,
            NodeStatus::Online => VolumeStatus::Lost,
            _ if gone => VolumeStatus::Lost,
            _ => VolumeStatus::Offline,
        };
        let address = config.launch.address;
        Volume {
            name: wish.name.clone(),
            uuid: wish.uuid,
            status,
            size: wish.size,
            used: volume.used,
            block_size: volume.block_size,
            nqn: volume.nqn.clone(),
            serial: volume.serial.clone(),
            nsid: volume.nsid,
            connections: vec![Connection {
                transport: Transport::Tcp,
                ip: address.ip(),
                port: address.port(),
            }],
            allowed_hosts: wish.allowed_hosts.clone(),
            encryption: false,
            node: self.record.name.clone(),
            drive: wish.drive,
            created: volume.created,
        }
    }
}
