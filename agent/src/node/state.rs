//! What the agent knows of a node, and how that reads to a user.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use davit_api::host_plan::Driver;
use davit_api::{Drive, DriveStatus, Node, NodeStatus, UnappliedLimit};
use davit_sidecar_protocol as sidecar;
use davit_sidecar_protocol::DriveState;
use uuid::Uuid;

use super::backoff::Backoff;
use super::damage::ADVICE;
use super::record::{DriveRecord, Goal, NodeRecord};
use crate::sidecar::{Death, Sidecar};

pub struct State {
    pub record: NodeRecord,
    pub removed: bool,
    /// Why the stored record cannot be read. `record` is then only a stand-in.
    pub(super) damage: Option<String>,
    /// The one that is open.
    pub rpc_port: Option<u16>,
    /// The volumes of the online drives, and those last seen on the others.
    pub catalog: BTreeMap<Uuid, sidecar::Volume>,
    pub snapshots: BTreeMap<Uuid, sidecar::Snapshot>,
    /// Whether this agent has had the catalog from a sidecar.
    pub(super) surveyed: bool,
    pub(super) sidecar: Option<Arc<Sidecar>>,
    /// The generation of the sidecar's last status, while it serves and we know all that it did.
    pub(super) serving: Option<u64>,
    pub(super) drives: HashMap<Uuid, DriveState>,
    /// The cluster in each drive's label, as last seen.
    pub(super) clusters: HashMap<Uuid, Uuid>,
    /// The drives that were not offered to the sidecar when we last looked.
    pub(super) absent: HashMap<Uuid, Absence>,
    pub(super) failure: Option<String>,
    pub(super) crashes: u32,
    pub(super) last_crash: Option<Death>,
    /// The sidecar that has failed to answer in time, until it does.
    pub(super) silent: Option<u32>,
    pub(super) unapplied_limits: Vec<UnappliedLimit>,
    pub(super) backoff: Backoff,
    /// Those of the last sidecar. In a pod they may not be the planned ones.
    pub(super) reactor_cpus: Vec<u32>,
    clients: sidecar::ClientCount,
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
            damage: None,
            rpc_port: None,
            catalog: volumes
                .into_iter()
                .map(|volume| (volume.desired.uuid, volume))
                .collect(),
            snapshots: BTreeMap::new(),
            surveyed: false,
            sidecar: None,
            serving: None,
            drives: HashMap::new(),
            clusters: HashMap::new(),
            absent: HashMap::new(),
            failure: None,
            crashes: 0,
            last_crash: None,
            silent: None,
            unapplied_limits: Vec::new(),
            backoff: Backoff::default(),
            reactor_cpus: Vec::new(),
            clients: sidecar::ClientCount::default(),
        }
    }

    pub(super) fn note_clients(&mut self, clients: sidecar::ClientCount) {
        if clients.refused > self.clients.refused {
            let sidecar::ClientCount { refused, limit, .. } = clients;
            tracing::warn!(node = %self.record.name, "it has refused {refused} connections so far, being at its limit of {limit} clients or at a volume's share of that");
        }
        self.clients = clients;
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.sidecar.as_ref()?.pid()
    }

    pub(super) fn is_silent(&self) -> bool {
        self.silent.is_some() && self.silent == self.pid()
    }

    /// Why a node that should serve does not.
    pub(super) fn trouble(&self) -> Option<String> {
        if let Some(damage) = &self.damage {
            return Some(format!("its record cannot be read: {damage}\n{ADVICE}"));
        }
        let outlook = match self.status() {
            NodeStatus::Unresponsive if self.record.frozen => {
                "its sidecar does not answer, and is left alone while the node is frozen"
            }
            NodeStatus::Unresponsive => "its sidecar does not answer, and is killed if that lasts",
            NodeStatus::Failed if self.record.frozen => "it is frozen; thaw or restart it",
            NodeStatus::Failed if self.backoff.retry_at().is_none() => {
                "the agent gave up at `supervision.restartLimit`; mend the cause, then restart it"
            }
            NodeStatus::Failed => "the agent keeps trying",
            _ => return None,
        };
        Some(match &self.failure {
            Some(failure) if !self.is_silent() => format!("{failure}\n{outlook}"),
            _ => outlook.to_owned(),
        })
    }

    /// Whether it serves. Only [`Self::view`] tells `Suspended` from `Online`.
    pub fn status(&self) -> NodeStatus {
        match self.record.goal {
            _ if self.damage.is_some() => NodeStatus::Failed,
            Goal::Remove { .. } => NodeStatus::Removing,
            Goal::Stop => NodeStatus::Offline,
            Goal::Run if self.is_silent() => NodeStatus::Unresponsive,
            Goal::Run if self.serving.is_some() && self.pid().is_some() => NodeStatus::Online,
            Goal::Run if self.failure.is_some() => NodeStatus::Failed,
            Goal::Run if self.record.frozen && self.pid().is_none() => NodeStatus::Failed,
            Goal::Run => NodeStatus::Starting,
        }
    }

    pub fn may_bring_names(&self) -> bool {
        !self.surveyed || self.record.change.is_some()
    }

    /// Whether the sidecar had the drive when it last reported.
    pub fn has_loaded(&self, drive: Uuid) -> bool {
        matches!(self.drives.get(&drive), Some(DriveState::Online { .. }))
    }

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
            reason: self.trouble(),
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
            max_clients: self
                .serving
                .map(|_| self.clients.limit)
                .filter(|it| *it > 0),
            refused_clients: self.clients.refused,
            hugepages: config.host.hugepages.clone(),
            mgmt_address: config.host.mgmt_address,
            notes: config.host.reasons.clone(),
            data_address: config.launch.address.ip(),
            nvmf_port: config.launch.address.port(),
            rpc_port: self.rpc_port,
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
                .filter(|volume| volume.desired.drive == drive.id)
        };
        let pcie = self.record.config.pcie(drive);
        Drive {
            id: drive.id,
            path: drive.place.path().map(Path::to_owned),
            serial: drive.place.serial().map(str::to_owned),
            address: pcie.map(|planned| planned.address),
            driver: pcie.map_or(Driver::Kernel, |planned| planned.driver),
            cluster: self.clusters.get(&drive.id).copied(),
            health: None,
            status,
            reason,
            size: drive.size,
            capacity: space.map(|(capacity, _)| capacity),
            free: space.map(|(_, free)| free),
            provisioned: volumes().map(|volume| volume.desired.size).sum(),
            volumes: volumes().count(),
        }
    }
}
