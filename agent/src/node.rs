//! One storage node: what is stored of it, what is known of it, and whose turn it is to act.
//!
//! Anyone may read a [`Node`]. Changing it or giving orders to its sidecar takes a [`Turn`], of
//! which there is one at a time. Work that holds a turn runs in a task of its own, so that a
//! caller who hangs up cannot cut it short.

mod backoff;
mod catalog;
mod change;
mod damage;
mod drives;
pub mod edit;
mod health;
mod holdings;
mod launch;
mod lifecycle;
pub mod pages;
mod pod;
mod probe;
mod provisions;
pub mod record;
mod sample;
mod shelf;
mod state;
mod supervise;
mod upgrade;
mod watchdog;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_api::{Code, Name, NodeStatus, Problem};
use davit_keys::Keys;
use tokio::sync::{Mutex as AsyncMutex, Notify, OwnedMutexGuard};
use tokio::time::timeout;
use uuid::Uuid;

use crate::changes::Announcing;
use crate::hooks::Hooks;
use crate::sidecar::workdir::Workdir;
use crate::store::{self, StoreError};
use crate::sync::lock;
use crate::tasks::TaskHandle;
pub use launch::Manner;
pub use provisions::Rations;
use record::NodeRecord;
pub use sample::Sample;
pub use state::State;

const RECORD_FILE: &str = "node.json";
const CATALOG_FOLDER: &str = "volumes";

/// How long a change waits for the one before it.
const TURN_LIMIT: Duration = Duration::from_secs(120);
/// How long a read waits for a node that is loading, before it reports just that.
const READ_LIMIT: Duration = Duration::from_secs(30);
/// How long it waits for other work, before it reports what was last known.
const READ_PATIENCE: Duration = Duration::from_secs(1);

pub struct Node {
    pub name: Name,
    pub folder: PathBuf,
    pub workdir: Workdir,
    keys: Arc<Keys>,
    state: Mutex<State>,
    turn: Arc<AsyncMutex<()>>,
    /// Held while the record's file changes.
    writing: Mutex<()>,
    /// Tells the supervisor that there is something else to watch.
    changed: Notify,
    /// Tells the watchdog to look now.
    suspicion: Notify,
    /// Tells the keeper of the log that a sidecar has started, perhaps in another folder.
    started: Notify,
    probes: Mutex<probe::Probes>,
    hooks: Arc<Hooks>,
}

