//! Adding, changing and deleting nodes and their drives.

mod operations;

use std::sync::Arc;

use davit_api::{self as api, HookPoint, Name, NodeStatus, TerminationPolicy};
use tokio::sync::Mutex;
use tokio::task::block_in_place;
use uuid::Uuid;

use super::{Error, Planner, Registry, Result};
use crate::hooks::{HookContext, Hooks};
use crate::node::{self, Node, NodeGuard, State, StopMode};
use crate::plan::edit::Edit;
use crate::sidecar::log;
use crate::state::record::{Change, NodeConfig, NodeRecord};
use crate::sync::{NameGuard, NameLocks};
use crate::tasks::TaskHandle;
pub use operations::NodeOperation;

pub struct Nodes {
    registry: Arc<Registry>,
    planner: Arc<Planner>,
    hooks: Arc<Hooks>,
    /// Held while the node of that name is added, edited or deleted.
    names: NameLocks,
    /// Sidecars change their program one at a time.
    upgrading: Mutex<()>,
}

impl Nodes {
    pub fn new(registry: &Arc<Registry>, planner: &Arc<Planner>, hooks: &Arc<Hooks>) -> Arc<Self> {
        Arc::new(Self {
            registry: registry.clone(),
            planner: planner.clone(),
            hooks: hooks.clone(),
            names: NameLocks::default(),
            upgrading: Mutex::default(),
        })
    }

    pub async fn list(&self) -> Vec<api::Node> {
        node::refresh(self.registry.nodes()).await;
        self.registry.collect(|_, state| [state.view()])
    }

    pub async fn get(&self, name: &Name) -> Result<api::Node> {
        node::refresh([self.registry.node(name)?]).await;
        Ok(self.registry.node(name)?.view())
    }

    pub async fn drives(&self, name: &Name) -> Result<Vec<api::Drive>> {
        let (mut drives, node) = (self.get(name).await?.drives, self.registry.node(name)?);
        for drive in &mut drives {
            drive.health = node.drive_health(drive).await;
        }
        Ok(drives)
    }

    pub fn log(&self, name: &Name, lines: usize) -> Result<String> {
        let node = self.registry.node(name)?;
        block_in_place(|| log::tail(node.workdir.current(), lines)).map_err(Error::Log)
    }

    /// What [`Self::edit`] would do. Without a name, the plan is for a new node.
    pub async fn preview(&self, name: Option<Name>, edit: Edit) -> Result<api::Plan> {
        let node = match &name {
            Some(name) => self.node_to_edit(name, &edit)?,
            None => None,
        };
        if let Some(node) = node.as_ref().filter(|node| node.is_damaged()) {
            node.lock().await?.require_no_unrecorded_sidecar().await?;
        }
        node::refresh(node.clone()).await;
        let planning = self.planner.lock().await;
        let name = name.as_ref().map_or("", Name::as_str);
        Ok(planning.plan(name, node.as_deref(), &edit)?.summary)
    }

    pub async fn edit(&self, name: Name, edit: Edit, task: TaskHandle) -> Result<api::Node> {
        let _name = self.names.lock(&name).await;
        let existing = match self.node_to_edit(&name, &edit)? {
            Some(node) => Some(node.lock().await?.for_task(&task)),
            None => None,
        };
        if let Some(node) = &existing {
            node.require_no_unrecorded_sidecar().await?;
            node.finish_pending_change().await?;
            node.refresh().await;
            if let Edit::Create(_) = edit {
                edit.applied_to(name.as_str(), &node.config())?;
                return Ok(node.view());
            }
        }
        (self.run_hooks(&name, existing.as_ref(), &edit, &task)).await?;

        let planning = self.planner.lock().await;
        let plan = planning.plan(name.as_str(), existing.as_deref(), &edit)?;
        let (config, change) = (plan.config, plan.change);
        task.begin()?;
        let node = match existing {
            Some(node) if node.is_damaged() => {
                node.replace_damaged_record(NodeRecord::new(name, config, Some(change)))?;
                node
            }
            Some(node) => {
                let is_repeat = is_served(&config, &node.state());
                match node.begin_change(config, change) {
                    // A repeat needs nothing stored, so it succeeds with an unwritable state folder.
                    Err(_) if is_repeat => return Ok(node.view()),
                    begun => begun?,
                }
                node
            }
            None => {
                let record = NodeRecord::new(name, config, Some(change));
                self.registry.create(record).await?.for_task(&task)
            }
        };
        drop(planning);

        node.apply_change(plan.formats).await?;
        Ok(node.view())
    }

