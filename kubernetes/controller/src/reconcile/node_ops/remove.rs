//! The steps of the operation `remove`.

use std::sync::Arc;
use std::time::Duration;

use davit_client::routes;
use davit_policy::migration::MigrationPhase;
use davit_policy::node::{CommandState, NodeCommand, NodeState};
use davit_policy::node_ops::remove::{self, MIGRATIONS_AT_ONCE, ObservedRemoval, RemovalWork};
use davit_policy::node_ops::{NodeAction, OpsSubPhase};
use davit_policy::placement::Site;
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{
    CONFIGURED, DRAIN_NODE, HasConditions, StorageNodeOpsStatus as Status, VolumeMigration,
};
use kube::{Resource, ResourceExt};
use uuid::Uuid;

use super::observe::{Observed, Operation};
use super::status::{UNCHANGED, enter, succeed};
use crate::actions::{relocation, removal};
use crate::runtime::{Result, UnlessAbsent, conditions, is_owned_by};
use crate::state::Context;

const RETRY_MIGRATION_AFTER: Duration = Duration::from_secs(10);

pub async fn step(op: &Operation<'_>, status: &mut Status) -> Result<Outcome> {
    let (context, cluster, observed) = (op.context, op.cluster()?, op.observe()?);
    if status.sub_phase == Some(OpsSubPhase::Removing) {
        return leave_cluster(op, &observed, status).await;
    } else if removal::is_withdrawn(context, op.ops, op.node) {
        return Ok(Outcome::aborted("its worker is back in the set"));
    } else if let Some(cause) = context.observe_deletion(op.node).protection() {
        return Ok(Outcome::Failed(cause));
    }
    let unhealthy = context.nodes_of(&cluster).into_iter().find(|it| {
        let action = context.active_operation(it).map(|ops| ops.spec.action);
        it.id().is_some() && !it.is_healthy() && action != Some(NodeAction::Remove)
    });
    let removal = ObservedRemoval {
        step: status.sub_phase,
        is_online: op.node.state() == Some(NodeState::Online),
        allows_migration: cluster.spec.balance().allows_moves(),
        unhealthy_node: unhealthy.map(|it| it.name_any()),
        contents: &observed.contents,
        sites: &context.sites(&cluster),
    };
    match removal.next()? {
        RemovalWork::Enter(step) => {
            if step == OpsSubPhase::Suspending {
                // A node that was suspended before stays so if this fails.
                status.triggered = Some(removal.is_online);
            }
            Ok(enter(status, step))
        }
        RemovalWork::Suspend => Ok(match op.send(NodeCommand::Suspend).await {
            Some(CommandState::Failed(cause)) => Outcome::aborted(cause),
            _ => Outcome::waiting("the node is being suspended"),
        }),
        RemovalWork::Evacuate => evacuate(op, &observed, removal.sites, status).await,
        RemovalWork::Verify => verify(op, &observed, status).await,
    }
}

/// Aborts its migrations, and resumes a node that it has suspended.
pub async fn undo(op: &Operation<'_>, status: &Status) -> Result<Option<CommandState>> {
    delete_migrations(op).await?;
    Ok(match status.triggered == Some(true) && op.node.serves() {
        true => op.send(NodeCommand::Resume).await,
        false => None,
    })
}

async fn evacuate(
    op: &Operation<'_>,
    observed: &Observed,
    sites: &[Site],
    status: &mut Status,
) -> Result<Outcome> {
    let (context, contents, mut own) = (op.context, &observed.contents, migrations(op));
    let done = (own.iter()).filter(|it| it.phase() == Some(MigrationPhase::Completed));
    let pending = contents.to_move().count();
    status.volumes_migrated = status.volumes_migrated.max(done.count().try_into().ok());
    status.volumes_pending = pending.try_into().ok();

    let (prefix, mut failure) = (format!("drain-{:08x}", op.id().as_fields().0), None);
    let running = |own: &[Arc<VolumeMigration>]| own.iter().filter(|it| !it.has_ended()).count();
    for (volume, hosted) in observed.volumes.iter().zip(&contents.volumes) {
        if running(&own) >= MIGRATIONS_AT_ONCE {
            break;
        }
        let chosen = |node: Uuid| own.iter().filter(|it| it.target() == Some(node)).count();
        let mirror = (volume.status.as_ref()).filter(|_| contents.must_move(hosted));
        let Some(target) = mirror.and_then(|it| remove::target(sites, it, op.id(), chosen)) else {
            continue;
        };
        let mut new = relocation::migration(context, &prefix, volume, target);
        if let Some(old) = context.migrations.beside(op.ops, &new.name_any()) {
            failure = expire(context, &old).await?.or(failure);
            continue;
        }
        (new.labels_mut()).insert(DRAIN_NODE.to_owned(), op.id().to_string());
        new.metadata.owner_references = Some(Vec::from_iter(op.ops.owner_ref(&())));
        context.migrations.create(&new).await?;
        own.push(new.into());
    }
    Ok(if running(&own) > 0 {
        Outcome::progressing(format!("volumes yet to move: {pending}"))
    } else if pending == 0 {
        enter(status, OpsSubPhase::Verifying)
    } else {
        (failure.or_else(|| contents.without_target(sites))).map_or(UNCHANGED, Outcome::Blocked)
    })
}

