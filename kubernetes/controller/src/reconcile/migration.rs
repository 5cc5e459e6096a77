//! VolumeMigration. It asks the volume's reconciler for a move, and reports that move's progress.

mod observe;
mod status;

use std::sync::Arc;

use davit_policy::Outcome;
use davit_policy::migration::{self, Progress, Step};
use davit_resources::{StorageCluster, Volume, VolumeMigration};

use crate::actions::relocation;
use crate::runtime::{Draft, Reconciler, Result, Trigger, conditions, one_time, trigger};
use crate::state::Context;

const FINALIZER: &str = "davit.internal/move";

pub struct Migrations(pub Arc<Context>);

impl Reconciler<VolumeMigration> for Migrations {
    fn triggers(&self) -> Vec<Trigger<VolumeMigration>> {
        let (context, volumes) = (&self.0, self.0.volumes.changes());
        vec![trigger(context, volumes, |context, volume| {
            (context.migrations).filter(|it| !it.has_ended() && it.volume_uuid() == volume.uuid())
        })]
    }

    async fn reconcile(&self, object: Arc<VolumeMigration>) -> Result<Outcome> {
        let (context, cache) = (&*self.0, &self.0.migrations);
        let outcome = object.phase().filter(|it| it.is_final());
        let object = one_time::mark(cache, &object, object.status.is_some(), outcome).await?;
        if outcome.is_some() {
            cache.remove_finalizer(&object, FINALIZER).await?;
            return Ok(Outcome::Done);
        }
        let mut draft = Draft::new(cache, object);
        if let Some(progress) = advance(context, &mut draft).await? {
            status::store(context, &mut draft, &progress).await?;
        }
        Ok(Outcome::Requeue(Self::POLL))
    }
}

/// `None` if there is nothing to report yet.
async fn advance(
    context: &Context,
    draft: &mut Draft<'_, VolumeMigration>,
) -> Result<Option<Progress>> {
    if let Some(earlier) = one_time::earlier_run(&draft.object) {
        return Ok(Some(Progress::Restored(earlier.outcome, earlier.message())));
    }
    let (volume, cluster) = match observe::subject(context, &draft.object).await {
        Ok(found) => found,
        Err(cause) => return Ok(Some(Progress::Refused(cause))),
    };
    status::identify(&mut draft.status, &volume);
    let progress = match migration::next_step(&observe::migration(&draft.object, &volume)) {
        Step::Begin => return begin(context, draft, &volume, &cluster).await,
        Step::Abort => {
            relocation::abort(context, &volume, &draft.object.requester()).await?;
            return Ok(None);
        }
        Step::Report(progress) => progress,
    };
    if let Some(paths) = observe::new_paths(context, &draft.object, &volume, &cluster) {
        draft.status.connections = paths;
    }
    if progress.has_moved() {
        status::count_move(context, &cluster, &draft.object).await?;
    }
    Ok(Some(progress))
}

async fn begin(
    context: &Context,
    draft: &mut Draft<'_, VolumeMigration>,
    volume: &Volume,
    cluster: &StorageCluster,
) -> Result<Option<Progress>> {
    if !context.all_agents_tried(cluster) {
        return Ok(None);
    }
    let route = observe::route(context, &draft.object, volume, cluster);
    let wait = match &route {
        Ok(_) => None,
        Err(Progress::Deferred(cause)) => Some(cause.as_str()),
        Err(_) => return Ok(route.err()),
    };
    let seconds = draft.object.spec.starting_deadline_seconds;
    if let Some(cause) = one_time::overdue(&draft.object, seconds, wait, &conditions::now()) {
        return Ok(Some(Progress::Refused(cause)));
    }
    let Ok(route) = route else {
        return Ok(route.err());
    };
    // Stored first, since the volume's status does not keep where its head was.
    draft.object = (context.migrations.add_finalizer(&draft.object, FINALIZER)).await?;
    draft.status.source_node_uuid = Some(route.from.to_string());
    status::store(context, draft, &Progress::Accepted).await?;
    let by = draft.object.requester();
    relocation::begin(context, volume, &by, route).await?;
    Ok(None)
}
