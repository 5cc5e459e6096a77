//! Calls on nodes and their drives.

use std::path::Path;

use davit_api::{
    self as api, Code, DriveStatus, Name, NodeSpec, NodeStatus, Problem, TerminationPolicy,
};
use tokio::task::block_in_place;
use uuid::Uuid;

use super::{Agent, NODES_FOLDER, TASKS_FOLDER, host};
use crate::node::Node;
use crate::node::record::{Change, Goal, NodeRecord};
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
            Ok(node) => Some(node.turn().await?),
            Err(_) => None,
        };
        if let Some(turn) = &existing {
            turn.catch_up().await;
        }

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
            };
            let turn = Node::create(&folder, record)?.supervised().await;
            lock(&self.nodes).insert(name, turn.node());
            turn
        };
        drop(planning);

        turn.apply(formattings).await?;
        Ok(turn.state().view())
    }

    fn plan(&self, name: &str, node: Option<&Node>, spec: NodeSpec) -> Result<Plan, Problem> {
        let context = self.context(node);
        let reserved = [NODES_FOLDER, TASKS_FOLDER].map(|folder| self.folder.join(folder));
        let seen = block_in_place(|| plan::observe(Path::new("/"), &spec, &context, &reserved))
            .map_err(host::unreadable)?;
        plan::plan(name, spec, context, seen, Uuid::new_v4)
    }

    fn context(&self, planned: Option<&Node>) -> Context {
        let mut context = Context::default();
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
            for volume in state.catalog.values() {
                *context.volumes.entry(volume.wish.drive).or_default() += 1;
            }
            context.current = Some(config.clone());
        }
        context
    }

    pub async fn delete_node(&self, name: Name, task: TaskHandle) -> Result<(), Problem> {
        let _name = self.node_names.lock(&name).await;
        let turn = self.node(&name)?.turn().await?;
        let policy = turn.state().record.config.spec.termination_policy;
        if policy == TerminationPolicy::DoNotTerminate {
            return Err(Code::TerminationRefused.because(format!(
                "the `terminationPolicy` of node {name} is DoNotTerminate; change it to Retain or WipeOut first"
            )));
        }
        task.begin()?;
        turn.remove(policy == TerminationPolicy::WipeOut).await
    }

    pub async fn shut_down_node(&self, name: Name, task: TaskHandle) -> Result<api::Node, Problem> {
        let turn = self.node(&name)?.turn().await?;
        task.begin()?;
        turn.shut_down().await?;
        Ok(turn.state().view())
    }

    pub async fn restart_node(&self, name: Name, task: TaskHandle) -> Result<api::Node, Problem> {
        let turn = self.node(&name)?.turn().await?;
        task.begin()?;
        turn.restart().await?;
        Ok(turn.state().view())
    }

    /// Takes out a drive that is empty or dead. The volumes of a dead one stay listed as lost.
    pub async fn remove_drive(
        &self,
        name: Name,
        id: Uuid,
        task: TaskHandle,
    ) -> Result<(), Problem> {
        let turn = self.node(&name)?.turn().await?;
        turn.catch_up().await;
        let current = turn.state().record.config.clone();
        let drive = current.drive(id).ok_or_else(|| {
            Code::NotFound.because(format!(
                "node {name} has no drive {id}; `davit drive list` shows them"
            ))
        })?;
        let api::Drive {
            status, volumes, ..
        } = turn.state().drive_view(drive);
        let place = &drive.place;
        if volumes > 0 && !matches!(status, DriveStatus::Missing | DriveStatus::Failed) {
            return Err(Code::DriveNotEmpty.because(format!(
                "{place} holds {volumes} of the node's volumes; delete them first"
            )));
        }
        if current.drives.len() == 1 {
            return Err(Code::LastDrive.because(format!(
                "{place} is the node's only drive; add another first, or delete the node"
            )));
        }
        task.begin()?;
        let config = current.clone().without(drive);
        turn.intend(
            config,
            Change {
                previous: Some(current),
                formatted: Vec::new(),
            },
        )?;
        turn.apply(Vec::new()).await
    }
}
