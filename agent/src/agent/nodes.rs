//! Calls on nodes and their drives.

use std::path::Path;
use std::sync::Arc;

use davit_api::{
    self as api, Code, DriveStatus, HookPoint, Name, NodeStatus, Problem, TerminationPolicy,
};
use tokio::task::block_in_place;
use uuid::Uuid;

use super::{Agent, NODES_FOLDER, TASKS_FOLDER, host};
use crate::hooks::Facts;
use crate::node::edit::Edit;
use crate::node::record::{Change, Config, DriveRecord, NodeRecord};
use crate::node::{Manner, Node, State, Turn};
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
        block_in_place(|| log::tail(node.workdir.current(), lines))
            .map_err(|error| Code::Internal.because(format!("cannot read the log: {error}")))
    }

    /// What `edit_node` would do. Without a name, the plan is for a new node.
    pub async fn preview(&self, name: Option<Name>, edit: Edit) -> Result<api::Plan, Problem> {
        let node = match &name {
            Some(name) => self.node_to_edit(name, &edit)?,
            None => None,
        };
        if let Some(node) = node.as_ref().filter(|node| node.is_damaged()) {
            node.turn().await?.ensure_not_serving_unrecorded().await?;
        }
        Node::catch_up(node.clone()).await;
        let _planning = self.planning.lock().await;
        let name = name.as_ref().map_or("", Name::as_str);
        Ok(self.plan(name, node.as_deref(), &edit)?.summary)
    }

    pub async fn edit_node(
        &self,
        name: Name,
        edit: Edit,
        task: TaskHandle,
    ) -> Result<api::Node, Problem> {
        let _name = self.node_names.lock(&name).await;
        let existing = match self.node_to_edit(&name, &edit)? {
            Some(node) => Some(node.turn().await?.for_task(&task)),
            None => None,
        };
        if let Some(turn) = &existing {
            turn.ensure_not_serving_unrecorded().await?;
            turn.ensure_settled().await?;
            turn.catch_up().await;
            if let Edit::Create(_) = edit {
                edit.applied_to(name.as_str(), &turn.state().record.config)?;
                return Ok(turn.state().view());
            }
        }
        self.consult_hooks(&name, existing.as_ref(), &edit, &task)
            .await?;

        let planning = self.planning.lock().await;
        let Plan {
            config,
            change,
            formattings,
            ..
        } = self.plan(name.as_str(), existing.as_deref(), &edit)?;
        task.begin()?;
        let turn = match existing {
            Some(turn) if turn.is_damaged() => {
                turn.replace_damaged(NodeRecord::new(name, config, Some(change)))?;
                turn
            }
            Some(turn) => {
                let is_repeat = is_served(&config, &turn.state());
                match turn.intend(config, change) {
                    // It needs nothing stored, so a state folder that takes nothing is no obstacle.
                    Err(_) if is_repeat => return Ok(turn.state().view()),
                    intended => intended?,
                }
                turn
            }
            None => {
                let folder = self.folder.join(NODES_FOLDER).join(name.as_str());
                let record = NodeRecord::new(name.clone(), config, Some(change));
                let turn = Node::create(&folder, record, self.keys.clone(), self.hooks.clone())?
                    .supervised()
                    .await
                    .for_task(&task);
                lock(&self.nodes).insert(name, turn.node());
                turn
            }
        };
        drop(planning);

        turn.apply(formattings).await?;
        Ok(turn.state().view())
    }

    /// `None` if the edit makes the node.
    fn node_to_edit(&self, name: &Name, edit: &Edit) -> Result<Option<Arc<Node>>, Problem> {
        match (self.node(name), edit) {
            (Err(_), Edit::Create(_) | Edit::Apply(_)) => Ok(None),
            (Ok(node), _) if node.is_damaged() && !matches!(edit, Edit::Apply(_)) => {
                let code = match edit {
                    Edit::Create(_) => Code::NameExists,
                    _ => Code::NodeOffline,
                };
                let reason = node.state().view().reason.unwrap_or_default();
                Err(code.because(format!("node {name} exists, but {reason}")))
            }
            (node, _) => node.map(Some),
        }
    }

    /// Hooks get a plan of their own, so that they hold up no other node and may change the host.
    async fn consult_hooks(
        &self,
        name: &Name,
        existing: Option<&Turn>,
        edit: &Edit,
        task: &TaskHandle,
    ) -> Result<(), Problem> {
        let at = existing.map_or(HookPoint::PreProvision, |_| HookPoint::PreStop);
        if !self.hooks.any_at(at) {
            return Ok(());
        }
        let config = &self
            .plan(name.as_str(), existing.map(|turn| &**turn), edit)?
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

    fn plan(&self, name: &str, node: Option<&Node>, edit: &Edit) -> Result<Plan, Problem> {
        let mut context = self.context(node);
        let current = context.current.take();
        context.current = current.clone().map(|it| edit.starting_point(it));
        if let (Edit::ReplaceDrive(id, _), Some(node)) = (edit, node) {
            require_dispensable(&node.state(), *id)?;
        }
        let spec = match &context.current {
            Some(current) => edit.applied_to(name, current)?,
            None => (edit.whole())
                .ok_or_else(|| Code::InvalidField.because("name the `node` that is to change"))?,
        };
        context.same_drives = (current.as_ref()).is_some_and(|it| edit.keeps_pcie_drives(it));
        let same_drives = context.same_drives;

        let reserved = [NODES_FOLDER, TASKS_FOLDER].map(|folder| self.folder.join(folder));
        let seen = block_in_place(|| plan::observe(Path::new("/"), &spec, &context, &reserved))
            .map_err(host::unreadable)?;
        let mut plan = plan::plan(name, spec, context, seen, Uuid::new_v4)?;
        edit.check_outcome(&plan.config)?;
        if let (Edit::ReplaceDrive(id, _), Some(current)) = (edit, &current) {
            require_successor(*id, current, &plan.config)?;
            plan.change.previous = Some(current.clone());
        }
        if node.is_some_and(Node::is_damaged) && !plan.formattings.is_empty() {
            return Err(Code::DriveUnusable.because(format!(
                "node {name} has lost its record, so it only adopts drives; name those that it had, or delete it first"
            )));
        }
        if let Some(current) = current.filter(|_| same_drives) {
            // They say which drives stay denied at a new address.
            plan.config.host.skipped = current.host.skipped;
        }
        Ok(plan)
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
            if state.is_damaged() {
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
            let dead = config.drives.iter().filter(|drive| is_dead(&state, drive));
            context.dead = dead.map(|drive| drive.id).collect();
            for (_, drive) in state.holdings() {
                *context.volumes.entry(drive).or_default() += 1;
            }
            context.current = Some(config.clone());
        }
        context
    }

    pub async fn delete_node(
        &self,
        name: Name,
        force: bool,
        task: TaskHandle,
    ) -> Result<(), Problem> {
        let _name = self.node_names.lock(&name).await;
        let turn = self.node(&name)?.turn().await?.for_task(&task);
        let policy = turn.state().record.config.spec.termination_policy;
        if policy == TerminationPolicy::DoNotTerminate {
            return Err(Code::TerminationRefused.because(format!(
                "the `terminationPolicy` of node {name} is DoNotTerminate; change it to Retain or WipeOut first"
            )));
        }
        let wipe = policy == TerminationPolicy::WipeOut;
        let in_use = match wipe {
            false => Vec::new(),
            true if force => turn.volumes_in_use().await.unwrap_or_default(),
            true => turn.volumes_in_use().await?,
        };
        if let Some((_, volume)) = in_use.first().filter(|_| !force) {
            return Err(Code::VolumeInUse.because(format!(
                "deleting node {name} would erase volume {volume}, which has a client; detach it there first, or use force"
            )));
        }
        task.begin()?;
        turn.ask_to_remove().await?;
        for (uuid, volume) in in_use {
            // A client that only lost its connection would wait for ever.
            if let Err(error) = turn.delete_volume(uuid, true).await {
                tracing::warn!(node = %name, volume, %error, "its clients are not told of its end");
            }
        }
        turn.remove(wipe).await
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
        let drive = &require_dispensable(&turn.state(), id)?;
        let place = &drive.place;
        if current.drives.len() == 1 {
            return Err(Code::LastDrive.because(format!(
                "{place} is the node's only drive; use `davit drive replace`, or delete the node"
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

fn is_dead(state: &State, drive: &DriveRecord) -> bool {
    let status = state.drive_view(drive).status;
    matches!(status, DriveStatus::Missing | DriveStatus::Failed)
}

/// Gives the drive if it is empty or dead.
fn require_dispensable(state: &State, id: Uuid) -> Result<DriveRecord, Problem> {
    let drive = state.record.config.drive(id).ok_or_else(|| {
        Code::NotFound.because(format!(
            "node {} has no drive {id}; `davit drive list` shows them",
            state.record.name
        ))
    })?;
    let volumes = state.held_on(id);
    if volumes > 0 && !is_dead(state, drive) {
        return Err(Code::DriveNotEmpty.because(format!(
            "{} holds {volumes} of the node's volumes and snapshots; evacuate it, or delete them first",
            drive.place
        )));
    }
    Ok(drive.clone())
}

fn require_successor(old: Uuid, current: &Config, planned: &Config) -> Result<(), Problem> {
    let is_new = |drive: &DriveRecord| current.drive(drive.id).is_none();
    match planned.drive(old) {
        Some(DriveRecord { place, .. }) => Err(Code::DriveUnusable.because(format!(
            "{place} is still the old drive; put a blank one in its place, or name another"
        ))),
        None if planned.drives.iter().any(is_new) => Ok(()),
        None => {
            Err(Code::DriveUnusable
                .because("no new drive was found; put a blank one in, or name it"))
        }
    }
}

fn is_served(planned: &Config, state: &State) -> bool {
    let current = &state.record.config;
    state.status() == NodeStatus::Online
        && (&planned.spec, &planned.drives) == (&current.spec, &current.drives)
        && planned.continues(current)
}
