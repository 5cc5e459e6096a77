//! What the agent knows of a node.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use davit_api::{DriveStatus, NodeStatus, UnappliedLimit, VolumeStatus};
use davit_sidecar_protocol::{self as sidecar, DriveState};
use uuid::Uuid;

use super::backoff::Backoff;
use super::{NodeError, Result};
use crate::sidecar::{Exit, Sidecar};
use crate::state::record::{DriveRecord, Goal, NodeRecord};

pub struct State {
    pub record: NodeRecord,
    pub removed: bool,
    /// Why the stored record cannot be read. `record` is then only a placeholder.
    pub(super) damage: Option<String>,
    /// The `rpcPort` that is open.
    pub rpc_port: Option<u16>,
    /// The volumes of the online drives, and those last seen on the others.
    pub volumes: BTreeMap<Uuid, sidecar::Volume>,
    pub snapshots: BTreeMap<Uuid, sidecar::Snapshot>,
    /// Whether this agent has had the catalog from a sidecar.
    pub(super) catalog_loaded: bool,
    pub(super) sidecar: Option<Arc<Sidecar>>,
    /// The generation of the sidecar's last status, while it serves and we know all that it did.
    pub(super) serving: Option<u64>,
    pub(super) drives: HashMap<Uuid, DriveState>,
    /// The cluster in each drive's label, as last seen.
    pub(super) clusters: HashMap<Uuid, Uuid>,
    /// Each drive as it was last seen online.
    pub(super) last_online: HashMap<Uuid, sidecar::Drive>,
    /// The drives that could not be given to the sidecar at the last try.
    pub(super) unavailable: HashMap<Uuid, Unavailable>,
    pub(super) failure: Option<String>,
    pub(super) crashes: u32,
    pub(super) last_crash: Option<Exit>,
    /// The sidecar that has failed to answer in time, until it does.
    pub(super) unresponsive: Option<u32>,
    pub(super) unapplied_limits: Vec<UnappliedLimit>,
    pub(super) backoff: Backoff,
    /// Those of the last sidecar. In a pod they may not be the planned ones.
    pub(super) reactor_cpus: Vec<u32>,
    pub(super) clients: sidecar::ClientCount,
}

pub(super) enum Unavailable {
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
            volumes: BTreeMap::from_iter(volumes.into_iter().map(|it| (it.desired.uuid, it))),
            snapshots: BTreeMap::new(),
            catalog_loaded: false,
            sidecar: None,
            serving: None,
            drives: HashMap::new(),
            clusters: HashMap::new(),
            last_online: HashMap::new(),
            unavailable: HashMap::new(),
            failure: None,
            crashes: 0,
            last_crash: None,
            unresponsive: None,
            unapplied_limits: Vec::new(),
            backoff: Backoff::default(),
            reactor_cpus: Vec::new(),
            clients: sidecar::ClientCount::default(),
        }
    }

    pub(super) fn set_clients(&mut self, clients: sidecar::ClientCount) {
        if clients.refused > self.clients.refused {
            let sidecar::ClientCount { refused, limit, .. } = clients;
            tracing::warn!(node = %self.record.name, "the node has refused {refused} connections so far, being at its limit of {limit} clients or at a volume's share of that");
        }
        self.clients = clients;
    }

    pub fn is_damaged(&self) -> bool {
        self.damage.is_some()
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.sidecar.as_ref()?.pid()
    }

    pub(super) fn is_unresponsive(&self) -> bool {
        self.unresponsive.is_some() && self.unresponsive == self.pid()
    }

    /// Whether it serves. Only [`Self::view`] tells `Suspended` from `Online`.
    pub fn status(&self) -> NodeStatus {
        match self.record.goal {
            _ if self.damage.is_some() => NodeStatus::Failed,
            Goal::Remove { .. } => NodeStatus::Removing,
            Goal::Stop => NodeStatus::Offline,
            Goal::Run if self.is_unresponsive() => NodeStatus::Unresponsive,
            Goal::Run if self.serving.is_some() && self.pid().is_some() => NodeStatus::Online,
            Goal::Run if self.failure.is_some() => NodeStatus::Failed,
            Goal::Run if self.record.frozen && self.pid().is_none() => NodeStatus::Failed,
            Goal::Run => NodeStatus::Starting,
        }
    }

    pub fn may_have_unknown_volumes(&self) -> bool {
        !self.catalog_loaded || self.record.change.is_some()
    }

    /// The UUID of each volume and snapshot, with that of its drive.
    pub fn contents(&self) -> impl Iterator<Item = (Uuid, Uuid)> {
        let volumes = self.volumes.values().map(|it| &it.desired);
        let volumes = volumes.map(|it| (it.uuid, it.drive));
        volumes.chain(self.snapshots.values().map(|it| (it.uuid, it.drive)))
    }

    /// How many volumes and snapshots lie on the drive.
    pub fn count_on(&self, drive: Uuid) -> usize {
        self.contents().filter(|(_, on)| *on == drive).count()
    }

    pub fn status_on(&self, drive: Uuid) -> VolumeStatus {
        // The placeholder for a damaged record has no drives.
        let gone = !self.is_damaged()
            && (self.record.config.drive(drive).is_none() || self.unavailable.contains_key(&drive));
        match self.status() {
            NodeStatus::Online if self.has_loaded(drive) => VolumeStatus::Online,
            NodeStatus::Online => VolumeStatus::Lost,
            _ if gone => VolumeStatus::Lost,
            _ => VolumeStatus::Offline,
        }
    }

    /// The wrapped key of an encrypted volume or snapshot, and its drive.
    pub fn wrapped_key(&self, uuid: Uuid) -> Option<(String, Uuid)> {
        match self.volumes.get(&uuid).map(|it| &it.desired) {
            Some(it) => Some((it.settings.wrapped_key.clone()?, it.drive)),
            None => {
                (self.snapshots.get(&uuid)).and_then(|it| Some((it.wrapped_key.clone()?, it.drive)))
            }
        }
    }

    pub fn is_dead(&self, drive: &DriveRecord) -> bool {
        let status = self.drive_view(drive).status;
        matches!(status, DriveStatus::Missing | DriveStatus::Failed)
    }

    /// Gives the drive if it is empty or dead.
    pub fn removable_drive(&self, id: Uuid) -> Result<DriveRecord> {
        let drive = self.record.config.drive(id).cloned();
        let drive = drive.ok_or_else(|| NodeError::NoDrive(self.record.name.clone(), id))?;
        match self.count_on(id) {
            count @ 1.. if !self.is_dead(&drive) => {
                Err(NodeError::DriveNotEmpty(drive.locator, count))
            }
            _ => Ok(drive),
        }
    }

    pub(super) fn set_drives(&mut self, reported: Vec<sidecar::Drive>) {
        let online = reported.iter().filter(|it| it.size.is_some());
        (self.last_online).extend(online.map(|it| (it.id, it.clone())));
        self.drives = reported.into_iter().map(|it| (it.id, it.state)).collect();
    }

    pub(super) fn lacks_a_drive(&self) -> bool {
        (self.record.config.drives.iter()).any(|drive| !self.has_loaded(drive.id))
    }

    /// Whether the sidecar had the drive when it last reported.
    pub fn has_loaded(&self, drive: Uuid) -> bool {
        matches!(self.drives.get(&drive), Some(DriveState::Online { .. }))
    }
}
