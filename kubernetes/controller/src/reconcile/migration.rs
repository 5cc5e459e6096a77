//! VolumeMigration. It asks the volume's reconciler for a move, and tells how far that has come.

mod progress;
mod route;
mod subject;
mod tally;

use std::sync::Arc;
use std::time::Duration;

use davit_api::wire_name;
use davit_policy::Outcome;
use davit_resources::{
    Handle, MigrationPath, MigrationPhase, NodeState, RelocationPhase, StorageCluster, StorageNode,
    Volume, VolumeMigration, VolumeMigrationSpec, VolumeMigrationStatus,
};
use kube::ResourceExt;
use uuid::Uuid;

use crate::names;
use crate::reconcile::volumes::{binding, relocation, spread};
use crate::runtime::conditions::{self, READY};
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::one_time;
use crate::runtime::runner::{self, trigger};
use crate::state::Context;
use progress::Seen;
pub use subject::cluster_of;

/// Its value is the UUID of a node. That node's leg moves, whether or not it is the head.
pub const DRAIN_NODE: &str = "storage.simplyblock.io/drain-node";
const FINALIZER: &str = "davit.internal/move";
const POLL: Duration = Duration::from_secs(1);

pub async fn run(context: Arc<Context>) {
    let volumes = trigger(&context, context.volumes.changes(), |context, volume| {
        let uuid = volume.status.as_ref().and_then(|it| it.uuid);
        (context.migrations).filter(|it| !has_ended(it) && subject::known(it) == uuid)
    });
    runner::run_fn(&context, &context.migrations, vec![volumes], reconcile).await;
}

pub fn phase(migration: &VolumeMigration) -> Option<MigrationPhase> {
    migration.status.as_ref()?.phase
}

pub fn has_ended(migration: &VolumeMigration) -> bool {
    progress::is_final(phase(migration))
}

pub fn is_enabled(cluster: &StorageCluster) -> bool {
    let settings = cluster.spec.volume_migration_settings.as_ref();
    settings.is_none_or(|it| it.enabled != Some(false))
}

/// One that is yet to be given its owner, and created.
pub fn draft(context: &Context, prefix: &str, volume: &Volume, target: Uuid) -> VolumeMigration {
    let pv = binding::pv_name(context, volume);
    let name = format!("{prefix}-{}", pv.clone().unwrap_or(volume.name_any()));
    let spec = VolumeMigrationSpec {
        pv_name: pv.unwrap_or_else(|| subject::without_pv(volume)),
        target_node_uuid: target.to_string(),
        ..VolumeMigrationSpec::default()
    };
    let mut migration = VolumeMigration::new(&names::fit(&name, 253), spec);
    migration.metadata.namespace = volume.namespace();
    migration
}

async fn reconcile(
    migration: Arc<VolumeMigration>,
    context: Arc<Context>,
) -> Result<Outcome, Error> {
    let outcome = phase(&migration).filter(|_| has_ended(&migration));
    let migration = one_time::mark(
        &context.migrations,
        &migration,
        migration.status.is_some(),
        outcome,
    )
    .await?;
    if outcome.is_some() {
        (context.migrations.remove_finalizer(&migration, FINALIZER)).await?;
        return Ok(Outcome::Done);
    }
    let mut pass = Pass {
        context: &context,
        status: migration.status.clone().unwrap_or_default(),
        migration,
    };
    if let Some(seen) = pass.observe().await? {
        pass.store(&seen).await?;
    }
    Ok(Outcome::Requeue(POLL))
}

struct Pass<'a> {
    context: &'a Context,
    /// As it is stored.
    migration: VolumeMigration,
    /// As it will be stored.
    status: VolumeMigrationStatus,
}

