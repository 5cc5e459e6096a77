//! The operation `migrate`: the node goes to another worker and keeps its UUID. It adopts its drives
//! if they are there, and otherwise its legs are rebuilt on new ones.

use davit_api::host_plan::{AnyDrive, DriveAction};
use davit_api::{NodeSpec, NodeStatus, Plan, wire_name};
use davit_client::Method;
use davit_resources::{OpsSubPhase, StorageNode, StorageNodeSet, Transfer};
use kube::ResourceExt;
use serde_json::json;

use super::blockers::{self, SystemVolumes};
use super::stages::Verdict;
use super::{Pass, absent_volumes};
use crate::agents::{CallError, CommandState, NodeCommand};
use crate::names;
use crate::reconcile::node::{self, CONFIGURED, serves, stopping, transfer};
use crate::reconcile::node_set;
use crate::reconcile::volumes::spread;
use crate::runtime::conditions::READY;
use crate::runtime::error::Error;

impl Pass<'_> {
    pub(super) async fn migrate(&mut self) -> Result<Verdict, Error> {
        use OpsSubPhase::{Migrating, Preparing, Promoting, Restarting};
        let target = self.ops.spec.target_worker_node.as_deref();
        let target = target.unwrap_or_default().trim();
        let is_committed = transfer::of(self.node).is_some_and(|it| it.to == target)
            || self.node.spec.worker_node == target;
        let verdict = match self.status.sub_phase {
            None => (self.check_target(target)).map(|()| Verdict::Enter(Preparing)),
            Some(Preparing) => (self.survey(target).await).map(|_| Verdict::Enter(Migrating)),
            Some(Migrating) if is_committed => Ok(Verdict::Enter(Restarting)),
            Some(Migrating) => match self.survey(target).await {
                Ok(transfer) => return self.stop_source(transfer).await,
                Err(verdict) => Err(verdict),
            },
            Some(Restarting) => Ok(self.await_arrival(target)),
            Some(Promoting) => Ok(self.await_legs(target)),
            Some(_) => Ok(Verdict::Fail("a later release began this".to_owned())),
        };
        Ok(verdict.unwrap_or_else(|verdict| verdict))
    }

    fn check_target(&self, target: &str) -> Result<(), Verdict> {
        let (context, source) = (self.context, &self.node.spec.worker_node);
        let is_bound_for = |it: &StorageNode| {
            it.spec.worker_node == target
                || context.migration_target(it).is_some_and(|it| it == target)
        };
        let origin = |it: &StorageNode| {
            transfer::of(it).map_or_else(|| it.spec.worker_node.clone(), |it| it.from.clone())
        };
        // The nodes of one worker go one by one, and all to the same.
        let misfit = context.nodes.filter(|it| {
            let has_left = transfer::of(it).is_some() || context.migration_target(it).is_some();
            let is_sibling = has_left && origin(it) == *source;
            it.uid() != self.node.uid() && is_sibling != is_bound_for(it)
        });
        let lists =
            |it: &StorageNodeSet| (it.spec.worker_nodes.iter()).any(|it| it.trim() == target);
        let cause = if target.is_empty() {
            "`targetWorkerNode` is missing".to_owned()
        } else if target == source {
            format!("the node is on {target} already")
        } else if transfer::of(self.node).is_some() {
            "its last migration has not ended".to_owned()
        } else if !context.is_worker_ready(target) {
            format!("there is no Node {target:?} that is Ready")
        } else if let Some(other) = misfit.first() {
            let name = other.name_any();
            match is_bound_for(other) {
                true => format!("{target} has the StorageNode {name}"),
                false => format!("{name} has left {source} for another worker; name that one"),
            }
        } else if let Some(set) = context.sets.filter(lists).first() {
            format!("{target} is in the StorageNodeSet {}", set.name_any())
        } else {
            return Ok(());
        };
        Err(Verdict::Fail(cause))
    }

    /// Asks the target what it would do, and judges whether that loses anything.
    async fn survey(&self, target: &str) -> Result<Transfer, Verdict> {
        self.check_target(target)?;
        let (context, name) = (self.context, names::agent_node(self.node));
        let silent = || Verdict::wait(format!("waiting for the agent on {target}"));
        let agent = context.agent(target).ok_or_else(silent)?;
        if agent.report().is_pending() {
            return Err(Verdict::Hold);
        } else if !agent.report().connected {
            return Err(silent());
        } else if (agent.report().nodes.values()).any(|it| it.uuid == self.id || it.name == name) {
            return Err(Verdict::Fail(format!(
                "{target} still has this node as it once was; erase it there first"
            )));
        }
        let set = context.set_of(self.node).ok_or(Verdict::Hold)?;
        let mut transfer = Transfer {
            from: self.node.spec.worker_node.clone(),
            to: target.to_owned(),
            ..Transfer::default()
        };
        let spec = |transfer: &Transfer| {
            let moved = transfer::moved(self.node, transfer);
            let spec = node::spec(&self.cluster.spec, &set, &moved, agent.address.ip());
            spec.map_err(|obstacle| Verdict::Fail(obstacle.message))
        };
        transfer.pcie_allow_list = allow_list(&spec(&transfer)?, &self.ops.spec.new_ssd_pcie);
        let spec = NodeSpec {
            uuid: Some(self.id),
            ..spec(&transfer)?
        };
        let (path, spec) = (format!("/v1/plan?node={name}"), json!(spec));
        let plan: Plan = match agent.call(Method::POST, &path, Some(&spec)).await {
            Err(CallError::Refused(problem)) => {
                return Err(Verdict::Fail(format!("{target}: {problem}")));
            }
            answer => answer.map_err(|_| silent())?,
        };
        if let Some(address) = left_out(&plan, &self.ops.spec.new_ssd_pcie) {
            return Err(Verdict::Fail(format!(
                "`newSsdPcie`: {target} has no drive {address} that passes the set's filters"
            )));
        }
        let adopted = plan.drives.iter().filter(|drive| {
            DriveAction::Adopt
                == match drive {
                    AnyDrive::Pcie(it) => it.action,
                    AnyDrive::Path(it) => it.action,
                }
        });
        transfer.adopts = adopted.clone().count() > 0;
        self.check_losses(&transfer, adopted.count())?;
        Ok(transfer)
    }

    fn check_losses(&self, transfer: &Transfer, adopted: usize) -> Result<(), Verdict> {
        let (context, Transfer { from, to, .. }) = (self.context, transfer);
        if context.agents.connected(from).is_none() && context.is_worker_ready(from) {
            return Err(Verdict::wait(format!("waiting for the agent on {from}")));
        }
        if transfer.adopts && self.node.state().is_some_and(serves) {
            return Err(Verdict::Fail(format!(
                "{to} has the node's drives while it runs on {from}; shut it down before they are moved"
            )));
        }
        if transfer.adopts && Some(adopted) >= drive_count(self.node) {
            return Ok(());
        }
        if let Some(obstacle) = node::protection(context, self.node) {
            return Err(Verdict::Fail(obstacle.message));
        }
        let nodes = context.nodes_of(self.cluster);
        let is_up =
            |id| (nodes.iter()).any(|it| it.id() == Some(id) && it.state().is_some_and(serves));
        let system = SystemVolumes::of(&self.ops.spec).map_err(Verdict::Fail)?;
        let holdings = self.holdings();
        let lost = blockers::only_here(&holdings, &system, self.id, |id| !is_up(id));
        let moving = holdings.moving_snapshots(|it| !it.has_spare);
        match lost.is_empty() {
            true => moving.map_or(Ok(()), |text| Err(Verdict::Work(text))),
            false => Err(Verdict::Fail(format!(
                "not all of its drives are on {to}, and they have the last copy of {}",
                lost.join(", ")
            ))),
        }
    }

    async fn stop_source(&mut self, transfer: Transfer) -> Result<Verdict, Error> {
        let (context, force) = (self.context, self.ops.spec.force == Some(true));
        // Before drives are erased, no record may count on them.
        let obstacle = (!transfer.adopts).then(|| stopping::hand_over(context, self.node));
        let obstacle = obstacle.flatten();
        let is_stopped = context
            .node_report(self.node)
            .is_none_or(|it| it.status == NodeStatus::Offline && it.pid.is_none());
        if let Some(cause) = obstacle.filter(|_| is_stopped || !force) {
            return Ok(Verdict::wait(cause));
        } else if !is_stopped && self.status.triggered != Some(true) {
            self.status.triggered = Some(true);
            return Ok(Verdict::wait("the node is shutting down"));
        } else if !is_stopped {
            return Ok(match self.order(NodeCommand::Shutdown { force }).await {
                Some(CommandState::Failed(cause)) => Verdict::Fail(cause),
                _ => Verdict::wait("the node is shutting down"),
            });
        }
        let mut status = self.node.status.clone().unwrap_or_default();
        status.transfer = Some(transfer);
        context.nodes.set_status(self.node, &status).await?;
        Ok(Verdict::Enter(OpsSubPhase::Restarting))
    }

    fn await_arrival(&self, target: &str) -> Verdict {
        let has_arrived = transfer::of(self.node).is_none_or(|it| it.arrived);
        if has_arrived && self.node.state().is_some_and(serves) {
            return Verdict::Enter(OpsSubPhase::Promoting);
        }
        let all = self.node.status.iter().flat_map(|it| &it.conditions);
        let mut unmet = all.filter(|it| it.status != "True");
        let cause = (unmet.clone().find(|it| it.type_ == CONFIGURED))
            .or_else(|| unmet.find(|it| it.type_ == READY));
        let cause = cause.map_or("it is on its way", |it| &it.message);
        Verdict::wait(format!("waiting for the node on {target}: {cause}"))
    }

    fn await_legs(&mut self, target: &str) -> Verdict {
        let (context, node) = (self.context, self.node);
        let mut lagging = stopping::lagging(context, self.id);
        // These are between their old leg and their new one.
        let bereft = context.volumes.filter(|it| {
            let mut leftovers = it.status.iter().flat_map(|it| &it.leftovers);
            leftovers.any(|leg| leg.node == self.id)
        });
        lagging.extend(bereft.iter().map(|it| it.name_any()));
        let all = spread::volumes_on(context, self.id).len();
        self.status.volumes_pending = lagging.len().try_into().ok();
        self.status.volumes_migrated = all.saturating_sub(lagging.len()).try_into().ok();
        let absent = absent_volumes(context, node);
        let awaits_others = |transfer| {
            let set = context.set_of(node);
            set.is_some_and(|set| node_set::awaits_others(&set, &context.nodes_in(&set), transfer))
        };
        if let Some(state) = node.state().filter(|it| !serves(*it)) {
            Verdict::wait(format!("the node is {}", wire_name(state)))
        } else if !lagging.is_empty() {
            Verdict::Work(format!("legs yet to catch up: {}", lagging.len()))
        } else if self.ops.spec.reattach_volume == Some(true) && !absent.is_empty() {
            Verdict::wait(format!("waiting for the volumes {}", absent.join(", ")))
        } else if transfer::of(node).is_some_and(|it| !awaits_others(it)) {
            Verdict::wait(format!("waiting for its set to name {target}"))
        } else {
            Verdict::Succeed(format!("the node is on {target}"))
        }
    }

    /// A node that this has stopped, and that has not left, starts again.
    pub(super) async fn undo_migration(&self) -> Option<CommandState> {
        let restarts = self.status.triggered == Some(true)
            && self.status.sub_phase == Some(OpsSubPhase::Migrating)
            && !stopping::may_serve(self.context, self.node);
        match restarts {
            true => self.order(NodeCommand::Restart { force: false }).await,
            false => None,
        }
    }
}

