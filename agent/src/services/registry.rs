//! The host's nodes by name, and through them its volumes and snapshots.

mod lookup;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use davit_api::{Name, NodeStatus};
use davit_keys::Keys;
use davit_state_files::{self as files, FileError};
use futures_util::future::join_all;

use super::{Error, Result};
use crate::hooks::Hooks;
use crate::node::{self, Node, NodeGuard, Sample, State};
use crate::plan;
use crate::state::NODES_FOLDER;
use crate::state::record::NodeRecord;
use crate::sync::lock;
pub use lookup::{LockedVolume, is_named, is_snapshot_at};

pub struct Registry {
    folder: PathBuf,
    keys: Arc<Keys>,
    hooks: Arc<Hooks>,
    nodes: Mutex<BTreeMap<Name, Arc<Node>>>,
}

impl Registry {
    pub fn new(
        state_dir: &Path,
        keys: &Arc<Keys>,
        hooks: &Arc<Hooks>,
    ) -> Result<Arc<Self>, FileError> {
        let folder = state_dir.join(NODES_FOLDER);
        files::create_folder(&folder)?;
        Ok(Arc::new(Self {
            folder,
            keys: keys.clone(),
            hooks: hooks.clone(),
            nodes: Mutex::default(),
        }))
    }

    /// Starts none of them unless this release can use the records of all.
    pub async fn start_stored_nodes(&self) -> Result<(), FileError> {
        let mut stored = Vec::new();
        for folder in files::folders(&self.folder)? {
            stored.extend(Node::load(&folder, self.keys.clone(), self.hooks.clone())?);
        }
        let mut locked = Vec::new();
        for node in stored {
            locked.push(self.add(node).await);
        }
        if let Err(error) = replan_after_boot(&locked) {
            tracing::warn!(%error, "nodes keep their stored plans");
        }
        for node in locked {
            tokio::spawn(node.recover());
        }
        Ok(())
    }

    pub async fn create(&self, record: NodeRecord) -> Result<NodeGuard, FileError> {
        let folder = self.folder.join(record.name.as_str());
        let node = Node::create(&folder, record, self.keys.clone(), self.hooks.clone())?;
        Ok(self.add(node).await)
    }

    async fn add(&self, node: Node) -> NodeGuard {
        let node = node.supervise().await;
        lock(&self.nodes).insert(node.name.clone(), node.shared());
        node
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        let mut nodes = lock(&self.nodes);
        nodes.retain(|_, node| !node.state().removed);
        nodes.values().cloned().collect()
    }

    pub fn node(&self, name: &Name) -> Result<Arc<Node>> {
        let node = self.nodes().into_iter().find(|node| node.name == *name);
        node.ok_or_else(|| Error::NoNode(name.clone()))
    }

    /// Joins what `items` finds in the last known state of each node.
    pub fn collect<T, I>(&self, items: impl Fn(&Arc<Node>, &State) -> I) -> Vec<T>
    where
        I: IntoIterator<Item = T>,
    {
        let nodes = self.nodes();
        (nodes.iter().flat_map(|node| items(node, &node.state()))).collect()
    }

    pub async fn sample(&self) -> Vec<Sample> {
        join_all(self.nodes().iter().map(|node| node.sample())).await
    }

    /// Waits a bounded time for every node to be up, or to be down for a known reason.
    pub async fn await_ready(&self) -> Result<()> {
        await_loading(self.nodes()).await
    }

    /// The same, but only for nodes that may have volumes which are not known yet.
    pub async fn await_catalogs(&self) -> Result<()> {
        let mut nodes = self.nodes();
        nodes.retain(|node| node.state().may_have_unknown_volumes());
        await_loading(nodes).await
    }
}

pub async fn await_loading(nodes: Vec<Arc<Node>>) -> Result<()> {
    let starting = || (nodes.iter()).filter(|node| node.state().status() == NodeStatus::Starting);
    node::refresh(starting().cloned()).await;
    match starting().next() {
        Some(node) => Err(Error::NodeLoading(node.name.clone())),
        None => Ok(()),
    }
}

/// After a restart of the host, drives may sit elsewhere and the IOMMU may be on or off. A node
/// that cannot be planned anew tries its old plan, and its status then tells what is wrong.
fn replan_after_boot(nodes: &[NodeGuard]) -> Result<()> {
    let has_pcie = |node: &&NodeGuard| node.config().host.held().next().is_some();
    if !nodes.iter().any(|node| has_pcie(&node)) {
        return Ok(());
    }
    let host = plan::inventory().map_err(Error::Host)?;
    for node in nodes.iter().filter(has_pcie) {
        let config = node.config();
        if config.boot_id == host.boot_id {
            continue;
        }
        let others = nodes.iter().filter(|other| other.name != node.name);
        let others = others.map(|other| (other.name.clone(), other.config()));
        match plan::node::after_boot(node.name.as_str(), &config, others.collect(), &host) {
            Ok(config) => node.replan(&config),
            Err(blockers) => {
                for blocker in blockers {
                    tracing::warn!(node = %node.name, %blocker, "the node keeps its plan from before the restart");
                }
            }
        }
    }
    Ok(())
}