pub struct Turn {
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
    ) -> Result<Option<Self>, StoreError> {
        let (record, damage) = match store::read(&folder.join(RECORD_FILE)) {
            Ok(None) => return Ok(None),
            Ok(Some(record)) => (NodeRecord::without_consent(record), None),
            Err(error) if error.is_newer() => return Err(error),
            Err(error) => {
                tracing::error!(%error, "a node's record cannot be read");
                let name = folder.file_name().and_then(|it| it.to_str()?.parse().ok());
                let Some(name) = name else { return Ok(None) };
                let launch = Workdir::of(folder).launch();
                (NodeRecord::stand_in(name, launch), Some(error.to_string()))
            }
        };
        let (volumes, snapshots) = shelf::Shelf::load(folder);
        let mut state = State::new(record, volumes);
        state.damage = damage;
        state.snapshots = snapshots.into_iter().map(|it| (it.uuid, it)).collect();
        Ok(Some(Self::new(folder, hooks, state, keys)))
    }

    pub fn create(
        folder: &Path,
        record: NodeRecord,
        keys: Arc<Keys>,
        hooks: Arc<Hooks>,
    ) -> Result<Self, StoreError> {
        store::create_folder(folder)?;
        // A removal that was cut short may have left a catalog.
        store::remove_folder(&folder.join(CATALOG_FOLDER))?;
        store::create_folder(&folder.join(CATALOG_FOLDER))?;
        store::write(&folder.join(RECORD_FILE), &record)?;
        Ok(Self::new(
            folder,
            hooks,
            State::new(record, Vec::new()),
            keys,
        ))
    }

    fn new(folder: &Path, hooks: Arc<Hooks>, state: State, keys: Arc<Keys>) -> Self {
        Self {
            name: state.record.name.clone(),
            folder: folder.to_owned(),
            workdir: Workdir::of(folder),
            keys,
            state: Mutex::new(state),
            turn: Arc::default(),
            writing: Mutex::default(),
            changed: Notify::new(),
            suspicion: Notify::new(),
            started: Notify::new(),
            probes: Mutex::default(),
            hooks,
        }
    }

    /// Gives the caller the first turn, and the supervisor those that it needs afterwards.
    pub async fn supervised(self) -> Turn {
        let node = Arc::new(self);
        let turn = node.next_turn().await;
        tokio::spawn(supervise::supervise(node));
        turn
    }

    pub fn state(&self) -> Announcing<'_, State> {
        Announcing(lock(&self.state))
    }

    pub async fn turn(self: &Arc<Self>) -> Result<Turn, Problem> {
        let name = &self.name;
        let turn = timeout(TURN_LIMIT, self.next_turn()).await.map_err(|_| {
            Code::Busy.because(format!(
                "node {name} is still busy with other work; try again later"
            ))
        })?;
        if self.state().removed {
            return Err(Code::NotFound.because(format!("node {name} has just been removed")));
        }
        Ok(turn)
    }

    async fn next_turn(self: &Arc<Self>) -> Turn {
        Turn {
            _guard: self.turn.clone().lock_owned().await,
            node: self.clone(),
            task: None,
        }
    }

    /// Brings the state up to date, and waits a bounded time for nodes that are loading.
    pub async fn catch_up(nodes: impl IntoIterator<Item = Arc<Self>>) {
        Self::update(nodes, |turn| async move { turn.catch_up().await }).await;
    }

    /// Like [`Self::catch_up`], for the drives and at most one volume, however many there are.
    pub async fn glance(nodes: impl IntoIterator<Item = Arc<Self>>, volume: Option<Uuid>) {
        Self::update(nodes, move |turn| async move { turn.glance(volume).await }).await;
    }

    async fn update<F: Future<Output = ()> + Send>(
        nodes: impl IntoIterator<Item = Arc<Self>>,
        work: impl FnOnce(Turn) -> F + Copy + Send + 'static,
    ) {
        let update = |node: Arc<Self>| {
            tokio::spawn(async move {
                if let Some(turn) = node.turn_to_read().await {
                    work(turn).await;
                }
            })
        };
        let updates: Vec<_> = nodes.into_iter().map(update).collect();
        let all = async {
            for update in updates {
                let _ = update.await;
            }
        };
        let _ = timeout(READ_LIMIT, all).await;
    }

    /// Long work on one node must not slow every list, so only loading is waited for.
    async fn turn_to_read(self: &Arc<Self>) -> Option<Turn> {
        let mut turn = pin!(self.next_turn());
        loop {
            match timeout(READ_PATIENCE, &mut turn).await {
                Ok(turn) => return Some(turn),
                Err(_) if self.state().status() == NodeStatus::Starting => {}
                Err(_) => return None,
            }
        }
    }

    /// It takes no turn, since the hang that someone wants to look at may be holding that.
    pub fn freeze(&self) -> Result<(), Problem> {
        Ok(self.amend(|record| record.frozen = true)?)
    }

    /// Stores a change to the record, and only then believes it.
    fn amend(&self, change: impl FnOnce(&mut NodeRecord)) -> Result<(), StoreError> {
        let _writing = lock(&self.writing);
        let mut record = self.state().record.clone();
        change(&mut record);
        if record != self.state().record && !self.state().removed {
            let path = self.folder.join(RECORD_FILE);
            if self.is_damaged() {
                return Err(StoreError::unread(path, damage::ADVICE));
            }
            store::write(&path, &record)?;
            self.state().record = record;
            self.changed.notify_one();
        }
        Ok(())
    }

    /// For facts that the next agent would find out again: they hold even if they cannot be stored.
    fn note(&self, fact: impl Fn(&mut NodeRecord)) {
        if let Err(error) = self.amend(&fact) {
            tracing::warn!(node = %self.name, %error, "its stored record is out of date");
            let _writing = lock(&self.writing);
            fact(&mut self.state().record);
        }
    }
}

impl Turn {
    pub fn node(&self) -> Arc<Node> {
        self.node.clone()
    }

    pub fn for_task(mut self, task: &TaskHandle) -> Self {
        self.task = Some(task.clone());
        self
    }

    fn forget(&self) -> Result<(), StoreError> {
        let _writing = lock(&self.writing);
        store::remove(&self.folder.join(RECORD_FILE))?;
        self.workdir.remove_spare();
        let emptied = store::remove_folder(&self.folder);
        self.state().removed = true;
        self.changed.notify_one();
        emptied
    }
}

impl Deref for Turn {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}