fn left_out<'a>(plan: &Plan, addresses: &'a [String]) -> Option<&'a String> {
    addresses.iter().find(|address| {
        let is_it =
            |drive: &_| matches!(drive, AnyDrive::Pcie(it) if address.parse() == Ok(it.address));
        !plan.drives.iter().any(is_it)
    })
}

/// As it was last seen.
fn drive_count(node: &StorageNode) -> Option<usize> {
    let devices = node.status.as_ref()?.resources.as_ref()?.devices.as_ref()?;
    devices.split_once('/')?.1.parse().ok()
}

/// Empty if the node's own list is to stand. One that takes every drive that passes its filters
/// gets no list, which would leave out the drives that it has.
pub fn allow_list(spec: &NodeSpec, more: &[String]) -> Vec<String> {
    let is_named = !spec.pcie_allow_list.is_empty() || !spec.device_names.is_empty();
    let has_filter = !spec.pcie_deny_list.is_empty()
        || spec.pcie_model.is_some()
        || spec.drive_size_range.is_some();
    if more.is_empty() || has_filter && !is_named {
        return Vec::new();
    }
    let mut all: Vec<_> = (spec.pcie_allow_list.iter().map(ToString::to_string)).collect();
    for address in more {
        if !all.contains(address) {
            all.push(address.clone());
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_drives_join_a_list_but_never_narrow_a_choice_of_all() {
        let (old, new) = ("0000:01:00.0", "0000:02:00.0");
        let list = |spec| allow_list(&serde_json::from_value(spec).unwrap(), &[new.to_owned()]);
        assert_eq!(list(json!({"pcieAllowList": [old]})), [old, new]);
        assert_eq!(list(json!({"blockDevices": ["/dev/a"]})), [new]);
        assert_eq!(list(json!({"driveSizeRange": "1M-1P"})), [""; 0]);
    }
}
