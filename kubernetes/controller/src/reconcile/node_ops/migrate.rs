//! The steps of the operation `migrate`.

use davit_api::{NodeSpec, wire_name};
use davit_client::routes;
use davit_policy::Outcome;
use davit_policy::node::{CommandState, NodeCommand, StopKind, is_shut_down};
use davit_policy::node_ops::OpsSubPhase::{Migrating, Preparing, Promoting, Restarting};
use davit_policy::node_ops::migrate::{self, ObservedTarget, OtherNode};
use davit_policy::node_set::Transfer;
use davit_resources::{CONFIGURED, HasConditions, StorageNode, StorageNodeOpsStatus as Status};
use kube::ResourceExt;

use super::observe::{self, Operation};
use super::status::{self, UNCHANGED, enter};
use crate::agents::CallError;
use crate::names;
use crate::runtime::{READY, Result};
use crate::state::nodes::{desired_spec, has_nodes_to_migrate};

pub async fn step(op: &Operation<'_>, status: &mut Status) -> Result<Outcome> {
    let (node, target) = (op.node, op.ops.target_worker());
    op.cluster()?;
    let is_committed =
        node.transfer().is_some_and(|it| it.to == target) || node.spec.worker_node == target;
    Ok(match status.sub_phase {
        _ if node.is_removed() => Outcome::aborted("the node is removed"),
        None => check_target(op).map(|()| enter(status, Preparing))?,
        Some(Preparing) => plan(op).await.map(|_| enter(status, Migrating))?,
        Some(Migrating) if is_committed => enter(status, Restarting),
        Some(Migrating) => match plan(op).await {
            Ok(transfer) => stop_source(op, transfer, status).await?,
            // The wait may be long, so a node that was not told to stop gets its legs back.
            Err(outcome) if outcome != UNCHANGED && status.triggered != Some(true) => {
                status::request_stop(status, false);
                outcome
            }
            Err(outcome) => outcome,
        },
        Some(Restarting) => await_arrival(op, status),
        Some(Promoting) => await_legs(op, status),
        Some(_) => Outcome::aborted("a later release began this"),
    })
}

/// A node that the operation has stopped, and that has not left, starts again.
pub async fn undo(op: &Operation<'_>, status: &Status) -> Option<CommandState> {
    let has_stopped_it = status.triggered == Some(true) && status.sub_phase == Some(Migrating);
    match has_stopped_it && !op.context.may_serve(op.node) {
        true => op.send(NodeCommand::Restart { force: false }).await,
        false => None,
    }
}

fn check_target(op: &Operation) -> Result<(), Outcome> {
    let context = op.context;
    let source = &op.node.spec.worker_node;
    let target = op.ops.target_worker();
    let other = |node: &StorageNode| {
        let (worker, bound_for) = (&node.spec.worker_node, context.migration_target(node));
        let origin = node.transfer().map(|it| &it.from);
        OtherNode {
            name: node.name_any(),
            is_from_source: origin.or(bound_for.as_ref().map(|_| worker)) == Some(source),
            is_for_target: worker == target || bound_for.as_deref() == Some(target),
        }
    };
    let others = context.nodes.filter(|it| it.uid() != op.node.uid());
    let sets = (context.sets).filter(|it| it.spec.layout.entry(target).is_some());
    let observed = ObservedTarget {
        source,
        target,
        has_transfer: op.node.transfer().is_some(),
        is_ready: context.is_worker_ready(target),
        set: sets.first().map(|it| it.name_any()),
        other_nodes: others.iter().map(|it| other(it)).collect(),
    };
    observed.check()
}

/// Asks the target what it would do, and checks that this loses nothing.
async fn plan(op: &Operation<'_>) -> Result<Transfer, Outcome> {
    check_target(op)?;
    let context = op.context;
    let name = names::agent_node(op.node);
    let target = op.ops.target_worker();
    let silent = || await_agent(target);
    let agent = context.agent(target).ok_or_else(silent)?;
    if agent.report().is_pending() {
        return Err(UNCHANGED);
    } else if !agent.report().connected {
        return Err(silent());
    } else if (agent.report().nodes.values()).any(|it| it.uuid == op.id() || it.name == name) {
        return Err(Outcome::aborted(format!(
            "{target} still has this node as it once was; erase it there first"
        )));
    }
    let set = context.set_of(op.node).ok_or(UNCHANGED)?;
    let new_drives = &op.ops.spec.new_ssd_pcie;
    let cluster = op.cluster()?;
    let mut transfer = Transfer {
        from: op.node.spec.worker_node.clone(),
        to: target.to_owned(),
        ..Transfer::default()
    };
    let spec = |transfer: &Transfer| {
        desired_spec(&cluster, &set, &op.node.moved(transfer), &agent).map_err(Outcome::Failed)
    };
    transfer.pcie_allow_list = migrate::allow_list(&spec(&transfer)?, new_drives);
    let spec = NodeSpec {
        uuid: Some(op.id()),
        ..spec(&transfer)?
    };
    let plan = match agent.send(routes::plan_node(&name, &spec)).await {
        Err(CallError::Refused(problem)) => Err(Outcome::aborted(format!("{target}: {problem}"))),
        answer => answer.map_err(|_| silent()),
    };
    let adopted = migrate::adopted_drives(&plan?, target, new_drives)?;
    transfer.adopts = adopted > 0;
    check_losses(op, &transfer, adopted).map(|()| transfer)
}