    /// `None` if the edit makes the node.
    fn node_to_edit(&self, name: &Name, edit: &Edit) -> Result<Option<Arc<Node>>> {
        match (self.registry.node(name), edit) {
            (Err(_), Edit::Create(_) | Edit::Apply(_)) => Ok(None),
            (Ok(node), _) if node.is_damaged() && !matches!(edit, Edit::Apply(_)) => {
                let reason = node.view().reason.unwrap_or_default();
                Err(match edit {
                    Edit::Create(_) => Error::NameOfDamagedNode(name.clone(), reason),
                    _ => Error::NodeDamaged(name.clone(), reason),
                })
            }
            (node, _) => node.map(Some),
        }
    }

    /// Hooks get a plan of their own, so that they hold up no other node and may change the host.
    async fn run_hooks(
        &self,
        name: &Name,
        existing: Option<&NodeGuard>,
        edit: &Edit,
        task: &TaskHandle,
    ) -> Result<()> {
        let at = existing.map_or(HookPoint::PreProvision, |_| HookPoint::PreStop);
        if !self.hooks.any_at(at) {
            return Ok(());
        }
        let node = existing.map(|node| &**node);
        let config = self.planner.draft(name.as_str(), node, edit)?.config;
        task.begin()?;
        match existing {
            None => {
                let context = HookContext {
                    name,
                    config,
                    pid: None,
                    task: Some(task),
                };
                self.hooks.before(at, &context).await?;
            }
            Some(node) if config.continues(&node.config()) => {}
            Some(node) => node.run_stop_hooks(StopMode::Graceful).await?,
        }
        Ok(())
    }

    pub async fn delete(&self, name: Name, force: bool, task: TaskHandle) -> Result<()> {
        let _name = self.names.lock(&name).await;
        let node = self.registry.node(&name)?.lock().await?.for_task(&task);
        let wipe = termination_policy(&node, "Retain or WipeOut")? == TerminationPolicy::WipeOut;
        let in_use = match wipe {
            false => Vec::new(),
            true if force => node.volumes_in_use().await.unwrap_or_default(),
            true => node.volumes_in_use().await?,
        };
        if let Some((_, volume)) = in_use.first().filter(|_| !force).cloned() {
            return Err(Error::NodeInUse { node: name, volume });
        }
        task.begin()?;
        node.run_removal_hooks().await?;
        for (uuid, volume) in in_use {
            // A client that only lost its connection would wait for ever.
            if let Err(error) = node.delete_volume(uuid, true).await {
                tracing::warn!(node = %name, volume, %error, "clients are not told that the volume is deleted");
            }
        }
        Ok(node.remove(wipe).await?)
    }

    /// Deletes the node if it exists, and keeps its data. The guard keeps the name free.
    pub(super) async fn release(&self, name: &Name) -> Result<NameGuard> {
        let guard = self.names.lock(name).await;
        if let Ok(node) = self.registry.node(name) {
            let node = node.lock().await?;
            termination_policy(&node, "Retain")?;
            node.run_removal_hooks().await?;
            node.remove(false).await?;
        }
        Ok(guard)
    }

    /// Takes out a drive that is empty or dead. The volumes of a dead one stay listed as lost.
    pub async fn remove_drive(&self, name: Name, id: Uuid, task: TaskHandle) -> Result<()> {
        let node = self.registry.node(&name)?.lock().await?;
        node.finish_pending_change().await?;
        node.refresh().await;
        let current = node.config();
        let drive = node.state().removable_drive(id)?;
        if current.drives.len() == 1 {
            return Err(Error::LastDrive(drive.locator));
        }
        let config = current.clone().without(&drive);
        if davit_host::plan::has_only_journals(&config.host) {
            return Err(Error::LastDataDrive(drive.locator));
        }
        task.begin()?;
        node.begin_change(config, Change::away_from(current))?;
        Ok(node.apply_change(Vec::new()).await?)
    }

    pub async fn label_drives(&self, name: &Name, cluster: Uuid) -> Result<api::Node> {
        let node = self.registry.node(name)?.lock().await?;
        node.label_drives(cluster).await?;
        Ok(node.view())
    }
}

/// Refuses `DoNotTerminate`, and suggests the policies named in `instead`.
fn termination_policy(node: &Node, instead: &'static str) -> Result<TerminationPolicy> {
    let (policy, node) = (node.config().spec.termination_policy, node.name.clone());
    match policy {
        TerminationPolicy::DoNotTerminate => Err(Error::DoNotTerminate { node, instead }),
        policy => Ok(policy),
    }
}

fn is_served(planned: &NodeConfig, state: &State) -> bool {
    let current = &state.record.config;
    state.status() == NodeStatus::Online
        && (&planned.spec, &planned.drives) == (&current.spec, &current.drives)
        && planned.continues(current)
}
