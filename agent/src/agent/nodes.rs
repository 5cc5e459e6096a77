//! Calls on nodes and their drives.

use std::path::Path;

use davit_api::{
    self as api, Code, DriveStatus, HookPoint, Name, NodeSpec, NodeStatus, Problem,
    TerminationPolicy,
};
use tokio::task::block_in_place;
use uuid::Uuid;

use super::{Agent, NODES_FOLDER, TASKS_FOLDER, host};
use crate::hooks::Facts;
use crate::node::record::{Change, Goal, NodeRecord};
use crate::node::{Manner, Node, Turn};
use crate::plan::{self, Context, Plan};
use crate::sidecar::log;
use crate::sync::lock;
use crate::tasks::TaskHandle;

impl Agent {
    pub async fn list_nodes(&self) -> Vec<api::Node> {
        Node::catch_up(self.nodes()).await;
        self.nodes()
            .iter()
            .map(|node| node.state().view())
            .collect()
    }

    pub async fn get_node(&self, name: &Name) -> Result<api::Node, Problem> {
        Node::catch_up([self.node(name)?]).await;
        Ok(self.node(name)?.state().view())
    }

    pub async fn list_drives(&self, name: &Name) -> Result<Vec<api::Drive>, Problem> {
        let (mut drives, node) = (self.get_node(name).await?.drives, self.node(name)?);
        for drive in &mut drives {
            drive.health = node.health(drive).await;
        }
        Ok(drives)
    }

    pub fn node_log(&self, name: &Name, lines: usize) -> Result<String, Problem> {
        let node = self.node(name)?;
        block_in_place(|| log::tail(&node.folder, lines))
            .map_err(|error| Code::Internal.because(format!("cannot read the log: {error}")))
    }

    /// What `put_node` would do. Without a name, the plan is for a new node.
    pub async fn preview(&self, name: Option<Name>, spec: NodeSpec) -> Result<api::Plan, Problem> {
        let node = name.as_ref().and_then(|name| self.node(name).ok());
        Node::catch_up(node.clone()).await;
        let _planning = self.planning.lock().await;
        let name = name.as_ref().map_or("", Name::as_str);
        Ok(self.plan(name, node.as_deref(), spec)?.summary)
    }

    pub async fn put_node(
        &self,
        name: Name,
        spec: NodeSpec,
        task: TaskHandle,
    ) -> Result<api::Node, Problem> {
        let _name = self.node_names.lock(&name).await;
        let existing = match self.node(&name) {
            Ok(node) => Some(node.turn().await?.for_task(&task)),
            Err(_) => None,
        };
        if let Some(turn) = &existing {
            turn.ensure_settled().await?;
            turn.catch_up().await;
        }
        self.consult_hooks(&name, existing.as_ref(), &spec, &task)
            .await?;

        let planning = self.planning.lock().await;
        let Plan {
            config,
            change,
            formattings,
            ..
        } = self.plan(name.as_str(), existing.as_deref(), spec)?;
        task.begin()?;
        let turn = if let Some(turn) = existing {
            turn.intend(config, change)?;
            turn
        } else {
            let folder = self.folder.join(NODES_FOLDER).join(name.as_str());
            let record = NodeRecord {
                name: name.clone(),
                goal: Goal::Run,
                config,
                change: Some(change),
                discards: Vec::new(),
                suspended: false,
                frozen: false,
                comment: None,
            };
            let turn = Node::create(&folder, record, self.keys.clone(), self.hooks.clone())?
                .supervised()
                .await
                .for_task(&task);
            lock(&self.nodes).insert(name, turn.node());
            turn
        };
        drop(planning);

        turn.apply(formattings).await?;
        Ok(turn.state().view())
    }