fn await_agent(worker: &str) -> Outcome {
    Outcome::waiting(format!("waiting for the agent on {worker}"))
}

fn check_losses(op: &Operation, transfer: &Transfer, adopted: usize) -> Result<(), Outcome> {
    let (context, node, from) = (op.context, op.node, &transfer.from);
    if context.agents.connected(from).is_none() && context.is_worker_ready(from) {
        return Err(await_agent(from));
    }
    if migrate::keeps_all_drives(transfer, adopted, drive_count(node), node.serves())? {
        return Ok(());
    }
    if let Some(cause) = context.observe_deletion(node).protection() {
        return Err(Outcome::Failed(cause));
    }
    let nodes = context.nodes_of(&*op.cluster()?);
    let is_down = |id| !nodes.iter().any(|it| it.id() == Some(id) && it.serves());
    migrate::check_losses(&op.observe()?.contents, &transfer.to, is_down)
}

/// As it was last seen.
fn drive_count(node: &StorageNode) -> Option<usize> {
    let devices = node.status.as_ref()?.resources.as_ref()?.devices.as_ref()?;
    devices.split_once('/')?.1.parse().ok()
}

async fn stop_source(
    op: &Operation<'_>,
    transfer: Transfer,
    status: &mut Status,
) -> Result<Outcome> {
    let (context, force) = (op.context, op.ops.spec.force == Some(true));
    let is_stopped = (context.node_report(op.node)).is_none_or(|it| is_shut_down(&it));
    status::request_stop(status, !transfer.adopts);
    let blocker = (!transfer.adopts).then(|| context.stop_blocker(op.node, StopKind::Erase));
    if let Some(blocker) = blocker.flatten().filter(|_| is_stopped || !force) {
        return Ok(Outcome::waiting(blocker));
    }
    if !is_stopped {
        // Stored first, so that a failure knows to start the node again.
        let was_stored = status.triggered.replace(true);
        let command = NodeCommand::Shutdown { force };
        if was_stored == Some(true)
            && let Some(CommandState::Failed(cause)) = op.send(command).await
        {
            return Ok(Outcome::aborted(cause));
        }
        return Ok(Outcome::waiting("the node is shutting down"));
    }
    let mut node = op.node.status.clone().unwrap_or_default();
    node.transfer = Some(transfer);
    context.nodes.set_status(op.node, &node).await?;
    Ok(enter(status, Restarting))
}

fn await_arrival(op: &Operation, status: &mut Status) -> Outcome {
    if op.node.transfer().is_none_or(|it| it.arrived) && op.node.serves() {
        return enter(status, Promoting);
    }
    let unmet = |kind| (op.node.status.as_ref()?.condition(kind)).filter(|it| it.status != "True");
    let cause = (unmet(CONFIGURED).or(unmet(READY))).map_or("it is on its way", |it| &it.message);
    let target = op.ops.target_worker();
    Outcome::waiting(format!("waiting for the node on {target}: {cause}"))
}

fn await_legs(op: &Operation, status: &mut Status) -> Outcome {
    let (context, node, target) = (op.context, op.node, op.ops.target_worker());
    // These are between their old leg and their new one.
    let without_leg = context.index.volumes_by_leftover.get(&op.id());
    let behind = context.index.volumes_by_lagging_leg.get(&op.id()).len() + without_leg.len();
    let all = context.volumes_on(op.id()).len();
    status.volumes_pending = behind.try_into().ok();
    status.volumes_migrated = all.saturating_sub(behind).try_into().ok();
    let awaited = observe::awaited_volumes(op);
    let awaits_others = |transfer| {
        let set = context.set_of(node);
        set.is_some_and(|set| has_nodes_to_migrate(&set, &context.nodes_in(&set), transfer))
    };
    if let Some(state) = node.state().filter(|it| !it.serves()) {
        Outcome::waiting(format!("the node is {}", wire_name(state)))
    } else if behind > 0 {
        Outcome::progressing(format!("legs yet to catch up: {behind}"))
    } else if !awaited.is_empty() {
        Outcome::waiting(format!("waiting for the volumes {}", awaited.join(", ")))
    } else if node.transfer().is_some_and(|it| !awaits_others(it)) {
        Outcome::waiting(format!("waiting for its set to name {target}"))
    } else {
        status::succeed(status, format!("the node is on {target}"))
    }
}
