//! One storage node: what is known of it, and the supervision that keeps its sidecar running.
//!
//! Anyone may read a [`Node`]. Changing it, or commanding its sidecar, takes its lock, which gives a
//! [`NodeGuard`]. Work that holds the lock runs in a task of its own, so that a caller who hangs up
//! cannot cut it short. Whatever must go on while a drive hangs is a method of `Node`, and takes no lock.
//!
//! - `state` and `view`: what is known, and how the API shows it. `sample` adds live figures.
//! - `supervise` restarts the sidecar after a `backoff`, and `watchdog` kills one that hangs.
//! - `lifecycle` starts, stops and removes the node, using `launch` or `pod`, `probe` and `drives`.
//! - `change` and `upgrade` move it to another config, or undo that.
//! - `catalog` passes on changes to volumes and snapshots, and `keys` unlocks encrypted ones.

mod backoff;
mod catalog;
mod change;
mod drives;
mod error;
mod keys;
mod launch;
mod lifecycle;
mod pod;
mod probe;
mod sample;
mod state;
mod supervise;
mod upgrade;
mod view;
mod watchdog;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_api::{Name, NodeStatus};
use davit_keys::Keys;
use davit_sidecar_protocol::Snapshot;
use davit_state_files::{self as files, FileError};
use futures_util::future::join_all;
use tokio::sync::{Mutex as AsyncMutex, Notify, OwnedMutexGuard};
use tokio::time::timeout;
use uuid::Uuid;

use crate::changes::Announcing;
use crate::hooks::Hooks;
use crate::sidecar::workdir::Workdir;
use crate::state::catalog::CatalogFolder;
use crate::state::record::{NodeConfig, NodeRecord};
use crate::state::{CATALOG_FOLDER, RECORD_FILE};
use crate::sync::lock;
use crate::tasks::TaskHandle;
pub use error::NodeError;
pub use launch::StopMode;
pub use sample::Sample;
pub use state::State;

type Result<T, E = NodeError> = std::result::Result<T, E>;

/// How long a change waits for the one before it.
const LOCK_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a read waits for a node that is loading, before it reports just that.
const LOADING_TIMEOUT: Duration = Duration::from_secs(30);
/// How long it waits for other work, before it reports what was last known.
const READ_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Node {
    pub name: Name,
    pub folder: PathBuf,
    pub workdir: Workdir,
    keys: Arc<Keys>,
    state: Mutex<State>,
    /// Held by a [`NodeGuard`].
    changing: Arc<AsyncMutex<()>>,
    /// Held while the record's file changes.
    writing: Mutex<()>,
    /// Tells the supervisor that there is something else to watch.
    changed: Notify,
    /// Tells the watchdog to look now.
    check_now: Notify,
    /// Tells the log rotation that a sidecar has started, perhaps in another folder.
    started: Notify,
    probes: Mutex<probe::Probes>,
    hooks: Arc<Hooks>,
}

/// A node whose lock is held.
pub struct NodeGuard {
    node: Arc<Node>,
    _guard: OwnedMutexGuard<()>,
    /// Where hooks leave their output.
    task: Option<TaskHandle>,
}

impl Node {
    /// Fails only for a record of a later release, whose whole state folder this one must not use.
    pub fn load(
        folder: &Path,
        keys: Arc<Keys>,
        hooks: Arc<Hooks>,
    ) -> Result<Option<Self>, FileError> {
        let (record, damage) = match files::read(&folder.join(RECORD_FILE)) {
            Ok(None) => return Ok(None),
            Ok(Some(record)) => (NodeRecord::without_consent(record), None),
            Err(error) if error.is_newer() => return Err(error),
            Err(error) => {
                tracing::error!(%error, "a node's record cannot be read");
                let name = folder.file_name().and_then(|it| it.to_str()?.parse().ok());
                let Some(name) = name else { return Ok(None) };
                let launch = Workdir::of(folder).launch();
                let record = NodeRecord::placeholder(name, launch);
                (record, Some(error.to_string()))
            }
        };
        let mut state = State::new(record, CatalogFolder::of_volumes(folder).read());
        let snapshots: Vec<Snapshot> = CatalogFolder::of_snapshots(folder).read();
        state.damage = damage;
        state.snapshots = snapshots.into_iter().map(|it| (it.uuid, it)).collect();
        Ok(Some(Self::new(folder, hooks, state, keys)))
    }

    pub fn create(
        folder: &Path,
        record: NodeRecord,
        keys: Arc<Keys>,
        hooks: Arc<Hooks>,
    ) -> Result<Self, FileError> {
        files::create_folder(folder)?;
        // A removal that was cut short may have left a catalog.
        files::remove_folder(&folder.join(CATALOG_FOLDER))?;
        files::create_folder(&folder.join(CATALOG_FOLDER))?;
        files::write(&folder.join(RECORD_FILE), &record)?;
        let state = State::new(record, Vec::new());
        Ok(Self::new(folder, hooks, state, keys))
    }

    fn new(folder: &Path, hooks: Arc<Hooks>, state: State, keys: Arc<Keys>) -> Self {
        Self {
            name: state.record.name.clone(),
            folder: folder.to_owned(),
            workdir: Workdir::of(folder),
            keys,
            state: Mutex::new(state),
            changing: Arc::default(),
            writing: Mutex::default(),
            changed: Notify::new(),
            check_now: Notify::new(),
            started: Notify::new(),
            probes: Mutex::default(),
            hooks,
        }
    }

