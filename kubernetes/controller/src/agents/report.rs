//! What an agent has said of its host.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use davit_api::{
    Event, Name, Node, NodeStatus, Operation, Pool, Snapshot, TaskStatus, Thresholds, Volume,
};
use uuid::Uuid;

use super::Notes;

#[derive(Debug, Default)]
pub struct Report {
    /// While this is false, the rest is what was last known.
    pub connected: bool,
    pub was_connected: bool,
    /// Why it is not connected. Until the first attempt has ended, nothing is known either way.
    pub error: Option<String>,
    pub lost_at: Option<Instant>,
    pub nodes: BTreeMap<Name, Node>,
    pub volumes: BTreeMap<Uuid, Volume>,
    pub snapshots: BTreeMap<Uuid, Snapshot>,
    pub pools: BTreeMap<Name, Pool>,
    pub thresholds: Thresholds,
    pub notes: Notes,
    /// The fingerprints of the backup keys that it was given or has shown over this connection.
    pub backup_keys: BTreeSet<String>,
    /// Whether it has shown all that it has.
    pub has_shown_backup_keys: bool,
    /// The digest of the Vault settings that it was given over this connection, and how that went.
    pub vault: Option<(Uuid, Result<(), String>)>,
    /// Why its Vault has stopped serving it.
    pub vault_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The agent was reached or lost, so anything may have changed.
    Connection,
    Node(Name),
    Volume(String),
    Snapshot {
        volume: String,
        name: String,
    },
    Pool,
    Thresholds,
    Vault,
    Task,
}

impl Report {
    /// Says what the event was about, if that matters to anyone.
    pub fn apply(&mut self, event: Event) -> Option<Subject> {
        let subject = match &event {
            Event::Node(node) | Event::NodeRemoved(node) => Subject::Node(node.name.clone()),
            Event::Volume(it) | Event::VolumeRemoved(it) => Subject::Volume(it.name.clone()),
            Event::Snapshot(it) | Event::SnapshotRemoved(it) => Subject::Snapshot {
                volume: it.volume.clone(),
                name: it.name.clone(),
            },
            Event::Pool(_) | Event::PoolRemoved(_) => Subject::Pool,
            Event::Thresholds(_) => Subject::Thresholds,
            Event::Vault { .. } => Subject::Vault,
            Event::Task(task) if is_routine(task) => return None,
            Event::Task(_) => Subject::Task,
            Event::Synced {} => Subject::Connection,
        };
        match event {
            Event::Node(node) => drop(self.nodes.insert(node.name.clone(), *node)),
            Event::NodeRemoved(node) => drop(self.nodes.remove(&node.name)),
            Event::Volume(volume) => drop(self.volumes.insert(volume.uuid, volume)),
            Event::VolumeRemoved(volume) => drop(self.volumes.remove(&volume.uuid)),
            Event::Snapshot(snapshot) => drop(self.snapshots.insert(snapshot.uuid, snapshot)),
            Event::SnapshotRemoved(snapshot) => drop(self.snapshots.remove(&snapshot.uuid)),
            Event::Pool(pool) => drop(self.pools.insert(pool.name.clone(), pool)),
            Event::PoolRemoved(pool) => drop(self.pools.remove(&pool.name)),
            Event::Thresholds(thresholds) => self.thresholds = thresholds,
            Event::Vault { error } => self.vault_error = error,
            Event::Task(_) => {}
            Event::Synced {} => (self.connected, self.was_connected) = (true, true),
        }
        Some(subject)
    }

    pub fn node(&self, uuid: Uuid) -> Option<&Node> {
        self.nodes.values().find(|it| it.uuid == uuid)
    }

    pub fn is_serving(&self, node: Uuid) -> bool {
        let serves = |status| matches!(status, NodeStatus::Online | NodeStatus::Suspended);
        (self.nodes.values()).any(|it| it.uuid == node && serves(it.status))
    }

    pub fn is_pending(&self) -> bool {
        !self.connected && self.error.is_none()
    }
}

/// Quick and frequent work, which is worth a mention only if it fails.
pub fn is_routine(task: &davit_api::Task) -> bool {
    use Operation::{DeletePool, DeleteSnapshot, DeleteVolume, PutPool, PutSnapshot, PutVolume};
    task.status != TaskStatus::Failed
        && matches!(
            task.operation,
            Operation::BenchmarkNode
                | Operation::ReceiveSnapshot
                | PutVolume
                | DeleteVolume
                | PutSnapshot
                | DeleteSnapshot
                | PutPool
                | DeletePool
        )
}

/// The version of the protocol between legs in the node's sidecar program, once that has run.
pub fn sidecar_protocol(node: &Node) -> Option<u32> {
    let program = node.sidecar.as_ref().filter(|it| it.version.is_some())?;
    Some(program.peer_protocol.unwrap_or(1))
}

/// That of the program which came with the node's agent.
pub fn agent_protocol(node: &Node) -> u32 {
    node.agent_peer_protocol.unwrap_or(1)
}
