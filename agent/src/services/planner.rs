//! Shares the host's cores, memory, drives and ports among the nodes and simplyblock's SPDK.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use davit_api::NodeStatus;
use davit_api::host_plan::HostPlan;
use davit_host::plan::Applied;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard};
use tokio::task::block_in_place;
use uuid::Uuid;

use super::{Error, Registry, Result};
use crate::node::Node;
use crate::plan::edit::Edit;
use crate::plan::node::{self as plan, Context, Plan};
use crate::state::{NODES_FOLDER, TASKS_FOLDER};
use crate::sync::lock;

pub struct Planner {
    registry: Arc<Registry>,
    /// The agent deletes files in these as it sees fit, so no drive may lie there.
    own_folders: [PathBuf; 2],
    planning: AsyncMutex<()>,
    snode_share: Mutex<Option<HostPlan>>,
}

/// Held from observing the host to storing the plan, so that no two plans take the same thing.
pub struct PlanningGuard<'a> {
    planner: &'a Planner,
    _guard: MutexGuard<'a, ()>,
}

impl Planner {
    pub(crate) fn new(state_dir: &Path, registry: &Arc<Registry>) -> Arc<Self> {
        Arc::new(Self {
            registry: registry.clone(),
            own_folders: [NODES_FOLDER, TASKS_FOLDER].map(|folder| state_dir.join(folder)),
            planning: AsyncMutex::default(),
            snode_share: Mutex::default(),
        })
    }

    pub async fn lock(&self) -> PlanningGuard<'_> {
        PlanningGuard {
            planner: self,
            _guard: self.planning.lock().await,
        }
    }

    /// A plan that must not be stored, since another may take the same things meanwhile.
    pub(super) fn draft(&self, name: &str, node: Option<&Node>, edit: &Edit) -> Result<Plan> {
        let mut context = self.context(node);
        let current = context.current.take();
        context.current = current.clone().map(|it| edit.starting_point(it));
        if let (Edit::ReplaceDrive(id, _), Some(node)) = (edit, node) {
            node.state().removable_drive(*id)?;
        }
        let spec = match &context.current {
            Some(current) => edit.applied_to(name, current)?,
            None => edit.full_spec()?,
        };
        let same_drives = (current.as_ref()).is_some_and(|it| edit.keeps_pcie_drives(it));
        context.same_drives = same_drives;

        let observe = || plan::observe(Path::new("/"), &spec, &context, &self.own_folders);
        let observed = block_in_place(observe).map_err(Error::Host)?;
        let mut plan = plan::plan(name, spec, context, observed, Uuid::new_v4)?;
        edit.check_outcome(&plan.config)?;
        if let (Edit::ReplaceDrive(id, _), Some(current)) = (edit, &current) {
            crate::plan::edit::check_replaced(*id, current, &plan.config)?;
            plan.change.previous = Some(current.clone());
        }
        if node.is_some_and(Node::is_damaged) && !plan.formats.is_empty() {
            return Err(Error::OnlyAdopts(name.to_owned()));
        }
        if let Some(current) = current.filter(|_| same_drives) {
            // They say which drives stay denied at a new address.
            plan.config.host.skipped = current.host.skipped;
        }
        Ok(plan)
    }

    fn context(&self, planned: Option<&Node>) -> Context {
        let mut context = Context {
            snode_share: lock(&self.snode_share).clone(),
            ..Context::default()
        };
        for node in self.registry.nodes() {
            let state = node.state();
            if planned.is_none_or(|planned| planned.name != node.name) {
                let claims = state.record.claims();
                (context.others).extend(claims.map(|it| (node.name.clone(), it.clone())));
            } else if !state.is_damaged() {
                let config = &state.record.config;
                let ids = config.drives.iter().map(|drive| drive.id);
                context.loaded = ids.filter(|id| state.has_loaded(*id)).collect();
                let dead = config.drives.iter().filter(|drive| state.is_dead(drive));
                context.dead = dead.map(|drive| drive.id).collect();
                for (_, drive) in state.contents() {
                    *context.volumes.entry(drive).or_default() += 1;
                }
                context.running = state.status() == NodeStatus::Online;
                context.current = Some(config.clone());
            }
        }
        context
    }
}

impl PlanningGuard<'_> {
    pub(super) fn plan(&self, name: &str, node: Option<&Node>, edit: &Edit) -> Result<Plan> {
        self.planner.draft(name, node, edit)
    }

    /// The share of the host that each node has.
    pub fn node_shares(&self) -> Applied {
        let mut context = self.planner.context(None);
        context.snode_share = None;
        context.applied("")
    }

    /// Keeps nodes off the share that simplyblock's control plane has.
    pub fn set_snode_share(&self, share: Option<HostPlan>) {
        *lock(&self.planner.snode_share) = share;
    }
}
