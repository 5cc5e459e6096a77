//! All the nodes of a host, and the calls that the API offers on them.

mod backups;
mod benchmark;
mod chores;
mod chunks;
mod deliveries;
mod evacuation;
mod host;
mod identity;
mod lending;
mod mirrors;
mod nodes;
mod operations;
mod placement;
mod pods;
mod policy;
mod pools;
mod restores;
mod rewrap;
mod scratch;
mod shipments;
mod snapshot_copies;
mod snapshots;
mod volumes;
mod watch;
mod wish;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use davit_api::{Code, Name, NodeStatus, Operation, Problem};
use davit_keys::Keys;
use serde::Serialize;

use crate::hooks::{Hook, Hooks};
use crate::node::Node;
use crate::store::{self, StoreError};
use crate::sync::{NameLocks, lock};
use crate::tasks::{TaskHandle, Tasks};
pub use lending::Lending;
pub use operations::NodeOperation;
pub use watch::Overview;
pub use wish::Wish;

pub const NODES_FOLDER: &str = "nodes";
const TASKS_FOLDER: &str = "tasks";

/// What a `PUT` does when its name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    Change,
    /// It succeeds only if it would change nothing.
    MustMatch,
}

/// Locks are taken in this order: `transferring`, `transfers`, a name or `upgrading`, admission,
/// `wrapping`, a node's turn, `planning`.
pub struct Agent {
    pub tasks: Arc<Tasks>,
    pub shipments: shipments::Shipments,
    deliveries: deliveries::Deliveries,
    hooks: Arc<Hooks>,
    folder: PathBuf,
    backup_folder: Option<PathBuf>,
    nodes: Mutex<BTreeMap<Name, Arc<Node>>>,
    node_names: NameLocks,
    volume_names: NameLocks,
    /// Volumes that are being backed up, by UUID, and names that are being restored to.
    transferring: NameLocks,
    backup_slots: backups::Slots,
    evacuating_nodes: NameLocks,
    /// Drives that take no new volumes.
    evacuating: Mutex<BTreeSet<uuid::Uuid>>,
    keys: Arc<Keys>,
    /// Shared from choosing a new volume's wrapping to storing it, so that no rewrap misses it.
    wrapping: tokio::sync::RwLock<()>,
    bounds: pools::Bounds,
    /// Held from observing the host to storing the plan, so that no two plans take one thing.
    planning: tokio::sync::Mutex<()>,
    /// The share of the host that simplyblock's control plane has.
    lent: Mutex<Option<davit_api::host_plan::HostPlan>>,
    /// Sidecars change their program one at a time.
    upgrading: tokio::sync::Mutex<()>,
}

impl Agent {
    /// Reads all stored state, and only if all of it is sound sets the nodes going.
    pub async fn load(
        folder: &Path,
        keys: Arc<Keys>,
        hooks: Vec<Hook>,
        backup_folder: Option<PathBuf>,
    ) -> Result<Self, StoreError> {
        let tasks = Arc::new(Tasks::load(folder.join(TASKS_FOLDER))?);
        let hooks = Arc::new(Hooks::new(hooks, tasks.clone()));
        store::create_folder(&folder.join(NODES_FOLDER))?;
        let bounds = pools::Bounds::load(folder)?;
        let mut stored = Vec::new();
        for node_folder in store::folders(&folder.join(NODES_FOLDER))? {
            stored.extend(Node::load(&node_folder, keys.clone(), hooks.clone())?);
        }
        let mut turns = Vec::new();
        for node in stored {
            turns.push(node.supervised().await);
        }
        if let Err(error) = host::replan_after_boot(&turns) {
            tracing::warn!(%error, "nodes keep their stored plans");
        }
        let mut nodes = BTreeMap::new();
        for turn in turns {
            nodes.insert(turn.name.clone(), turn.node());
            tokio::spawn(turn.resume());
        }
        Ok(Self {
            tasks,
            shipments: Default::default(),
            deliveries: Default::default(),
            hooks,
            folder: folder.to_owned(),
            backup_folder,
            nodes: Mutex::new(nodes),
            node_names: NameLocks::default(),
            volume_names: NameLocks::default(),
            transferring: NameLocks::default(),
            backup_slots: Default::default(),
            evacuating_nodes: NameLocks::default(),
            evacuating: Mutex::default(),
            keys,
            wrapping: tokio::sync::RwLock::default(),
            bounds,
            planning: tokio::sync::Mutex::default(),
            lent: Mutex::default(),
            upgrading: tokio::sync::Mutex::default(),
        })
    }

    /// Runs `work` as a task on the node or volume `name`.
    pub fn spawn<T, F>(
        self: &Arc<Self>,
        operation: Operation,
        name: Name,
        work: impl FnOnce(Arc<Self>, Name, TaskHandle) -> F,
    ) -> TaskHandle
    where
        T: Serialize,
        F: Future<Output = Result<T, Problem>> + Send + 'static,
    {
        self.tasks.spawn(operation, name.clone(), |task| {
            work(self.clone(), name, task)
        })
    }

    /// Waits a bounded time for every node to be up, or to be down for a known reason.
    pub async fn ready(&self) -> Result<(), Problem> {
        await_loading(self.nodes()).await
    }

    /// The same, but only for nodes that may bring volumes which are not known yet.
    async fn names_known(&self) -> Result<(), Problem> {
        let mut nodes = self.nodes();
        nodes.retain(|node| node.state().may_bring_names());
        await_loading(nodes).await
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        let mut nodes = lock(&self.nodes);
        nodes.retain(|_, node| !node.state().removed);
        nodes.values().cloned().collect()
    }

    fn node(&self, name: &Name) -> Result<Arc<Node>, Problem> {
        let node = self.nodes().into_iter().find(|node| node.name == *name);
        node.ok_or_else(|| {
            Code::NotFound.because(format!(
                "there is no node {name}; `davit node list` shows them"
            ))
        })
    }
}

async fn await_loading(nodes: Vec<Arc<Node>>) -> Result<(), Problem> {
    let starting = || (nodes.iter()).filter(|node| node.state().status() == NodeStatus::Starting);
    Node::catch_up(starting().cloned()).await;
    match starting().next() {
        Some(node) => Err(Code::Busy.because(format!(
            "node {} is still loading; try again later",
            node.name
        ))),
        None => Ok(()),
    }
}
