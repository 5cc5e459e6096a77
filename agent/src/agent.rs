//! Builds the services, each after those that it calls, and holds them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use davit_keys::Keys;
use davit_state_files::FileError;

use crate::changes;
use crate::hooks::{Hook, Hooks};
use crate::services::{
    Backups, Evacuations, KeyManager, Mirrors, Nodes, Planner, Pods, Pools, Receiver, Registry,
    Sender, Snapshots, Volumes, Witness,
};
use crate::tasks::Tasks;

/// A clone refers to the same services.
#[derive(Clone)]
pub struct Agent {
    pub planner: Arc<Planner>,
    pub(crate) state_dir: Arc<Path>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) evacuations: Arc<Evacuations>,
    pub(crate) keys: Arc<KeyManager>,
    pub(crate) pools: Arc<Pools>,
    pub(crate) volumes: Arc<Volumes>,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) mirrors: Arc<Mirrors>,
    pub(crate) pods: Arc<Pods>,
    pub(crate) witness: Arc<Witness>,
    pub(crate) sender: Arc<Sender>,
    pub(crate) receiver: Arc<Receiver>,
    pub(crate) backups: Arc<Backups>,
}

impl Agent {
    /// Reads all stored state, and starts the nodes only if this release can use all of it.
    pub async fn start(
        state_dir: &Path,
        keys: Arc<Keys>,
        hooks: Vec<Hook>,
        backup_folder: Option<PathBuf>,
    ) -> Result<Self, FileError> {
        let tasks = Arc::new(Tasks::load(state_dir));
        let hooks = Arc::new(Hooks::new(hooks, tasks.clone()));
        let registry = Registry::new(state_dir, &keys, &hooks)?;
        let pools = Pools::load(state_dir, &registry)?;
        registry.start_stored_nodes().await?;

        let planner = Planner::new(state_dir, &registry);
        let nodes = Nodes::new(&registry, &planner, &hooks);
        let evacuations = Evacuations::new(&registry, &nodes);
        let keys = KeyManager::new(&registry, keys);
        let volumes = Volumes::new(&registry, &pools, &keys, &evacuations);
        let snapshots = Snapshots::new(&registry, &volumes);

        tokio::spawn(pools.clone().keep_limits_applied());
        tokio::spawn(keys.clone().keep_volumes_unlocked());
        tokio::spawn(pools.clone().log_threshold_crossings());
        tokio::spawn(volumes.clone().delete_abandoned_scratch(tasks.clone()));
        let store = keys.store.clone();
        tokio::spawn(async move { store.monitor_vault(changes::announce).await });
        evacuations.resume(&tasks);

        Ok(Self {
            state_dir: state_dir.into(),
            mirrors: Mirrors::new(&registry, &keys),
            pods: Pods::new(state_dir, &nodes),
            witness: Witness::new(state_dir).into(),
            sender: Sender::new(&registry),
            receiver: Receiver::new(&registry, &volumes, &tasks),
            backups: Backups::new(&registry, &volumes, &snapshots, &keys, backup_folder),
            planner,
            tasks,
            registry,
            nodes,
            evacuations,
            keys,
            pools,
            volumes,
            snapshots,
        })
    }
}