impl Pass<'_> {
    fn signature(&self) -> String {
        let uid = self.migration.uid().unwrap_or_default();
        format!("VolumeMigration/{uid}")
    }

    fn is_called_off(&self) -> bool {
        self.migration.spec.abort == Some(true) || is_deleted(&self.migration)
    }

    fn target(&self) -> Option<Uuid> {
        self.migration.spec.target_node_uuid.trim().parse().ok()
    }

    /// `None` if there is nothing to tell yet.
    async fn observe(&mut self) -> Result<Option<Seen>, Error> {
        if let Some(earlier) = one_time::earlier_run(&self.migration) {
            return Ok(Some(Seen::Restored(earlier)));
        }
        let (volume, cluster) = match subject::find(self.context, &self.migration).await {
            Ok(found) => found,
            Err(cause) => return Ok(Some(Seen::Refused(cause))),
        };
        self.identify(&volume);
        let seen = match relocation::latest(&volume).filter(|it| it.by == self.signature()) {
            Some(ours) if self.is_called_off() && !ours.has_ended() && ours.abort.is_none() => {
                relocation::abort(self.context, &volume, &self.signature()).await?;
                return Ok(None);
            }
            // It can no longer complete, and the volume undoes it without this object.
            Some(ours)
                if is_deleted(&self.migration)
                    && !matches!(
                        ours.phase,
                        RelocationPhase::Switching | RelocationPhase::Done
                    ) =>
            {
                Seen::CalledOff
            }
            Some(ours) => Seen::Moving(ours.clone().into(), self.paths(&volume, &cluster)),
            None if self.status.started_at.is_some() => {
                let has_arrived = |it| route::has_arrived(&volume, it);
                Seen::Overtaken(self.target().is_some_and(has_arrived))
            }
            None if self.is_called_off() => Seen::CalledOff,
            None => return self.submit(&volume, &cluster).await,
        };
        if seen.has_moved() {
            tally::count(self.context, &cluster, &self.migration).await?;
        }
        Ok(Some(seen))
    }

    fn identify(&mut self, volume: &Volume) {
        let (status, record) = (&mut self.status, volume.status.clone().unwrap_or_default());
        if let Some(handle) = record.handle.and_then(|it| it.parse::<Handle>().ok()) {
            (status.cluster_uuid, status.pool_uuid) =
                (Some(handle.cluster.to_string()), handle.pool);
        }
        status.volume_uuid = record.uuid.map(|it| it.to_string());
        (status.subsystem_nqn, status.member_count) = (record.nqn, Some(1));
    }

    fn target_node(&self, cluster: &StorageCluster) -> Option<(Uuid, Arc<StorageNode>)> {
        let (uuid, nodes) = (self.target()?, self.context.nodes_of(cluster));
        Some((uuid, nodes.into_iter().find(|it| it.id() == Some(uuid))?))
    }

    /// With the options that the CSI driver gives the kernel.
    fn paths(&self, volume: &Volume, cluster: &StorageCluster) -> Vec<MigrationPath> {
        let target = self.target_node(cluster);
        let Some(node) = target.and_then(|(_, it)| self.context.node_report(&it)) else {
            return self.status.connections.clone();
        };
        let legs = (volume.status.iter()).flat_map(|it| it.legs.iter().chain(&it.arriving));
        let new = legs
            .filter(|leg| leg.node == node.uuid)
            .flat_map(|leg| leg.paths());
        new.map(|it| MigrationPath {
            nqn: self.status.subsystem_nqn.clone().unwrap_or_default(),
            ip: it.ip.to_string(),
            port: it.port.into(),
            transport: wire_name(it.transport),
            reconnect_delay: Some(1),
            ctrl_loss_tmo: Some(-1),
            ..MigrationPath::default()
        })
        .collect()
    }

    async fn submit(
        &mut self,
        volume: &Volume,
        cluster: &StorageCluster,
    ) -> Result<Option<Seen>, Error> {
        let context = self.context;
        if !context.all_agents_tried(cluster) {
            return Ok(None);
        }
        let plan = self.plan(volume, cluster);
        let route = match (self.overdue(&plan), plan) {
            (Some(cause), _) => return Ok(Some(Seen::Refused(cause))),
            (None, Err(seen)) => return Ok(Some(seen)),
            (None, Ok(route)) => route,
        };
        // Stored first, since the volume's record does not keep where its head was.
        self.migration = (context.migrations.add_finalizer(&self.migration, FINALIZER)).await?;
        self.status.source_node_uuid = Some(route.from.to_string());
        self.store(&Seen::Accepted).await?;
        let (by, ends) = (self.signature(), (route.from, route.to));
        relocation::begin(context, volume, &by, ends, route.lead).await?;
        Ok(None)
    }

    fn overdue(&self, plan: &Result<route::Route, Seen>) -> Option<String> {
        let wait = match plan {
            Ok(_) => None,
            Err(Seen::Deferred(cause)) => Some(cause.as_str()),
            Err(_) => return None,
        };
        let seconds = self.migration.spec.starting_deadline_seconds;
        one_time::overdue(&self.migration, seconds, wait, &conditions::now())
    }

    fn plan(&self, volume: &Volume, cluster: &StorageCluster) -> Result<route::Route, Seen> {
        let context = self.context;
        if !is_enabled(cluster) {
            let cause = "the cluster's `volumeMigrationSettings.enabled` is false";
            return Err(Seen::Refused(cause.to_owned()));
        }
        let (to, target) = self.target_node(cluster).ok_or_else(|| {
            let (cluster, uuid) = (cluster.name_any(), &self.migration.spec.target_node_uuid);
            Seen::Refused(format!("the cluster {cluster} has no node {uuid:?}"))
        })?;
        if let Some(cause) = occupation(context, volume, cluster) {
            return Err(Seen::Deferred(cause));
        }
        let (name, sites) = (target.name_any(), spread::sites(context, cluster));
        let leaving = self.migration.labels().get(DRAIN_NODE);
        let route = route::plan(volume, &sites, to, leaving.and_then(|it| it.parse().ok()));
        let route = route.map_err(Seen::Refused)?.ok_or(Seen::AlreadyThere)?;
        let state = target.state().unwrap_or(NodeState::Unknown);
        if state != NodeState::Online {
            return Err(Seen::Refused(format!("{name} is {}", wire_name(state))));
        }
        if route.needs_room && !sites.iter().any(|it| it.node == to && it.is_open) {
            return Err(Seen::Deferred(format!("{name} takes no new volume now")));
        }
        Ok(route)
    }

    async fn store(&mut self, seen: &Seen) -> Result<(), Error> {
        let (context, status) = (self.context, &mut self.status);
        let old = self.migration.status.clone().unwrap_or_default();
        let (generation, news) = (
            self.migration.metadata.generation,
            progress::advance(status, seen, &conditions::now()),
        );
        (status.migration_uuid, status.observed_generation) = (self.migration.uid(), generation);
        let is_done = status.phase == Some(MigrationPhase::Completed);
        let all = &mut status.conditions;
        conditions::set(all, generation, READY, is_done, news.reason, &news.message);
        self.migration = (context.migrations.set_status(&self.migration, status)).await?;
        if conditions::changed(&old.conditions, &status.conditions, READY).is_some() {
            let (migration, reason) = (&self.migration, news.reason);
            match progress::WARNINGS.contains(&reason) {
                true => context.warn(migration, reason, news.message).await,
                false => context.note(migration, reason, news.message).await,
            }
        }
        Ok(())
    }
}

/// What must end before the volume can move.
fn occupation(context: &Context, volume: &Volume, cluster: &StorageCluster) -> Option<String> {
    if let Some(other) = relocation::underway(volume) {
        return Some(format!("the volume is being moved by {}", other.by));
    }
    // Its record holds one move, and the migration that asked for it has yet to read the outcome.
    let asker = relocation::latest(volume).and_then(|it| it.by.strip_prefix("VolumeMigration/"));
    let is_asker = |it: &VolumeMigration| it.metadata.uid.as_deref() == asker && !has_ended(it);
    if let Some(other) = context.migrations.filter(is_asker).first() {
        return Some(format!(
            "the VolumeMigration {} is ending",
            other.name_any()
        ));
    }
    let is_realigned = |it: &Arc<Volume>| {
        relocation::underway(it).is_some_and(|it| it.by.to_lowercase().starts_with("realign"))
    };
    if spread::volumes_of(context, cluster)
        .iter()
        .any(is_realigned)
    {
        return Some("the cluster is being realigned".to_owned());
    }
    let mut nodes = context.nodes_of(cluster).into_iter();
    let moving = nodes.find(|node| context.migration_target(node).is_some())?;
    Some(format!("the node {} is migrating", moving.name_any()))
}