    /// Starts the supervisor. The caller has the lock before the supervisor does.
    pub async fn supervise(self) -> NodeGuard {
        let node = Arc::new(self);
        let guard = node.lock_without_timeout().await;
        tokio::spawn(supervise::supervise(node));
        guard
    }

    pub fn state(&self) -> Announcing<'_, State> {
        Announcing(lock(&self.state))
    }

    /// A node whose record cannot be read is listed as failed and keeps its volumes' names, and a
    /// sidecar that still serves them is left alone.
    pub fn is_damaged(&self) -> bool {
        self.state().is_damaged()
    }

    pub fn config(&self) -> NodeConfig {
        self.state().record.config.clone()
    }

    pub fn view(&self) -> davit_api::Node {
        self.state().view()
    }

    pub async fn lock(self: &Arc<Self>) -> Result<NodeGuard> {
        let guard = timeout(LOCK_TIMEOUT, self.lock_without_timeout()).await;
        let guard = guard.map_err(|_| NodeError::Busy(self.name.clone()))?;
        if self.state().removed {
            return Err(NodeError::Removed(self.name.clone()));
        }
        Ok(guard)
    }

    /// Locks the node, and starts its sidecar if that should be serving and is not.
    pub async fn lock_running(self: &Arc<Self>) -> Result<NodeGuard> {
        let guard = self.lock().await?;
        guard.ensure_running().await;
        Ok(guard)
    }

    async fn lock_without_timeout(self: &Arc<Self>) -> NodeGuard {
        NodeGuard {
            _guard: self.changing.clone().lock_owned().await,
            node: self.clone(),
            task: None,
        }
    }

    /// Long work on one node must not slow every list, so only loading is waited for.
    async fn lock_to_read(self: &Arc<Self>) -> Option<NodeGuard> {
        let mut guard = pin!(self.lock_without_timeout());
        loop {
            match timeout(READ_LOCK_TIMEOUT, &mut guard).await {
                Ok(guard) => return Some(guard),
                Err(_) if self.state().status() == NodeStatus::Starting => {}
                Err(_) => return None,
            }
        }
    }

    /// Takes no lock, since the hang that someone wants to look at may be holding that.
    pub fn freeze(&self) -> Result<()> {
        Ok(self.update_record(|record| record.frozen = true)?)
    }

    /// Stores a change to the record, and only then applies it in memory.
    fn update_record(&self, change: impl FnOnce(&mut NodeRecord)) -> Result<(), FileError> {
        let _writing = lock(&self.writing);
        let mut record = self.state().record.clone();
        change(&mut record);
        if record != self.state().record && !self.state().removed {
            let path = self.folder.join(RECORD_FILE);
            if self.is_damaged() {
                return Err(FileError::unread(path, error::DAMAGE_ADVICE));
            }
            files::write(&path, &record)?;
            self.state().record = record;
            self.changed.notify_one();
        }
        Ok(())
    }

    /// For facts that the next agent would find out again: they hold even if they cannot be stored.
    fn update_record_best_effort(&self, fact: impl Fn(&mut NodeRecord)) {
        if let Err(error) = self.update_record(&fact) {
            tracing::warn!(node = %self.name, %error, "the node's stored record is out of date");
            let _writing = lock(&self.writing);
            fact(&mut self.state().record);
        }
    }
}

impl NodeGuard {
    pub fn shared(&self) -> Arc<Node> {
        self.node.clone()
    }

    pub fn for_task(mut self, task: &TaskHandle) -> Self {
        self.task = Some(task.clone());
        self
    }

    pub fn replace_damaged_record(&self, record: NodeRecord) -> Result<()> {
        let _writing = lock(&self.writing);
        files::write(&self.folder.join(RECORD_FILE), &record)?;
        let mut state = self.state();
        (state.record, state.damage) = (record, None);
        self.changed.notify_one();
        Ok(())
    }

    fn delete_record(&self) -> Result<(), FileError> {
        let _writing = lock(&self.writing);
        files::remove(&self.folder.join(RECORD_FILE))?;
        self.workdir.remove_fallback();
        let drives = self.state().record.config.drives.clone();
        self.workdir.remove_tails(drives.iter().map(|it| it.id));
        let emptied = files::remove_folder(&self.folder);
        self.state().removed = true;
        self.changed.notify_one();
        emptied
    }
}

impl Deref for NodeGuard {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// Brings the nodes' state up to date, and waits a bounded time for those that are loading.
pub async fn refresh(nodes: impl IntoIterator<Item = Arc<Node>>) {
    update_each(nodes, |node| async move { node.refresh().await }).await;
}

/// Like [`refresh`], for the space of the drives and of at most one volume. It is quick however
/// many volumes there are.
pub async fn refresh_usage(nodes: impl IntoIterator<Item = Arc<Node>>, volume: Option<Uuid>) {
    update_each(nodes, move |node| async move {
        node.refresh_usage(volume).await
    })
    .await;
}

async fn update_each<F: Future<Output = ()> + Send>(
    nodes: impl IntoIterator<Item = Arc<Node>>,
    work: impl FnOnce(NodeGuard) -> F + Copy + Send + 'static,
) {
    let update = |node: Arc<Node>| {
        tokio::spawn(async move {
            if let Some(node) = node.lock_to_read().await {
                work(node).await;
            }
        })
    };
    let updates: Vec<_> = nodes.into_iter().map(update).collect();
    let _ = timeout(LOADING_TIMEOUT, join_all(updates)).await;
}