/// Makes room for another attempt, once a migration has ended and left the leg where it was.
async fn expire(context: &Context, old: &VolumeMigration) -> Result<Option<Cause>> {
    let ended = old.status.as_ref().and_then(|it| it.completed_at.as_ref());
    if ended.is_some_and(|at| conditions::now().0 >= at.0 + RETRY_MIGRATION_AFTER) {
        context.migrations.delete(old).await?;
    }
    let text = |cause| format!("{} will be tried again: {cause}", old.name_any());
    Ok((old.error()).map(|cause| Reason::MigrationRetry.because(text(cause))))
}

fn migrations(op: &Operation) -> Vec<Arc<VolumeMigration>> {
    let mut all = op.context.migrations.filter(|it| is_owned_by(it, op.ops));
    all.sort_by_key(|it| it.name_any());
    all
}

/// That aborts those that are under way.
async fn delete_migrations(op: &Operation<'_>) -> Result {
    op.context.migrations.delete_each(migrations(op)).await
}

/// Only system volumes are left by now, and snapshots that other nodes have too.
async fn verify(op: &Operation<'_>, observed: &Observed, status: &mut Status) -> Result<Outcome> {
    let (context, contents) = (op.context, &observed.contents);
    delete_migrations(op).await?;
    (context.volumes.delete_each(observed.volumes.clone())).await?;
    let system = (contents.unmanaged_volumes.iter()).filter(|it| contents.system.matches(&it.0));
    let mut deletions: Vec<_> = system.map(|it| routes::delete_volume(it.1)).collect();
    for snapshot in &observed.spare_copies {
        let mut without = snapshot.status.clone().unwrap_or_default();
        without.legs.retain(|leg| leg.node != op.id());
        context.snapshots.set_status(snapshot, &without).await?;
        let ids = without.volume_uuid.zip(without.uuid);
        deletions.extend(ids.map(|(volume, uuid)| routes::delete_snapshot(volume, uuid)));
    }
    if let Some(agent) = context.agents.connected(&op.node.spec.worker_node) {
        for deletion in deletions {
            let deleted = agent.delete_forcing(deletion).await.unless_absent();
            deleted.map_err(|error| Reason::DrainVerifyPending.because(error))?;
        }
    }
    let mut left = observed.on_agent.clone();
    if left.is_empty() {
        left.extend(observed.volumes.iter().map(|it| it.name_any()));
    }
    Ok(match left.is_empty() {
        true => enter(status, OpsSubPhase::Removing),
        false => Outcome::waiting(format!("waiting for these to go: {}", left.join(", "))),
    })
}

/// The node's own reconciler does the rest, also if this operation is deleted.
async fn leave_cluster(
    op: &Operation<'_>,
    observed: &Observed,
    status: &mut Status,
) -> Result<Outcome> {
    let mut node = op.node.status.clone().unwrap_or_default();
    if !op.node.is_removed() {
        // A node that was down when it should have been suspended may have come back and taken a volume.
        if !observed.volumes.is_empty() {
            return Ok(enter(status, OpsSubPhase::Migrating));
        }
        node.status = Some(NodeState::Removed);
        op.context.nodes.set_status(op.node, &node).await?;
        return Ok(UNCHANGED);
    }
    Ok(match node.condition(CONFIGURED) {
        Some(it) if it.reason == Reason::Removed => succeed(status, &it.message),
        Some(it) if it.status != "True" => Outcome::waiting(&it.message),
        _ => Outcome::waiting("the node is removed"),
    })
}