    /// Hooks get a plan of their own, so that they hold up no other node and may change the host.
    async fn consult_hooks(
        &self,
        name: &Name,
        existing: Option<&Turn>,
        spec: &NodeSpec,
        task: &TaskHandle,
    ) -> Result<(), Problem> {
        let at = existing.map_or(HookPoint::PreProvision, |_| HookPoint::PreStop);
        if !self.hooks.any_at(at) {
            return Ok(());
        }
        let config = &self
            .plan(name.as_str(), existing.map(|turn| &**turn), spec.clone())?
            .config;
        task.begin()?;
        match existing {
            None => {
                self.hooks
                    .before(
                        at,
                        &Facts {
                            name,
                            config,
                            pid: None,
                        },
                        Some(task),
                    )
                    .await?
            }
            Some(turn) if config.continues(&turn.state().record.config) => {}
            Some(turn) => turn.ask_to_stop(Manner::Graceful).await?,
        }
        Ok(())
    }

    fn plan(&self, name: &str, node: Option<&Node>, spec: NodeSpec) -> Result<Plan, Problem> {
        let context = self.context(node);
        let reserved = [NODES_FOLDER, TASKS_FOLDER].map(|folder| self.folder.join(folder));
        let seen = block_in_place(|| plan::observe(Path::new("/"), &spec, &context, &reserved))
            .map_err(host::unreadable)?;
        plan::plan(name, spec, context, seen, Uuid::new_v4)
    }

    pub(super) fn context(&self, planned: Option<&Node>) -> Context {
        let mut context = Context {
            lent: lock(&self.lent).clone(),
            ..Context::default()
        };
        for node in self.nodes() {
            let state = node.state();
            if planned.is_none_or(|planned| planned.name != node.name) {
                let claims = state
                    .record
                    .claims()
                    .map(|config| (node.name.clone(), config.clone()));
                context.others.extend(claims);
                continue;
            }
            let config = &state.record.config;
            context.running = state.status() == NodeStatus::Online;
            context.loaded = config
                .drives
                .iter()
                .map(|drive| drive.id)
                .filter(|id| state.has_loaded(*id))
                .collect();
            for (_, drive) in state.holdings() {
                *context.volumes.entry(drive).or_default() += 1;
            }
            context.current = Some(config.clone());
        }
        context
    }

    pub async fn delete_node(&self, name: Name, task: TaskHandle) -> Result<(), Problem> {
        let _name = self.node_names.lock(&name).await;
        let turn = self.node(&name)?.turn().await?.for_task(&task);
        let policy = turn.state().record.config.spec.termination_policy;
        if policy == TerminationPolicy::DoNotTerminate {
            return Err(Code::TerminationRefused.because(format!(
                "the `terminationPolicy` of node {name} is DoNotTerminate; change it to Retain or WipeOut first"
            )));
        }
        task.begin()?;
        turn.ask_to_remove().await?;
        turn.remove(policy == TerminationPolicy::WipeOut).await
    }

    /// Takes out a drive that is empty or dead. The volumes of a dead one stay listed as lost.
    pub async fn remove_drive(
        &self,
        name: Name,
        id: Uuid,
        task: TaskHandle,
    ) -> Result<(), Problem> {
        let turn = self.node(&name)?.turn().await?;
        turn.ensure_settled().await?;
        turn.catch_up().await;
        let current = turn.state().record.config.clone();
        let drive = current.drive(id).ok_or_else(|| {
            Code::NotFound.because(format!(
                "node {name} has no drive {id}; `davit drive list` shows them"
            ))
        })?;
        let status = turn.state().drive_view(drive).status;
        let volumes = turn.state().held_on(id);
        let place = &drive.place;
        if volumes > 0 && !matches!(status, DriveStatus::Missing | DriveStatus::Failed) {
            return Err(Code::DriveNotEmpty.because(format!(
                "{place} holds {volumes} of the node's volumes and snapshots; evacuate it, or delete them first"
            )));
        }
        if current.drives.len() == 1 {
            return Err(Code::LastDrive.because(format!(
                "{place} is the node's only drive; add another first, or delete the node"
            )));
        }
        let config = current.clone().without(drive);
        if davit_host::plan::has_only_journals(&config.host) {
            return Err(Code::LastDrive.because(format!(
                "{place} is the node's only data drive; add another first, or delete the node"
            )));
        }
        task.begin()?;
        turn.intend(
            config,
            Change {
                previous: Some(current),
                ..Change::default()
            },
        )?;
        turn.apply(Vec::new()).await
    }
}
